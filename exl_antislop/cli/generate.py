"""Stream one completion. A terminal shows held and rewound text; a pipe gets released text only."""

import argparse
import json
import re
import sys
from collections.abc import Iterable, Iterator

from rich.console import Console
from rich.live import Live
from rich.text import Text

from ..errors import AntislopError, InvalidRequest
from ..files import decode, naming_the_file
from ..generation.events import Done, Event, Held, Reasoning, Released, Rewound, ToolCall, ToolCallDelta
from . import flags

_TERMINAL_CODES = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this command's flags."""
    parser.add_argument("prompt", nargs="?", help="the text to continue (default: standard input)")
    parser.add_argument("--system", metavar="TEXT", help="a system message; implies --chat")
    parser.add_argument("--show-rewinds", action="store_true", help="in a pipe too, show rewound text, as [-text-]")
    flags.add_encoding_flag(parser)
    flags.add_generation_flags(parser)
    flags.add_model_flags(parser, remote=True)


def run(args: argparse.Namespace) -> None:
    """Generate, and show it."""
    settings = flags.generation_settings(args)
    prompt = _prompt(args)
    if args.chat or args.system:
        messages = []
        if args.system:
            messages.append({"role": "system", "content": args.system})
        messages.append({"role": "user", "content": prompt})
        settings["messages"] = messages
    else:
        settings["prompt"] = prompt
    with flags.engine_or_client(args) as source:
        events = _in_reading_order(map(_unless_cancelled, source.stream(**settings)))
        if sys.stdout.isatty():
            _show_live(events, Console())
        else:
            _show_plain(events, args.show_rewinds)


def _prompt(args: argparse.Namespace) -> str:
    if args.prompt is not None:
        return str(args.prompt)
    if sys.stdin.isatty():
        raise InvalidRequest("give a prompt, as an argument or on standard input")
    with naming_the_file("standard input"):
        return decode(sys.stdin.buffer.read(), args.encoding)


def _unless_cancelled(event: Event) -> Event:
    if isinstance(event, Done) and event.finish_reason == "cancelled":
        raise AntislopError("the server stopped before the text was complete")
    return event


def _in_reading_order(events: Iterable[Event]) -> Iterator[Event]:
    """A rewind may take back only the end of what is held. It is then shown after the rest, once that is released."""
    held = ""
    waiting: list[tuple[int, Rewound]] = []  # each with how much unreleased text comes before it
    for event in events:
        if isinstance(event, Rewound):
            kept = next(length for length in range(len(held) + 1) if event.text.startswith(held[length:]))
            held = held[:kept]
            waiting = [*((min(before, kept), earlier) for before, earlier in waiting), (kept, event)]
            continue
        held = event.text if isinstance(event, Held) else ""
        shown = 0
        released = event.text if isinstance(event, Released) else ""
        while waiting and (waiting[0][0] <= len(released) or not isinstance(event, (Released, Held))):
            before, rewound = waiting.pop(0)
            yield from (Released(released[shown:before]), rewound)
            shown = before
        waiting = [(before - len(released), rewound) for before, rewound in waiting]
        yield Released(released[shown:]) if released else event


def _show_plain(events: Iterable[Event], with_rewinds: bool) -> None:
    for event in events:
        if isinstance(event, Released):
            print(event.text, end="", flush=True)
        elif isinstance(event, Rewound) and with_rewinds:
            print(f"[-{event.text}-]", end="", flush=True)
        elif isinstance(event, Reasoning):
            print(_TERMINAL_CODES.sub("", event.text), end="", flush=True, file=sys.stderr)
        elif isinstance(event, ToolCall):
            print(_call_line(event), end="", flush=True)


def _call_line(call: ToolCall) -> str:
    return "\n" + json.dumps({"name": call.name, "arguments": call.arguments}, ensure_ascii=False) + "\n"


def _show_live(events: Iterable[Event], console: Console) -> None:
    """Only the open paragraph is redrawn. Finished ones scroll away as ordinary output."""
    paragraph = Text()
    usage = None
    with Live(console=console, auto_refresh=False, vertical_overflow="visible") as live:
        for event in events:
            if isinstance(event, ToolCallDelta):  # the call's own line follows
                continue
            text = _call_line(event) if isinstance(event, ToolCall) else event.text
            text = _TERMINAL_CODES.sub("", text)  # a model must not drive the terminal
            held = ""
            if isinstance(event, (Released, ToolCall)):
                paragraph.append(text)
            elif isinstance(event, Reasoning):
                paragraph.append(text, "italic cyan")
            elif isinstance(event, Rewound):
                paragraph.append(text.replace("\n", "↵"), "red strike")
            elif isinstance(event, Held):
                held = text
            else:
                usage = event.usage
            finished, paragraph = _split_off_finished(paragraph, console)
            live.update(paragraph + Text(held, "dim"))
            for line in finished:
                console.print(line)
            live.refresh()
    if usage:
        console.print(f"{usage.completion_tokens} tokens, {usage.rewinds} rewinds", style="dim", highlight=False)


def _split_off_finished(text: Text, console: Console) -> tuple[list[Text], Text]:
    """The lines that need no redrawing, and the rest. A paragraph that fills half the screen is cut into lines."""
    *finished, rest = text.split("\n", allow_blank=True)
    if len(rest) > console.width * console.height // 2:
        *full_lines, rest = rest.wrap(console, console.width)
        finished += full_lines
    return finished, rest

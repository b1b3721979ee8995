"""Stream one completion. A terminal shows held and rewound text; a pipe gets released text only."""

import argparse
import re
import sys
from collections.abc import Iterable

from rich.console import Console
from rich.live import Live
from rich.text import Text

from ..errors import AntislopError, InvalidRequest
from ..files import decode
from ..generation.events import Done, Event, Held, Released, Rewound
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
    if args.prompt is None and sys.stdin.isatty():
        raise InvalidRequest("give a prompt, as an argument or on standard input")
    prompt = decode(sys.stdin.buffer.read(), args.encoding, "The prompt") if args.prompt is None else args.prompt
    if args.chat or args.system:
        system = [{"role": "system", "content": args.system}] if args.system else []
        settings["messages"] = [*system, {"role": "user", "content": prompt}]
    else:
        settings["prompt"] = prompt
    with flags.engine_or_client(args) as source:
        events = map(_unless_cancelled, source.stream(**settings))
        if sys.stdout.isatty():
            _show_live(events, Console())
        else:
            _show_plain(events, args.show_rewinds)


def _unless_cancelled(event: Event) -> Event:
    if isinstance(event, Done) and event.finish_reason == "cancelled":
        raise AntislopError("the server stopped before the text was complete")
    return event


def _show_plain(events: Iterable[Event], with_rewinds: bool) -> None:
    for event in events:
        if isinstance(event, Released):
            print(event.text, end="", flush=True)
        elif isinstance(event, Rewound) and with_rewinds:
            print(f"[-{event.text}-]", end="", flush=True)


def _show_live(events: Iterable[Event], console: Console) -> None:
    """Only the open paragraph is redrawn. Finished ones scroll away as ordinary output."""
    paragraph, done = Text(), None
    with Live(console=console, auto_refresh=False, vertical_overflow="visible") as live:
        for event in events:
            text = _TERMINAL_CODES.sub("", event.text)  # a model must not drive the terminal
            if isinstance(event, Released):
                paragraph.append(text)
            elif isinstance(event, Rewound):
                paragraph.append(text.replace("\n", "↵"), "red strike")
            elif isinstance(event, Done):
                done = event
            *finished, paragraph = paragraph.split("\n", allow_blank=True)
            if len(paragraph) > console.width * console.height // 2:
                *more, paragraph = paragraph.wrap(console, console.width)
                finished += more
            live.update(paragraph + Text(text if isinstance(event, Held) else "", "dim"))
            for line in finished:
                console.print(line)
            live.refresh()
    if done:
        console.print(
            f"{done.usage.completion_tokens} tokens, {done.usage.rewinds} rewinds", style="dim", highlight=False
        )

"""What the benchmarks share: prompts, lists, servers, and the shape of a result."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from exl_antislop import load_slop_list
from exl_antislop.text.phrase_list import PhraseList, phrase_list

Result = TypeVar("Result")

PROMPTS = Path(__file__).with_name("prompts.txt").read_text("utf-8").splitlines()
TOKENS = 200
SAMPLING: dict[str, Any] = {"temperature": 1.0, "min_p": 0.1, "max_tokens": TOKENS, "min_tokens": TOKENS}


class Row(NamedTuple):
    """A line of the table."""

    measure: str
    result: str
    detail: str = ""


def ratio_row(measure: str, tops: Sequence[float], bottoms: Sequence[float], detail: str) -> Row:
    """The median and the range of the ratios between paired runs."""
    ratios = [top / bottom for top, bottom in zip(tops, bottoms, strict=True)]
    middle = statistics.median(ratios)
    return Row(measure, f"**{middle:.2f}×** ({min(ratios):.2f}–{max(ratios):.2f})", detail)


def interleaved(sides: Mapping[str, Callable[[int], Result]], rounds: int) -> dict[str, list[Result]]:
    """Run every side once a round, each round starting with the next, so that drift and noise hit all alike."""
    results: dict[str, list[Result]] = {name: [] for name in sides}
    names = list(sides)
    for number in range(rounds):
        for name in names[number % len(names) :] + names[: number % len(names)]:
            results[name].append(sides[name](number))
    return results


def timed(work: Callable[[], Result]) -> tuple[float, Result]:
    """Seconds taken, and the result."""
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def story(number: int) -> dict[str, Any]:
    """The settings for one of the ten stories."""
    return {"messages": [{"role": "user", "content": PROMPTS[number % len(PROMPTS)]}], "seed": number, **SAMPLING}


class Lists:
    """antislop-sampler's lists if their folder is given, and else stand-ins of the same sizes."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self.source = "antislop-sampler's lists" if folder else "stand-in lists"
        self.are_real = folder is not None
        self.were_used = False

    @cached_property
    def standard(self) -> PhraseList:
        """The list of 517 phrases."""
        if self._folder is None:
            return self.first(517)
        self.were_used = True
        return phrase_list(load_slop_list(self._folder / "slop_phrase_prob_adjustments.json"))

    def first(self, count: int) -> PhraseList:
        """The start of the long list."""
        self.were_used = True
        return PhraseList(tuple(islice(self._long.items(), count)))

    @cached_property
    def _long(self) -> Mapping[str, float]:
        if self._folder:
            return load_slop_list(self._folder / "slop_phrase_prob_adjustments_full_list.json")
        import wordfreq

        words = [*load_slop_list("builtin"), *wordfreq.top_n_list("en", 60_000)[8_000:]]
        return dict.fromkeys(words, 0.03125)


class ServerProcess(NamedTuple):
    """Where a running server is."""

    ws: str
    http: str
    pid: int


@contextmanager
def server_process(*flags: str, environment: Mapping[str, str] | None = None) -> Iterator[ServerProcess]:
    """Run `exl-antislop serve` on free ports."""
    command = [sys.executable, "-m", "exl_antislop", "serve", "--ws-port", "0", "--port", "0", *flags]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, env=environment
    ) as server:
        try:
            assert server.stdout
            *_, ws, http = server.stdout.readline().split()
            yield ServerProcess(ws, http, server.pid)
        finally:
            server.terminate()


@contextmanager
def served(model: Path, *flags: str) -> Iterator[str]:
    """Serve a model, and yield the websocket's address."""
    with server_process("--model", str(model), *flags) as server:
        yield server.ws

"""Finds regex bans in a stream of text."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from .. import limits
from ..errors import AntislopError, shown
from .matches import Match, Span
from .patterns import Pattern

_NO_PROMPT = "\0"  # a pattern expects one character before the output


class RegexCursor(NamedTuple):
    """A position in the text."""

    recent: str  # a window to match in, and one to look back on
    origin: int  # the offset of `recent` in the output. It starts at -1, with the prompt's last character
    starts: tuple[int, ...]  # for each pattern, the earliest offset at which a match could still start


class RegexMatcher:
    """One request's regex bans, with its allowance of matching time."""

    def __init__(self, patterns: Sequence[Pattern], window: int) -> None:
        self._patterns = patterns
        self._window = window
        self._seconds_left = limits.REGEX_SECONDS

    def begin(self, before: str) -> RegexCursor:
        """The cursor at the start of the output, which follows the character `before`."""
        return RegexCursor(recent=before or _NO_PROMPT, origin=-1, starts=(0,) * len(self._patterns))

    def advance(self, cursor: RegexCursor, text: str, final: bool) -> tuple[RegexCursor, list[Match]]:
        """Read `text`, and return the matches that are now certain. If `final`, no more will follow."""
        recent = cursor.recent + text
        origin = cursor.origin
        allowance = min(self._seconds_left + limits.REGEX_SECONDS_PER_TOKEN, limits.REGEX_SECONDS)
        cpu_start, wall_start = time.thread_time(), time.perf_counter()
        spent = 0.0
        matches: list[Match] = []
        starts = []
        for pattern, start in zip(self._patterns, cursor.starts, strict=True):
            try:
                open_start, spans = self._search(pattern, recent, start - origin, final)
            except TimeoutError:
                raise _too_slow(pattern) from None
            spent = time.perf_counter() - wall_start
            if spent > limits.REGEX_SECONDS_PER_TOKEN:  # only CPU time counts, but reading it takes a system call
                spent = time.thread_time() - cpu_start
            if spent > allowance:
                raise _too_slow(pattern)
            starts.append(origin + open_start)
            for begin, end in spans:
                matches.append(Match(origin + end, origin + begin, weight=0.0, rule=pattern.source))
        self._seconds_left = allowance - spent
        surplus = max(0, len(recent) - 2 * self._window - 1)
        return RegexCursor(recent[surplus:], origin + surplus, tuple(starts)), matches

    def _search(self, pattern: Pattern, text: str, start: int, final: bool) -> tuple[int, list[tuple[int, int]]]:
        """The earliest start that is still open, and the spans that are matches whatever follows."""
        end = len(text)
        timeout = limits.REGEX_SECONDS
        open_start = end
        if not final:
            in_window = max(start, end - self._window + 1)
            undecided = pattern.probe.search(text, in_window, partial=True, concurrent=False, timeout=timeout)
            if undecided:
                open_start = undecided.start()
        spans = []
        while start <= end:
            match = pattern.full.search(text, start, concurrent=False, timeout=timeout)
            if match is None:
                break
            nothing_can_undo_it = match.end() < end and not pattern.looks_ahead
            if final or match.start() < open_start or nothing_can_undo_it:
                spans.append(match.span())
            start = match.start() + 1
        return open_start, spans


def spans_in(text: str, pattern: Pattern) -> list[Span]:
    """The matches in a whole text. It has as long as a request of a token a character would."""
    timeout = limits.REGEX_SECONDS + limits.REGEX_SECONDS_PER_TOKEN * len(text)
    try:
        matches = list(pattern.full.finditer(_NO_PROMPT + text, 1, timeout=timeout))
    except TimeoutError:
        raise _too_slow(pattern) from None
    return [Span(match.start() - 1, match.end() - 1) for match in matches]


def _too_slow(pattern: Pattern) -> AntislopError:
    return AntislopError(f"the regex {shown(pattern.source)} takes too long to match; simplify it", "regex_timeout")

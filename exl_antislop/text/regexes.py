"""Finds regex bans in a stream of text."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from .. import limits
from ..errors import AntislopError, shown
from .matches import Match
from .patterns import Pattern


class RegexCursor(NamedTuple):
    """The recent text, the offset of its first character, and each pattern's earliest open start."""

    recent: str
    origin: int
    starts: tuple[int, ...]


class RegexMatcher:
    """One request's regex bans, with its allowance of matching time."""

    def __init__(self, patterns: Sequence[Pattern], window: int) -> None:
        self._patterns = patterns
        self._window = window
        self._seconds = limits.REGEX_SECONDS

    def begin(self, before: str) -> RegexCursor:
        """The cursor at the start of the output, which follows the character `before`."""
        return RegexCursor(before or "\0", -1, (0,) * len(self._patterns))

    def advance(self, cursor: RegexCursor, text: str, final: bool) -> tuple[RegexCursor, list[Match]]:
        """Read `text`, and return the matches that are now certain. If `final`, no more will follow."""
        recent, origin = cursor.recent + text, cursor.origin
        matches: list[Match] = []
        starts = []
        deadline = time.thread_time() + min(self._seconds + limits.REGEX_SECONDS_PER_TOKEN, limits.REGEX_SECONDS)
        for pattern, start in zip(self._patterns, cursor.starts, strict=True):
            try:
                opening, spans = self._search(pattern, recent, start - origin, final)
                if time.thread_time() > deadline:
                    raise TimeoutError
            except TimeoutError:
                message = f"the regex {shown(pattern.source)} takes too long to match; simplify it"
                raise AntislopError(message, "regex_timeout") from None
            starts.append(origin + opening)
            matches += [Match(origin + end, origin + begin, 0.0, pattern.source) for begin, end in spans]
        self._seconds = deadline - time.thread_time()
        surplus = max(0, len(recent) - 2 * self._window - 1)  # a window to match in, and one to look back on
        return RegexCursor(recent[surplus:], origin + surplus, tuple(starts)), matches

    def _search(self, pattern: Pattern, text: str, start: int, final: bool) -> tuple[int, list[tuple[int, int]]]:
        """The earliest start that is still open, and the spans that are matches whatever follows."""
        end, timeout = len(text), limits.REGEX_SECONDS
        opening = end
        if not final:
            in_window = max(start, end - self._window + 1)
            if probe := pattern.probe.search(text, in_window, partial=True, concurrent=False, timeout=timeout):
                opening = probe.start()
        spans = []
        while start <= end and (match := pattern.full.search(text, start, concurrent=False, timeout=timeout)):
            if final or match.start() < opening or (match.end() < end and not pattern.looks_ahead):
                spans.append(match.span())
            start = match.start() + 1
        return opening, spans

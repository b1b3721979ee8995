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

    recent: str  # from a window before the earliest of `starts`, to look back on
    origin: int  # the offset of `recent` in the output. It is negative while that holds some of the prompt
    starts: tuple[int, ...]  # for each search, the earliest offset at which a match could still start


class RegexMatcher:
    """One request's regex bans, with its allowance of matching time. A match is caught however long it is."""

    def __init__(self, patterns: Sequence[Pattern], window: int, continues: bool = False) -> None:
        """At most `window` characters are held for a match under way. The output `continues` a text, or not."""
        # To a pattern with `^`, a continued text starts both where it does and where the output does.
        self._searches = [(pattern, False) for pattern in patterns]
        self._searches += [(pattern, True) for pattern in patterns if continues and pattern.is_anchored]
        self._window = window
        self._seconds_left = limits.REGEX_SECONDS

    def begin(self, before: str, offset: int = 0) -> RegexCursor:
        """The cursor at `offset`, which follows the character `before`."""
        starts = tuple(0 if from_output else offset for _, from_output in self._searches)
        return RegexCursor(before or _NO_PROMPT, offset - 1, starts)

    def held_from(self, cursor: RegexCursor) -> int:
        """Where the text starts that is held for matches under way."""
        return max(min(cursor.starts), cursor.origin + len(cursor.recent) - self._window + 1)

    def advance(self, cursor: RegexCursor, text: str, final: bool) -> tuple[RegexCursor, list[Match]]:
        """Read `text`, and return the matches that are now certain. If `final`, no more will follow."""
        recent = cursor.recent + text
        allowance = min(self._seconds_left + limits.REGEX_SECONDS_PER_TOKEN, limits.REGEX_SECONDS)
        cpu_start, wall_start = time.thread_time(), time.perf_counter()
        spent = 0.0
        matches: list[Match] = []
        starts = []
        for (pattern, from_output), start in zip(self._searches, cursor.starts, strict=True):
            origin = max(cursor.origin, -1) if from_output else cursor.origin
            try:
                open_start, spans = self._search(pattern, recent[origin - cursor.origin :], start - origin, final)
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
        surplus = max(0, min(starts) - self._window - 1 - cursor.origin)
        return RegexCursor(recent[surplus:], cursor.origin + surplus, tuple(starts)), matches

    def _search(self, pattern: Pattern, text: str, start: int, final: bool) -> tuple[int, list[tuple[int, int]]]:
        """The earliest start that is still open, and the spans that are matches whatever follows, or must be now."""
        end = len(text)
        timeout = limits.REGEX_SECONDS
        open_start = end
        if not final:
            undecided = pattern.probe.search(text, start, partial=True, concurrent=False, timeout=timeout)
            if undecided:
                open_start = undecided.start()
        held_from = max(open_start, end - self._window + 1)
        spans = []
        while start <= end:
            match = pattern.full.search(text, start, concurrent=False, timeout=timeout)
            if match is None:
                break
            nothing_can_undo_it = match.end() < end and not pattern.looks_ahead
            if final or match.start() < held_from or nothing_can_undo_it:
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

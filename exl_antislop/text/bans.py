"""All of a request's bans behind one cursor."""

from collections.abc import Sequence
from typing import NamedTuple

from .matches import Match
from .phrases import PhraseCursor, PhraseMatcher
from .regexes import RegexCursor, RegexMatcher


class BanCursor(NamedTuple):
    """The bans' view of the output. It never changes, so a rewind just takes an older one."""

    offset: int  # how much of the output has been read
    undecided: int  # from here on, a match could still start
    phrases: tuple[PhraseCursor, ...]
    regexes: RegexCursor | None
    deferred: tuple[Match, ...]  # certain, but behind a phrase that waits for its word to end


class Bans:
    """Runs phrase lists and regexes side by side, and reports their matches in one order."""

    def __init__(self, phrases: Sequence[PhraseMatcher] = (), regexes: RegexMatcher | None = None) -> None:
        self._phrases = [matcher for matcher in phrases if len(matcher)]
        self._regexes = regexes

    def __bool__(self) -> bool:
        return bool(self._phrases or self._regexes)

    def begin(self, before: str) -> BanCursor:
        """The cursor at the start of the output, which follows the character `before`."""
        phrases = tuple(matcher.begin(before) for matcher in self._phrases)
        regexes = self._regexes.begin(before) if self._regexes else None
        return BanCursor(offset=0, undecided=0, phrases=phrases, regexes=regexes, deferred=())

    def advance(self, cursor: BanCursor, text: str, final: bool = False) -> tuple[BanCursor, list[Match]]:
        """Read `text`, and return the new matches, first to end first. If `final`, the output ends here."""
        if not text and not final:
            return cursor, []
        end = cursor.offset + len(text)
        undecided = end
        matches = list(cursor.deferred)
        awaiting_boundary: list[Match] = []

        phrase_cursors = []
        for matcher, before in zip(self._phrases, cursor.phrases, strict=True):
            after, found = matcher.advance(before, text, cursor.offset)
            phrase_cursors.append(after)
            matches += found
            if after.partials:
                earliest_start, _ = after.partials[0]
                undecided = min(undecided, earliest_start)
                awaiting_boundary += matcher.awaiting_boundary(after, end)

        regex_cursor = cursor.regexes
        if self._regexes and regex_cursor:
            regex_cursor, found = self._regexes.advance(regex_cursor, text, final)
            matches += found
            undecided = min(undecided, *regex_cursor.starts)

        deferred: tuple[Match, ...] = ()
        if final:
            matches += awaiting_boundary
        elif awaiting_boundary and matches:
            # A match must not jump the queue just because a token ended before a word boundary was seen.
            first = min(awaiting_boundary)
            deferred = tuple(match for match in matches if match > first)
            matches = [match for match in matches if match <= first]
        return BanCursor(end, undecided, tuple(phrase_cursors), regex_cursor, deferred), sorted(matches)

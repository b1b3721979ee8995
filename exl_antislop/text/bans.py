"""All of a request's bans behind one cursor."""

from collections.abc import Sequence
from typing import NamedTuple

from .matches import Match
from .phrases import PhraseCursor, PhraseMatcher
from .regexes import RegexCursor, RegexMatcher


class BanCursor(NamedTuple):
    """The bans' view of the output up to `offset`. From `undecided` on, a match could still start."""

    offset: int
    undecided: int
    phrases: tuple[PhraseCursor, ...]
    regexes: RegexCursor | None
    deferred: tuple[Match, ...]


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
        return BanCursor(0, 0, phrases, self._regexes.begin(before) if self._regexes else None, ())

    def advance(self, cursor: BanCursor, text: str, final: bool = False) -> tuple[BanCursor, list[Match]]:
        """Read `text`, and return the new matches, first to end first. If `final`, the output ends here."""
        if not text and not final:
            return cursor, []
        end = undecided = cursor.offset + len(text)
        matches, awaiting, phrases = list(cursor.deferred), [], []
        for matcher, position in zip(self._phrases, cursor.phrases, strict=True):
            position, found = matcher.advance(position, text, cursor.offset)
            phrases.append(position)
            matches += found
            if position.alive:
                undecided = min(undecided, position.alive[0][0])
                awaiting += matcher.awaiting_boundary(position, end)
        regexes = cursor.regexes
        if self._regexes and regexes:
            regexes, found = self._regexes.advance(regexes, text, final)
            matches += found
            undecided = min(undecided, *regexes.starts)
        deferred: tuple[Match, ...] = ()
        if final:
            matches += awaiting
        elif awaiting and matches:
            # A match must not jump the queue just because a token ended before a word boundary was seen.
            first = min(awaiting)
            deferred = tuple(match for match in matches if match > first)
            matches = [match for match in matches if match <= first]
        return BanCursor(end, undecided, tuple(phrases), regexes, deferred), sorted(matches)

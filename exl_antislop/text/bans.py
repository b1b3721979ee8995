"""All of a request's bans behind one cursor."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

from .. import limits
from .exemptions import ExemptionCursor, Exemptions
from .matches import Match
from .phrases import PhraseCursor, PhraseMatcher
from .regexes import RegexCursor, RegexMatcher
from .schemas import Schema
from .unique_items import has_sets, repeated_items

_ESCAPED_SPACES = {"n": "\n", "r": "\n", "t": " "}


class BanCursor(NamedTuple):
    """The bans' view of the output. It never changes, so a rewind just takes an older one."""

    offset: int  # how much of the output has been read
    undecided: int  # from here on, text is held for a match that could still start
    phrases: tuple[PhraseCursor, ...]
    regexes: RegexCursor | None
    exemptions: ExemptionCursor | None
    deferred: tuple[Match, ...]  # certain, but behind one that is not yet
    json: str = ""  # all of the output, if a schema has sets
    in_escape: bool = False  # whether JSON ends with the backslash that starts one


class Bans:
    """Runs phrase lists and regexes side by side, and reports their matches in one order.

    `exemptions` covers some matches of `slop`. Those of `strings` and `regexes` are absolute.
    """

    def __init__(
        self,
        strings: Sequence[PhraseMatcher] = (),
        regexes: RegexMatcher | None = None,
        slop: Sequence[PhraseMatcher] = (),
        exemptions: Exemptions | None = None,
    ) -> None:
        self._phrases = [*strings, *slop]
        self._slop = slop
        self._regexes = regexes
        self._exemptions = exemptions
        self._is_json = False
        self._schema: Schema | None = None

    def __bool__(self) -> bool:
        return bool(self._phrases or self._regexes or self._schema)

    def for_json(self, schema: Schema) -> "Bans":
        """These bans for an output that fits `schema`. Slop phrases see through its escapes; sets get no repeats."""
        other = copy.copy(self)
        other._is_json = True
        other._schema = schema if has_sets(schema) else None
        return other

    def begin(self, before: str) -> BanCursor:
        """The cursor at the start of the output, which follows the text `before`.

        A match may start in that text, at a negative offset. Its first character is only a boundary.
        """
        boundary, context = before[:1], before[1:]
        phrases = tuple(matcher.begin(boundary) for matcher in self._phrases)
        regexes = self._regexes.begin(boundary, -len(context)) if self._regexes else None
        exemptions = self._exemptions.begin(boundary, continues=bool(context)) if self._exemptions else None
        cursor, _ = self.advance(BanCursor(-len(context), 0, phrases, regexes, exemptions, ()), context)
        return cursor

    def advance(self, cursor: BanCursor, text: str, final: bool = False) -> tuple[BanCursor, list[Match]]:
        """Read `text`, and return the new matches, first to end first. If `final`, the output ends here."""
        if not text and not final:
            return cursor, []
        end = cursor.offset + len(text)
        undecided = open_from = end
        matches = list(cursor.deferred)
        slop_matches: list[Match] = []
        uncertain: list[Match] = []  # whole, but waiting for a word boundary or for an allowed phrase

        prose, in_escape = _unescaped(text, cursor.in_escape) if self._is_json else (text, False)
        phrase_cursors = []
        for matcher, before in zip(self._phrases, cursor.phrases, strict=True):
            after, found = matcher.advance(before, prose if matcher in self._slop else text, cursor.offset)
            phrase_cursors.append(after)
            if after.partials:
                earliest_start, _ = after.partials[0]
                open_from = min(open_from, earliest_start)
                # Past a long blank the text is let go. The match stays under way, and would replace a later token.
                if after.skipped <= limits.HELD_BLANKS:
                    undecided = min(undecided, earliest_start)
                for match in matcher.awaiting_boundary(after, end):
                    (found if final or matcher.needs_no_boundary(match) else uncertain).append(match)
            if found:
                (slop_matches if matcher in self._slop else matches).extend(found)

        exemptions = cursor.exemptions
        if self._exemptions and exemptions:
            exemptions, slop_matches = self._exemptions.advance(
                exemptions, prose, cursor.offset, slop_matches, open_from, final
            )
            for match in exemptions.pending:
                uncertain.append(match)
                undecided = min(undecided, match.start)
        matches += slop_matches

        regex_cursor = cursor.regexes
        if self._regexes and regex_cursor:
            regex_cursor, found = self._regexes.advance(regex_cursor, text, final)
            matches += found
            undecided = min(undecided, self._regexes.held_from(regex_cursor))

        json = ""
        if self._schema and end > 0:
            json = cursor.json + text
            repeats, may_repeat_from = repeated_items(json, self._schema)
            matches += [match for match in repeats if match.end > cursor.offset]
            undecided = min(undecided, may_repeat_from)

        matches = [match for match in matches if match.end > 0]  # the others are the prompt's own
        uncertain = [match for match in uncertain if match.end > 0]
        deferred: tuple[Match, ...] = ()
        if uncertain and matches:
            # A match must not jump the queue just because a token ended before an earlier one was certain.
            first = min(uncertain)
            deferred = tuple(match for match in matches if match > first)
            matches = [match for match in matches if match <= first]
            for match in deferred:
                undecided = min(undecided, match.start)
        cursor = BanCursor(end, undecided, tuple(phrase_cursors), regex_cursor, exemptions, deferred, json, in_escape)
        return cursor, sorted(matches)


def _unescaped(json: str, in_escape: bool) -> tuple[str, bool]:
    """JSON as its reader will see it, at the same offsets: an invisible character stands for each backslash."""
    characters = []
    for character in json:
        if in_escape:
            characters.append(_ESCAPED_SPACES.get(character, character))
        else:
            characters.append("\u200b" if character == "\\" else character)
        in_escape = not in_escape and character == "\\"
    return "".join(characters), in_escape

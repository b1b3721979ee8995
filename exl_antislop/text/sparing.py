"""Lets off the slop phrases that lie inside an allowed phrase, a name, code or a URL."""

from collections.abc import Sequence
from typing import NamedTuple

from .. import limits
from .code import CodeCursor, advance_code
from .matches import Match, Span
from .phrases import PhraseCursor, PhraseMatcher

_READ_AT_ONCE = 256  # characters


class SparingCursor(NamedTuple):
    """A position in the text."""

    allowed: tuple[PhraseCursor, ...]
    code: CodeCursor | None  # None if code is not spared
    spans: tuple[Span, ...]  # spared text in which a match may yet be reported
    pending: tuple[Match, ...]  # matches inside what may yet become an allowed phrase
    unread: str = ""  # most tokens bring no match, so text is read in batches


class Sparing:
    """`allowed` finds the allowed phrases and the names. If code is spared, `code` is its first cursor."""

    def __init__(self, allowed: Sequence[PhraseMatcher], code: CodeCursor | None) -> None:
        self._allowed = allowed
        self._code = code

    def begin(self, before: str, continues: bool = False) -> SparingCursor:
        """The cursor after the character `before`. Code is open there only if the text `continues` the prompt's."""
        code = self._code if continues or self._code is None else CodeCursor()
        return SparingCursor(tuple(matcher.begin(before) for matcher in self._allowed), code, (), ())

    def advance(
        self, cursor: SparingCursor, text: str, offset: int, matches: list[Match], open_from: int, final: bool
    ) -> tuple[SparingCursor, list[Match]]:
        """Read `text` at `offset`, in which `matches` were found. Returns those that are now sure not to be spared.

        No later match starts before `open_from`.
        """
        end = offset + len(text)
        text = cursor.unread + text
        if not matches and not cursor.pending and len(text) < _READ_AT_ONCE:
            return SparingCursor(cursor.allowed, cursor.code, cursor.spans, (), text), matches
        offset = end - len(text)

        spans = list(cursor.spans)
        code = cursor.code
        if code is not None:
            code, closed = advance_code(code, text, offset)
            spans += closed

        allowed = []
        may_be_allowed_from = end
        for matcher, before in zip(self._allowed, cursor.allowed, strict=True):
            after, found = matcher.advance(before, text, offset)
            if final:
                found += matcher.awaiting_boundary(after, end)
            elif after.partials and after.skipped <= limits.HELD_BLANKS:
                earliest_start, _ = after.partials[0]
                may_be_allowed_from = min(may_be_allowed_from, earliest_start)
            allowed.append(after)
            spans += [Span(match.start, match.end) for match in found]

        certain = []
        pending = []
        for match in (*cursor.pending, *matches):
            in_open_code = code is not None and code.start is not None and code.start <= match.start
            if in_open_code or any(span.covers(match) for span in spans):
                continue
            if match.start >= may_be_allowed_from:
                pending.append(match)
            else:
                certain.append(match)
        kept = tuple([span for span in spans if span.end > open_from]) if spans else ()
        return SparingCursor(tuple(allowed), code, kept, tuple(pending)), certain

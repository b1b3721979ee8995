"""Finds code and URLs in a stream of text. Each is known from its start, so nothing is held for it."""

import re
from typing import NamedTuple

from .matches import Span

_FENCE = 3  # this many backticks open a block, and fewer a piece of one line
_MAY_OPEN = re.compile(r"[`/]|[wW]\.")
_URL_START = re.compile(r"(\w://|\bwww\.)\Z", re.IGNORECASE)
_URL_ENDS = frozenset('"<>)`、。，」）')
_RECENT = len(" www.")


class CodeCursor(NamedTuple):
    """A position in the text."""

    start: int | None = None  # of the code or the URL that is open
    opened_by: int = 0  # how many backticks; none for a URL
    backticks: int = 0  # how many the text ends with
    recent: str = ""  # the last few characters


def advance_code(cursor: CodeCursor, text: str, offset: int) -> tuple[CodeCursor, list[Span]]:
    """Read `text`, which starts at `offset`, and return the code and URLs that end in it."""
    start, opened_by, backticks, recent = cursor
    joined = recent + text
    if start is None and not _MAY_OPEN.search(joined):
        return CodeCursor(None, 0, 0, joined[-_RECENT:]), []
    spans = []
    for position, character in enumerate(text, offset):
        if backticks and character != "`":
            if start is None:
                is_apostrophe = backticks == 1 and recent[-2:-1].isascii() and recent[-2:-1].isalpha()
                if not is_apostrophe:
                    start, opened_by = position, backticks
            elif backticks == opened_by or backticks > opened_by >= _FENCE:
                spans.append(Span(start, position))
                start = None
        backticks = backticks + 1 if character == "`" else 0
        recent = (recent + character)[-_RECENT:]
        if start is None:
            if character in "/." and _URL_START.search(recent):
                start, opened_by = position + 1, 0
        elif _ends_before(character, opened_by):
            spans.append(Span(start, position))
            start = None
    return CodeCursor(start, opened_by, backticks, recent), spans


def code_cursor_after(text: str, end: int) -> CodeCursor:
    """The cursor after `text`, which ends at the offset `end`."""
    cursor, _ = advance_code(CodeCursor(), text, end - len(text))
    return cursor


def _ends_before(character: str, opened_by: int) -> bool:
    if opened_by:
        return opened_by < _FENCE and character == "\n"
    return character.isspace() or character in _URL_ENDS

"""Reads a glossary from JSON, from a table, or from `source->target #note` lines."""

import logging
import re
from collections.abc import Sequence
from typing import NamedTuple

from ...errors import InvalidFile, shown
from ...files import (
    TABLE_SUFFIXES,
    Line,
    Readable,
    Row,
    naming_the_file,
    numbered_lines,
    parse_edited_json,
    parse_table,
    read_text,
    starts_like_json,
    suffix_of,
    without_code_fence,
)
from .headings import Columns, Direction, find_columns
from .terms import Term, Terms, terms_of

logger = logging.getLogger("exl_antislop")

_ARROW = re.compile(r"->|=>|→")
_COMMENT = re.compile(r"(?m)^[ \t]*(//.*|\\\\.*|#+( .*)?|#\w+|[-=_*~]{3,} *)$")  # or a dividing line
_WIDE_GAP = re.compile(r"(?<=[^\s,;|]) {4,}(?=[^\s,;|])")
_TAB_OR_WIDE_GAP = re.compile(rf"\t|{_WIDE_GAP.pattern}")
# A note starts at a # that follows a space, or that leads into another script. "Room #1" and "C#" have none.
_NOTE = re.compile(r"\s+#(?!\d+[A-Za-z]?\W*(\s#.*)?$)|#(?=[^\x00-\x7f])")
_HEADING_ROWS = 5  # titles may stand above a heading


def load_glossary(
    path: Readable,
    *,
    source_language: str | None = None,
    target_language: str | None = None,
    encoding: str | None = None,
) -> Terms:
    """Read a mapping of source term to target term.

    The languages pick the columns of a table whose heading names languages. `encoding` is for a file that is not UTF-8.
    """
    with naming_the_file(path):
        text = without_code_fence(read_text(path, encoding))
        return Terms(terms_of(_parse(text, path, Direction(source_language, target_language))))


def _parse(text: str, path: Readable, direction: Direction) -> object:
    """The file's content, in any shape that the `glossary` field takes."""
    text = _COMMENT.sub("", text)
    lines = numbered_lines(text)
    if not lines:
        return []
    if suffix_of(path) in (".json", ".json5") or starts_like_json(text):
        return parse_edited_json(text)
    if suffix_of(path) not in TABLE_SUFFIXES:
        if _share_with(_ARROW, lines) >= 0.5:
            return [_term_of_line(line.number, line.text, str(path)) for line in lines]
        if _share_with(_TAB_OR_WIDE_GAP, lines) > 0.5:  # GalTransl takes four spaces for a tab, as editors type it
            text = _WIDE_GAP.sub("\t", text)
    body = _below_heading(parse_table(text), direction, str(path))
    return [_term_of_row(row, body.columns, str(path)) for row in body.rows]


def _share_with(separator: re.Pattern[str], lines: Sequence[Line]) -> float:
    return sum(separator.search(line.text) is not None for line in lines) / len(lines)


def _term_of_line(number: int, line: str, name: str) -> Term:
    source, *rest = _ARROW.split(line, maxsplit=1)
    target, note = "".join(rest), ""
    if mark := _NOTE.search(target):
        target, note = target[: mark.start()], target[mark.end() :]
        if note[:1].isdigit():
            logger.warning("%s: on line %d, %s is taken as a note", name, number, shown(f"#{note}"))
    return _checked(Term(source, target, note), number, line)


class _Body(NamedTuple):
    columns: Columns
    rows: Sequence[Row]


def _below_heading(rows: Sequence[Row], direction: Direction, name: str) -> _Body:
    """With no heading, the columns are the source, the target and a note."""
    for index, row in enumerate(rows[:_HEADING_ROWS]):
        pairs_above = [above.cells for above in rows[:index] if len(above.cells) > 1]
        # Below a pair that may be a term, two short words are no evidence: "no" and "it" are language codes too.
        if columns := find_columns(row.cells, direction, with_codes=not pairs_above):
            if pairs_above:
                logger.warning("%s: what stands above its heading is left out: %s", name, shown(pairs_above))
            if columns.is_guess:
                logger.warning("%s: line %d, %s, is taken as its heading", name, row.line, shown(row.cells))
            return _Body(columns, rows[index + 1 :])
    if sum(len(row.cells) > 2 for row in rows) > len(rows) / 2:
        logger.warning("%s has no heading that is known, so its columns are read as source, target and note", name)
    return _Body(Columns(source=0, target=1, note=2), rows)


def _term_of_row(row: Row, columns: Columns, name: str) -> Term:
    if len(row.cells) == 1:
        return _term_of_line(row.line, row.cells[0], name)
    cells = dict(enumerate(row.cells))
    note = "" if columns.note is None else cells.get(columns.note, "")
    term = Term(cells.get(columns.source, ""), cells.get(columns.target, ""), note)
    return _checked(term, row.line, " ".join(row.cells))


def _checked(term: Term, number: int, line: str) -> Term:
    if not term.source.strip() or not term.target.strip():
        raise InvalidFile(f"line {number}: expected source->target or two columns, got {shown(line)}")
    return term

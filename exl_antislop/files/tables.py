"""Rows from a spreadsheet that was saved as text."""

import csv
import io
import re
from typing import NamedTuple

from ..errors import InvalidFile

TABLE_SUFFIXES = (".csv", ".tsv")

# The comma comes last, since the others' cells often hold one: 0,5 or "Sir, Teacher".
_SEPARATORS = "\t;|,"
_EXCEL_HINT = re.compile(r'"?sep=([^"\n])"?[,;\t]*\n')
_END = "\uffff"  # a last line of our own, which an open quote swallows


class Row(NamedTuple):
    """A row's cells, and the number of the line on which it starts."""

    line: int
    cells: list[str]


def parse_table(text: str) -> list[Row]:
    """The rows, without empty rows, empty columns, and empty cells at the end of a row."""
    hint = _EXCEL_HINT.match(text)
    if hint:
        separator, text = hint[1], "\n" + text[hint.end() :]
    else:
        separator = _separator(text)
    rows = _split(text, separator)
    used = {column for row in rows for column, cell in enumerate(row.cells) if cell.strip()}
    tidy = []
    for row in rows:
        cells = [cell for column, cell in enumerate(row.cells) if column in used]
        while not cells[-1].strip():
            cells.pop()
        tidy.append(Row(row.line, cells))
    return tidy


def _separator(text: str) -> str:
    """The first separator that most lines hold outside quotes, or else the one that the most lines hold."""
    lines = [line for line in re.sub(r'"[^"]*"', "x", text[:20_000]).split("\n") if line.strip()]
    counts = {separator: sum(separator in line for line in lines) for separator in _SEPARATORS}
    for separator, count in counts.items():
        if count > len(lines) / 2:
            return separator
    return max(counts, key=lambda separator: counts[separator])


def _split(text: str, separator: str) -> list[Row]:
    reader = csv.reader(io.StringIO(f"{text}\n{_END}"), delimiter=separator)
    rows = []
    line = 1
    try:
        for cells in reader:
            if cells == [_END]:
                break
            if cells and cells[-1].endswith(_END):
                raise InvalidFile(f"line {line}: a quote is opened and never closed")
            if "".join(cells).strip():
                rows.append(Row(line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise InvalidFile(f"line {line}: {error}; is a quote left open?") from None
    return rows

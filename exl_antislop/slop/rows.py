"""Phrases and weights from a table, or from a phrase a line. No line is left out without a warning, but a comment."""

import json
import logging
import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..errors import InvalidFile, shown
from ..files import Row, numbered_lines, parse_table
from .weights import parse_weight

logger = logging.getLogger("exl_antislop")

KOBOLD_SEPARATOR = "||$||"
TOKEN_IDS = re.compile(r"\[\s*\d+(\s*,\s*\d+)*\s*\]")

_PHRASE_HEADINGS = {"phrase", "phrases", "word", "words", "slop", "text"}
_WEIGHT_HEADING = re.compile(r"weight|count|freq|occurrence|prob|adjust|score|penalty|value", re.IGNORECASE)
_TOTAL = re.compile(r"((grand |sub-?)?totals?|totale|sum|summe|gesamt|итого|合計|合计)\s*:?", re.IGNORECASE)
_COMMENT = re.compile(r"\s*(#+|//)(\s|$)|sep=.$")
_BULLET = re.compile(r"([-*+•]|\d{1,5}[.)])\s+")
_ONE_QUOTED = r"""(?:"(?:[^"\\]|\\.)*+"|“[^”]*+”|'(?:[^'\\]|\\.)*+')"""
_SEVERAL_QUOTED = re.compile(rf"{_ONE_QUOTED}(\s*+,\s*+{_ONE_QUOTED})++\s*,?")
_QUOTED = re.compile(r'["“](.*)["”]\s*,?')
_SEPARATOR = re.compile(r"[\t;|,]")


class Entry(NamedTuple):
    """A phrase, and its weight or its count."""

    phrase: str
    number: float


def entries_of_lines(text: str, name: str) -> list[Entry]:
    """A phrase a line, which may end in a separator and a weight. `name` is the file's, for warnings."""
    rows: list[Row] = []
    for number, line in numbered_lines(text):
        if TOKEN_IDS.fullmatch(line.strip()):
            logger.warning("%s: line %d is left out, since token ids belong to one model", name, number)
        elif not _COMMENT.match(line):
            rows += [Row(number, cells) for cells in _cells_on(line)]
    if len(rows) == 1 and len(rows[0].cells) == 1 and rows[0].cells[0].count(",") > 1:
        logger.warning("%s is read as one phrase. If it is several, put each on a line of its own", name)
    entries = _entries(rows, name)
    unweighted = [row.line for row in rows if len(row.cells) == 1 and _SEPARATOR.search(row.cells[0])]
    if unweighted and any(entry.number for entry in entries):
        logger.warning("%s: these lines end in no weight, so each is one phrase: %s", name, shown(unweighted))
    return entries


def _cells_on(line: str) -> Iterator[list[str]]:
    """The cells of each entry on a line: a phrase, and perhaps a weight."""
    bare = line.strip()
    if bullet := _BULLET.match(bare):
        line = bare = bare[bullet.end() :]
    if KOBOLD_SEPARATOR in line:
        yield from ([phrase] for phrase in bare.split(KOBOLD_SEPARATOR) if phrase)
    elif _SEVERAL_QUOTED.fullmatch(bare) and not _split_off_weight(bare):
        yield from ([_unescaped(quoted[1:-1])] for quoted in re.findall(_ONE_QUOTED, bare))
    elif "\t" in bare:
        phrase, *others = line.strip("\t").split("\t")
        yield [_unquoted(phrase), *map(_unquoted, others)]
    else:
        yield _split_off_weight(line) or [_unquoted(bare)]


def _split_off_weight(line: str) -> list[str] | None:
    """The cells, if the line is a phrase and a weight, or the heading for those."""
    for separator in list(_SEPARATOR.finditer(line))[-3:]:  # the weight may hold commas itself
        phrase, weight = line[: separator.start()], line[separator.end() :]
        if separator[0] == "," and phrase[-1:].isdigit() and weight.strip().isdigit():
            continue  # "worth 1,500"
        cells = [_unquoted(phrase), _unquoted(weight.strip())]
        if parse_weight(cells[1]) is not None or (_names_phrases(cells[0]) and _WEIGHT_HEADING.match(cells[1])):
            return cells
    return None


def _unquoted(text: str) -> str:
    quoted = _QUOTED.fullmatch(text)
    return _unescaped(quoted[1]) if quoted else text


def _unescaped(text: str) -> str:
    """What stood between quotes, whether JSON or a spreadsheet put it there."""
    try:
        return str(json.loads(f'"{text}"'))
    except ValueError:
        return text.replace('""', '"')


def entries_of_table(text: str, name: str) -> list[Entry]:
    """A column of phrases and one of weights, in either order, or a column of phrases alone."""
    rows = [row for row in parse_table(text) if not _COMMENT.match(row.cells[0])]
    columns = [column for row in rows for column, cell in enumerate(row.cells) if _is_weight(cell)]
    if not columns or all(len(row.cells) == 1 for row in rows):
        return _entries_of_one_column(text, name)
    first, second = columns.count(0), columns.count(1)
    if first > second:
        rows = [Row(row.line, row.cells[1::-1] + row.cells[2:]) for row in rows]
    return _entries(rows, name)


def _entries_of_one_column(text: str, name: str) -> list[Entry]:
    """It has no separator, so its commas are the phrases' own. A spreadsheet may have padded it with empty cells."""
    entries = entries_of_lines("\n".join(line.strip(",;\t") for line in text.split("\n")), name)
    has_heading = bool(entries) and not entries[0].number and _names_phrases(entries[0].phrase)
    return entries[1:] if has_heading else entries


def _entries(rows: Sequence[Row], name: str) -> list[Entry]:
    entries = [_entry(row) for row in _below_heading(rows, name)]
    if len(entries) > 1 and all(entry.phrase != entry.phrase.strip() for entry in entries if entry.number):
        # Spaces at a phrase's edge mean something, unless a program padded every cell with them.
        entries = [Entry(entry.phrase.strip(), entry.number) if entry.number else entry for entry in entries]
    return _without_total(entries, name)


def _entry(row: Row) -> Entry:
    phrase, *others = row.cells
    if not others:
        return Entry(phrase, 0.0)
    weight = parse_weight(others[0])
    if weight is None:
        raise InvalidFile(f"line {row.line}: the weight of {shown(phrase)} is {shown(others[0])}, not a number")
    if len(others) > 1 and _is_weight(others[1]):
        raise InvalidFile(f"line {row.line}: expected a phrase and one weight, got {shown(row.cells)}")
    return Entry(phrase, weight)


def _below_heading(rows: Sequence[Row], name: str) -> Sequence[Row]:
    """A heading has two cells and no weight. It names its columns as we would, or stands right above the weights."""
    first_weight = next((index for index, row in enumerate(rows) if _has_weight(row)), len(rows))
    above = rows[:first_weight]
    known = [index for index, row in enumerate(above) if len(row.cells) > 1 and _names_phrases(row.cells[0])]
    if known:
        heading = known[0]
    elif above and len(above[-1].cells) > 1 and first_weight < len(rows):
        heading = first_weight - 1
        logger.warning("%s: line %d, %s, is taken as its heading", name, above[-1].line, shown(above[-1].cells))
    else:
        return rows
    if titles := [" ".join(row.cells) for row in rows[:heading]]:
        logger.warning("%s: what stands above its heading is left out: %s", name, shown(titles))
    return rows[heading + 1 :]


def _without_total(entries: list[Entry], name: str) -> list[Entry]:
    """Leave out a last row that adds up the others. "total" may also be a word to ban."""
    has_weights = any(entry.number for entry in entries[:-1])
    if not has_weights or not _TOTAL.fullmatch(entries[-1].phrase.strip()):
        return entries
    *others, last = entries
    numbers = [entry.number for entry in others]
    if math.isclose(last.number, sum(numbers), rel_tol=0.01) or last.number > max(1, *numbers):
        logger.warning("%s: its last row, %s, is taken as a total and left out", name, shown(last.phrase))
        return others
    logger.warning("%s: its last row, %s, is not the sum of the others, so it is a phrase", name, shown(last.phrase))
    return entries


def _names_phrases(cell: str) -> bool:
    return cell.strip().lower() in _PHRASE_HEADINGS


def _is_weight(cell: str) -> bool:
    return parse_weight(cell) is not None


def _has_weight(row: Row) -> bool:
    return len(row.cells) > 1 and _is_weight(row.cells[1])

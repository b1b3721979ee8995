"""Reads slop lists and regex lists in the forms that people have them."""

import json
import logging
import math
import re
import unicodedata
from collections.abc import Mapping
from functools import partial
from itertools import takewhile
from pathlib import Path

from ..errors import InvalidFile, InvalidRequest, shown
from ..files import PathLike, naming_the_file, numbered_lines, parse_json, parse_table, read_text
from ..text.patterns import compile_pattern
from ..text.phrase_list import are_counts, entries_of, phrase_list

logger = logging.getLogger("exl_antislop")

_BUILTIN = Path(__file__).with_name("builtin.txt")
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?|\d{1,3}([, ']\d{3})+|[\d.,]+ ?%")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([,. ']\d{3})+")
_QUOTED = re.compile(r'["“](.*)["”]\s*,?')
_JSON_START = re.compile(r'\s*(\[\s*(["\[\]{]|$)|\{)')
_HEADINGS = {"phrase", "phrases", "word", "words", "slop", "text"}


def load_slop_list(path: PathLike) -> Mapping[str, float]:
    """Read a list as a mapping of phrase to weight. `"builtin"` is the starter list.

    The mapping is read-only and compiles once, so pass the same one with every request.
    """
    with naming_the_file(path):
        text = read_text(_BUILTIN if path == "builtin" else path)
        is_json = _JSON_START.match(text) or (Path(path).suffix.lower() == ".json" and text.strip())
        value = parse_json(text, trailing_commas=True) if is_json else _columns(text, Path(path).suffix.lower())
        entries = entries_of(value)
        if are_counts(entries):
            logger.warning("%s holds occurrence counts, not weights, so each of its phrases is banned outright", path)
        phrases = phrase_list(entries)
        if not phrases:
            logger.warning("%s holds no phrases", path)
        return phrases


def load_regex_list(path: PathLike) -> list[str]:
    """Read regex bans: a JSON list, or a pattern a line, bare or in double quotes. Each one is checked."""
    with naming_the_file(path):
        text = read_text(path)
        lines = [(f"line {number}", _unquoted(line.strip())) for number, line in numbered_lines(text)]
        if re.match(r'\s*\[\s*(\[\s*)?"', text) and text.rstrip().endswith("]") and not _is_one_set(text):
            items = parse_json(text, trailing_commas=True)
            lines = [(f"item {number}", entry[0]) for number, entry in enumerate(entries_of(items), 1)]
        elif re.fullmatch(r"\s*\[\s*\]\s*", text):
            lines = []
        for place, pattern in lines:
            try:
                compile_pattern(pattern)
            except InvalidRequest as error:
                raise InvalidFile(f"{place}: {error}") from None
        return [pattern for _, pattern in lines]


def _is_one_set(text: str) -> bool:
    """Whether text that starts like JSON is a pattern that starts with a set of quotes, such as ["']."""
    return re.match(r'\s*\["[^"\n]*\]', text) is not None and re.match(r'\s*\["[^"\n]*"\s*[,\]]', text) is None


def _unquoted(line: str) -> str:
    quoted = _QUOTED.fullmatch(line)
    return quoted[1] if quoted else line


def _columns(text: str, suffix: str) -> list[tuple[str, float]] | list[str]:
    """Two columns from a spreadsheet if one holds numbers, and else a phrase a line."""
    is_sheet = suffix in (".csv", ".tsv")
    rows = parse_table(text, partial(_has_weights, 1))
    if rows is None and is_sheet and (swapped := parse_table(text, partial(_has_weights, 0))):
        rows = [(number, row[1::-1] + row[2:]) for number, row in swapped]
    if rows is None:
        phrases = [_phrase(line.strip(), is_sheet) for _, line in numbered_lines(text) if not line.startswith("# ")]
        has_heading = is_sheet and phrases and re.sub(r"[,;\t]\w+$", "", phrases[0].lower()) in _HEADINGS
        return phrases[1:] if has_heading else phrases
    entries = []
    for number, row in _below_heading(rows):
        if row[0].startswith("# "):
            continue
        if len(row) > 2 and _is_number(row[2]):
            raise InvalidFile(f"line {number}: expected a phrase and one weight, got {shown(row)}")
        if len(row) > 1 and not _is_number(row[1]):
            raise InvalidFile(f"line {number}: the weight of {shown(row[0])} is {shown(row[1])}, not a number")
        entries.append((row[0], _number(row[1]) if len(row) > 1 else 0.0))
    # Spaces at a phrase's edge mean something, unless a program padded every cell with them.
    padded = all(phrase != phrase.strip() for phrase, _ in entries) and len(entries) > 1
    return [(phrase.strip(), weight) for phrase, weight in entries] if padded else entries


def _has_weights(column: int, rows: list[list[str]]) -> bool:
    return 2 * sum(len(row) > 1 and _is_number(row[column]) for row in rows) >= max(1, len(rows) - 3)


def _below_heading(rows: list[tuple[int, list[str]]]) -> list[tuple[int, list[str]]]:
    """Above the first weight, a row of two texts is the heading, and it and whatever precedes it is no phrase."""
    above = takewhile(lambda entry: len(entry[1]) < 2 or not _is_number(entry[1][1]), rows)
    pairs = [index for index, (_, row) in enumerate(above) if len(row) > 1]
    if known := [index for index in pairs if rows[index][1][0].strip().lower() in _HEADINGS]:
        return rows[known[0] + 1 :]
    if pairs and not rows[pairs[-1]][1][0].startswith("# "):  # it might be a phrase with a broken weight
        logger.warning(
            "Line %d of the list, %s, is taken as its heading", rows[pairs[-1]][0], shown(rows[pairs[-1]][1])
        )
    return rows[pairs[-1] + 1 :] if pairs else rows


def _phrase(line: str, is_sheet: bool) -> str:
    line = line.rstrip(",;\t") if is_sheet else line
    phrase = _unquoted(line)
    if phrase is line:
        return line
    try:
        return str(json.loads(f'"{phrase}"'))
    except ValueError:
        return phrase.replace('""', '"')


def _is_number(cell: str) -> bool:
    return not math.isnan(_number(cell))


def _number(cell: str) -> float:
    cell = unicodedata.normalize("NFKC", cell).strip()
    if not _NUMBER.fullmatch(cell):
        return math.nan
    if _THOUSANDS.fullmatch(cell) and cell[1:] not in (".000", ",000"):
        return float(re.sub(r"\D", "", cell))
    try:
        return float(cell.rstrip("% ").replace(",", ".")) / (100 if cell.endswith("%") else 1)
    except ValueError:
        return math.nan

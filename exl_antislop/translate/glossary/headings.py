"""Tells from a glossary's heading which columns hold the source terms, the target terms and the notes."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ...errors import InvalidFile, shown
from ..languages import code_of_name, code_of_tag

_SOURCE_WORDS = {"source", "src", "term", "original", "from", "原文", "原語"}
_TARGET_WORDS = {"target", "dst", "tgt", "translation", "translated", "to", "译文", "訳文", "訳語"}
NOTE_WORDS = ("note", "notes", "info", "comment", "comments", "description", "备注", "注释", "備考")


class Direction(NamedTuple):
    """The languages that were asked for, as codes or names, if they are known."""

    source: str | None = None
    target: str | None = None


class Columns(NamedTuple):
    """Column numbers, from 0. `is_guess` says that the heading could be read another way."""

    source: int
    target: int
    note: int | None = None
    is_guess: bool = False


def find_columns(cells: Sequence[str], direction: Direction, with_codes: bool) -> Columns | None:
    """The columns that a row names, or None if it is no heading. `no,no` and `Japanese,日本語` are terms."""
    words = [_plain(cell) for cell in cells]
    note = _first(words, NOTE_WORDS)
    source, target = _first(words, _SOURCE_WORDS), _first(words, _TARGET_WORDS)
    if source is not None and target is not None:
        return Columns(source, target, note)

    others = {column: cell.strip() for column, cell in enumerate(cells) if column not in (source, target, note)}
    named = {column: code for column, cell in others.items() if (code := code_of_name(cell))}
    coded = {column: code for column, cell in others.items() if with_codes and (code := code_of_tag(cell))}
    languages = dict(sorted((named | coded).items()))
    if source is None:
        source = _column_in(direction.source, languages, others)
    if target is None:
        target = _column_in(direction.target, languages, others)
    if source is not None and target is not None and source != target:
        return Columns(source, target, note)

    is_asked = _code(direction.source) and _code(direction.target)
    if is_asked:
        if len(set(named.values())) > 1:
            raise InvalidFile(
                f"its heading, {shown(list(cells))}, lacks a column for {direction.source} or for {direction.target}"
            )
        return None
    # With nothing to pick them by, languages fill the open places in their order.
    spare = [column for column in languages if column not in (source, target)]
    if source is None and spare:
        source = spare.pop(0)
    if target is None and spare:
        target = spare.pop(0)
    if source is None or target is None or languages.get(source) == languages.get(target):
        return None
    return Columns(source, target, note, is_guess=bool(spare) or source in coded or target in coded)


def _plain(cell: str) -> str:
    """`source` for "Source", "source_term" or "Source text (ja)"."""
    word = re.sub(r"\(.*\)", "", cell).strip().lower()
    return re.sub(r"[ _](term|text|word)$", "", word)


def _first(words: Sequence[str], wanted: Sequence[str] | set[str]) -> int | None:
    return next((column for column, word in enumerate(words) if word in wanted), None)


def _code(language: str | None) -> str | None:
    if language is None:
        return None
    return code_of_tag(language) or code_of_name(language)


def _column_in(language: str | None, codes: dict[int, str], cells: dict[int, str]) -> int | None:
    """The column that is headed just as the language was asked for, or else with its code, or else its family's."""
    if language is None:
        return None
    code = _code(language) or ""
    as_asked = [column for column, cell in cells.items() if cell.lower() == language.strip().lower()]
    if code:  # "no" is not a heading where codes do not count
        as_asked = [column for column in as_asked if column in codes]
    same = [column for column in codes if codes[column] == code]
    related = [column for column in codes if codes[column].partition("-")[0] == code.partition("-")[0]]
    return next(iter(as_asked + same + related), None)

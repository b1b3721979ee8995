"""Reads a slop list. Its suffix says whether it is a table, JSON, YAML, or a phrase a line."""

import logging
from collections.abc import Iterable, Mapping
from pathlib import Path

from ..errors import InvalidFile
from ..files import (
    TABLE_SUFFIXES,
    Readable,
    naming_the_file,
    parse_edited_json,
    parse_yaml,
    read_text,
    starts_like_json,
    suffix_of,
    to_json,
    without_code_fence,
)
from ..text.phrase_list import PhraseList, are_counts, entries_of, phrase_list
from .presets import bans_of_preset, is_preset
from .rows import entries_of_lines, entries_of_table

logger = logging.getLogger("exl_antislop")

BUILTIN = Path(__file__).with_name("builtin.txt")


def load_slop_list(path: Readable, *, encoding: str | None = None) -> Mapping[str, float]:
    """Read a list as a mapping of phrase to weight. `"builtin"` is the starter list, which matches in all forms.

    `encoding` is for a file that is not UTF-8. The mapping is read-only and compiles once, so pass the same one with
    every request.
    """
    with naming_the_file(path):
        text = without_code_fence(read_text(BUILTIN if path == "builtin" else path, encoding))
        entries = entries_of(_parse(text, path))
        if are_counts(entries):
            logger.warning("%s holds occurrence counts, not weights, so each of its phrases is banned outright", path)
        phrases = PhraseList(entries, "forms") if path == "builtin" else phrase_list(entries)
        if not phrases:
            logger.warning("%s holds no phrases", path)
        return phrases


def list_as_json(entries: Iterable[tuple[str, float]]) -> str:
    """The text of a list file, with an entry on each line."""
    return "[" + ",".join(f"\n  {to_json(entry)}" for entry in entries) + "\n]\n"


def _parse(text: str, path: Readable) -> object:
    """The file's content, in any shape that `slop_phrases` takes."""
    suffix = suffix_of(path)
    if not text.strip():
        return []
    if suffix in (".yaml", ".yml"):
        value = _yaml_list(text)
    elif suffix in (".json", ".json5") or starts_like_json(text):
        value = parse_edited_json(text)
    elif suffix in TABLE_SUFFIXES:
        return entries_of_table(text, str(path))
    else:
        return entries_of_lines(text, str(path))
    return bans_of_preset(value, str(path)) if is_preset(value) else value


def _yaml_list(text: str) -> object:
    value = parse_yaml(text)
    if isinstance(value, str):  # YAML has folded the lines into one
        raise InvalidFile('this is not a YAML list: start each line with "- ", or name the file .txt')
    return [] if value is None else value

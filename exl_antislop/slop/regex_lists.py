"""Reads a list of regex bans."""

import re

from ..errors import InvalidFile, InvalidRequest
from ..files import (
    Readable,
    naming_the_file,
    numbered_lines,
    parse_edited_json,
    read_text,
    suffix_of,
    without_code_fence,
)
from ..text.patterns import compile_pattern, with_flags
from ..text.phrase_list import entries_of
from .starter_patterns import STARTER_PATTERNS

_QUOTED = re.compile(r'["“](.*)["”]\s*,?')
_JSON_LIST = re.compile(r'\s*\[\s*(\]\s*|(\[\s*)?".*\]\s*)', re.DOTALL)
_SET_OF_QUOTES = re.compile(r'\s*\["[^"\n]*\]')  # a pattern that starts like ["']
_JSON_STRING_FIRST = re.compile(r'\s*\["[^"\n]*"\s*[,\]]')


def load_regex_list(path: Readable, *, encoding: str | None = None, flags: str = "") -> list[str]:
    """Read regex bans: a JSON list, or a pattern a line, bare or in double quotes. Each one is checked.

    `"builtin"` is the starter set of sentence patterns. `encoding` is for a file that is not UTF-8, and `flags`, such
    as `"ims"`, for one whose patterns assume them.
    """
    with_flags("", flags)  # so that the file is not blamed for a wrong flag
    if path == "builtin":
        return [with_flags(pattern, flags) for pattern in STARTER_PATTERNS.values()]
    with naming_the_file(path):
        text = without_code_fence(read_text(path, encoding))
        patterns = _patterns_by_place(text, suffix_of(path))
        for place, pattern in patterns.items():
            try:
                compile_pattern(pattern)
            except InvalidRequest as error:
                raise InvalidFile(f"{place}: {error}") from None
        return [with_flags(pattern, flags) for pattern in patterns.values()]


def _patterns_by_place(text: str, suffix: str) -> dict[str, str]:
    if _is_json(text, suffix):
        value = parse_edited_json(text)
        if not isinstance(value, list):
            raise InvalidFile("expected a JSON list of patterns")
        return {f"item {number}": pattern for number, (pattern, _) in enumerate(entries_of(value), 1)}
    patterns = {}
    for number, line in numbered_lines(text):
        quoted = _QUOTED.fullmatch(line.strip())
        patterns[f"line {number}"] = quoted[1] if quoted else line.strip()
    return patterns


def _is_json(text: str, suffix: str) -> bool:
    """Whatever its name, a file is JSON if it is a list of strings."""
    if suffix in (".json", ".json5") and text.lstrip().startswith(("[", "{", "/")):
        return True
    if _SET_OF_QUOTES.match(text) and not _JSON_STRING_FIRST.match(text):
        return False
    return _JSON_LIST.fullmatch(text) is not None

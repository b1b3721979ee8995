"""Terms that must be translated one way."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from .. import limits
from ..errors import InvalidRequest, shown
from ..files import PathLike, naming_the_file, numbered_lines, parse_json, parse_table, read_text
from ..text.characters import fold_loosely
from ..text.phrases import PhraseMatcher
from .languages import is_known

Pairs = tuple[tuple[str, str], ...]

_KEY_PAIRS = (("source", "target"), ("source", "translation"), ("src", "dst"), ("term", "translation"))
_HEADINGS = {*(key for pair in _KEY_PAIRS for key in pair), "original", "from", "to"}
_ARROW = re.compile(r"->|=>|→")


class Glossary:
    """Finds terms as slop phrases are found: whole words in spaced scripts, anywhere in the others."""

    def __init__(self, terms: Pairs) -> None:
        self._targets = dict(terms)
        self._matcher = _compiled(tuple(self._targets))

    def terms_in(self, text: str) -> Pairs:
        """The terms that occur in `text`. One that only occurs inside a longer term does not count."""
        found, covered = {}, 0
        for match in sorted(self._matcher.find_all(text), key=lambda match: (match.start, -match.end)):
            if match.end > covered:
                found[match.rule], covered = self._targets[match.rule], match.end
        return tuple(found.items())

    def is_followed(self, source: str, translation: str) -> bool:
        """Whether the translation uses every term that the source has."""
        return all(fold_loosely(target) in fold_loosely(translation) for _, target in self.terms_in(source))


@lru_cache(maxsize=4)
def _compiled(sources: tuple[str, ...]) -> PhraseMatcher:
    return PhraseMatcher(((source, 0.0) for source in sources), "word")


def load_glossary(path: PathLike) -> dict[str, str]:
    """Read source and target terms from JSON, from two columns, or from `source->target` lines."""
    with naming_the_file(path):
        return parse_glossary(read_text(path))


def parse_glossary(text: str) -> dict[str, str]:
    """The terms in a glossary file's text."""
    terms: dict[str, str] = {}
    for source, target in pairs_of(_entries(text)):
        if terms.setdefault(source, target) != target:
            raise InvalidRequest(f"{shown(source)} is given as both {shown(terms[source])} and {shown(target)}")
    return terms


def pairs_of(value: Any) -> Pairs:
    """(source, target) pairs from a mapping, or from a list of pairs or of objects."""
    items = list(value.items()) if isinstance(value, Mapping) else value
    if not isinstance(items, (list, tuple)):
        raise InvalidRequest(f"expected source and target texts, got {shown(value)}")
    limits.check("pairs", len(items), limits.PHRASES)
    pairs = []
    for item in items:
        if isinstance(item, Mapping):
            item = next(([item[a], item[b]] for a, b in _KEY_PAIRS if a in item and b in item), item)
        match item:
            case [str(source), str(target)] if source.strip() and target.strip():
                pairs.append((source.strip(), target.strip()))
            case _:
                raise InvalidRequest(f"expected a source and a target text, got {shown(item)}")
    limits.check("characters in the pairs", sum(len(a) + len(b) for a, b in pairs), limits.LIST_CHARACTERS)
    return tuple(pairs)


def _entries(text: str) -> Any:
    text = re.sub(r"(?m)^[ \t]*(#|//)(?: .*)?$", "", text)
    if re.match(r'\s*(\{|\[\s*[\[\]{"])', text):
        return parse_json(text, trailing_commas=True)
    lines = numbered_lines(text)
    if 2 * sum(bool(_ARROW.search(line)) for _, line in lines) >= len(lines):
        rows = [(number, _ARROW.split(line.partition(" #")[0], maxsplit=1)) for number, line in lines]
    else:
        table = parse_table(text, lambda rows: 2 * sum(len(row) > 1 for row in rows) >= max(1, len(rows) - 2))
        rows = table or [(number, [line]) for number, line in lines]
        headings = [i for i, (_, row) in enumerate(rows[:5]) if len(row) > 1 and _is_heading(row[0], row[1])]
        if headings:
            second, first = (cell.strip().lower() for cell in rows[headings[0]][1][:2])
            step = -1 if (first, second) in (*_KEY_PAIRS, ("from", "to")) else 1
            rows = [(number, row[:2][::step]) for number, row in rows[headings[0] + 1 :]]
    for number, row in rows:
        if len(row) < 2 or not (row[0].strip() and row[1].strip()):
            raise InvalidRequest(f"line {number}: expected source->target or two columns, got {shown(' '.join(row))}")
    return [row[:2] for _, row in rows]  # further columns are the user's notes


def _is_heading(*cells: str) -> bool:
    return all(cell.strip().lower() in _HEADINGS or is_known(cell) for cell in cells)

"""Terms that must be translated one way."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from .. import limits
from ..errors import InvalidRequest, shown
from ..text.characters import fold_loosely
from ..text.phrases import PhraseMatcher
from .headings import NOTE_WORDS

_KEY_PAIRS = (("source", "target"), ("source", "translation"), ("src", "dst"), ("term", "translation"))


class Pair(NamedTuple):
    """A text and its translation: a term, a worked example, or an earlier line."""

    source: str
    target: str


class Term(NamedTuple):
    """A glossary's entry. Its note may give a character's gender, for example."""

    source: str
    target: str
    note: str = ""


Pairs = tuple[Pair, ...]


class Glossary:
    """Finds terms as slop phrases are found: whole words in spaced scripts, anywhere in the others."""

    def __init__(self, terms: Pairs) -> None:
        self._targets = dict(terms)
        self._matcher = _compiled(tuple(self._targets))

    def terms_in(self, text: str) -> list[Pair]:
        """The terms that occur in `text`. One that only occurs inside a longer term does not count."""
        found = {}
        covered = 0
        for match in sorted(self._matcher.find_all(text), key=lambda match: (match.start, -match.end)):
            if match.end > covered:
                found[match.rule] = Pair(match.rule, self._targets[match.rule])
                covered = match.end
        return list(found.values())

    def is_followed(self, source: str, translation: str) -> bool:
        """Whether the translation uses every term that the source has."""
        return all(fold_loosely(term.target) in fold_loosely(translation) for term in self.terms_in(source))


@lru_cache(maxsize=4)
def _compiled(sources: tuple[str, ...]) -> PhraseMatcher:
    return PhraseMatcher(((source, 0.0) for source in sources), "word")


def pairs_of(value: object) -> Pairs:
    """The sources and targets in a mapping, or in a list of pairs or of objects."""
    return tuple(Pair(term.source, term.target) for term in terms_of(value))


def terms_of(value: object) -> list[Term]:
    """`pairs_of`, with the notes that objects have."""
    items = list(value.items()) if isinstance(value, Mapping) else value
    if not isinstance(items, (list, tuple)):
        raise InvalidRequest(f"expected source and target texts, got {shown(value)}")
    limits.check("pairs", len(items), limits.PHRASES)
    terms = [_term(item) for item in items]
    characters = sum(len(term.source) + len(term.target) for term in terms)
    limits.check("characters in the pairs", characters, limits.LIST_CHARACTERS)
    return terms


def _term(item: object) -> Term:
    parts, note = item, ""
    if isinstance(item, Term):
        parts, note = (item.source, item.target), item.note
    elif isinstance(item, Mapping):
        parts = next(
            ([item[source], item[target]] for source, target in _KEY_PAIRS if {source, target} <= set(item)), ()
        )
        note = next((item[key] for key in NOTE_WORDS if isinstance(item.get(key), str)), "")
    match parts:
        case [str(source), str(target)] if source.strip() and target.strip():
            return Term(source.strip(), target.strip(), note.strip())
    raise InvalidRequest(f"expected a source and a target text, got {shown(item)}")

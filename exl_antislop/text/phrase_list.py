"""A weighted phrase list that is checked and compiled once, however often it is sent."""

import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Literal, NamedTuple

from cachetools import LRUCache, cached

from .. import limits
from ..errors import InvalidRequest, shown
from .folding import LITERAL, LOOK_ALIKES, LOOSE, means_its_marks
from .forms import FormsMatcher, has_forms
from .phrases import PhraseMatcher

# How slop phrases match. "forms" is whole words in any of their forms, and the others say where a boundary is needed.
MatchMode = Literal["word", "forms", "prefix", "substring"]
Mode = MatchMode | Literal["literal"]  # a substring that ignores case and nothing else
Entries = tuple[tuple[str, float], ...]  # each phrase, with its weight or its count
Matchers = tuple[PhraseMatcher, ...]

_BYTES_PER_ENTRY = 1024  # of the cache, beside its matchers


class PhraseList(Mapping[str, float]):
    """A read-only mapping of phrase to weight, which keeps its compiled matchers."""

    def __init__(self, entries: Entries, match: MatchMode = "word") -> None:
        """`match` is how the phrases match in a request that does not say."""
        self.match: MatchMode = match
        limits.check("characters in a list", sum(len(phrase) for phrase, _ in entries), limits.LIST_CHARACTERS)
        self._weights: dict[str, float] = {}
        for phrase, weight in entries:
            if len(phrase) > limits.PHRASE_LENGTH:  # tested here, so that the message is built only when needed
                limits.check(f"characters in the phrase {shown(phrase)}", len(phrase), limits.PHRASE_LENGTH)
            if not 0 <= weight <= 1:
                raise InvalidRequest(f"the weight of {shown(phrase)} must be between 0 and 1, got {shown(weight)}")
            if phrase:
                self._weights[phrase] = min(float(weight), self._weights.get(phrase, 1.0))
        self._matchers: dict[tuple[Mode, bool], Matchers] = {}
        self._compiling = threading.Lock()

    def __getitem__(self, phrase: str) -> float:
        return self._weights[phrase]

    def __iter__(self) -> Iterator[str]:
        return iter(self._weights)

    def __len__(self) -> int:
        return len(self._weights)

    def __repr__(self) -> str:
        return f"PhraseList({shown(self._weights)})"

    def __reduce__(self) -> tuple[object, ...]:
        return PhraseList, (tuple(self._weights.items()), self.match)

    @cached_property
    def has_names(self) -> bool:
        """Whether the list capitalises some of its phrases, as names are."""
        return any(phrase.istitle() for phrase in self._weights)

    def matchers(self, mode: Mode, hard_only: bool = False) -> Matchers:
        """The phrases that can change an output, compiled. A weight of 1 cannot."""
        with self._compiling:
            if (mode, hard_only) not in self._matchers:
                self._matchers[mode, hard_only] = _compile(tuple(self._active(hard_only)), mode).matchers
            return self._matchers[mode, hard_only]

    def _active(self, hard_only: bool) -> Iterator[tuple[str, float]]:
        for phrase, weight in self._weights.items():
            if weight == 0 or (weight < 1 and not hard_only):
                yield phrase, weight


def phrase_list(value: object) -> PhraseList:
    """Make a list from a phrase, a mapping, or a list of phrases and [phrase, weight] pairs.

    A phrase alone is a hard ban. If every number is a whole count and one is above 1, they are
    occurrence counts, not weights, and every phrase is banned.
    """
    if isinstance(value, PhraseList):
        return value
    entries = entries_of(value)
    if are_counts(entries):
        entries = tuple((phrase, 0.0) for phrase, _ in entries)
    return PhraseList(entries)


def entries_of(value: object) -> Entries:
    """The (phrase, number) pairs in any accepted shape of list."""
    items: list[object]
    if isinstance(value, str):
        items = [value]
    elif isinstance(value, Mapping):
        items = list(value.items())
    elif isinstance(value, Iterable) and not isinstance(value, bytes):
        items = list(value)
    else:
        raise InvalidRequest(f"expected a list of phrases or of [phrase, weight] pairs, got {shown(value)}")
    limits.check("phrases", len(items), limits.PHRASES)
    return tuple(map(_entry, items))


def are_counts(entries: Entries) -> bool:
    """Whether the numbers say how often each phrase occurred, and are not weights."""
    all_whole = all(number >= 1 and number % 1 == 0 for _, number in entries)
    return all_whole and any(number > 1 for _, number in entries)


def _entry(item: object) -> tuple[str, float]:
    if isinstance(item, str):
        return item, 0.0
    if isinstance(item, (list, tuple)) and len(item) in (1, 2):
        phrase = item[0]
        number = item[1] if len(item) == 2 else 0.0
        if isinstance(phrase, str) and isinstance(number, (int, float)) and type(number) is not bool:
            return phrase, number
    raise InvalidRequest(f"expected a phrase or a [phrase, weight] pair, got {shown(item)}")


def matchers_for(phrases: Iterable[tuple[str, float]], mode: Mode) -> Matchers:
    """What finds these phrases: a matcher for those that mean their marks, for those with forms, and for the rest.

    A matcher with no phrases is left out.
    """
    if mode == "literal":
        return tuple(filter(len, [PhraseMatcher(phrases, "substring", LITERAL)]))
    marked: list[tuple[str, float]] = []
    inflected: list[tuple[str, float]] = []
    plain: list[tuple[str, float]] = []
    for phrase, weight in phrases:
        kind = marked if means_its_marks(phrase) else inflected if mode == "forms" and has_forms(phrase) else plain
        kind.append((phrase, weight))
    boundaries = "word" if mode == "forms" else mode
    exact = [PhraseMatcher(plain, boundaries, LOOK_ALIKES, mode == "forms"), PhraseMatcher(marked, boundaries, LOOSE)]
    return tuple(filter(len, [*exact, FormsMatcher(inflected)]))


class _Compiled(NamedTuple):
    matchers: Matchers
    size_in_bytes: int  # with the entries, which the cache keeps as its key


@cached(LRUCache(limits.COMPILED_LIST_BYTES, getsizeof=lambda compiled: compiled.size_in_bytes), lock=threading.Lock())
def _compile(entries: Entries, mode: Mode) -> _Compiled:
    """Clients send the same list with every request."""
    matchers = matchers_for(entries, mode)
    size = _BYTES_PER_ENTRY + sum(matcher.size_in_bytes for matcher in matchers)
    size += sum(sys.getsizeof(entry) + sum(map(sys.getsizeof, entry)) for entry in entries)
    return _Compiled(matchers, size)

"""Finds listed phrases in a stream of text, at a cost that does not depend on the size of the list."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Literal, NamedTuple

from .characters import continues_words, fold_loosely
from .matches import Match

# "word" and "substring" are the two ways to match slop phrases. "literal" ignores case and nothing else.
Mode = Literal["word", "substring", "literal"]

_CODE_POINT_BITS = 21


class PhraseCursor(NamedTuple):
    """A position in the text: the phrases under way as (start, trie node), and what came last."""

    alive: tuple[tuple[int, int], ...]
    in_word: bool
    in_space: bool


class PhraseMatcher:
    """A compiled list of (phrase, weight), shared by every request that uses it."""

    def __init__(self, phrases: Iterable[tuple[str, float]], mode: Mode) -> None:
        self._mode = mode
        # The trie is one flat dict of integers: far smaller than nested ones, and no work for the collector.
        self._edges: dict[int, int] = {}
        self._inner: set[int] = set()
        self._rules: dict[int, tuple[float, str]] = {}
        for phrase, weight in phrases:
            key = phrase.casefold() if mode == "literal" else fold_loosely(phrase)
            if key and (mode == "literal" or key != " "):
                node = self._insert(key)
                self._rules[node] = min((weight, phrase), self._rules.get(node, (weight, phrase)))

    def __len__(self) -> int:
        return len(self._rules)

    def _insert(self, key: str) -> int:
        node, edges = 0, self._edges
        for character in key:
            self._inner.add(node)
            node = edges.setdefault(node << _CODE_POINT_BITS | ord(character), len(edges) + 1)
        return node

    def begin(self, before: str = "") -> PhraseCursor:
        """The cursor at the start of the output, which follows the character `before`."""
        return PhraseCursor((), self._mode == "word" and continues_words(before), False)

    def advance(self, cursor: PhraseCursor, text: str, offset: int) -> tuple[PhraseCursor, list[Match]]:
        """Read `text`, which starts at `offset`, and return the matches that are now certain."""
        alive, in_word, in_space = cursor
        edges, mode = self._edges, self._mode
        matches: list[Match] = []
        for position, character in enumerate(text, offset):
            codes, is_word, is_space = _classify(character, mode)
            if in_space and is_space:
                continue
            if not (in_word and is_word):
                if in_word and alive:
                    matches += self._complete(alive, position)
                alive = (*alive, (position, 0))
            for code in codes if alive else ():
                alive = tuple(
                    [(start, child) for start, node in alive if (child := edges.get(node << _CODE_POINT_BITS | code))]
                )
            if alive and not is_word:  # no boundary to wait for
                matches += self._complete(alive, position + 1)
                alive = tuple([entry for entry in alive if entry[1] in self._inner])
            in_word, in_space = is_word, is_space
        return PhraseCursor(alive, in_word, in_space), matches

    def awaiting_boundary(self, cursor: PhraseCursor, offset: int) -> list[Match]:
        """The phrases that end at the cursor, and match if the word ends there too."""
        return self._complete(cursor.alive, offset) if cursor.in_word else []

    def find_all(self, text: str) -> list[Match]:
        """Every match in a whole text."""
        cursor, matches = self.advance(self.begin(), text, 0)
        return matches + self.awaiting_boundary(cursor, len(text))

    def _complete(self, alive: tuple[tuple[int, int], ...], end: int) -> list[Match]:
        return [Match(end, start, *self._rules[node]) for start, node in alive if node in self._rules]


@lru_cache(maxsize=16384)
def _classify(character: str, mode: Mode) -> tuple[tuple[int, ...], bool, bool]:
    """A character's folded code points, whether it continues a word, and whether it joins a run of spaces."""
    if mode == "literal":
        return tuple(map(ord, character.casefold())), False, False
    folded = fold_loosely(character)
    return tuple(map(ord, folded)), mode == "word" and continues_words(character), folded == " "

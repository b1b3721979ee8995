"""Finds listed phrases in a stream of text, at a cost that does not depend on the size of the list."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Literal, NamedTuple

from .characters import continues_words, fold_loosely
from .matches import Match

# "word" and "substring" are the two ways to match slop phrases. "literal" ignores case and nothing else.
Mode = Literal["word", "substring", "literal"]
# The matches under way, earliest first: where each started, and the trie node that it has reached. They are made
# for every character, so they are bare pairs.
Partials = tuple[tuple[int, int], ...]

_ROOT = 0
_CODE_POINT_BITS = 21


class PhraseCursor(NamedTuple):
    """A position in the text: the matches under way, and what kind of character came last."""

    partials: Partials
    in_word: bool
    in_space: bool


class _Character(NamedTuple):
    """A character as one mode sees it."""

    code_points: tuple[int, ...]  # folded, which can make several of one
    is_word: bool  # whether a word goes on through it
    is_space: bool  # whether it joins a run of white space


class PhraseMatcher:
    """A compiled list of (phrase, weight), shared by every request that uses it."""

    def __init__(self, phrases: Iterable[tuple[str, float]], mode: Mode) -> None:
        self._mode = mode
        # The trie is one flat dict of integers: far smaller than nested ones, and no work for the collector.
        # A key is a node with a code point in its low bits, and the value is the child.
        self._edges: dict[int, int] = {}
        self._has_children: set[int] = set()
        self._rules: dict[int, tuple[float, str]] = {}  # the weight and the phrase that end at a node
        for phrase, weight in phrases:
            key = phrase.casefold() if mode == "literal" else fold_loosely(phrase)
            is_blank = not key or (key == " " and mode != "literal")
            if is_blank:
                continue
            node = self._insert(key)
            rule = (weight, phrase)
            if node not in self._rules or rule < self._rules[node]:
                self._rules[node] = rule

    def __len__(self) -> int:
        return len(self._rules)

    def begin(self, before: str = "") -> PhraseCursor:
        """The cursor at the start of the output, which follows the character `before`."""
        return PhraseCursor((), in_word=self._mode == "word" and continues_words(before), in_space=False)

    def advance(self, cursor: PhraseCursor, text: str, offset: int) -> tuple[PhraseCursor, list[Match]]:
        """Read `text`, which starts at `offset`, and return the matches that are now certain."""
        partials, in_word, in_space = cursor
        mode = self._mode
        matches: list[Match] = []
        for position, character in enumerate(text, offset):
            code_points, is_word, is_space = _classify(character, mode)
            if in_space and is_space:
                continue
            at_boundary = not (in_word and is_word)
            if at_boundary:
                if in_word and partials:  # the word that they waited for has ended
                    matches += self._complete(partials, position)
                partials = (*partials, (position, _ROOT))
            if partials:
                for code_point in code_points:
                    partials = self._follow(partials, code_point)
            if partials and not is_word:  # there is no boundary to wait for
                matches += self._complete(partials, position + 1)
                partials = tuple([(start, node) for start, node in partials if node in self._has_children])
            in_word, in_space = is_word, is_space
        return PhraseCursor(partials, in_word, in_space), matches

    def awaiting_boundary(self, cursor: PhraseCursor, offset: int) -> list[Match]:
        """The phrases that end at the cursor, and match if the word ends there too."""
        return self._complete(cursor.partials, offset) if cursor.in_word else []

    def find_all(self, text: str) -> list[Match]:
        """Every match in a whole text."""
        cursor, matches = self.advance(self.begin(), text, 0)
        return matches + self.awaiting_boundary(cursor, len(text))

    def _insert(self, key: str) -> int:
        """Add the path for `key`, and return the node at its end."""
        edges = self._edges
        node = _ROOT
        for character in key:
            self._has_children.add(node)
            node = edges.setdefault(node << _CODE_POINT_BITS | ord(character), len(edges) + 1)
        return node

    def _follow(self, partials: Partials, code_point: int) -> Partials:
        """The partial matches that go on with this code point."""
        survivors = []
        for start, node in partials:
            child = self._edges.get(node << _CODE_POINT_BITS | code_point)
            if child:
                survivors.append((start, child))
        return tuple(survivors)

    def _complete(self, partials: Partials, end: int) -> list[Match]:
        """Those of `partials` that are whole phrases."""
        matches = []
        for start, node in partials:
            if node in self._rules:
                weight, phrase = self._rules[node]
                matches.append(Match(end, start, weight, phrase))
        return matches


@lru_cache(maxsize=16384)
def _classify(character: str, mode: Mode) -> _Character:
    if mode == "literal":
        return _Character(tuple(map(ord, character.casefold())), is_word=False, is_space=False)
    folded = fold_loosely(character)
    is_word = mode == "word" and continues_words(character)
    return _Character(tuple(map(ord, folded)), is_word, is_space=folded == " ")

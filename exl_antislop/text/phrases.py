"""Finds listed phrases in a stream of text, at a cost that does not depend on the size of the list."""

import unicodedata
from collections.abc import Iterable
from itertools import pairwise
from typing import Literal, NamedTuple

from .. import limits
from .folding import LITERAL, LOOSE, Folding
from .matches import Match

# Where a phrase needs a word boundary: on both sides, on the left, or nowhere.
Boundaries = Literal["word", "prefix", "substring"]
# The matches under way, earliest first: where each started, and the trie node that it has reached. They are made
# for every character, so they are bare pairs.
Partials = tuple[tuple[int, int], ...]

_ROOT = 0
_CODE_POINT_BITS = 21
_LONG_MATCH = 5  # characters
_BYTES_PER_EDGE = 160  # its key, its child, and their places in a dict and a set


class PhraseCursor(NamedTuple):
    """A position in the text: the matches under way, and what kind of character came last."""

    partials: Partials
    in_word: bool
    in_space: bool
    skipped: int  # how many characters at the end took no match further: white space, emphasis, invisible ones
    word: str = ""  # for a matcher that reads whole words, the one that is under way


class PhraseMatcher:
    """A compiled list of (phrase, weight), shared by every request that uses it.

    If it `is_eager`, a long match of a soft ban is weighed once a token completes it, which saves the forward pass that
    would show the word's end. Such a token nearly always ends the word, or goes on to one that is made from it.
    """

    def __init__(
        self,
        phrases: Iterable[tuple[str, float]],
        boundaries: Boundaries,
        folding: Folding = LOOSE,
        is_eager: bool = False,
    ) -> None:
        self._read = folding.read
        self._is_eager = is_eager
        self._starts_anywhere = boundaries == "substring"
        self._waits_for_boundary = boundaries == "word"
        # The trie is one flat dict of integers: far smaller than nested ones, and no work for the collector.
        # A key is a node with a code point in its low bits, and the value is the child.
        self._edges: dict[int, int] = {}
        self._has_children: set[int] = set()
        self._rules: dict[int, tuple[float, str]] = {}  # the weight and the phrase that end at a node
        for phrase, weight in phrases:
            key = folding.key(phrase)
            if not key:
                continue
            node = self._insert(key)
            if folding is not LITERAL and folding is not LOOSE and not key.isascii():
                self._accept_swapped_accents(key)
            rule = (weight, phrase)
            if node not in self._rules or rule < self._rules[node]:
                self._rules[node] = rule
            if len(self._edges) > limits.FOLDED_CHARACTERS:
                limits.check("characters in a list once it is decomposed", len(self._edges), limits.FOLDED_CHARACTERS)

    def __len__(self) -> int:
        return len(self._rules)

    @property
    def size_in_bytes(self) -> int:
        """An estimate, on the high side."""
        return _BYTES_PER_EDGE * (len(self._edges) + 2 * len(self._rules))

    def begin(self, before: str = "") -> PhraseCursor:
        """The cursor at the start of the output, which follows the character `before`."""
        return PhraseCursor((), in_word=bool(before) and self._read(before).is_word, in_space=False, skipped=0)

    def advance(self, cursor: PhraseCursor, text: str, offset: int) -> tuple[PhraseCursor, list[Match]]:
        """Read `text`, which starts at `offset`, and return the matches that are now certain."""
        partials, in_word, in_space, skipped, _ = cursor
        read, waits = self._read, self._waits_for_boundary
        matches: list[Match] = []
        for position, character in enumerate(text, offset):
            code_points, is_word, is_space, is_invisible = read(character)
            if is_invisible or (in_space and is_space):
                skipped += 1
                continue
            if waits and partials and in_word and not is_word:  # the word that they waited for has ended
                matches += self._complete(partials, position - skipped)
                partials = self._unfinished(partials)
            if not code_points:  # an emphasis mark ends a word, but not a phrase
                in_word = False
                skipped += 1
                continue
            if not (in_word and is_word) or self._starts_anywhere:
                partials = (*partials, (position, _ROOT))
            if partials:
                for code_point in code_points:
                    partials = self._follow(partials, code_point)
            if partials and not (waits and is_word):  # there is no boundary to wait for
                matches += self._complete(partials, position + 1)
                partials = self._unfinished(partials)
            in_word, in_space, skipped = is_word, is_space, 0
        return PhraseCursor(partials, in_word, in_space, skipped), matches

    def awaiting_boundary(self, cursor: PhraseCursor, offset: int) -> list[Match]:
        """The phrases that end at the cursor, and match if the word ends there too."""
        if self._waits_for_boundary and cursor.in_word:
            return self._complete(cursor.partials, offset - cursor.skipped)
        return []

    def needs_no_boundary(self, match: Match) -> bool:
        """Whether a match that is `awaiting_boundary` may be acted on now."""
        return self._is_eager and match.weight > 0 and match.end - match.start >= _LONG_MATCH

    def find_all(self, text: str) -> list[Match]:
        """Every match in a whole text."""
        cursor, matches = self.advance(self.begin(), text, 0)
        return matches + self.awaiting_boundary(cursor, len(text))

    def find_eagerly(self, text: str) -> list[Match]:
        """Those that need no boundary, wherever a token might end."""
        cursor = self.begin()
        matches: list[Match] = []
        for offset, character in enumerate(text if self._is_eager else ""):
            cursor, _ = self.advance(cursor, character, offset)
            matches += filter(self.needs_no_boundary, self.awaiting_boundary(cursor, offset + 1))
        return matches

    def _insert(self, key: str, node: int = _ROOT) -> int:
        """Add the path for `key` from `node`, and return the node at its end."""
        edges = self._edges
        for character in key:
            self._has_children.add(node)
            node = edges.setdefault(node << _CODE_POINT_BITS | ord(character), len(edges) + 1)
        return node

    def _accept_swapped_accents(self, key: str) -> None:
        """An accent above a letter and one below it, as in ệ, look the same in either order."""
        node = _ROOT
        for first, second in pairwise(key):
            if 0 < unicodedata.combining(first) < unicodedata.combining(second):
                halfway = self._insert(second, node)
                self._has_children.add(halfway)
                self._edges[halfway << _CODE_POINT_BITS | ord(first)] = self._insert(first + second, node)
            node = self._edges[node << _CODE_POINT_BITS | ord(first)]

    def _follow(self, partials: Partials, code_point: int) -> Partials:
        """The partial matches that go on with this code point."""
        survivors = []
        for start, node in partials:
            child = self._edges.get(node << _CODE_POINT_BITS | code_point)
            if child:
                survivors.append((start, child))
        return tuple(survivors)

    def _unfinished(self, partials: Partials) -> Partials:
        """Those of `partials` that a longer phrase starts with."""
        return tuple([(start, node) for start, node in partials if node in self._has_children])

    def _complete(self, partials: Partials, end: int) -> list[Match]:
        """Those of `partials` that are whole phrases."""
        matches = []
        for start, node in partials:
            if node in self._rules:
                weight, phrase = self._rules[node]
                matches.append(Match(end, start, weight, phrase))
        return matches

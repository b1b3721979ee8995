"""Finds English phrases in all their forms, a word at a time, at a cost that does not depend on the size of the list.

"hung in the air" also matches "hangs heavily in the air": a word may be inflected, a pronoun or an article may be
another, and a small word or two may come between.
"""

import re
from bisect import bisect_left
from collections.abc import Iterable

from .english import ARTICLE, FUNCTION_WORDS, IRREGULAR, base_of, is_small
from .folding import LOOK_ALIKES
from .matches import Match
from .phrases import Partials, PhraseCursor, PhraseMatcher

_ROOT = 0
# A match's state is its node plus the small words that it has passed over. It is negative just after one of those.
_MAX_SMALL_WORDS = 2
_NODE_STEP = _MAX_SMALL_WORDS + 1
_LONGEST_WORD = 40
_LONGEST_ENDING = len("pings")
_BYTES_PER_WORD = 400
_ITEM = re.compile(r"[a-z]+|[^ ]")
_PLAIN = re.compile(rf"[a-z]{{1,{_LONGEST_WORD}}}(?:(?: |, |['-])[a-z]{{1,{_LONGEST_WORD}}})*")
_NAME = re.compile(r"(?!I\b)[A-Z]")


def has_forms(phrase: str) -> bool:
    """False of a name, and of a phrase in another script, with marks or spaces at its edges, or of pronouns alone."""
    key = LOOK_ALIKES.key(phrase)
    return bool(_PLAIN.fullmatch(key)) and not _NAME.search(phrase) and not FUNCTION_WORDS.issuperset(key.split())


class FormsMatcher(PhraseMatcher):
    """Its trie has an edge for each word's base, and for each punctuation mark."""

    def __init__(self, phrases: Iterable[tuple[str, float]]) -> None:
        super().__init__((), "word", LOOK_ALIKES, is_eager=True)
        self._words: dict[tuple[int, str], int] = {}
        for phrase, weight in phrases:
            node = _ROOT
            for item in _ITEM.findall(LOOK_ALIKES.key(phrase)):
                self._has_children.add(node)
                node = self._words.setdefault((node, base_of(item)), _NODE_STEP * (len(self._words) + 1))
            self._rules[node] = min((weight, phrase), self._rules.get(node, (weight, phrase)))
        first_bases = {base for node, base in self._words if node == _ROOT}
        irregular = {word for word in IRREGULAR if base_of(word) in first_bases}
        # An ending may take the place of a base's last letter, as in "hoping" and "tapestry".
        self._first_stems = {base[:-1] if base[-1] in "ei" and len(base) > 1 else base for base in first_bases}
        self._first_words = sorted(self._first_stems | irregular)

    @property
    def size_in_bytes(self) -> int:
        return super().size_in_bytes + _BYTES_PER_WORD * len(self._words)

    def advance(self, cursor: PhraseCursor, text: str, offset: int) -> tuple[PhraseCursor, list[Match]]:
        partials, in_word, _, skipped, word = cursor
        read = self._read
        matches: list[Match] = []
        for position, character in enumerate(text, offset):
            code_points, is_word, is_space, is_invisible = read(character)
            if is_word:
                if not in_word:
                    partials, word = (*partials, (position, _ROOT)), ""
                if partials:
                    word += "".join(map(chr, code_points))
                in_word, skipped = True, 0
                continue
            if in_word and not is_invisible:
                partials = self._after(partials, word)
                matches += self._whole(partials, position - skipped)
                partials = tuple([partial for partial in partials if _node(partial[1]) in self._has_children])
                in_word, word = False, ""
            if is_space or not code_points:
                skipped += 1
            else:
                partials, skipped = self._after(partials, chr(code_points[0])), 0
        if len(word) > _LONGEST_WORD:
            partials = ()
        elif in_word and partials and partials[-1][1] == _ROOT and not self._may_start_a_phrase(word):
            partials = partials[:-1]
        return PhraseCursor(partials, in_word, False, skipped, word if partials else ""), matches

    def awaiting_boundary(self, cursor: PhraseCursor, offset: int) -> list[Match]:
        return self._whole(self._after(cursor.partials, cursor.word), offset - cursor.skipped) if cursor.in_word else []

    def _after(self, partials: Partials, word: str) -> Partials:
        """The matches that go on with this word or mark, or past it."""
        if not partials:
            return ()
        base = base_of(word)
        survivors = []
        for start, state in partials:
            node, passed = _node(state), abs(state) % _NODE_STEP
            if child := self._words.get((node, base)):
                survivors.append((start, child + passed))
            # An article only follows another small word, as in "stood like a sentinel".
            if node and passed < _MAX_SMALL_WORDS and (is_small(word) or (state < 0 and base == ARTICLE)):
                survivors.append((start, -(node + passed + 1)))
        return tuple(survivors)

    def _whole(self, partials: Partials, end: int) -> list[Match]:
        whole = {(start, _node(state)) for start, state in partials if state > 0 and _node(state) in self._rules}
        return [Match(end, start, *self._rules[node]) for start, node in sorted(whole)]

    def _may_start_a_phrase(self, start_of_word: str) -> bool:
        following = bisect_left(self._first_words, start_of_word)
        if following < len(self._first_words) and self._first_words[following].startswith(start_of_word):
            return True
        return any(start_of_word[:-length] in self._first_stems for length in range(1, _LONGEST_ENDING + 2))


def _node(state: int) -> int:
    return abs(state) - abs(state) % _NODE_STEP

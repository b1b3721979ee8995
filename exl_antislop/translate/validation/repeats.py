"""Notices one answer, or one opening, being given for unrelated lines, as a model does once it copies its history."""

from collections import defaultdict, deque
from collections.abc import Sequence
from difflib import SequenceMatcher

import regex

from ..glossary.terms import Pair
from .measures import comparable, letters

REMEMBERED_LINES = 50  # of the pages before

# In `letters`. Many short lines rightly come to "Yes." or "I'm sorry.", but few to the same whole sentence.
_INTERJECTION = 12
_SHORT_ANSWER = 12
_LINES_FOR_A_SHORT_ANSWER = 3
_MOST_COMPARED = 20
# Many lines rightly start with "I don't". Few start with the same aside, such as "Oh, really...", and go on.
_ASIDE = regex.compile(r"\W*+(.{1,30}?)[.!?…。！？]")
_RECENT_LINES = 6


class Repeats:
    """Every answer so far, with the lines that it was given for."""

    def __init__(self) -> None:
        self._given: defaultdict[str, list[Pair]] = defaultdict(list)
        self._recent: deque[Pair] = deque(maxlen=_RECENT_LINES)

    def add(self, pair: Pair) -> None:
        """Remember an answer, whether it stood or not."""
        self._given[comparable(pair.target)].append(pair)
        self._recent.append(pair)

    def of(self, line: str, answer: str) -> list[Pair]:
        """The unrelated lines that got this answer, or its aside. It is then worth asking for again without them."""
        return self._with_the_answer(line, answer) + self._with_its_aside(line, answer)

    def is_stuck(self, line: str, answer: str) -> bool:
        """Whether this answer has been given for too many unrelated lines to be right."""
        others = {comparable(pair.source) for pair in self._with_the_answer(line, answer)}
        return len(others) >= (_LINES_FOR_A_SHORT_ANSWER if letters(comparable(answer)) <= _SHORT_ANSWER else 1)

    def _with_the_answer(self, line: str, answer: str) -> list[Pair]:
        key = comparable(answer)
        if not key or (letters(key) <= _SHORT_ANSWER and letters(comparable(line)) <= _INTERJECTION):
            return []
        return [pair for pair in self._given.get(key, [])[-_MOST_COMPARED:] if not _are_related(line, pair.source)]

    def _with_its_aside(self, line: str, answer: str) -> list[Pair]:
        """Lines that start alike, as with a name, rightly share one."""
        aside = _aside_of(answer)
        if not aside or aside == comparable(answer):
            return []
        start = comparable(line)[:2]
        return [
            pair for pair in self._recent if _aside_of(pair.target) == aside and comparable(pair.source)[:2] != start
        ]


def _aside_of(answer: str) -> str:
    """The first sentence, if it is short."""
    found = _ASIDE.match(answer)
    return comparable(found[1]) if found else ""


def copies_example(line: str, answer: str, examples: Sequence[Pair]) -> bool:
    """Whether the answer has a worked example's in it, or nearly, and the line does not hold that example."""
    for example in examples:
        is_copied = comparable(example.target) in comparable(answer) or _likeness(answer, example.target) > 0.85
        if is_copied and comparable(example.source) not in comparable(line):
            return True
    return False


def _are_related(line: str, other: str) -> bool:
    """Whether two lines are much alike, or share a phrase that is half of the shorter one."""
    first, second = comparable(line)[:100], comparable(other)[:100]
    shared = SequenceMatcher(None, first, second).find_longest_match().size
    return _likeness(line, other) >= 0.5 or (shared > 2 and 2 * shared >= min(len(first), len(second)))


def _likeness(text: str, other: str) -> float:
    """From 0 for nothing in common to 1 for the same letters."""
    return SequenceMatcher(None, comparable(text)[:100], comparable(other)[:100]).ratio()

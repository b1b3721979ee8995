"""Judges a model's answer for one line."""

from typing import Literal

import regex

from .glossary import Glossary
from .languages import Language
from .markup import MARKER
from .measures import comparable, letters
from .task_talk import talks_about_the_task
from .wrong_language import is_in_another_language, is_mostly_in_the_sources_script, reads_the_same_in_both

Fault = Literal["empty", "refused", "echo", "language", "repeated", "truncated", "length", "markup", "glossary"]

# With these faults an answer is still worth more to a reviser than the source.
KEEP_THE_ANSWER: tuple[Fault, ...] = ("truncated", "length", "markup", "glossary")

_ONLY_A_GASP = regex.compile(r"[\W_っッｯーｰぁぃぅぇぉァィゥェォんン]*")
_LOOP = regex.compile(r"(.{2,40}?)\1{2}")


class Judge:
    """For one pair of languages. `any_length` is for a user's template, which may ask for anything."""

    def __init__(self, source: Language, target: Language, glossary: Glossary, any_length: bool = False) -> None:
        self._source = source
        self._target = target
        self._glossary = glossary
        self._any_length = any_length

    def fault(self, line: str, answer: str, was_cut: bool = False) -> Fault | None:
        """The status for an answer that cannot stand, or None for one that can."""
        if not comparable(MARKER.sub("", answer)) and not (answer and _ONLY_A_GASP.fullmatch(line)):
            return "empty"
        if talks_about_the_task(line, answer):
            return "refused"
        if language_fault := self._language_fault(line, answer):
            return language_fault
        if was_cut:
            return "truncated"
        if not self._any_length and _has_the_wrong_length(line, answer):
            return "length"
        if sorted(MARKER.findall(line)) != sorted(MARKER.findall(answer)):
            return "markup"
        return None if self._glossary.is_followed(line, answer) else "glossary"

    def _language_fault(self, line: str, answer: str) -> Fault | None:
        if (self._source.code or self._source.name) == (self._target.code or self._target.name):
            return None
        own_words = answer
        for term in self._glossary.terms_in(line):  # what the glossary demands is right in any language
            own_words = regex.sub(regex.escape(term.target), " ", own_words, flags=regex.IGNORECASE)
        if comparable(answer) == comparable(line):
            return None if reads_the_same_in_both(own_words, self._source, self._target) else "echo"
        if not is_in_another_language(line, own_words, self._source, self._target):
            return None
        return "echo" if is_mostly_in_the_sources_script(own_words, self._source, self._target) else "language"


def _has_the_wrong_length(line: str, answer: str) -> bool:
    """Whether it rambles, loops or leaves most out. A short line may rightly grow or shrink a good deal."""
    expected, actual = letters(line), letters(answer)
    if actual > 3 * expected + 25 or (expected >= 60 and actual < expected / 4):
        return True
    return actual > 2 * expected + 10 and _loops(answer) and not regex.search(r"(.+)\1", comparable(line)[:200])


def _loops(text: str) -> bool:
    return any(len(set(found[1])) > 1 for found in _LOOP.finditer(comparable(text)))

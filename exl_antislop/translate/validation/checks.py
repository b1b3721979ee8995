"""Checks a model's answer for one line."""

import regex

from ..glossary.terms import Glossary
from ..languages import Language
from ..status import Status
from ..text.markup import MARKER
from .measures import comparable, letters
from .numbers import has_lost_a_number
from .refusals import talks_about_the_task
from .wrong_language import is_in_another_language, is_mostly_in_the_sources_script, reads_the_same_in_both

_ONLY_A_GASP = regex.compile(r"[\W_っッｯーｰぁぃぅぇぉァィゥェォんン]*")
# What a format's own syntax did not take out, and is no word all the same.
_CODE_LIKE = regex.compile(
    r"https?://[!-~]*[\w/]|\\[A-Za-z]+|(?<![A-Za-z0-9])[%$@][A-Za-z_]\w+|[A-Za-z][A-Za-z0-9]*(?:_[A-Za-z0-9]+)+"
    r"|\{[!-z]+\}|<[!-;=?-~]+>|\[[^\[\]\s]*[_=$%\\][^\[\]\s]*\]",
    regex.ASCII,
)
_HAN = regex.compile(r"\p{Han}")
_LOOP = regex.compile(r"(.{2,40}?)\1{2}")


class Checker:
    """For one pair of languages. `any_length` is for a user's template, which may ask for anything."""

    def __init__(self, source: Language, target: Language, glossary: Glossary, any_length: bool = False) -> None:
        self._source = source
        self._target = target
        self._glossary = glossary
        self._any_length = any_length

    def fault(self, line: str, answer: str, was_cut: bool = False) -> Status | None:
        """The status for an answer that cannot stand, or None for one that can."""
        if not comparable(MARKER.sub("", answer)) and not (answer and _ONLY_A_GASP.fullmatch(line)):
            return Status.EMPTY
        if talks_about_the_task(line, answer):
            return Status.REFUSED
        if language_fault := self._language_fault(line, answer):
            return language_fault
        if was_cut:
            return Status.TRUNCATED
        if not self._any_length and _has_the_wrong_length(line, answer):
            return Status.LENGTH
        if sorted(MARKER.findall(line)) != sorted(MARKER.findall(answer)) or _has_lost_a_code(line, answer):
            return Status.MARKUP
        if not self._any_length and has_lost_a_number(line, answer, self._target):
            return Status.NUMBERS
        return None if self._glossary.is_followed(line, answer) else Status.GLOSSARY

    def _language_fault(self, line: str, answer: str) -> Status | None:
        if (self._source.code or self._source.name) == (self._target.code or self._target.name):
            return None
        own_words = answer
        for term in self._glossary.terms_in(line):  # what the glossary demands is right in any language
            own_words = regex.sub(regex.escape(term.target), " ", own_words, flags=regex.IGNORECASE)
        if comparable(answer) == comparable(line):
            return None if reads_the_same_in_both(own_words, self._source, self._target) else Status.ECHO
        if not is_in_another_language(line, own_words, self._source, self._target):
            return None
        return (
            Status.ECHO if is_mostly_in_the_sources_script(own_words, self._source, self._target) else Status.LANGUAGE
        )


def _has_lost_a_code(line: str, answer: str) -> bool:
    return any(code not in answer for code in _CODE_LIKE.findall(line))


def _has_the_wrong_length(line: str, answer: str) -> bool:
    """Whether it rambles, loops or leaves most out. A short line may rightly grow or shrink a good deal."""
    expected, actual = letters(line), letters(answer)
    if actual > 3 * expected + 25 or (expected >= 60 and actual < expected / 4):
        return True
    if _HAN.search(line) and _HAN.search(answer) and actual > 3 * expected + 9:  # Han into Han keeps its length
        return True
    return actual > 2 * expected + 10 and _loops(answer) and not regex.search(r"(.+)\1", comparable(line)[:200])


def _loops(text: str) -> bool:
    return any(len(set(found[1])) > 1 for found in _LOOP.finditer(comparable(text)))

"""Finds the names in a prompt that a slop list would ban."""

from collections.abc import Sequence

import regex

from .characters import WORD_CHARACTER, continues_words
from .foldings import NAMES
from .matches import Match
from .phrases import PhraseMatcher

_CAPITALISED = rf"(?<!{WORD_CHARACTER})\p{{Lu}}(?:{WORD_CHARACTER}){{0,40}}"
# Capitalised words in a row, and what comes before them if they stand inside a sentence.
_RUN = regex.compile(
    rf"(?=\p{{Lu}})(?:(?<=(?P<inside>[\p{{L}}\p{{Nd}},])[ \t*_\"“'‘(]{{0,4}}))?"
    rf"(?P<words>{_CAPITALISED}(?:[ '’-]{_CAPITALISED}){{0,7}})"
)

# An instruction against some names, in English: what leads up to them, and then a list.
_NOT = r"(?:never|not|\w+n['’]t|stop|no longer|refrain from)(?: ever)?"
_SOME = r"(?:(?:the|any|of|these|following|such|common|generic|typical|stock|overused|clich\w+|AI|fantasy),? ){0,6}"
_NAMES = rf"{_SOME}(?:(?:character )?names?|words?|phrases?|terms?|clich[eé]s?)"
_LEADS = (
    rf"{_NOT} (?:use|using|say|saying|mention|include|pick|choose|give(?: \w+){{1,2}}?) {_NAMES}",
    rf"(?:avoid|avoiding|ban|without)(?: using)? {_NAMES}",
    rf"(?:banned|forbidden|prohibited|blacklisted|overused) {_NAMES}",
    rf"no {_NAMES}(?= like| such)",
    rf"names? (?:to avoid|{_NOT} (?:to )?use|other than|except|but not)",
    rf"any name but|{_NOT} (?:use|using|say|saying)|{_NOT} (?:be )?(?:named|called)",
    rf"{_NOT} (?:name|call) (?:her|him|them|anyone|(?:an?|any|the) \w+)",
    r"(?<=(?:^|[\n.!:*-]) ?)avoid",
)
_NAME = rf"(?>{_CAPITALISED}(?:[ -]{_CAPITALISED}){{0,3}})(?!['’]s\b)"
_ITEM = rf"(?:[\"“'‘*`]{{1,2}}[^\n\"”'’*`]{{1,60}}[\"”'’*`]{{1,2}}|{_NAME}|\p{{Ll}}+(?=,))"
_BULLET = r"\s?\n\s{0,4}(?:[-*•]|\d+\.) "
_FORBIDDING = regex.compile(
    rf"\b(?i:(?:{'|'.join(_LEADS)})(?:,? \(?(?:like|such as|including|e\.g\.,?))?):?(?:{_BULLET}|\s\(?)"
    rf"(?P<names>{_ITEM}(?:(?:,? (?:or|and|nor) |[,;] ?| ?/ ?|{_BULLET}){_ITEM}){{0,200}})"
)


def names_in(prompt: str, bans: Sequence[PhraseMatcher], list_has_names: bool) -> PhraseMatcher:
    """A matcher for each banned phrase that `prompt` writes as a name: in whole words that start with capitals.

    A sentence starts with a capital anyway. So if the list capitalises its own names, only those count there.
    A name that the prompt forbids, as in "Never use the name Elara", is not among them.
    """
    forbidding = "\n".join(found["names"] for found in _FORBIDDING.finditer(prompt))
    forbidden = _banned_names(forbidding, bans, list_has_names=False)
    names = _banned_names(prompt, bans, list_has_names) - forbidden
    return PhraseMatcher(((name, 0.0) for name in names), "word", NAMES)


def _banned_names(text: str, bans: Sequence[PhraseMatcher], list_has_names: bool) -> set[str]:
    runs = {(run["words"], run["inside"] is not None) for run in _RUN.finditer(text)}
    names: set[str] = set()
    for words, is_inside_sentence in runs:
        for matcher in bans:
            for match in matcher.find_all(words):
                name = _whole_words(words, match)
                starts_sentence = not is_inside_sentence and words.startswith(name) and " " not in name
                if not (starts_sentence and list_has_names and match.rule.islower()):
                    names.update((name, name.upper(), name.title()))
    return names


def _whole_words(text: str, match: Match) -> str:
    """`Maria`, for the substring `aria`."""
    start, end = match.start, match.end
    while start and continues_words(text[start - 1]) and continues_words(text[start]):
        start -= 1
    while end < len(text) and continues_words(text[end]) and continues_words(text[end - 1]):
        end += 1
    return text[start:end].strip()

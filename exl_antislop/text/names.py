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


def names_in(prompt: str, bans: Sequence[PhraseMatcher], list_has_names: bool) -> PhraseMatcher:
    """A matcher for each banned phrase that `prompt` writes as a name: in whole words that start with capitals.

    A sentence starts with a capital anyway. So if the list capitalises its own names, only those count there.
    """
    runs = {(run["words"], run["inside"] is not None) for run in _RUN.finditer(prompt)}
    names: set[str] = set()
    for words, is_inside_sentence in runs:
        for matcher in bans:
            for match in matcher.find_all(words):
                name = _whole_words(words, match)
                starts_sentence = not is_inside_sentence and words.startswith(name) and " " not in name
                if not (starts_sentence and list_has_names and match.rule.islower()):
                    names.update((name, name.upper(), name.title()))
    return PhraseMatcher(((name, 0.0) for name in names), "word", NAMES)


def _whole_words(text: str, match: Match) -> str:
    """`Maria`, for the substring `aria`."""
    start, end = match.start, match.end
    while start and continues_words(text[start - 1]) and continues_words(text[start]):
        start -= 1
    while end < len(text) and continues_words(text[end]) and continues_words(text[end - 1]):
        end += 1
    return text[start:end].strip()

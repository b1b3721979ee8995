"""Builds a slop list from what a model writes more often than people do."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import wordfreq

from ..errors import InvalidRequest, shown
from ..text.characters import fold_loosely
from .corpus import Document
from .rows import Entry
from .score import SCORED_ENTRIES, WORD

Words = tuple[str, ...]

_STOP_WORDS = 250  # the language's commonest words
_LONGEST_PHRASE = 4
_LEAST_OVERUSE = 5.0
_DEFAULT_STRENGTH = 20
# wordfreq knows single words only. A phrase is taken to have this share of its rarest word's frequency.
_PHRASE_SHARE = 0.05


class _Tally(NamedTuple):
    """How often each phrase occurs, how many documents hold it, and the number of words in all."""

    occurrences: Counter[Words]
    documents: Counter[Words]
    words: int


def build_list(
    documents: Sequence[Document],
    *,
    prompts: Sequence[str] = (),
    human: Sequence[Document] = (),
    language: str = "en",
    min_documents: int | None = None,
    size: int = SCORED_ENTRIES,
) -> list[Entry]:
    """The `size` worst words and phrases, with weights that cancel their overuse at the default strength.

    Overuse is measured against the `human` documents, or else against wordfreq. The words of `prompts` are left out.
    """
    all_prompts = {*prompts, *(document.prompt for document in documents)}
    is_eligible = _eligibility(_stop_words(language), all_prompts)
    min_documents = min_documents or max(3, math.ceil(len(documents) / 20))
    if len(documents) < min_documents:
        raise InvalidRequest(f"a habit must show in {min_documents} documents, and there are only {len(documents)}")

    tally = _tally(documents, is_eligible)
    human_rate = _corpus_rate(human, tally.occurrences.__contains__) if human else _wordfreq_rate(language)
    overuse = {}
    for words, count in tally.occurrences.items():
        if tally.documents[words] >= min_documents:
            expected = human_rate(words) * tally.words
            overuse[words] = (count + 0.5) / (expected + 0.5)  # the halves keep one rare word from looking huge

    listed = {words for words, ratio in overuse.items() if ratio >= _LEAST_OVERUSE}
    # A phrase adds nothing if a part of it is listed already.
    kept = [words for words in listed if not any(part in listed for part in _phrases(words) if part != words)]
    kept.sort(key=lambda words: (-tally.documents[words] * math.log(overuse[words]), words))
    return [Entry(" ".join(words), round(overuse[words] ** (-1 / _DEFAULT_STRENGTH), 4)) for words in kept[:size]]


def _stop_words(language: str) -> set[str]:
    try:
        return set(wordfreq.top_n_list(language, _STOP_WORDS))
    except (LookupError, ValueError):
        known = ", ".join(sorted(wordfreq.available_languages()))
        raise InvalidRequest(f"wordfreq has no language {shown(language)}; it has {known}") from None


def _eligibility(stop_words: set[str], prompts: Iterable[str]) -> Callable[[Words], bool]:
    """A phrase may be listed if it starts and ends with content words, and has none that a prompt has."""
    prompted = {word.removesuffix("'s") for prompt in prompts for run in _runs(prompt) for word in run}

    @cache
    def is_content_word(word: str) -> bool:
        stem = word.removesuffix("'s")
        return len(word) > 2 and not word.isdigit() and stop_words.isdisjoint((word, stem))

    def is_eligible(words: Words) -> bool:
        from_prompt = any(is_content_word(word) and word.removesuffix("'s") in prompted for word in words)
        return is_content_word(words[0]) and is_content_word(words[-1]) and not from_prompt

    return is_eligible


def _runs(text: str) -> Iterator[Words]:
    """Runs of words with only spaces between them."""
    for line in text.split("\n"):
        run: list[str] = []
        line, end = fold_loosely(line), 0
        for word in WORD.finditer(line):
            if line[end : word.start()] != " ":
                yield tuple(run)
                run = []
            run.append(word[0])
            end = word.end()
        yield tuple(run)


def _phrases(run: Words) -> Iterator[Words]:
    for length in range(1, _LONGEST_PHRASE + 1):
        for start in range(len(run) - length + 1):
            yield run[start : start + length]


def _tally(documents: Sequence[Document], wanted: Callable[[Words], bool]) -> _Tally:
    occurrences: Counter[Words] = Counter()
    holders: Counter[Words] = Counter()
    total = 0
    for document in documents:
        runs = list(_runs(document.text))
        found = [words for run in runs for words in _phrases(run) if wanted(words)]
        occurrences.update(found)
        holders.update(set(found))
        total += sum(map(len, runs))
    return _Tally(occurrences, holders, total)


def _corpus_rate(human: Sequence[Document], wanted: Callable[[Words], bool]) -> Callable[[Words], float]:
    tally = _tally(human, wanted)
    return lambda words: (tally.occurrences[words] + 0.5) / max(tally.words, 1)


def _wordfreq_rate(language: str) -> Callable[[Words], float]:
    frequencies = wordfreq.get_frequency_dict(language)

    def rate(words: Words) -> float:
        rarest = min(frequencies.get(part, 0.0) for word in words for part in word.split("-"))
        return float(rarest if len(words) == 1 else rarest * _PHRASE_SHARE)

    return rate

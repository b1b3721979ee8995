"""Builds a slop list from what a model writes more often than people do."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache

import wordfreq

from ..errors import InvalidRequest, shown
from ..text.characters import fold_loosely
from .corpus import Document
from .score import WORD

Words = tuple[str, ...]

_STOP_WORDS = 250  # the language's commonest words
_LONGEST_PHRASE = 4
_LEAST_OVERUSE = 5.0
_DEFAULT_STRENGTH = 20
# wordfreq knows single words only. A phrase is taken to have this share of its rarest word's frequency.
_PHRASE_SHARE = 0.05


def build_list(
    documents: Sequence[Document],
    prompts: Sequence[str],
    human: Sequence[Document],
    language: str,
    least_documents: int | None,
    size: int,
) -> list[tuple[str, float]]:
    """The `size` worst words and phrases, with weights that cancel their overuse at the default strength."""
    try:
        stop_words = set(wordfreq.top_n_list(language, _STOP_WORDS))
    except (LookupError, ValueError):
        known = ", ".join(sorted(wordfreq.available_languages()))
        raise InvalidRequest(f"wordfreq has no language {shown(language)}; it has {known}") from None
    least = least_documents or max(3, math.ceil(len(documents) / 20))
    if len(documents) < least:
        raise InvalidRequest(f"a habit must show in {least} documents, and there are only {len(documents)}")
    asked = {*prompts, *(document.prompt for document in documents)}
    prompted = {word.removesuffix("'s") for prompt in asked for run in _runs(prompt) for word in run}

    @cache
    def is_telling(word: str) -> bool:
        stem = word.removesuffix("'s")
        return len(word) > 2 and not word.isdigit() and stop_words.isdisjoint((word, stem))

    def is_eligible(words: Words) -> bool:
        from_prompt = any(is_telling(word) and word.removesuffix("'s") in prompted for word in words)
        return is_telling(words[0]) and is_telling(words[-1]) and not from_prompt

    counts, spread, total = _count(documents, is_eligible)
    human_rate = _corpus_rate(human, counts.__contains__) if human else _wordfreq_rate(language)
    overuse = {
        words: (counts[words] + 0.5) / (human_rate(words) * total + 0.5)  # halves keep one rare word from looking huge
        for words in counts
        if spread[words] >= least
    }
    listed = {words for words, ratio in overuse.items() if ratio >= _LEAST_OVERUSE}
    # A phrase adds nothing if a part of it is listed already.
    kept = [words for words in listed if not any(part in listed for part in _phrases(words) if part != words)]
    kept.sort(key=lambda words: (-spread[words] * math.log(overuse[words]), words))
    return [(" ".join(words), round(overuse[words] ** (-1 / _DEFAULT_STRENGTH), 4)) for words in kept[:size]]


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
    return (run[start : start + n] for n in range(1, _LONGEST_PHRASE + 1) for start in range(len(run) - n + 1))


def _count(
    documents: Sequence[Document], wanted: Callable[[Words], bool]
) -> tuple[Counter[Words], Counter[Words], int]:
    """Each phrase's occurrences, the number of documents that hold it, and the number of words."""
    counts: Counter[Words] = Counter()
    spread: Counter[Words] = Counter()
    total = 0
    for document in documents:
        runs = list(_runs(document.text))
        found = [words for run in runs for words in _phrases(run) if wanted(words)]
        counts.update(found)
        spread.update(set(found))
        total += sum(map(len, runs))
    return counts, spread, total


def _corpus_rate(human: Sequence[Document], wanted: Callable[[Words], bool]) -> Callable[[Words], float]:
    counts, _, total = _count(human, wanted)
    return lambda words: (counts[words] + 0.5) / max(total, 1)


def _wordfreq_rate(language: str) -> Callable[[Words], float]:
    frequencies = wordfreq.get_frequency_dict(language)

    def rate(words: Words) -> float:
        rarest = min(frequencies.get(part, 0.0) for word in words for part in word.split("-"))
        return float(rarest if len(words) == 1 else rarest * _PHRASE_SHARE)

    return rate

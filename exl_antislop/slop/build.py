"""Builds a slop list from what a model writes more often than people do."""

import math
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from functools import cache
from typing import NamedTuple

import regex
import wordfreq

from ..errors import InvalidRequest, shown
from ..text.english import base_of
from ..text.folding import fold_loosely
from .corpus import Document
from .rows import Entry
from .score import SCORED_ENTRIES, WORD

Words = tuple[str, ...]
Rate = Callable[[Words], float]

_STOP_WORDS = 250  # the language's commonest words
_LONGEST_PHRASE = 4
_LEAST_OVERUSE = 5.0
# With forms and a human corpus, the rates are good enough to tell less from chance. Phrases are many, and need more.
_LEAST_OVERUSE_OF_A_WORD = 3.0
_LEAST_OVERUSE_OF_A_PHRASE = 8.0
_LEAST_KEYNESS = 6.63  # a log-likelihood ratio that chance reaches once in a hundred
_FEWEST_DOCUMENTS_FOR_A_PHRASE = 4
_DEFAULT_STRENGTH = 20
# wordfreq knows single words only. A phrase is taken to have this share of its rarest word's frequency.
_PHRASE_SHARE = 0.05
_MOSTLY = 0.8
_CHARACTERS_IN_A_PASSAGE = 2500  # about a page. A word that is on two pages of a long document counts twice
_NAME_RATIO = 9  # of a word with a capital to the same word without
# Old books have fewer, which makes them no slop. A ban on "haven" would match in one.
_CONTRACTION = regex.compile(r"'(?!s$)|^haven$")
_INSIDE_A_SENTENCE = regex.compile(r"(?<=[\p{Ll},] )\p{L}+")


class _Tally(NamedTuple):
    """How often each phrase occurs, how many documents hold it, and the number of words in all."""

    occurrences: Counter[Words]
    documents: Counter[Words]
    words: int


class HumanText:
    """Text to compare with. It is split into words once, since each round of learning counts it again."""

    def __init__(self, documents: Sequence[Document]) -> None:
        self._runs = [tuple(map(sys.intern, run)) for document in documents for run in _runs(document.text) if run]
        self.words = sum(map(len, self._runs))

    def count(self, keys: Set[Words], key_of: Callable[[str], str]) -> Counter[Words]:
        """How often each of `keys` occurs, when words are read through `key_of`."""
        prefixes = {key[:length] for key in keys for length in range(1, len(key) + 1)}
        key_of = cache(key_of)
        counts: Counter[Words] = Counter()
        for words in self._runs:
            run = tuple(map(key_of, words))
            for start in range(len(run)):
                for end in range(start + 1, len(run) + 1):
                    if (prefix := run[start:end]) not in prefixes:
                        break
                    counts[prefix] += 1
        return counts


def build_list(
    documents: Sequence[Document],
    *,
    prompts: Sequence[str] = (),
    human: HumanText | None = None,
    language: str = "en",
    min_documents: int | None = None,
    size: int = SCORED_ENTRIES,
    in_forms: bool = False,
) -> list[Entry]:
    """The `size` worst words and phrases, with weights that cancel their overuse at the default strength.

    Overuse is measured against the `human` text, or else against wordfreq. The words of `prompts` are left out.
    A list `in_forms` counts a phrase's forms together. It also has names, openings, and phrases of common words.
    """
    check_language(language, in_forms)
    min_documents = min_documents or max(3, math.ceil(len(documents) / 20))
    if len(documents) < min_documents:
        raise InvalidRequest(f"a habit must show in {min_documents} documents, and there are only {len(documents)}")
    stop_words = set(wordfreq.top_n_list(language, _STOP_WORDS))
    counter = _Counter(stop_words, [*prompts, *(document.prompt for document in documents)])
    if in_forms:
        counter = _FormsCounter(documents, stop_words, prompts, has_corpus=human is not None)

    tally = counter.tally(documents)
    common = {key for key, holders in tally.documents.items() if holders >= min_documents}
    human_rate = counter.corpus_rate(human, common, language) if human else counter.wordfreq_rate(language)
    expected = {key: human_rate(key) * tally.words for key in common}
    # The halves keep one rare word from looking huge.
    overuse = {key: (tally.occurrences[key] + 0.5) / (expected[key] + 0.5) for key in common}
    kept = counter.habits(tally, expected, overuse)
    kept.sort(key=lambda key: (-tally.documents[key] * math.log(overuse[key]), key))
    return [Entry(counter.spelling(key), weight_for(overuse[key])) for key in kept[:size]]


def weight_for(overuse: float) -> float:
    """The weight that divides a phrase's odds by this much, at the default strength."""
    return float(round(overuse ** (-1 / _DEFAULT_STRENGTH), 4))


def check_language(language: str, in_forms: bool) -> None:
    """Refuse a language that a list cannot be built for."""
    if in_forms and language != "en":
        raise InvalidRequest(f"--match forms knows only English, and the language is {shown(language)}")
    try:
        wordfreq.top_n_list(language, 1)
    except (LookupError, ValueError):
        known = ", ".join(sorted(wordfreq.available_languages()))
        raise InvalidRequest(f"wordfreq has no language {shown(language)}; it has {known}") from None


class _Counter:
    """Counts phrases as they are spelled. One may be listed if it starts and ends with content words."""

    def __init__(self, stop_words: set[str], prompts: Iterable[str]) -> None:
        self._stop_words = stop_words
        self._prompted = self._content_words(prompts)

    def tally(self, documents: Sequence[Document]) -> _Tally:
        """The phrases that may be listed."""
        occurrences: Counter[Words] = Counter()
        holders: Counter[Words] = Counter()
        total = 0
        for document in documents:
            runs = list(_runs(document.text))
            found = self._candidates(runs, document.prompt)
            occurrences.update(found)
            holders.update(set(found))
            total += sum(map(len, runs))
        return _Tally(occurrences, holders, total)

    def corpus_rate(self, human: HumanText, keys: Set[Words], language: str) -> Rate:
        counts = human.count(keys, self._key_of)
        return lambda key: (counts[key] + 0.5) / max(human.words, 1)

    def wordfreq_rate(self, language: str) -> Rate:
        frequencies = self._frequencies(language)

        def rate(key: Words) -> float:
            rarest = min(frequencies.get(part, 0.0) for word in key for part in word.split("-"))
            return rarest if len(key) == 1 else rarest * _PHRASE_SHARE

        return rate

    def habits(self, tally: _Tally, expected: Mapping[Words, float], overuse: Mapping[Words, float]) -> list[Words]:
        """What is overused. A phrase adds nothing if a part of it is listed already."""
        listed = {key for key, ratio in overuse.items() if ratio >= _LEAST_OVERUSE}
        return [key for key in listed if listed.isdisjoint(_parts(key))]

    def spelling(self, key: Words) -> str:
        return " ".join(key)

    def _key_of(self, word: str) -> str:
        return word

    def _frequencies(self, language: str) -> Mapping[str, float]:
        frequencies: Mapping[str, float] = wordfreq.get_frequency_dict(language)
        return frequencies

    def _candidates(self, runs: list[Words], prompt: str) -> list[Words]:
        phrases = (words for run in runs for words in _phrases(run) if self._has_content_at_its_ends(words))
        return [words for words in phrases if self._prompted.isdisjoint(word.removesuffix("'s") for word in words)]

    def _has_content_at_its_ends(self, words: Words) -> bool:
        return self._is_content(words[0]) and self._is_content(words[-1])

    def _is_content(self, word: str) -> bool:
        return len(word) > 2 and not word.isdigit() and self._stop_words.isdisjoint((word, word.removesuffix("'s")))

    def _content_words(self, texts: Iterable[str]) -> set[str]:
        words = (word for text in texts for run in _runs(text) for word in run)
        return {word.removesuffix("'s") for word in words if self._is_content(word)}


class _FormsCounter(_Counter):
    """Counts English phrases as `match: "forms"` finds them. A story's topic is only what its own prompt says."""

    def __init__(
        self, documents: Sequence[Document], stop_words: set[str], prompts: Iterable[str], has_corpus: bool
    ) -> None:
        super().__init__(stop_words, prompts)
        self._has_corpus = has_corpus  # wordfreq cannot say how common a phrase of common words is
        self._names = _names_in(documents)
        characters = sum(len(document.text) for document in documents)
        self._passages_in_a_document = max(1.0, characters / len(documents) / _CHARACTERS_IN_A_PASSAGE)
        self._spellings: defaultdict[Words, Counter[Words]] = defaultdict(Counter)

    def corpus_rate(self, human: HumanText, keys: Set[Words], language: str) -> Rate:
        """Old books lack modern words, which are no slop for that."""
        in_corpus, in_general = super().corpus_rate(human, keys, language), self.wordfreq_rate(language)
        return lambda key: max(in_corpus(key), in_general(key) if len(key) == 1 else 0.0)

    def habits(self, tally: _Tally, expected: Mapping[Words, float], overuse: Mapping[Words, float]) -> list[Words]:
        """A phrase stays beside a word of its own if it is far worse, since the word is spared where it is likely."""
        listed = {key for key in overuse if self._is_overused(key, tally, expected[key], overuse[key])}
        listed -= self._explained(listed, tally)

        def adds_nothing(key: Words) -> bool:
            return any(len(part) > 1 or overuse[key] < 2 * overuse[part] for part in _parts(key) if part in listed)

        return [key for key in listed if not adds_nothing(key)]

    def _is_overused(self, key: Words, tally: _Tally, expected: float, overuse: float) -> bool:
        documents = tally.documents[key]
        if not self._has_corpus:
            return overuse >= _LEAST_OVERUSE
        if len(key) > 1:
            return overuse >= _LEAST_OVERUSE_OF_A_PHRASE and documents >= _FEWEST_DOCUMENTS_FOR_A_PHRASE
        # A topic's word or a name recurs within a story, so only the stories that hold it are evidence.
        seen = min(documents * self._passages_in_a_document, tally.occurrences[key])
        keyness = 2 * (seen * math.log(seen / expected) - seen + expected) if seen > expected else 0.0
        return overuse >= _LEAST_OVERUSE_OF_A_WORD and (keyness >= _LEAST_KEYNESS or self._is_name(key))

    def _explained(self, listed: set[Words], tally: _Tally) -> set[Words]:
        """What is overused only as part of a longer phrase, as "upon" is in "once upon a time". A name never is."""
        return {
            part
            for key in listed
            for part in _parts(key)
            if tally.occurrences[key] >= _MOSTLY * tally.occurrences[part] and not self._is_name(part)
        }

    def _is_name(self, key: Words) -> bool:
        return len(key) == 1 and key[0] in self._names

    def spelling(self, key: Words) -> str:
        ((words, _),) = self._spellings[key].most_common(1)
        spelled = " ".join(self._names.get(word.removesuffix("'s"), word) for word in words)
        return spelled.removesuffix("'s")

    def _key_of(self, word: str) -> str:
        bare = word.removesuffix("'s")
        return bare if bare in self._names else base_of(bare)

    def _frequencies(self, language: str) -> Mapping[str, float]:
        by_base: defaultdict[str, float] = defaultdict(float)
        for word, frequency in wordfreq.get_frequency_dict(language, "small").items():
            by_base[self._key_of(word)] += frequency
        return by_base

    def _candidates(self, runs: list[Words], prompt: str) -> list[Words]:
        topic = set(map(self._key_of, self._prompted | self._content_words([prompt])))
        first_words = next(filter(None, runs), ())[:_LONGEST_PHRASE]
        opening = first_words if len(first_words) > 2 else ()
        found = []
        for run in runs:
            for words, key in zip(_phrases(run), _phrases(tuple(map(self._key_of, run))), strict=True):
                if topic.isdisjoint(key) and (words == opening or self._is_name(key) or self._may_be_listed(words)):
                    self._spellings[key][words] += 1
                    found.append(key)
        return found

    def _may_be_listed(self, words: Words) -> bool:
        if len(words) > 2 and self._has_corpus:
            return any(map(self._is_content, words))
        return self._has_content_at_its_ends(words) and not any(map(_CONTRACTION.search, words))


def _names_in(documents: Sequence[Document]) -> dict[str, str]:
    """The words that nearly always have a capital inside a sentence, each with that spelling."""
    inside = Counter(word for document in documents for word in _INSIDE_A_SENTENCE.findall(document.text))
    return {
        word.lower(): word
        for word, count in inside.items()
        if word.istitle() and len(word) > 1 and count > _NAME_RATIO * inside[word.lower()]
    }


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


def _parts(key: Words) -> list[Words]:
    return [part for part in _phrases(key) if part != key]


def _phrases(run: Words) -> Iterator[Words]:
    for length in range(1, _LONGEST_PHRASE + 1):
        for start in range(len(run) - length + 1):
            yield run[start : start + length]

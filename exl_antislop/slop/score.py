"""The slop index: how much of a list a text holds. And the rate of sentence patterns in it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import regex

from ..text.folding import UNSPACED_CHARACTER, WORD_CHARACTER
from ..text.patterns import compile_pattern
from ..text.phrase_list import MatchMode, PhraseList, matchers_for
from ..text.regexes import spans_in

SCORED_ENTRIES = 600
# In scripts without spaces, each character counts as a word.
WORD = regex.compile(rf"(?:{WORD_CHARACTER})+(?:['’-](?:{WORD_CHARACTER})+)*|{UNSPACED_CHARACTER}")


class Hit(NamedTuple):
    """A phrase, how often it occurs, and its share of the index."""

    phrase: str
    occurrences: int
    points: float


class Score(NamedTuple):
    """`hits` are worst first."""

    slop_index: float
    words: int
    hits: list[Hit]


def score(texts: Iterable[str], phrases: Mapping[str, float]) -> Score:
    """1,000 × Σ (score × whole-word count) ÷ words. A phrase's score is 1 − weight, scaled so that the largest is 1.

    A list that matches in all forms is counted in all forms.
    """
    weights = dict(islice(phrases.items(), SCORED_ENTRIES))
    mode: MatchMode = "forms" if isinstance(phrases, PhraseList) and phrases.match == "forms" else "word"
    matchers = matchers_for(((phrase, weight) for phrase, weight in weights.items() if weight < 1), mode)
    counts: Counter[str] = Counter()
    words = 0
    for text in texts:
        words += count_words(text)
        for matcher in matchers:
            counts.update(match.rule for match in matcher.find_all(text))
    if not counts:
        return Score(0, words, [])
    largest_score = 1 - min(weights.values())
    scale = 1000 / (max(words, 1) * largest_score)
    hits = [Hit(phrase, count, count * (1 - weights[phrase]) * scale) for phrase, count in counts.items()]
    worst_first = sorted(hits, key=lambda hit: (-hit.points, hit.phrase))
    return Score(sum(hit.points for hit in hits), words, worst_first)


def count_words(text: str) -> int:
    """In scripts without spaces, each character counts."""
    return sum(1 for _ in WORD.finditer(text))


def repetition(text: str) -> float:
    """The share of a text's word trigrams that it has had before."""
    words = WORD.findall(text.casefold())
    trigrams = list(zip(words, words[1:], words[2:], strict=False))
    return 1 - len(set(trigrams)) / len(trigrams) if trigrams else 0.0


def count_patterns(texts: Sequence[str], patterns: Mapping[str, str]) -> Counter[str]:
    """How often each named regex matches. Where matches overlap, only the first counts."""
    compiled = {name: compile_pattern(source) for name, source in patterns.items()}
    counts: Counter[str] = Counter()
    for text in texts:
        found = [(span, name) for name, pattern in compiled.items() for span in spans_in(text, pattern)]
        counted_until = 0
        for span, name in sorted(found):
            if span.start >= counted_until:
                counts[name] += 1
                counted_until = span.end
    return counts

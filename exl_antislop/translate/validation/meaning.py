"""Chooses among a line's candidate translations by minimum Bayes risk, and tells when the model was guessing."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

_LONGEST_NGRAM = 6
_RECALL_WEIGHT = 4  # the square of chrF's beta
# Set on SmolLM3-3B's translations of two comics; docs/translation-quality.md has the figures.
_LOGPROB_WEIGHT = 0.1
_STRETCH = 8  # tokens
_LEAST_LOGPROB = -4.0
_LEAST_SAMPLED_LOGPROB = -6.2

_Ngrams = list[Counter[str]]


class Candidate(NamedTuple):
    """A translation that has passed the checks, and its tokens' log-probabilities if the model gives them."""

    text: str
    logprobs: Sequence[float] = ()


def choose(candidates: Sequence[Candidate]) -> Candidate:
    """The one that is most like the rest, and likely itself. Of equals, the first."""
    scores = [
        agreement + _LOGPROB_WEIGHT * fmean(candidate.logprobs or [0])
        for candidate, agreement in zip(candidates, agreements([one.text for one in candidates]), strict=True)
    ]
    return candidates[scores.index(max(scores))]


def agreements(texts: Sequence[str]) -> list[float]:
    """Each text's mean chrF against all of them, from 0 to 1. Case is disregarded."""
    ngrams = {text: _ngrams(text) for text in texts}
    means = {text: fmean(_chrf(own, ngrams[other]) for other in texts) for text, own in ngrams.items()}
    return [means[text] for text in texts]


def is_doubtful(first: Sequence[float], samples: Sequence[Sequence[float]] = ()) -> bool:
    """Whether the model was guessing, by the log-probabilities of the first answer's tokens and of each sample's."""
    margins = [_least_likely_stretch(sample) - _LEAST_SAMPLED_LOGPROB for sample in samples if sample]
    return _least_likely_stretch(first) - _LEAST_LOGPROB + sum(margins) < 0


def _least_likely_stretch(logprobs: Sequence[float]) -> float:
    return min(sum(logprobs[start : start + _STRETCH]) for start in range(max(len(logprobs) - _STRETCH, 0) + 1))


def _ngrams(text: str) -> _Ngrams:
    text = "".join(text.casefold().split())
    sizes = range(1, min(_LONGEST_NGRAM, len(text)) + 1)
    return [Counter(text[start : start + size] for start in range(len(text) - size + 1)) for size in sizes]


def _chrf(candidate: _Ngrams, reference: _Ngrams) -> float:
    counts = [
        ((own & other).total(), own.total(), other.total()) for own, other in zip(candidate, reference, strict=False)
    ]
    if not any(shared for shared, _, _ in counts):
        return 0
    precision = fmean(shared / own for shared, own, _ in counts)
    recall = fmean(shared / other for shared, _, other in counts)
    return (1 + _RECALL_WEIGHT) * precision * recall / (_RECALL_WEIGHT * precision + recall)

"""From a row of logits to the final probabilities of a few candidates."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..backends.logits import Logits
from ..errors import AntislopError
from ..generation.settings import Settings
from . import filters
from .filters import Indices, Probabilities

# Tokens this far below the best, in nats, hold under a millionth of the probability between them.
_NEGLIGIBLE = 27.0
_NUCLEUS_DEPTHS = (5.0, 8.0, 11.0, 15.0, _NEGLIGIBLE)


class Distribution(NamedTuple):
    """Candidates in token order, so that tiny changes in the logits do not reshuffle the draws."""

    tokens: Indices
    probabilities: Probabilities

    def probability(self, token: int) -> float:
        """The final probability of `token`."""
        index = self.tokens.searchsorted(token)
        return float(self.probabilities[index]) if index < len(self.tokens) and self.tokens[index] == token else 0.0

    def draw(self, chance: float, without: int | None = None) -> int | None:
        """The token that a uniform `chance` picks, or None if there is no candidate."""
        weights = self.probabilities if without is None else self.probabilities * (self.tokens != without)
        edges = weights.cumsum()
        if not len(edges) or not edges[-1] > 0:
            return None
        return int(self.tokens[edges.searchsorted((1 - chance) * edges[-1])])

    def keep(self, indices: Indices) -> "Distribution":
        """Only these candidates, with their probabilities scaled to sum to 1."""
        indices = np.sort(indices)
        return _normalised(self.tokens[indices], self.probabilities[indices])


def distribution(logits: Logits, settings: Settings, mu: float = 0.0, xtc: bool = False) -> Distribution:
    """Apply temperature and every filter that is on. `mu` is mirostat's state, and `xtc` this position's coin."""
    best, peak = logits.best()
    if peak == -math.inf:
        return Distribution(np.empty(0, np.intp), np.empty(0))
    if not math.isfinite(peak):
        raise AntislopError("the model returned logits that are not numbers", "backend_error")
    temperature = 1.0 if settings.temperature_last else settings.temperature
    if settings.temperature < 1e-5:
        return Distribution(np.array([best]), np.ones(1))
    result = _head(logits, settings, peak, temperature)
    if settings.top_a:
        result = result.keep(filters.top_a(result.probabilities, settings.top_a))
    if settings.tfs < 1:
        result = result.keep(filters.tail_free(result.probabilities, settings.tfs))
    if settings.typical_p < 1:
        result = result.keep(filters.typical(result.probabilities, settings.typical_p))
    if xtc:
        result = result.keep(filters.exclude_top_choices(result.probabilities, settings.xtc_threshold))
    if settings.temperature_last:
        relative = result.probabilities / result.probabilities.max()
        result = _normalised(result.tokens, np.maximum(relative ** (1 / settings.temperature), 1e-300))
    if settings.mirostat_mode == 1:
        result = result.keep(filters.mirostat_1(result.probabilities, mu, len(logits)))
    elif settings.mirostat_mode == 2:
        result = result.keep(filters.mirostat_2(result.probabilities, mu))
    return result


def _head(logits: Logits, settings: Settings, peak: float, temperature: float) -> Distribution:
    """Top-k, top-p and min-p. Each keeps the best few tokens, so one cut by value serves all, with no full sort."""

    def weigh(values: NDArray[np.float32]) -> Probabilities:
        return np.exp((values.astype(np.float64) - peak) / temperature)

    def within(depth: float) -> tuple[Indices, Probabilities]:
        tokens, values = logits.at_least(peak - depth * temperature)
        return tokens, weigh(values)

    deepest = min(-math.log(settings.min_p), _NEGLIGIBLE) if settings.min_p else _NEGLIGIBLE
    if 0 < settings.top_k < len(logits):
        tokens, values = logits.top(settings.top_k)
        weights = weigh(values)
        needed = settings.top_p * weights.sum()
        kept = weights >= math.exp(-deepest)
        tokens, weights = tokens[kept], weights[kept]
    elif settings.top_p < 1:
        needed = settings.top_p * logits.mass(peak, temperature)
        for depth in _NUCLEUS_DEPTHS:
            tokens, weights = within(min(depth, deepest))
            if depth >= deepest or weights.sum() >= needed:
                break
    else:
        return _normalised(*within(deepest))
    result = _normalised(tokens, weights)
    if settings.top_p < 1:
        return result.keep(filters.top_p(result.probabilities, needed / weights.sum()))
    return result


def _normalised(tokens: Indices, weights: Probabilities) -> Distribution:
    return Distribution(tokens, weights / weights.sum())

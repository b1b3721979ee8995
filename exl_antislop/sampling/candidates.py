"""From a row of logits to a few candidates: temperature, top-k, top-p and min-p, and then the filters."""

import math
from collections.abc import Sequence

import numpy as np

from ..errors import AntislopError
from ..logits import HostLogits, Logits, Values
from .filters import Distribution, Filter, Indices, Probabilities, normalised, tempered, top_p
from .settings import SamplerSettings

# A token's depth is how far it lies below the best, in nats. Those deeper than this hold under a
# millionth of the probability between them.
_NEGLIGIBLE_DEPTH = 27.0
# Top-p looks ever deeper, until it has found enough probability.
_NUCLEUS_DEPTHS = (5.0, 8.0, 11.0, 15.0, _NEGLIGIBLE_DEPTH)
# Statistics of a whole row leave out the tokens that a penalty has pushed deeper than this.
_RULED_OUT_DEPTH = 1000.0


def candidates_of(logits: Logits, settings: SamplerSettings, filters: Sequence[Filter]) -> Distribution:
    """The final distribution at a position. It is empty if no token is possible."""
    best, peak = logits.best()
    if peak == -math.inf:
        return Distribution(np.empty(0, np.intp), np.empty(0))
    if not math.isfinite(peak):
        raise AntislopError("the model returned logits that are not numbers", "backend_error")
    if settings.is_greedy:
        return Distribution(np.array([best]), np.ones(1))
    reshapes_first = (settings.dynatemp_range or settings.smoothing_factor) and not settings.temperature_last
    if settings.top_n_sigma or reshapes_first:
        candidates = _from_whole_row(logits, settings, peak)
    else:
        candidates = _best_few(logits, settings, peak, 1.0 if settings.temperature_last else settings.temperature)
    for apply in filters:
        candidates = apply(candidates)
    return candidates


def _from_whole_row(logits: Logits, settings: SamplerSettings, peak: float) -> Distribution:
    """`_best_few`, after the samplers that must see every logit: top-n-sigma, dynamic temperature and smoothing."""
    tokens, values = logits.at_least(peak - _RULED_OUT_DEPTH)
    if settings.top_n_sigma:
        kept = values >= peak - settings.top_n_sigma * values.std()
        tokens, values = tokens[kept], values[kept]
    if not settings.temperature_last:
        values = tempered(values.astype(np.float64), settings).astype(np.float32)
        peak = 0.0
    few = _best_few(HostLogits(values), settings, peak, temperature=1.0)
    return Distribution(tokens[few.tokens], few.probabilities)


def _best_few(logits: Logits, settings: SamplerSettings, peak: float, temperature: float) -> Distribution:
    """Top-k, top-p and min-p each keep the best few tokens, so one cut by value serves all, with no full sort."""
    max_depth = _NEGLIGIBLE_DEPTH
    if settings.min_p:
        max_depth = min(max_depth, -math.log(settings.min_p))

    if 0 < settings.top_k < len(logits):
        tokens, values = logits.top(settings.top_k)
        weights = _weights(values, peak, temperature)
        nucleus_weight = settings.top_p * weights.sum()
        kept = weights >= math.exp(-max_depth)
        tokens, weights = tokens[kept], weights[kept]
    elif settings.top_p < 1:
        nucleus_weight = settings.top_p * logits.mass(peak, temperature)
        for depth in _NUCLEUS_DEPTHS:
            tokens, weights = _down_to(min(depth, max_depth), logits, peak, temperature)
            if depth >= max_depth or weights.sum() >= nucleus_weight:
                break
    else:
        return normalised(*_down_to(max_depth, logits, peak, temperature))

    candidates = normalised(tokens, weights)
    if settings.top_p < 1:
        return top_p(candidates, mass=nucleus_weight / weights.sum())
    return candidates


def _down_to(depth: float, logits: Logits, peak: float, temperature: float) -> tuple[Indices, Probabilities]:
    tokens, values = logits.at_least(peak - depth * temperature)
    return tokens, _weights(values, peak, temperature)


def _weights(values: Values, peak: float, temperature: float) -> Probabilities:
    """Probabilities, as multiples of the best token's."""
    return np.exp((values.astype(np.float64) - peak) / temperature)

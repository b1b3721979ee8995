"""The samplers that map one distribution to the next, and temperature. `filters_for` chains those that are on."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .settings import GREEDY_BELOW, SamplerSettings

Probabilities = NDArray[np.float64]
Indices = NDArray[np.intp]

Row = NDArray[np.float64]  # finite logits


class Distribution(NamedTuple):
    """Candidates in token order, so that tiny changes in the logits do not reshuffle the draws."""

    tokens: Indices
    probabilities: Probabilities

    def probability(self, token: int) -> float:
        """The probability of `token`, which is 0 if it is no candidate."""
        index = self.tokens.searchsorted(token)
        if index < len(self.tokens) and self.tokens[index] == token:
            return float(self.probabilities[index])
        return 0.0

    def draw(self, chance: float, without: int | None = None) -> int | None:
        """The token that a uniform `chance` picks, or None if there is no candidate."""
        weights = self.probabilities
        if without is not None:
            weights = weights * (self.tokens != without)
        edges = weights.cumsum()
        if not len(edges) or not edges[-1] > 0:
            return None
        return int(self.tokens[edges.searchsorted((1 - chance) * edges[-1])])

    def keep(self, indices: Indices) -> "Distribution":
        """Only the candidates at these indices, with their probabilities scaled to sum to 1."""
        indices = np.sort(indices)
        return normalised(self.tokens[indices], self.probabilities[indices])


def normalised(tokens: Indices, weights: Probabilities) -> Distribution:
    """The distribution in which each token is as likely as its weight says."""
    return Distribution(tokens, weights / weights.sum())


def tempered(logits: Row, settings: SamplerSettings) -> Row:
    """The logits after temperature, fixed or dynamic, and then smoothing. The largest is 0."""
    logits = logits - float(logits.max())
    temperature = _dynamic_temperature(logits, settings) if settings.dynatemp_range else settings.temperature
    logits = logits / max(temperature, GREEDY_BELOW)
    if settings.smoothing_factor:
        curve = settings.smoothing_curve
        logits = settings.smoothing_factor * logits**2 * (logits * (curve - 1) - (3 - curve)) / 2
        logits -= logits.max()  # a curve above 3 lifts the runners-up over the best
    return logits


def _dynamic_temperature(logits: Row, settings: SamplerSettings) -> float:
    """Low where the model is sure, and high where it is not."""
    low = max(settings.temperature - settings.dynatemp_range, 0.0)
    high = settings.temperature + settings.dynatemp_range
    if len(logits) == 1:
        return low
    weights = np.exp(logits)
    total = weights.sum()
    entropy = math.log(total) - (weights * logits).sum() / total
    return float(low + (high - low) * (entropy / math.log(len(logits))) ** settings.dynatemp_exponent)


# A filter must leave at least one candidate.
Filter = Callable[[Distribution], Distribution]


def filters_for(settings: SamplerSettings, chance: Callable[[str], float], mu: float, vocabulary: int) -> list[Filter]:
    """The filters at one position, in order. A redraw at that position runs the same ones again.

    `chance(name)` is a seeded uniform number for this position, and `mu` is mirostat's state there.
    """
    filters: list[Filter] = []
    if settings.top_a:
        filters.append(partial(top_a, factor=settings.top_a))
    if settings.tfs < 1:
        filters.append(partial(tail_free, z=settings.tfs))
    if settings.typical_p < 1:
        filters.append(partial(typical, mass=settings.typical_p))
    if settings.xtc_probability and chance("xtc") < settings.xtc_probability:
        filters.append(partial(exclude_top_choices, threshold=settings.xtc_threshold))
    if settings.temperature_last:
        filters.append(partial(apply_temperature, settings=settings))
    if settings.mirostat_mode == 1:
        filters.append(partial(mirostat_1, mu=mu, vocabulary=vocabulary))
    if settings.mirostat_mode == 2:
        filters.append(partial(mirostat_2, mu=mu))
    return filters


def top_p(candidates: Distribution, mass: float) -> Distribution:
    """Keep the fewest tokens whose probabilities add up to `mass`."""
    return _keep_until(mass, candidates, _likeliest_first(candidates))


def top_a(candidates: Distribution, factor: float) -> Distribution:
    """Keep the tokens that reach `factor` times the square of the largest probability."""
    probabilities = candidates.probabilities
    return candidates.keep(np.flatnonzero(probabilities >= factor * probabilities.max() ** 2))


def tail_free(candidates: Distribution, z: float) -> Distribution:
    """Cut off the tail, which starts once `z` of the sorted curve's bending has passed."""
    order = _likeliest_first(candidates)
    bends = np.abs(np.diff(candidates.probabilities[order], 2))
    if bends.sum() > 0:
        passed = (bends / bends.sum()).cumsum()
        order = order[: np.searchsorted(passed, z, side="right") + 1]
    return candidates.keep(order)


def typical(candidates: Distribution, mass: float) -> Distribution:
    """Keep the tokens whose surprise is closest to the entropy, up to `mass`."""
    surprise = -np.log(candidates.probabilities)
    entropy = candidates.probabilities @ surprise
    return _keep_until(mass, candidates, np.argsort(np.abs(surprise - entropy), kind="stable"))


def exclude_top_choices(candidates: Distribution, threshold: float) -> Distribution:
    """XTC: of the tokens that reach `threshold`, only the least likely stays."""
    kept = candidates.probabilities < threshold
    if not kept.all():
        least_likely_top_choice = np.where(kept, np.inf, candidates.probabilities).argmin()
        kept[least_likely_top_choice] = True
    return candidates.keep(np.flatnonzero(kept))


def apply_temperature(candidates: Distribution, settings: SamplerSettings) -> Distribution:
    """Sharpen or flatten the distribution. No probability becomes 0, so that a redraw can still find every token."""
    logits = tempered(np.log(candidates.probabilities), settings)
    return normalised(candidates.tokens, np.maximum(np.exp(logits), 1e-300))


def mirostat_1(candidates: Distribution, mu: float, vocabulary: int) -> Distribution:
    """Keep the top k, with k chosen from the Zipf exponent of the 100 likeliest tokens so that surprise nears `mu`."""
    order = _likeliest_first(candidates)
    head = candidates.probabilities[order[:100]]
    rank_steps = np.log1p(1 / np.arange(1, len(head)))
    with np.errstate(all="ignore"):  # a flat or a one-token distribution gives no k, and is kept whole
        zipf = rank_steps @ np.log(head[:-1] / head[1:]) / (rank_steps @ rank_steps)
        k = ((zipf - 1) * np.exp2(mu) / (1 - vocabulary ** (1 - zipf))) ** (1 / zipf)
    if k < len(order):
        order = order[: max(1, int(k))]
    return candidates.keep(order)


def mirostat_2(candidates: Distribution, mu: float) -> Distribution:
    """Keep the tokens that surprise by at most `mu` bits, and always the likeliest."""
    floor = min(2.0 ** -max(mu, 0.0), candidates.probabilities.max())
    return candidates.keep(np.flatnonzero(candidates.probabilities >= floor))


def adaptive_p(candidates: Distribution, aim: float) -> Distribution:
    """Favour the tokens whose probability is near `aim`."""
    distance = np.abs(candidates.probabilities - aim) / 0.3
    return normalised(candidates.tokens, np.exp(-10 * distance**2 / (1 + distance)))


def _likeliest_first(candidates: Distribution) -> Indices:
    return np.argsort(-candidates.probabilities, kind="stable")


def _keep_until(mass: float, candidates: Distribution, order: Indices) -> Distribution:
    count = np.searchsorted(candidates.probabilities[order].cumsum(), mass) + 1
    return candidates.keep(order[:count])

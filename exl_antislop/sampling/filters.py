"""Candidate filters. Each takes probabilities that sum to 1, and returns the indices that stay."""

import numpy as np
from numpy.typing import NDArray

Probabilities = NDArray[np.float64]
Indices = NDArray[np.intp]


def _likeliest_first(probabilities: Probabilities) -> Indices:
    return np.argsort(-probabilities, kind="stable")


def _until_mass(order: Indices, probabilities: Probabilities, mass: float) -> Indices:
    return order[: np.searchsorted(probabilities[order].cumsum(), mass) + 1]


def top_p(probabilities: Probabilities, mass: float) -> Indices:
    """The fewest tokens whose probabilities add up to `mass`."""
    return _until_mass(_likeliest_first(probabilities), probabilities, mass)


def top_a(probabilities: Probabilities, factor: float) -> Indices:
    """Tokens at least `factor` times the square of the largest probability."""
    return np.flatnonzero(probabilities >= factor * probabilities.max() ** 2)


def tail_free(probabilities: Probabilities, z: float) -> Indices:
    """Tokens before the tail, which starts once `z` of the sorted curve's bending has passed."""
    order = _likeliest_first(probabilities)
    bends = np.abs(np.diff(probabilities[order], 2))
    if not bends.sum() > 0:
        return order
    return order[: np.searchsorted((bends / bends.sum()).cumsum(), z, side="right") + 1]


def typical(probabilities: Probabilities, mass: float) -> Indices:
    """The tokens whose surprise is closest to the entropy, up to `mass`."""
    surprise = -np.log(probabilities)
    return _until_mass(np.argsort(np.abs(surprise - probabilities @ surprise), kind="stable"), probabilities, mass)


def exclude_top_choices(probabilities: Probabilities, threshold: float) -> Indices:
    """XTC: of the tokens that reach `threshold`, only the least likely stays."""
    keep = probabilities < threshold
    if not keep.all():
        keep[np.where(keep, np.inf, probabilities).argmin()] = True
    return np.flatnonzero(keep)


def mirostat_2(probabilities: Probabilities, mu: float) -> Indices:
    """Tokens that surprise by at most `mu` bits, and always the likeliest."""
    return np.flatnonzero(probabilities >= min(2.0 ** -max(mu, 0.0), probabilities.max()))


def mirostat_1(probabilities: Probabilities, mu: float, vocabulary: int) -> Indices:
    """The top k, with k chosen from the Zipf exponent of the 100 likeliest tokens so that surprise nears `mu`."""
    order = _likeliest_first(probabilities)
    head = probabilities[order[:100]]
    ranks = np.log1p(1 / np.arange(1, len(head)))
    with np.errstate(all="ignore"):
        zipf = ranks @ np.log(head[:-1] / head[1:]) / (ranks @ ranks)
        k = ((zipf - 1) * np.exp2(mu) / (1 - vocabulary ** (1 - zipf))) ** (1 / zipf)
    return order[: max(1, int(k))] if k < len(order) else order

"""The probabilities of the few tokens that may still be drawn."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Probabilities = NDArray[np.float64]
Indices = NDArray[np.intp]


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

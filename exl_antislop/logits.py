"""One position's logits, with the few operations that the sampler needs on a whole vocabulary."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import NDArray

Tokens = NDArray[np.intp]
Values = NDArray[np.float32]
Floats = NDArray[np.floating]  # of any precision
Mask = NDArray[np.bool_]  # one flag for each token of the vocabulary

_SAMPLE_STRIDE = 16


class Logits(ABC):
    """A row that never changes. It stays where it was computed; only candidates come back as arrays."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def best(self) -> tuple[int, float]:
        """The token with the largest logit, and that logit."""

    @abstractmethod
    def at_least(self, threshold: float) -> tuple[Tokens, Values]:
        """The tokens that reach `threshold`, in token order, and their logits."""

    @abstractmethod
    def top(self, count: int) -> tuple[Tokens, Values]:
        """The `count` best tokens, in token order, and their logits."""

    @abstractmethod
    def mass(self, peak: float, temperature: float) -> float:
        """The softmax's denominator: the sum of exp((logit - peak) / temperature)."""

    @abstractmethod
    def take(self, tokens: Tokens) -> Values:
        """The logits of these tokens."""

    @abstractmethod
    def replace(self, tokens: Tokens, values: Floats) -> "Logits":
        """A copy with new logits for these tokens."""

    @abstractmethod
    def only(self, allowed: Mask) -> "Logits":
        """A copy in which only the allowed tokens are possible."""

    def add(self, tokens: Tokens, amounts: Floats) -> "Logits":
        """A copy with `amounts` added to the logits of these tokens."""
        return self.replace(tokens, self.take(tokens) + amounts)


class HostLogits(Logits):
    """Logits in main memory."""

    def __init__(self, values: Values) -> None:
        self._values = values

    def __len__(self) -> int:
        return len(self._values)

    def best(self) -> tuple[int, float]:
        token = int(self._values.argmax())
        return token, float(self._values[token])

    def at_least(self, threshold: float) -> tuple[Tokens, Values]:
        tokens = (self._values >= threshold).nonzero()[0]
        return tokens, self._values[tokens]

    def top(self, count: int) -> tuple[Tokens, Values]:
        # Any sample's k-th best is a floor for the row's k-th best, and leaves little to partition.
        sample = self._values[::_SAMPLE_STRIDE] if len(self) >= _SAMPLE_STRIDE * count else self._values
        floor = np.partition(sample, -count)[-count]
        tokens, values = self.at_least(floor)
        kept = np.sort(np.argpartition(values, -count)[-count:])
        return tokens[kept], values[kept]

    def mass(self, peak: float, temperature: float) -> float:
        scaled = self._values - np.float32(peak)
        if temperature != 1:
            scaled *= np.float32(1 / temperature)
        return float(np.exp(scaled, out=scaled).sum())

    def take(self, tokens: Tokens) -> Values:
        return self._values[tokens]

    def replace(self, tokens: Tokens, values: Floats) -> Logits:
        copy = self._values.copy()
        copy[tokens] = values
        return HostLogits(copy)

    def only(self, allowed: Mask) -> Logits:
        return HostLogits(np.where(allowed, self._values, np.float32("-inf")))

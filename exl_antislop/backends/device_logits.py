"""Logits that stay on the GPU, so that only the candidates cross the bus."""

import numpy as np
import torch
from numpy.typing import NDArray

from ..logits import Floats, HostLogits, Logits, Mask, Tokens, Values


def rows_of(logits: torch.Tensor, vocabulary: int) -> list[Logits]:
    """Split a (positions, padded vocabulary) tensor into rows, without the padding."""
    rows = logits[:, :vocabulary]
    if rows.device.type == "cuda":
        return [DeviceLogits(_own_row(row)) for row in rows]
    return [HostLogits(_own_row(row).numpy()) for row in rows.cpu()]


def _own_row(row: torch.Tensor) -> torch.Tensor:
    """A row in float32 that shares its memory with no other, so that holding it does not keep a whole batch alive."""
    has_neighbours = row.untyped_storage().nbytes() >= 2 * row.nbytes
    return row.to(torch.float32, copy=has_neighbours)


class DeviceLogits(Logits):
    """Logits in a torch tensor."""

    def __init__(self, values: torch.Tensor) -> None:
        self._values = values

    def __len__(self) -> int:
        return len(self._values)

    def best(self) -> tuple[int, float]:
        value, token = self._values.max(0)
        return int(token), float(value)

    def at_least(self, threshold: float) -> tuple[Tokens, Values]:
        return self._fetch((self._values >= threshold).nonzero()[:, 0])

    def top(self, count: int) -> tuple[Tokens, Values]:
        return self._fetch(self._values.topk(count, sorted=False).indices.sort().values)

    def mass(self, peak: float, temperature: float) -> float:
        return float(((self._values - peak) / temperature).exp().sum())

    def take(self, tokens: Tokens) -> Values:
        return self._values[self._send(tokens)].cpu().numpy()

    def replace(self, tokens: Tokens, values: Floats) -> Logits:
        return DeviceLogits(self._values.index_put((self._send(tokens),), self._send(values.astype(np.float32))))

    def only(self, allowed: Mask) -> Logits:
        return DeviceLogits(self._values.masked_fill(~self._send(allowed), float("-inf")))

    def _fetch(self, tokens: torch.Tensor) -> tuple[Tokens, Values]:
        return tokens.cpu().numpy(), self._values[tokens].cpu().numpy()

    def _send(self, array: NDArray[np.generic]) -> torch.Tensor:
        return torch.from_numpy(array).to(self._values.device)

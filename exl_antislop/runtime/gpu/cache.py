"""The numbers in the pages of the KV cache, for a run of layers on a GPU."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray

from ..executor import Arrays
from ..kv_cache import PAGE, CacheMode, bytes_per_token
from ..spec import Attention


class KvCache:
    """One tensor with a row for each page, so that one launch copies a page of every layer."""

    def __init__(self, attentions: Iterable[Attention], pages: int, mode: CacheMode, device: torch.device) -> None:
        words = {spec.cache_layer: PAGE * bytes_per_token(spec, mode) // 2 for spec in attentions if spec.k_proj}
        self.mode = mode
        self._pages = torch.zeros((pages, sum(words.values())), dtype=torch.int16, device=device)
        self._layers = dict(zip(words, self._pages.split(list(words.values()), 1), strict=True))

    @contextmanager
    def open(self, spec: Attention) -> Iterator[torch.Tensor]:
        """The pages that a layer attends to, on the GPU."""
        yield self._layers[spec.cache_layer]

    def copy_page(self, source: int, target: int) -> None:
        """In every layer."""
        self._pages[target] = self._pages[source]

    def read(self, pages: NDArray[np.int32]) -> Arrays:
        """As bytes."""
        index = torch.tensor(pages, dtype=torch.int64, device=self._pages.device)
        return {f"gpu.{layer}": cache[index].cpu().numpy().view(np.uint8) for layer, cache in self._layers.items()}

    def write(self, pages: NDArray[np.int32], arrays: Arrays) -> None:
        """From what `read` gave."""
        index = torch.tensor(pages, dtype=torch.int64, device=self._pages.device)
        for layer, cache in self._layers.items():
            cache[index] = torch.tensor(arrays[f"gpu.{layer}"].view(np.int16), device=cache.device)

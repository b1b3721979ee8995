"""Arrays for kernels."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .processors import Processor

_CACHE_LINE = 64
_HUGE_PAGE = 2**21


def aligned_zeros(count: int, dtype: DTypeLike, alignment: int = _CACHE_LINE) -> NDArray[Any]:
    """An array that starts on a cache line, so that no vector load straddles two. It takes memory as it is written."""
    size = count * np.dtype(dtype).itemsize
    memory = np.zeros(size + alignment, np.uint8)
    start = -memory.ctypes.data % alignment
    return memory[start : start + size].view(dtype)


class Arena:
    """Hands out parts of large arrays. The system backs those with huge pages, which fill and stream more quickly."""

    def __init__(self, block_bytes: int = 32 * _HUGE_PAGE) -> None:
        self._block_bytes = block_bytes
        self._rest = np.empty(0, np.uint8)

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """An array that starts on a cache line."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size > self._block_bytes // 2:
            return aligned_zeros(math.prod(shape), dtype).reshape(shape)
        if size > len(self._rest):
            self._rest = aligned_zeros(self._block_bytes, np.uint8, _HUGE_PAGE)
        taken, self._rest = self._rest[:size], self._rest[size + -size % _CACHE_LINE :]
        return taken.view(dtype).reshape(shape)

    def copy(self, array: NDArray[Any]) -> NDArray[Any]:
        """A contiguous copy."""
        copied = self.zeros(array.shape, array.dtype)
        copied[...] = array
        return copied


@dataclass(frozen=True)
class Machine:
    """What a model runs on: the kind of processor, how many threads, and the memory for its weights."""

    processor: Processor
    threads: int
    arena: Arena = field(default_factory=Arena)

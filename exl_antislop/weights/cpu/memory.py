"""Arrays for kernels."""

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
_Number = TypeVar("_Number", bound=np.generic)
_CACHE_LINE = 64


def aligned_zeros(count: int, dtype: type[_Number]) -> NDArray[_Number]:
    """An array that starts on a cache line, so that no vector load straddles two."""
    size = count * np.dtype(dtype).itemsize
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + size].view(dtype)

"""One GPU: its memory, its launches and its graphs."""

import mmap
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ..cpu.memory import aligned_zeros

MAX_STEP_ROWS = 64  # a forward pass of more is a prompt
_KEPT_COUNTS = 2**16
_AMPERE = 8
_PORTABLE_AND_MAPPED = 3  # cudaHostRegister's flags


class Tile(NamedTuple):
    """What one program of a product takes, with how many warps, and how many chunks it loads ahead."""

    rows: int
    columns: int
    warps: int
    stages: int


# What tuning chooses from, by whether the pass is a step. The first is used until then.
_TILES = {
    True: (Tile(16, 64, 4, 3), Tile(16, 128, 4, 3), Tile(16, 64, 4, 1), Tile(16, 32, 2, 4)),
    False: (Tile(64, 64, 4, 2), Tile(128, 128, 8, 2), Tile(64, 128, 8, 3)),
}
_TILES_WITHOUT_MATRIX_UNITS = dict.fromkeys((True, False), (Tile(4, 16, 8, 1),))  # Triton uses none before Ampere


class Gpu:
    """It must be torch's current device while it is used."""

    def __init__(self, device: torch.device, properties: Any = None) -> None:
        self.device, self.properties = device, properties or torch.cuda.get_device_properties(device)
        self.is_amd = getattr(self.properties, "gcnArchName", "").startswith("gfx")
        self.has_mma = self.properties.major >= _AMPERE and not self.is_amd  # others need more registers for a dot
        self.candidates = _TILES if self.properties.major >= _AMPERE else _TILES_WITHOUT_MATRIX_UNITS
        self.tiles = {is_step: tiles[0] for is_step, tiles in self.candidates.items()}
        self._counts = torch.zeros(_KEPT_COUNTS, dtype=torch.int32, device=device)

    def counts(self, size: int) -> torch.Tensor:
        """Zeros, in which a kernel counts the programs that have finished their piece of a sum. It leaves zeros."""
        return self._counts if size <= _KEPT_COUNTS else self._counts.new_zeros(size)

    def empty(self, *shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        """A tensor that is yet to be filled."""
        return torch.empty(shape, dtype=dtype, device=self.device)

    def send(self, array: NDArray[Any]) -> torch.Tensor:
        """A copy in VRAM."""
        return torch.from_numpy(array).to(self.device)

    def pin(self, array: NDArray[Any]) -> torch.Tensor:
        """A copy in locked pages of RAM, which kernels can read. Torch would round its size up to a power of two."""
        pages = aligned_zeros(array.nbytes + -array.nbytes % mmap.PAGESIZE, np.uint8, mmap.PAGESIZE)
        tensor, runtime = torch.from_numpy(pages.view(array.dtype)), torch.cuda.cudart()
        tensor.numpy()[: len(array)] = array
        torch.cuda.check_error(runtime.cudaHostRegister(tensor.data_ptr(), pages.nbytes, _PORTABLE_AND_MAPPED))
        weakref.finalize(tensor, lambda: runtime.cudaHostUnregister(pages.ctypes.data))
        return tensor

    def launch(self, kernel: Any, grid: tuple[int, ...], /, *arguments: object, **named: object) -> None:
        """The compiler may not join a product and a sum, since it would round differently from kernel to kernel."""
        if all(grid):
            self._launch(kernel, grid, *arguments, **named, enable_fp_fusion=False)

    def _launch(self, kernel: Any, grid: tuple[int, ...], /, *arguments: object, **named: object) -> None:
        kernel[grid](*arguments, **named)


class Recorder:
    """Records CUDA graphs, which share their memory. So only one may run at a time, and none may return a tensor."""

    def __init__(self, gpu: Gpu) -> None:
        self._pool = torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream(gpu.device)

    def record(self, work: Callable[[], None]) -> Callable[[], None]:
        """A function that does the work. Its kernels must have been compiled."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(self._stream):
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                work()
            finally:
                graph.capture_end()
        return graph.replay

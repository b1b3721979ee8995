"""Chooses a GPU's tiles by timing whole passes of the model on it, and remembers the choice.

Single kernels would be timed with their weights in the L2 cache, where a real pass never finds them. Tiles change which
program makes a sum, and not how it is made.
"""

import hashlib
import logging
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from time import perf_counter

import triton
from triton.errors import TritonError

from ..cpu.compiler import cache_folder
from ..executor import CacheLayout
from ..loader import Weights
from .checks import Trial
from .device import MAX_STEP_ROWS, Tile
from .executor import GpuExecutor

_PROMPT_ROWS = 512
_PASSES = 5  # the first compiles, and the second records

logger = logging.getLogger("exl_antislop")


def tune(executor: GpuExecutor, weights: Weights, layout: CacheLayout) -> None:
    """Set the GPU's tiles."""
    gpu = executor.gpu
    with Trial(weights, layout, executor, _PROMPT_ROWS) as trial:

        def seconds(tile: Tile, is_step: bool) -> float:
            gpu.tiles[is_step] = tile
            executor.forget_graphs()
            batch, inputs = trial.part(0, 1 if is_step else trial.length, scored=1)
            times = [math.inf]
            with suppress(TritonError, RuntimeError):  # it does not compile, or takes too much shared memory
                for _ in range(_PASSES):
                    start = perf_counter()
                    executor.run(batch, inputs)
                    times.append(perf_counter() - start)
            return min(times)

        for is_step in (True, False) if trial.length > MAX_STEP_ROWS else (True,):
            tiles = gpu.candidates[is_step]
            file = _file_for(gpu.properties.name, weights, tiles)
            gpu.tiles[is_step] = _remembered(file, tiles, partial(seconds, is_step=is_step))
    executor.forget_graphs()


def _remembered(file: Path, tiles: Sequence[Tile], seconds: Callable[[Tile], float]) -> Tile:
    with suppress(OSError, ValueError, IndexError):
        return tiles[int(file.read_text())]
    logger.info("Tuning the GPU's kernels for this model, which is done once")
    best = min(tiles, key=seconds)
    with suppress(OSError):  # a home folder that cannot be written costs only time
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(str(tiles.index(best)))
    return best


def _file_for(gpu_name: str, weights: Weights, tiles: Sequence[Tile]) -> Path:
    """Models whose first layers have the same tensors share it."""
    tensors = sorted((tensor.name, tensor.shape) for tensor in weights.tensors(weights.spec.layers[0]))
    kernels = [file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py"))]
    described = repr((gpu_name, triton.__version__, tensors, tiles, kernels))
    return cache_folder() / f"{hashlib.sha256(described.encode()).hexdigest()}.tile"

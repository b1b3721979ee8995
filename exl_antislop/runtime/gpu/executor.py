"""Runs layers on a GPU. A step is one CUDA graph, from its inputs in RAM to its results there.

Positions and page tables are among those inputs, so the graph serves slots of any length, before a rewind and after.
"""

import logging
import math
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np
import torch
from cachetools import LRUCache
from numpy.typing import NDArray

from ...errors import first_line
from ..checkpoint import Floats
from ..errors import OutOfRange
from ..executor import Arrays, Batch, CacheLayout, Executor
from ..forward import Inputs, run_layers
from ..kv_cache import PAGE
from ..loader import Weights
from ..rope import Rope
from ..spec import Attention, parts
from .attention import PassInputs
from .cache import KvCache
from .device import MAX_STEP_ROWS, Gpu, Recorder
from .ops import GpuOps

_MAX_GRAPHS = 48
_INTEGER_ARRAYS = 5
_ALIGNMENT = 4  # words

logger = logging.getLogger("exl_antislop")


class _Shape(NamedTuple):
    """All that a forward pass's launches depend on."""

    arrays: tuple[tuple[int, ...], ...]
    longest_span: int
    wants_logits: bool


class GpuExecutor(Executor):
    """The projections named `in_ram` stay there. The first forward pass loads the weights, and must score a row."""

    def __init__(
        self,
        gpu: Gpu,
        weights: Weights,
        layers: range,
        layout: CacheLayout,
        in_ram: Collection[str] = (),
        cache: KvCache | None = None,
    ) -> None:
        self.gpu, self.layers, self._spec, self._pool = gpu, layers, weights.spec, layout.pool
        own = weights.spec.layers[layers.start : layers.stop]
        self._cache = cache or KvCache(parts(own, Attention), layout.pool.pages, layout.mode, gpu.device)
        self._ops = GpuOps(gpu, weights, own, self._cache, len(layout.pool.tables), in_ram)
        self._ropes = list(dict.fromkeys(parts(own, Rope)))
        self._staged = torch.empty(self._max_words(layout), dtype=torch.int32, pin_memory=True)
        widest = max(self._spec.embedding.width, self._spec.head.outputs * (layers.stop == len(self._spec.layers)))
        self._results = torch.empty(min(layout.max_rows, MAX_STEP_ROWS) * widest, pin_memory=True)
        self._recorder: Recorder | None = Recorder(gpu)
        self._graphs: LRUCache[_Shape, Callable[[], None]] = LRUCache(_MAX_GRAPHS)
        self._result_shapes: dict[_Shape, tuple[int, ...]] = {}

    def run(self, batch: Batch, inputs: Inputs[Floats]) -> Floats:
        if len(batch.positions) > MAX_STEP_ROWS:
            return self.evaluate(batch, inputs, self.layers, is_step=False)
        shape = self._stage(batch, inputs)
        with torch.cuda.device(self.gpu.device):
            self._step(shape)
            self._wait()
        size = self._result_shapes[shape]
        return self._results.numpy()[: math.prod(size)].reshape(size)

    def evaluate(self, batch: Batch, inputs: Inputs[Floats], layers: range, is_step: bool) -> Floats:
        """`run`, for some of its layers and with no graph."""
        with torch.cuda.device(self.gpu.device):
            result = self._launch(self._stage(batch, inputs), layers, is_step).cpu().numpy()
            self._wait()
        return result

    def forget_graphs(self) -> None:
        """For when the tiles have changed."""
        self._graphs.clear()
        self._result_shapes.clear()
        self._recorder = self._recorder and Recorder(self.gpu)

    def stop_recording(self, cause: str) -> None:
        """Launch each kernel from Python from now on."""
        logger.warning("CUDA graphs cannot be used on %s, so replies will be slower: %s", self.gpu.device, cause)
        self._recorder = None
        self._graphs.clear()

    def copy_page(self, source: int, target: int) -> None:
        self._cache.copy_page(source, target)

    def read_pages(self, pages: NDArray[np.int32]) -> Arrays:
        return self._cache.read(pages)

    def write_pages(self, pages: NDArray[np.int32], arrays: Arrays) -> None:
        self._cache.write(pages, arrays)

    def save_state(self, slot: int) -> Floats:
        return self._ops.states[slot].cpu().numpy()

    def restore_state(self, slot: int, state: Floats | None) -> None:
        if state is None:
            self._ops.states[slot].zero_()
        elif state.shape != self._ops.states.shape[1:]:
            raise ValueError("this state is another model's")
        else:
            self._ops.states[slot].copy_(torch.tensor(state))

    def _step(self, shape: _Shape) -> None:
        """A shape is recorded when it comes again. By then its kernels are compiled, and a rare one never does."""

        def work() -> None:
            result = self._launch(shape, self.layers, is_step=True)
            self._results[: result.numel()].copy_(result.flatten(), non_blocking=True)
            self._result_shapes[shape] = tuple(result.shape)

        if self._recorder and shape in self._result_shapes and shape not in self._graphs:
            try:
                self._graphs[shape] = self._recorder.record(work)
            except RuntimeError as error:
                self.stop_recording(first_line(error))
        self._graphs.get(shape, work)()

    def _wait(self) -> None:
        if number := self._ops.out_of_range.item():
            self._ops.out_of_range.zero_()
            raise OutOfRange(number)

    def _stage(self, batch: Batch, inputs: Inputs[Floats]) -> _Shape:
        """Put all that the pass needs side by side, for one copy."""
        spans = np.array(batch.spans, np.int32)
        tables = self._pool.tables[spans[:, 0]]
        pages = tables[np.repeat(np.arange(len(spans)), spans[:, 2]), batch.positions // PAGE]
        arrays: list[NDArray[Any]] = [
            spans,
            tables,
            batch.positions.astype(np.int32),
            pages,
            batch.scored.astype(np.int32),
        ]
        arrays += [rope.table(batch.positions) for rope in self._ropes]
        arrays += [numbers.astype(np.float32, copy=False) for numbers in inputs if numbers is not None]
        staged, start = self._staged.numpy(), 0
        for array in arrays:
            staged[start : start + array.size] = array.ravel().view(np.int32)
            start += _aligned(array.size)
        return _Shape(tuple(array.shape for array in arrays), int(spans[:, 2].max()), batch.wants_logits)

    def _launch(self, shape: _Shape, layers: range, is_step: bool) -> torch.Tensor:
        sizes = [_aligned(math.prod(array)) for array in shape.arrays]
        words = self._staged[: sum(sizes)].to(self.gpu.device, non_blocking=True).split(sizes)
        arrays = [part[: math.prod(array)].view(array) for part, array in zip(words, shape.arrays, strict=True)]
        spans, tables, positions, pages, scored = arrays[:_INTEGER_ARRAYS]
        floats = [array.view(torch.float32) for array in arrays[_INTEGER_ARRAYS:]]
        ops, rotations = self._ops, dict(zip(self._ropes, floats, strict=False))
        ops.inputs, ops.is_step = (
            PassInputs(spans, shape.longest_span, tables, positions, pages, scored, rotations),
            is_step,
        )
        result = run_layers(ops, self._spec, layers, Inputs(*floats[len(rotations) :]))
        if shape.wants_logits and layers.stop == len(self._spec.layers):
            result = ops.linear(result, self._spec.head)
        del ops.inputs
        return ops.computed(result)

    def _max_words(self, layout: CacheLayout) -> int:
        spec = self._spec
        row = spec.embedding.width + sum(rope.width + 1 for rope in self._ropes) + 6
        if spec.per_layer_embedding:
            row += spec.embedding.width + spec.per_layer_embedding.table.width
        return layout.max_rows * row + layout.pool.tables.size + _ALIGNMENT * (_INTEGER_ARRAYS + len(self._ropes) + 3)


def _aligned(words: int) -> int:
    return words + -words % _ALIGNMENT

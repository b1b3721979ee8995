"""Layers that run on the CPU, with their prefill offloaded to a GPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from ..checkpoint import Floats
from ..executor import Arrays, Batch, CacheLayout, Executor, Span
from ..forward import Inputs
from ..kv_cache import PAGE, PagePool, pages_for
from ..loader import Weights
from ..spec import Attention, Linear, parts
from .cache import KvCache
from .device import MAX_STEP_ROWS, Gpu
from .executor import GpuExecutor


class _CacheInRam(KvCache):
    """One sequence's pages, in order. A layer's are on the GPU only while it attends."""

    gpu: Gpu
    written: slice

    @contextmanager
    def open(self, spec: Attention) -> Iterator[torch.Tensor]:
        with super().open(spec) as in_ram:
            pages = in_ram[: self.written.stop].to(self.gpu.device)
            yield pages
            in_ram[self.written] = pages[self.written].cpu()


class OffloadedExecutor(Executor):
    """A second copy of the weights is in RAM, as the GPU takes them. Each product's cross the bus once a forward pass.

    That pays only for a long span. The layers must not include the model's last.
    """

    def __init__(self, on_cpu: Executor, gpu: Gpu, weights: Weights, layers: range, layout: CacheLayout) -> None:
        self._on_cpu, self._pool = on_cpu, layout.pool
        own, pages = weights.spec.layers[layers.start : layers.stop], layout.pool.tables.shape[1]
        one_slot = replace(layout, pool=PagePool(pages, 1, pages * PAGE))
        one_slot.pool.prepare_to_write(0, 0, pages * PAGE)
        self._cache = _CacheInRam(parts(own, Attention), pages, layout.mode, torch.device("cpu"))
        self._cache.gpu = gpu
        self._on_gpu = GpuExecutor(
            gpu, weights, layers, one_slot, {each.name for each in parts(own, Linear)}, self._cache
        )

    def run(self, batch: Batch, inputs: Inputs[Floats]) -> Floats:
        short = [span for span in batch.spans if span.rows <= MAX_STEP_ROWS]
        if len(short) == len(batch.spans):
            return self._on_cpu.run(batch, inputs)
        hidden = np.empty_like(inputs.hidden)
        for spans in filter(None, [short, *([span] for span in batch.spans if span not in short)]):
            rows = np.concatenate([np.arange(span.first_row, span.first_row + span.rows) for span in spans])
            starts = np.cumsum([0] + [span.rows for span in spans]).tolist()
            moved = [span._replace(first_row=start) for span, start in zip(spans, starts, strict=False)]
            run = self._on_cpu.run if spans is short else self.run_on_gpu
            own = Inputs(*(numbers[rows] for numbers in inputs if numbers is not None))
            hidden[rows] = run(Batch(moved, batch.positions[rows], batch.scored[:0]), own)
        return hidden

    def run_on_gpu(self, batch: Batch, inputs: Inputs[Floats]) -> Floats:
        """`run`, for a batch of one span. The CPU's cache and state are left as if it had run there."""
        [(slot, _, rows)], cpu, gpu = batch.spans, self._on_cpu, self._on_gpu
        pages = self._pool.pages_of(slot)[: pages_for(int(batch.positions[-1]) + 1)]
        in_order = np.arange(len(pages), dtype=np.int32)
        written = self._cache.written = slice(int(batch.positions[0]) // PAGE, len(pages))
        gpu.write_pages(in_order, _renamed(cpu.read_pages(pages), "gpu"))
        gpu.restore_state(0, cpu.save_state(slot))
        hidden = gpu.evaluate(replace(batch, spans=[Span(0, 0, rows)]), inputs, gpu.layers, is_step=False)
        cpu.write_pages(pages[written], _renamed(gpu.read_pages(in_order[written]), "cpu"))
        cpu.restore_state(slot, gpu.save_state(0))
        return hidden

    def copy_page(self, source: int, target: int) -> None:
        self._on_cpu.copy_page(source, target)

    def read_pages(self, pages: NDArray[np.int32]) -> Arrays:
        return self._on_cpu.read_pages(pages)

    def write_pages(self, pages: NDArray[np.int32], arrays: Arrays) -> None:
        self._on_cpu.write_pages(pages, arrays)

    def save_state(self, slot: int) -> Floats:
        return self._on_cpu.save_state(slot)

    def restore_state(self, slot: int, state: Floats | None) -> None:
        self._on_cpu.restore_state(slot, state)


def _renamed(arrays: Arrays, device: str) -> Arrays:
    return {f"{device}.{name.partition('.')[2]}": array for name, array in arrays.items()}

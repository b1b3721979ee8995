"""Runs layers on the CPU, each pass as one call.

A step through a framework's modules makes about a thousand small calls, which cost as much as reading the weights.
"""

import weakref

import numpy as np
from numpy.typing import NDArray

from ..checkpoint import Floats
from ..embedding import Table
from ..errors import OutOfRange
from ..executor import Arrays, Batch, CacheLayout, Executor
from ..forward import Inputs, run_layers
from ..kv_cache import PAGE
from ..loader import Weights
from .attention import ROWS_IN_RUN
from .compiler import address_of
from .formats import plain
from .matmul import CpuMatrix, Tensor
from .memory import Machine, aligned_zeros
from .ops import CpuOps
from .plan import Plan

_ROTATED_AT_ONCE = 256  # positions
_MAX_SPARE_STATES = 4  # fresh memory costs a page fault for every few kilobytes


class CpuExecutor(Executor):
    """If the head is the embedding and runs here, `embedding` is that table, so that it is kept only once."""

    def __init__(self, weights: Weights, layers: range, layout: CacheLayout, machine: Machine) -> None:
        spec, ops = weights.spec, CpuOps(weights, layout, machine)
        self._ops = ops
        self.embedding: Table | None = None
        widths = [spec.embedding.width]
        if spec.per_layer_embedding:
            widths += [spec.embedding.width, spec.per_layer_embedding.table.width]
        self._inputs = Inputs(*(Tensor.new(ops.inputs.rows, width) for width in widths))
        self._hidden = self._logits = run_layers(ops, spec, layers, self._inputs)
        self._stages_before_head = len(ops.stages)
        if layers.stop == len(spec.layers):
            tied = None
            if weights.head_is_embedding:
                tiles = plain.as_tiles(weights.embedding(spec.embedding), machine)
                self.embedding = tiles.transpose(0, 2, 1)
                tied = CpuMatrix([plain.section_of(tiles, spec.head.inputs, machine)], spec.head.outputs)
            self._logits = ops.head(self._hidden, spec.head, tied)
        self._plan = Plan(machine.processor, machine.threads, ops.stages)
        self._states = _States(ops.state_size)
        self._rotated, self._longest = 0, layout.pool.tables.shape[1] * PAGE

    def run(self, batch: Batch, inputs: Inputs[Floats]) -> Floats:
        ours, rows = self._ops.inputs, len(batch.positions)
        for tensor, numbers in zip(self._inputs, inputs, strict=True):
            if tensor is not None:
                tensor.numbers(rows)[:] = numbers
        ours.rows.resize(rows)
        ours.scored.resize(len(batch.scored))
        ours.positions[:rows], ours.scored_rows[: len(batch.scored)] = batch.positions, batch.scored
        self._extend_rotations(max(int(batch.positions[first + count - 1]) for _, first, count in batch.spans))
        runs = [
            (first_row + start, min(ROWS_IN_RUN, count - start), slot)
            for slot, first_row, count in batch.spans
            for start in range(0, count, ROWS_IN_RUN)
        ]
        ours.runs[: len(runs)], ours.run_count[0] = runs, len(runs)
        states = [self._states.advance(span.slot) for span in batch.spans] if self._ops.state_size else []
        for number, (span, (old, new)) in enumerate(zip(batch.spans, states, strict=False)):
            ours.spans[number] = (span.first_row, span.rows, address_of(old), address_of(new))
        ours.span_count[0] = len(states)

        self._plan.run(None if batch.wants_logits else self._stages_before_head)
        if size := float(self._ops.out_of_range[0]):
            self._ops.out_of_range[0] = 0
            raise OutOfRange(size)
        result = self._logits if batch.wants_logits else self._hidden
        return result.numbers(int(result.rows.count[0]))

    def _extend_rotations(self, position: int) -> None:
        """The tables are filled as sequences first get this long, so that a start does not pay for a long context."""
        if position >= self._rotated:
            positions = np.arange(self._rotated, min(position + _ROTATED_AT_ONCE, self._longest))
            for rope, table in self._ops.inputs.rotations.items():
                table[positions] = rope.table(positions)
            self._rotated += len(positions)

    def copy_page(self, source: int, target: int) -> None:
        for cache in self._ops.caches.values():
            cache[target] = cache[source]

    def read_pages(self, pages: NDArray[np.int32]) -> Arrays:
        return {f"cpu.{layer}": cache[pages] for layer, cache in self._ops.caches.items()}

    def write_pages(self, pages: NDArray[np.int32], arrays: Arrays) -> None:
        for layer, cache in self._ops.caches.items():
            cache[pages] = arrays[f"cpu.{layer}"]

    def save_state(self, slot: int) -> Floats:
        return self._states.save(slot)

    def restore_state(self, slot: int, state: Floats | None) -> None:
        self._states.restore(slot, state)


class _States:
    """Each slot's recurrent state. Saving one copies nothing: the next pass reads it, and writes to new memory."""

    def __init__(self, size: int) -> None:
        self._initial = aligned_zeros(size, np.float32)
        self._current: dict[int, Floats] = {}
        self._unsaved: set[int] = set()
        self._spare: list[Floats] = []

    def advance(self, slot: int) -> tuple[Floats, Floats]:
        """The state that a pass starts from, and where it leaves the new one."""
        old = self._current.get(slot, self._initial)
        if slot not in self._unsaved:
            self._current[slot] = self._new()
            self._unsaved.add(slot)
        return old, self._current[slot]

    def save(self, slot: int) -> Floats:
        self._unsaved.discard(slot)
        return self._current.get(slot, self._initial)

    def restore(self, slot: int, state: Floats | None) -> None:
        if state is not None and (state.shape, state.dtype) != (self._initial.shape, self._initial.dtype):
            raise ValueError("this state is another model's")
        self._unsaved.discard(slot)
        self._current[slot] = self._initial if state is None else np.ascontiguousarray(state)

    def _new(self) -> Floats:
        memory = self._spare.pop() if self._spare else aligned_zeros(len(self._initial), np.float32)
        state: Floats = np.frombuffer(memory.data, np.float32)  # views of this keep it alive, and not just its memory
        weakref.finalize(state, _keep_spare, self._spare, memory)
        return state


def _keep_spare(spare: list[Floats], memory: Floats) -> None:
    if len(spare) < _MAX_SPARE_STATES:
        spare.append(memory)

"""A loaded model: its embedding, an executor for each run of layers, and the pages of its KV cache."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .checkpoint import Floats
from .cpu.executor import CpuExecutor
from .cpu.memory import Machine
from .embedding import Embeddings
from .errors import OutOfRange
from .executor import Arrays, Batch, CacheLayout, Executor, Span
from .gpus import as_unusable
from .kv_cache import pages_for
from .loader import Weights
from .placement import Placement

State = tuple[Floats, ...]  # each executor's part of a recurrent state


class Tokens(NamedTuple):
    """Tokens to append to a slot that holds `start` of them. Results are wanted for the last `scored`."""

    slot: int
    start: int
    tokens: Sequence[int]
    scored: int


class Decoder:
    """Use it from one thread at a time."""

    def __init__(
        self, weights: Weights, layout: CacheLayout, machine: Machine, placement: Placement | None = None
    ) -> None:
        """With no placement it runs on the CPU. Raises GpuUnusable if a GPU cannot be trusted with its layers."""
        self.spec, self.pool, self._max_rows = weights.spec, layout.pool, layout.max_rows
        self._executors: list[Executor]
        if placement and placement.gpus:
            self._executors, tied = _start_with_gpus(weights, layout, machine, placement), None
        else:
            executor = CpuExecutor(weights, range(len(self.spec.layers)), layout, machine)
            self._executors, tied = [executor], executor.embedding
        self._embeddings = Embeddings(weights, tied=tied)

    def forward(self, feeds: Sequence[Tokens], wants_logits: bool = True) -> list[Floats]:
        """The logits, or the final hidden states, of each scored token. More rows than a pass takes make several."""
        results: list[Floats] = []
        waiting: list[Tokens] = []
        room = self._max_rows
        for slot, start, tokens, scored in feeds:
            while tokens:
                if not room:
                    results += self._run_pass(waiting, wants_logits)
                    waiting, room = [], self._max_rows
                taken, tokens = tokens[:room], tokens[room:]
                waiting.append(Tokens(slot, start, taken, min(max(scored - len(tokens), 0), len(taken))))
                start, room = start + len(taken), room - len(taken)
        return results + self._run_pass(waiting, wants_logits)

    def read_pages(self, slot: int, length: int) -> Arrays:
        """A copy of the KV cache of a slot's first `length` tokens."""
        pages = self.pool.pages_of(slot)[: pages_for(length)]
        return {name: array for executor in self._executors for name, array in executor.read_pages(pages).items()}

    def write_pages(self, slot: int, length: int, arrays: Arrays) -> None:
        """Fill an empty slot from what `read_pages` gave."""
        self.pool.prepare_to_write(slot, 0, length)
        for executor in self._executors:
            executor.write_pages(self.pool.pages_of(slot), arrays)

    def save_state(self, slot: int) -> State:
        """The slot's recurrent state, never to change."""
        return tuple(executor.save_state(slot) for executor in self._executors)

    def restore_state(self, slot: int, state: State | None) -> None:
        """Put back what `save_state` gave for any slot, or with None, the state before the first token."""
        for number, executor in enumerate(self._executors):
            executor.restore_state(slot, None if state is None else state[number])

    def _run_pass(self, feeds: Sequence[Tokens], wants_logits: bool) -> list[Floats]:
        spans: list[Span] = []
        tokens: list[int] = []
        positions: list[int] = []
        scored: list[int] = []
        for feed in feeds:
            end = feed.start + len(feed.tokens)
            for source, target in self.pool.prepare_to_write(feed.slot, feed.start, end):
                for executor in self._executors:
                    executor.copy_page(source, target)
            spans.append(Span(feed.slot, len(tokens), len(feed.tokens)))
            tokens += feed.tokens
            positions += range(feed.start, end)
            scored += range(len(tokens) - feed.scored, len(tokens))
        batch = Batch(spans, np.array(positions, np.int64), np.array(scored, np.int64), wants_logits)

        inputs = self._embeddings.look_up(tokens)
        for executor in self._executors:
            inputs = inputs._replace(hidden=executor.run(batch, inputs))
        return [self._finish(row, wants_logits) for row in inputs.hidden]

    def _finish(self, row: Floats, are_logits: bool) -> Floats:
        """A copy that no later pass overwrites."""
        if not np.isfinite(row).all():
            raise OutOfRange(float(row[~np.isfinite(row)][0]))
        return self.spec.capped(row.copy()) if are_logits else row.copy()


def _start_with_gpus(weights: Weights, layout: CacheLayout, machine: Machine, placement: Placement) -> list[Executor]:
    on_gpus = []
    for index, layers in placement.gpus.items():
        with as_unusable(index):
            from .gpu import startup

            on_gpus.append(startup.start_executor(index, weights, layers, placement.experts_in_ram, layout, machine))
    if not placement.on_cpu:
        return [*on_gpus]
    on_cpu: Executor = CpuExecutor(weights, placement.on_cpu, layout, machine)
    if placement.offloads_prefill:
        on_cpu = startup.offload_prefill(on_gpus[0].gpu, on_cpu, weights, placement.on_cpu, layout)
    return [on_cpu, *on_gpus]

"""Runs a dense decoder with packed layers on the CPU, each pass as one call.

A step through transformers' modules makes about a thousand small calls, which cost as much as reading the weights.
"""

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np
import torch
from numpy.typing import NDArray

from ...tokenizers.base import Tokenizer
from ...weights.cpu.attention import PAGE
from ...weights.cpu.memory import aligned_zeros
from ..base import Backend, CacheShape, Feed, Slot
from ..logits import HostLogits, Logits
from .fused_model import FusedModel
from .fused_pass import FusedPass
from .rows import lay_end_to_end

_MOST_ROWS_OF_A_KEPT_PASS = 32  # a larger pass takes much longer to run than to plan, and its buffers are large
_KEPT_PASSES = 24


class _Pages:
    """One slot's KV cache. It takes memory a page at a time, as it grows."""

    def __init__(self, page_size: int, max_seq_len: int) -> None:
        self._page_size = page_size
        self.pages: list[NDArray[np.int16]] = []
        self.table = np.zeros(-(-max_seq_len // PAGE), np.int64)

    def resize(self, length: int) -> None:
        """Hold just the pages that `length` tokens need."""
        count = -(-length // PAGE)
        del self.pages[count:]
        for number in range(len(self.pages), count):
            page = aligned_zeros(self._page_size, np.int16)
            self.table[number] = page.ctypes.data
            self.pages.append(page)


class FusedBackend(Backend):
    """All slots in one pass."""

    name = "transformers"

    def __init__(self, model: FusedModel, name: str, tokenizer: Tokenizer, shape: CacheShape) -> None:
        super().__init__(name, tokenizer, shape)
        self._model = model
        self._kept_pass = lru_cache(_KEPT_PASSES)(partial(FusedPass, model))
        page_size = len(model.layers) * model.heads.page_size
        self._caches = {slot: _Pages(page_size, shape.max_seq_len) for slot in self.slots}

    def unload(self) -> None:
        del self._model, self._kept_pass, self._caches

    def _forward(self, feeds: Sequence[Feed]) -> list[Logits]:
        rows = lay_end_to_end(feeds)
        if max(rows.positions) >= self.shape.max_seq_len:
            raise ValueError(f"a slot holds at most {self.shape.max_seq_len} tokens")
        tables: list[int] = []
        for feed in feeds:
            cache = self._caches[feed.slot]
            cache.resize(len(feed.slot.tokens) + len(feed.tokens))
            tables += [cache.table.ctypes.data] * len(feed.tokens)

        if len(tables) <= _MOST_ROWS_OF_A_KEPT_PASS:
            step = self._kept_pass(len(tables), len(rows.scored))
        else:
            step = FusedPass(self._model, len(tables), len(rows.scored))
        for row, token in zip(step.hidden, rows.tokens, strict=True):  # singly, or torch would wake its own threads
            row[:] = self._model.embedding[token].float().numpy()
        step.hidden *= self._model.embedding_scale
        step.positions[:], step.tables[:], step.scored_rows[:] = rows.positions, tables, rows.scored
        step.plan.run(torch.get_num_threads())

        logits = step.logits[:, : self.tokenizer.size]
        if softcap := self._model.logit_softcap:
            logits = np.tanh(logits / softcap) * softcap
        return [HostLogits(row.copy()) for row in logits]

    def _truncate(self, slot: Slot) -> None:
        self._caches[slot].resize(len(slot.tokens))

    def _copy(self, source: Slot, target: Slot, length: int) -> None:
        self._caches[target].resize(length)
        for page, original in zip(self._caches[target].pages, self._caches[source].pages, strict=False):
            page[:] = original

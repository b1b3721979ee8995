"""Runs a dense decoder with packed layers on the CPU, each pass as one call.

A step through transformers' modules makes about a thousand small calls, which cost as much as reading the weights.
"""

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np
import torch

from ...tokenizers.base import Tokenizer
from ..base import Backend, CacheShape, Feed, Slot
from ..logits import HostLogits, Logits
from .fused_model import FusedModel
from .fused_pass import FusedPass
from .pages import PagedCache
from .rows import lay_end_to_end

_MOST_ROWS_OF_A_KEPT_PASS = 32  # a larger pass takes much longer to run than to plan, and its buffers are large
_KEPT_PASSES = 24


class FusedBackend(Backend):
    """All slots in one pass."""

    name = "transformers"

    def __init__(self, model: FusedModel, name: str, tokenizer: Tokenizer, shape: CacheShape) -> None:
        super().__init__(name, tokenizer, shape)
        self._model = model
        self._kept_pass = lru_cache(_KEPT_PASSES)(partial(FusedPass, model))
        page_size = len(model.layers) * model.heads.page_size
        self._cache = PagedCache(shape.total_slots, page_size, shape.max_seq_len)

    def unload(self) -> None:
        del self._model, self._kept_pass, self._cache

    def _forward(self, feeds: Sequence[Feed]) -> list[Logits]:
        rows = lay_end_to_end(feeds)
        if max(rows.positions) >= self.shape.max_seq_len:
            raise ValueError(f"a slot holds at most {self.shape.max_seq_len} tokens")
        tables: list[int] = []
        for feed in feeds:
            start = len(feed.slot.tokens)
            table = self._cache.prepare_to_write(feed.slot.index, start, start + len(feed.tokens))
            tables += [table] * len(feed.tokens)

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
        self._cache.truncate(slot.index, len(slot.tokens))

    def _copy(self, source: Slot, target: Slot, length: int) -> None:
        self._cache.share(source.index, target.index, length)

"""Runs several slots in one pass, through flash-attn's paged attention."""

import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from ...logits import Logits
from ..base import Feed, Slot
from ..device_logits import rows_of
from . import upstream
from .base import PAGE, ExLlamaV2Backend, pages_for


class _FeedShape(NamedTuple):
    length: int
    scored: int


class PagedBackend(ExLlamaV2Backend):
    """A slot's pages are its own stretch of the cache, in order."""

    def _forward(self, feeds: Sequence[Feed]) -> list[Logits]:
        rows: dict[Slot, list[Logits]] = {}
        for batch in self._batches(feeds):
            rows |= self._run(batch)
        return [row for feed in feeds for row in rows[feed.slot]]

    def _batches(self, feeds: Sequence[Feed]) -> Iterator[list[Feed]]:
        """A pass is a rectangle, so feeds go together when they have the same shape. Next tokens always do."""
        groups: defaultdict[_FeedShape, list[Feed]] = defaultdict(list)
        for feed in feeds:
            groups[_FeedShape(len(feed.tokens), feed.scored)].append(feed)
        for shape, group in groups.items():
            size = max(1, self.model.config.max_input_len // shape.length)  # what the scratch buffers hold
            if shape.scored == 1 and shape.length > 1:
                size = 1  # the last positions of several feeds are strided, and the EXL2 kernel ignores strides
            for first in range(0, len(group), size):
                yield group[first : first + size]

    def _run(self, batch: list[Feed]) -> dict[Slot, list[Logits]]:
        scored = batch[0].scored
        self.cache.current_seq_len = 0
        result = self.model.forward_chunk(
            torch.tensor([feed.tokens for feed in batch]),
            cache=self.cache,
            attn_params=self._page_table(batch),
            preprocess_only=scored == 0,
            last_id_only=scored == 1,
            loras=self.loras,
        )
        if not scored:
            return {feed.slot: [] for feed in batch}
        return {
            feed.slot: rows_of(logits[-scored:], self.tokenizer.size)
            for feed, logits in zip(batch, result["logits"], strict=True)
        }

    def _page_table(self, batch: list[Feed]) -> upstream.Params:
        length = len(batch[0].tokens)
        cached = [len(feed.slot.tokens) for feed in batch]
        used = pages_for(max(cached) + length)
        owned = pages_for(self._slot_length)
        pages = [[feed.slot.index * owned + page for page in range(used)] for feed in batch]
        params: upstream.Params = sys.modules["exllamav2.attn"].ExLlamaV2Attention.PagedParams(
            batch_size=len(batch),
            block_index=torch.tensor(pages, dtype=torch.int32),
            cache_seqlens=torch.tensor(cached, dtype=torch.int32),
            max_cache_seqlen=max(cached),
            page_size=PAGE,
            q_len=length,
        )
        return params

    def _truncate(self, slot: Slot) -> None:
        """Each pass is told the slots' lengths, so there is nothing to cut."""

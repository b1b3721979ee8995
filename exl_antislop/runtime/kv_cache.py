"""Which pages of the KV cache belong to which slot. Each executor holds those pages' numbers for its own layers."""

from collections.abc import Collection
from heapq import heappop, heappush
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from .spec import Attention

PAGE = 32  # tokens
CacheMode = Literal["fp16", "q8"]


def pages_for(tokens: int) -> int:
    """How many pages hold that many tokens."""
    return -(-tokens // PAGE)


def bytes_per_token(attention: Attention, mode: CacheMode) -> int:
    """What a layer adds to the cache. A head is padded to a multiple of 32 numbers."""
    if attention.k_proj is None:
        return 0
    head_dim = attention.head_dim + -attention.head_dim % 32
    if mode == "fp16":
        return attention.kv_heads * 4 * head_dim
    return attention.kv_heads * (2 * head_dim + 2 * (head_dim // 32 + 1))  # a scale for 32 of a key, and for a value


class PagePool:
    """A fixed number of pages. Slots share the pages that they agree on, and a shared one is copied before a write."""

    def __init__(self, pages: int, slots: int, max_seq_len: int) -> None:
        self.pages = pages
        self.tables = np.zeros((slots, pages_for(max_seq_len)), np.int32)  # each slot's pages, in order
        self._lengths = [0] * slots  # in pages
        self._users = np.zeros(pages, np.int32)
        self._free = list(range(pages))  # a heap, so that memory that was never touched is the last to be taken

    @property
    def used(self) -> int:
        """How many pages some slot has."""
        return self.pages - len(self._free)

    def pages_of(self, slot: int) -> NDArray[np.int32]:
        """A slot's pages, in order."""
        return self.tables[slot, : self._lengths[slot]]

    def used_by(self, slots: Collection[int]) -> int:
        """How many pages these slots have between them."""
        return len(np.unique(np.concatenate([self.pages_of(slot) for slot in slots])))

    def needs_pages(self, slot: int, start: int, end: int) -> bool:
        """Whether `prepare_to_write` would take any."""
        return pages_for(end) > self._lengths[slot] or self._users[self.tables[slot, start // PAGE]] > 1

    def prepare_to_write(self, slot: int, start: int, end: int) -> list[tuple[int, int]]:
        """Give a slot pages of its own from token `start` to `end`. Returns (source, target) pages to copy first."""
        table, copies = self.tables[slot], []
        for number in range(start // PAGE, pages_for(end)):
            if number == self._lengths[slot]:
                table[number] = self._take()
                self._lengths[slot] += 1
            elif self._users[shared := int(table[number])] > 1:
                table[number] = self._take()
                self._users[shared] -= 1
                copies.append((shared, int(table[number])))
        return copies

    def truncate(self, slot: int, length: int) -> None:
        """Keep just the pages that `length` tokens need."""
        for page in self.pages_of(slot)[pages_for(length) :].tolist():
            self._users[page] -= 1
            if not self._users[page]:
                heappush(self._free, page)
        self._lengths[slot] = min(self._lengths[slot], pages_for(length))

    def share(self, source: int, target: int, length: int) -> None:
        """Give the empty `target` the first `length` tokens of `source`."""
        count = self._lengths[target] = pages_for(length)
        self.tables[target, :count] = self.tables[source, :count]
        self._users[self.pages_of(target)] += 1

    def _take(self) -> int:
        if not self._free:
            raise MemoryError("the KV cache has no free page")
        page = heappop(self._free)
        self._users[page] = 1
        return page

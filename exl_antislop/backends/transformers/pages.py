"""The KV cache of the CPU kernels. It takes memory a page at a time, and slots share the pages that they agree on."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...weights.cpu.attention import PAGE
from ...weights.cpu.memory import aligned_zeros

_MOST_FREE_PAGES = 4  # fresh memory costs a page fault for every few kilobytes


@dataclass
class _Page:
    """The keys and values of PAGE tokens, in every layer."""

    numbers: NDArray[np.int16]
    users: int = 1


class PagedCache:
    """Every slot's pages, by the slot's index. A shared page is copied before it is written to."""

    def __init__(self, slots: int, page_size: int, max_seq_len: int) -> None:
        self._page_size = page_size
        self._pages: list[list[_Page]] = [[] for _ in range(slots)]
        self._free: list[NDArray[np.int16]] = []
        self._addresses = np.zeros((slots, _pages_for(max_seq_len)), np.int64)

    def prepare_to_write(self, slot: int, start: int, end: int) -> int:
        """Give a slot pages of its own from token `start` to `end`, and return the address of its table of pages."""
        pages = self._pages[slot]
        for number in range(start // PAGE, _pages_for(end)):
            if number == len(pages):
                pages.append(self._new_page())
            elif pages[number].users > 1:
                shared, pages[number] = pages[number], self._new_page()
                pages[number].numbers[:] = shared.numbers
                shared.users -= 1
            self._addresses[slot, number] = pages[number].numbers.ctypes.data
        return int(self._addresses[slot].ctypes.data)

    def truncate(self, slot: int, length: int) -> None:
        """Keep just the pages that `length` tokens need."""
        pages = self._pages[slot]
        while len(pages) > _pages_for(length):
            page = pages.pop()
            page.users -= 1
            if not page.users and len(self._free) < _MOST_FREE_PAGES:
                self._free.append(page.numbers)

    def share(self, source: int, target: int, length: int) -> None:
        """Give the empty `target` the first `length` tokens of `source`."""
        self._pages[target] = self._pages[source][: _pages_for(length)]
        self._addresses[target] = self._addresses[source]
        for page in self._pages[target]:
            page.users += 1

    def _new_page(self) -> _Page:
        if self._free:
            return _Page(self._free.pop())
        return _Page(aligned_zeros(self._page_size, np.int16))


def _pages_for(tokens: int) -> int:
    return -(-tokens // PAGE)

"""Admission control: each client's share of the queue, and of the threads that tokenise prompts and compile lists."""

import asyncio
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import TypeVar
from weakref import WeakValueDictionary

from exl_antislop import AntislopError

Result = TypeVar("Result")


class Admission:
    """Counts each client's generations, waiting and running.

    A client that is alone may fill the queue. That must not shut the others out, so a full queue still takes each
    client up to an equal share of it, until it is twice as long as it should be.
    """

    def __init__(self, max_queue: int) -> None:
        self._max_queue = max_queue
        self._generations: Counter[Hashable] = Counter()

    @contextmanager
    def place(self, client: Hashable, size: int, slots: int) -> Iterator[None]:
        """Hold a place for `size` generations, or raise."""
        self._check_room(client, size, slots)
        self._generations[client] += size
        try:
            yield
        finally:
            self._generations[client] -= size
            if not self._generations[client]:
                del self._generations[client]

    def _check_room(self, client: Hashable, size: int, slots: int) -> None:
        capacity = self._max_queue + slots
        if size > capacity:
            raise AntislopError(
                f"the request is too large: it has {size} choices, and the slots and the queue together hold "
                f"{capacity}. Ask for fewer, or raise --max-queue",
                "too_many_choices",
            )
        total = self._generations.total() + size
        if total <= capacity:
            return
        clients = len(self._generations) + (client not in self._generations)
        has_share_left = self._generations[client] + size <= max(1, capacity // clients)
        if not has_share_left or total > capacity + self._max_queue:
            raise AntislopError(f"the queue is full: the limit is {self._max_queue}; try again shortly", "overloaded")


class ClientThreads:
    """A client gets one thread at a time, so that none can take them all."""

    def __init__(self) -> None:
        self._turns: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()

    async def run(self, client: Hashable, work: Callable[[], Result]) -> Result:
        """Call `work` in a thread, once the client's earlier work is done."""
        async with self._turns.setdefault(client, asyncio.Lock()):
            return await asyncio.to_thread(work)

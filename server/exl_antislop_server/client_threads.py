"""Runs clients' slow work, such as tokenising and compiling lists, off the event loop."""

import asyncio
from collections.abc import Callable, Hashable
from typing import TypeVar
from weakref import WeakValueDictionary

Result = TypeVar("Result")


class ClientThreads:
    """A client gets one thread at a time, so that none can take them all."""

    def __init__(self) -> None:
        self._turns: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()

    async def run(self, client: Hashable, work: Callable[[], Result]) -> Result:
        """Call `work` in a thread, once the client's earlier work is done."""
        async with self._turns.setdefault(client, asyncio.Lock()):
            return await asyncio.to_thread(work)

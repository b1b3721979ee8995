"""One request on a websocket, as its handler sees it."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from exl_antislop.errors import InvalidRequest, shown

from ..service import Service, Ticket

Frame = dict[str, Any]


@dataclass(eq=False)
class Exchange:
    """A handler sends frames with `reply`, and returns the last one.

    `answering` is the connection's lock for the older dialects, whose clients may tell replies apart by order alone.
    """

    service: Service
    client: Hashable
    request: Frame
    reply: Callable[[Frame], Awaitable[None]]
    answering: asyncio.Lock
    cancelled: asyncio.Future[None] = field(default_factory=asyncio.Future)

    def admit(self, protocol: str) -> AbstractContextManager[Ticket]:
        """Take a place in the server's queue."""
        return self.service.admit(protocol, self.client, self.cancelled)

    async def tokenize(self, text: object, add_bos: bool = False) -> list[int]:
        """Tokenise, in this connection's turn."""
        return await self.service.tokenize(self.client, text, add_bos)

    def expect_only(self, *names: str) -> None:
        """Refuse any other field."""
        for name in self.request:
            if name not in names:
                raise InvalidRequest(f"unknown field {shown(name)}")

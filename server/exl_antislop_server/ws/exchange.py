"""One request on a websocket, as its handler sees it."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field

from exl_antislop.errors import InvalidRequest, shown

from ..access import Caller
from ..admission import Result
from ..json_messages import JsonObject
from ..service import Service
from ..ticket import Ticket


@dataclass(eq=False)
class Exchange:
    """A handler sends frames with `reply`, and returns the last one."""

    service: Service
    client: Caller
    request: JsonObject
    envelope: JsonObject  # the request's ids, which every reply repeats
    send: Callable[[JsonObject], Awaitable[None]]
    # The connection's lock for the older dialects, whose clients may tell replies apart by their order alone.
    in_order: asyncio.Lock
    cancelled: asyncio.Future[None] = field(default_factory=asyncio.Future)

    async def reply(self, frame: JsonObject) -> None:
        """Send a frame in the request's envelope."""
        await self.send(self.envelope | frame)

    def admit(self, protocol: str, model: object = None) -> AbstractAsyncContextManager[Ticket]:
        """Take a place in the server's queue. This takes `user` out of the request."""
        user = self.request.pop("user", None)
        return self.service.admit(protocol, self.client, self.cancelled, model=model, user=user)

    async def off_loop(self, work: Callable[[], Result]) -> Result:
        """Do slow work in this connection's thread."""
        return await self.service.threads.run(self.client, work)

    async def tokenize(self, text: object) -> list[int]:
        """Tokenise in this connection's thread. Not for use within `admit`."""
        return await self.service.tokenize(self.client, text)

    def expect_only(self, *names: str) -> None:
        """Refuse any other field."""
        for name in self.request:
            if name not in names:
                raise InvalidRequest(f"unknown field {shown(name)}")


Handler = Callable[[Exchange], Awaitable[JsonObject]]

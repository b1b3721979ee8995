"""Sends one generation in an API's own shapes, streamed or whole. Responses, Messages and KoboldAI share it."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing

from exl_antislop import AntislopError, Done
from exl_antislop.generation.events import Event
from exl_antislop.generation.loop import Generation

from ..json_messages import JsonObject
from ..service import Service
from ..ticket import Ticket
from .reply import Reply


class Formatter(ABC):
    """Turns a generation's events into those of a stream. After Done, `body` is the response that is not streamed."""

    body: JsonObject

    def opening(self) -> Iterable[JsonObject]:
        """What a stream sends before any text."""
        return ()

    @abstractmethod
    def format(self, event: Event) -> Iterable[JsonObject]:
        """What a stream sends for an event."""

    @abstractmethod
    def failure(self, error: AntislopError) -> JsonObject:
        """The last event of a stream that has failed."""


async def send_generation(
    service: Service, ticket: Ticket, generation: Generation, formatter: Formatter, reply: Reply, stream: bool
) -> None:
    """Run an admitted request's generation, and send it."""

    async def formatted() -> AsyncGenerator[JsonObject, None]:
        for data in formatter.opening():
            yield data
        async with aclosing(ticket.stream(generation)) as events:
            async for event in events:
                if isinstance(event, Done) and event.finish_reason == "cancelled":
                    service.refuse_if_draining()
                for data in formatter.format(event):
                    yield data

    async with aclosing(formatted()) as pieces:
        if not stream:
            async for _ in pieces:
                pass
            await reply.send_json(formatter.body, ticket.warnings)
            return
        async with reply.event_stream(ticket.warnings, named=True) as send:
            try:
                async for data in pieces:
                    await send(data)
            except AntislopError as error:
                await send(formatter.failure(error))
                raise

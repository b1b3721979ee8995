"""Sends one generation in an API's own shapes, streamed or whole. Responses, Messages and KoboldAI share it."""

import json
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Literal

from exl_antislop import AntislopError, Done, Reasoning, Released, ToolCall, ToolCallDelta
from exl_antislop.generation.events import Event, Logprob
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


@dataclass
class Block:
    """A stretch of a reply of one kind. A call's text is its arguments, as JSON."""

    kind: Literal["reasoning", "text", "call"]
    index: int
    call_id: str = ""
    name: str = ""
    arguments: JsonObject | None = None  # once the call has proved whole
    pieces: list[str] = field(default_factory=list)
    logprobs: list[Logprob] = field(default_factory=list)

    @property
    def text(self) -> str:
        """All that it holds so far."""
        return "".join(self.pieces)


class BlockFormatter(Formatter):
    """For the APIs whose reply is a list of blocks, each of which starts, grows and ends before the next."""

    def __init__(self) -> None:
        self._open: Block | None = None
        self._count = 0

    def format(self, event: Event) -> Iterator[JsonObject]:
        match event:
            case Reasoning():
                yield from self._append(Block("reasoning", self._count), event.text)
            case Released() if event.text or (self._open and self._open.kind == "text"):
                yield from self._append(Block("text", self._count), event.text, event.logprobs)
            case ToolCallDelta():
                yield from self._append(Block("call", self._count, event.id, event.name), event.arguments)
            case ToolCall():
                if not (self._open and self._open.call_id == event.id):  # its arguments were not streamed
                    arguments = json.dumps(event.arguments, ensure_ascii=False)
                    yield from self._append(Block("call", self._count, event.id, event.name), arguments)
                assert self._open
                self._open.arguments = event.arguments
                yield from self._close()
            case Done():
                yield from self._close()
                yield from self._ended(event)

    def _append(self, block: Block, piece: str, logprobs: tuple[Logprob, ...] = ()) -> Iterator[JsonObject]:
        """Add to the open block if it is like `block`, and otherwise start that."""
        if not self._open or (self._open.kind, self._open.call_id) != (block.kind, block.call_id):
            yield from self._close()
            self._open = block
            self._count += 1
            yield from self._block_started(block)
        if piece or logprobs:
            self._open.pieces.append(piece)
            self._open.logprobs += logprobs
            yield from self._block_grew(self._open, piece, logprobs)

    def _close(self) -> Iterator[JsonObject]:
        if self._open:
            yield from self._block_ended(self._open)
        self._open = None

    @abstractmethod
    def _block_started(self, block: Block) -> Iterable[JsonObject]: ...

    @abstractmethod
    def _block_grew(self, block: Block, piece: str, logprobs: tuple[Logprob, ...]) -> Iterable[JsonObject]: ...

    @abstractmethod
    def _block_ended(self, block: Block) -> Iterable[JsonObject]: ...

    @abstractmethod
    def _ended(self, done: Done) -> Iterable[JsonObject]: ...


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

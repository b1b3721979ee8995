"""What every protocol shares: admission, the server's defaults, the log line, and shutting down."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Hashable, Iterator, Mapping
from contextlib import aclosing, contextmanager
from dataclasses import astuple
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from exl_antislop import AntislopError, Done, Engine, Released, Usage
from exl_antislop.errors import InvalidRequest
from exl_antislop.generation.events import Event
from exl_antislop.generation.loop import Generation
from exl_antislop.generation.settings import over_defaults

from .config import Config
from .metrics import Metrics

logger = logging.getLogger("exl_antislop")
Result = TypeVar("Result")


class Ticket:
    """An admitted request. It may run several generations, and adds up their usage."""

    def __init__(self, service: "Service", client: Hashable, cancelled: asyncio.Future[None]) -> None:
        self._service, self._client, self.cancelled = service, client, cancelled
        self.started = time.monotonic()
        self.usage = Usage(0, 0, 0, 0, 0)
        self.outcome = "stop"
        self._has_text = False

    async def prepare(self, values: Mapping[str, Any], with_defaults: bool = True) -> Generation:
        """Validate and compile a generation, off the event loop."""
        values = self._service.with_defaults(values) if with_defaults else values
        if self._service.config.log_prompts:
            logger.info("prompt: %r", values.get("prompt", values.get("messages")))
        return await self._service.off_loop(self._client, lambda: self._service.engine.prepare(values))

    async def stream(self, generation: Generation) -> AsyncGenerator[Event, None]:
        """Run a generation. Use it inside `aclosing`."""
        async with aclosing(self._service.engine.astream_prepared(generation, self._client, self.cancelled)) as events:
            async for event in events:
                if isinstance(event, Released) and not self._has_text:
                    self._has_text = True
                    self._service.metrics.first_text.observe(time.monotonic() - self.started)
                elif isinstance(event, Done):
                    self.usage = Usage(*map(sum, zip(astuple(self.usage), astuple(event.usage), strict=True)))
                    self.outcome = event.finish_reason
                yield event


class Service:
    """The model as the protocols see it. Use it on the event loop only."""

    def __init__(self, engine: Engine, config: Config) -> None:
        self.engine, self.config = engine, config
        self.metrics = Metrics(engine)
        self.started = int(time.time())
        self.draining = False
        self._tickets: dict[Ticket, int] = {}
        self._turns: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()
        self._idle = asyncio.Event()
        self._idle.set()

    @contextmanager
    def admit(
        self, protocol: str, client: Hashable, cancelled: asyncio.Future[None], size: int = 1
    ) -> Iterator[Ticket]:
        """Take on a request of `size` generations, or refuse it at once. Either way it gets one line in the log."""
        ticket = Ticket(self, client, cancelled)
        try:
            if self.draining:
                raise AntislopError("the server is shutting down", "shutting_down")
            if sum(self._tickets.values()) + size > self.config.max_queue + self.engine.slots:
                message = f"the queue is full: the limit is {self.config.max_queue}; try again shortly"
                raise AntislopError(message, "overloaded")
            self._tickets[ticket] = size
            self._idle.clear()
            yield ticket
        except BaseException as error:
            gone = isinstance(error, (asyncio.CancelledError, ConnectionError))
            ticket.outcome = error.code if isinstance(error, AntislopError) else "cancelled" if gone else "error"
            raise
        finally:
            self._tickets.pop(ticket, None)
            if not self._tickets:
                self._idle.set()
            self.metrics.record(protocol, ticket.outcome, ticket.usage)
            line = "%s %s prompt=%d cached=%d completion=%d discarded=%d rewinds=%d seconds=%.2f"
            logger.info(line, protocol, ticket.outcome, *astuple(ticket.usage), time.monotonic() - ticket.started)

    def with_defaults(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """A request with the server's bans, unless `antislop_enabled: false` turns those off."""
        return over_defaults(values, {} if values.get("antislop_enabled") is False else self.config.defaults)

    async def off_loop(self, client: Hashable, work: Callable[[], Result]) -> Result:
        """Run a client's slow preparation in a thread. A client gets one at a time, so none can take all."""
        async with self._turns.setdefault(client, asyncio.Lock()):
            return await asyncio.to_thread(work)

    async def tokenize(self, client: Hashable, text: object, add_bos: bool = False) -> list[int]:
        """Tokenise a client's text, off the event loop."""
        if not isinstance(text, str):
            raise InvalidRequest(f"text must be a string, got {type(text).__name__}")
        return await self.off_loop(client, lambda: self.engine.tokenizer.encode(text, add_bos))

    def room_for_prompt(self, max_tokens: object) -> int:
        """How long a prompt may be beside its reply. A reply of no stated or no possible length gets half."""
        context = self.engine.max_seq_len
        return context - (max_tokens if isinstance(max_tokens, int) and 0 < max_tokens < context - 1 else context // 2)

    def left_trimmed(self, tokens: list[int], length: int) -> list[int]:
        """The last `length` tokens. A BOS stays in front, since models go wrong without it."""
        if len(tokens) <= length:
            return tokens
        head = tokens[:1] if length and tokens[0] == self.engine.tokenizer.bos_id else []
        return head + tokens[len(tokens) - length + len(head) :]

    async def within_stall_time(self, sending: Awaitable[None]) -> None:
        """Wait for a send. A client that has stopped reading counts as gone, and raises ConnectionError."""
        try:
            async with asyncio.timeout(self.config.stall_seconds):
                await sending
        except TimeoutError:
            logger.warning("Dropping a client that has stopped reading")
            raise ConnectionError from None

    async def drain(self, grace: float, hurry: asyncio.Event) -> None:
        """Take no more work. After `grace` seconds, or on `hurry`, cancel what still runs, and let it say so."""
        self.draining = True
        waits = [asyncio.create_task(event.wait()) for event in (self._idle, hurry)]
        await asyncio.wait(waits, timeout=grace, return_when=asyncio.FIRST_COMPLETED)
        for ticket in self._tickets:
            cancel(ticket.cancelled)
        await asyncio.wait(waits[:1], timeout=5)
        for wait in waits:
            wait.cancel()


def cancel(cancelled: asyncio.Future[None]) -> None:
    """Ask a request to end. Asking twice is harmless."""
    if not cancelled.done():
        cancelled.set_result(None)

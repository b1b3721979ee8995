"""What every protocol shares: admission, the server's defaults, the log line, and shutting down."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Hashable, Mapping
from contextlib import asynccontextmanager

from exl_antislop import AntislopError, Engine
from exl_antislop.errors import InvalidRequest
from exl_antislop.generation.settings import over_defaults

from .client_threads import ClientThreads
from .config import Config
from .json_messages import JsonObject
from .metrics import Metrics
from .ticket import Ticket, cancel

logger = logging.getLogger("exl_antislop")

_SECONDS_TO_SAY_GOODBYE = 5


class Service:
    """The model as the protocols see it. Use it on the event loop only."""

    def __init__(self, engine: Engine, config: Config) -> None:
        self.engine = engine
        self.config = config
        self.metrics = Metrics(engine)
        self.threads = ClientThreads()
        self.started = int(time.time())
        self.draining = False
        self._tickets: dict[Ticket, int] = {}  # with the number of generations that each may run at once
        self._idle = asyncio.Event()
        self._idle.set()

    @asynccontextmanager
    async def admit(
        self, protocol: str, client: Hashable, cancelled: asyncio.Future[None], size: int = 1, model: object = None
    ) -> AsyncIterator[Ticket]:
        """Take on a request of `size` generations, or refuse it at once. Either way it gets one line in the log."""
        ticket = Ticket(self.config, self.threads, client, cancelled)
        try:
            if self.draining:
                raise AntislopError("the server is shutting down", "shutting_down")
            if sum(self._tickets.values()) + size > self.config.max_queue + self.engine.slots:
                message = f"the queue is full: the limit is {self.config.max_queue}; try again shortly"
                raise AntislopError(message, "overloaded")
            self._tickets[ticket] = size
            self._idle.clear()
            ticket.engine = self.engine
            yield ticket
        except BaseException as error:
            ticket.outcome = _outcome_of(error)
            raise
        finally:
            self._tickets.pop(ticket, None)
            if not self._tickets:
                self._idle.set()
            self.metrics.record(protocol, ticket)
            _log(protocol, ticket)

    def with_defaults(self, settings: Mapping[str, object]) -> JsonObject:
        """A request with the server's bans, unless `antislop_enabled: false` turns those off."""
        if settings.get("antislop_enabled") is False:
            return dict(settings)
        return over_defaults(settings, self.config.defaults)

    async def tokenize(self, client: Hashable, text: object, add_bos: bool = False) -> list[int]:
        """Tokenise a client's text, off the event loop."""
        if not isinstance(text, str):
            raise InvalidRequest(f"text must be a string, got {type(text).__name__}")
        return await self.threads.run(client, lambda: self.engine.tokenizer.encode(text, add_bos))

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
        idle = asyncio.create_task(self._idle.wait())
        hurried = asyncio.create_task(hurry.wait())
        await asyncio.wait([idle, hurried], timeout=grace, return_when=asyncio.FIRST_COMPLETED)
        for ticket in self._tickets:
            cancel(ticket.cancelled)
        await asyncio.wait([idle], timeout=_SECONDS_TO_SAY_GOODBYE)
        idle.cancel()
        hurried.cancel()


def _outcome_of(error: BaseException) -> str:
    if isinstance(error, AntislopError):
        return error.code
    if isinstance(error, (asyncio.CancelledError, ConnectionError)):
        return "cancelled"
    return "error"


def _log(protocol: str, ticket: Ticket) -> None:
    usage = ticket.usage
    logger.info(
        "%s %s prompt=%d cached=%d completion=%d discarded=%d rewinds=%d seconds=%.2f",
        protocol,
        ticket.outcome,
        usage.prompt_tokens,
        usage.cached_tokens,
        usage.completion_tokens,
        usage.discarded_tokens,
        usage.rewinds,
        ticket.age,
    )

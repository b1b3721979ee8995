"""One admitted request, as every protocol runs it."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from contextlib import aclosing, contextmanager
from dataclasses import astuple

from exl_antislop import AntislopError, Done, Engine, Reasoning, Released, Usage
from exl_antislop.errors import shown
from exl_antislop.generation.events import Event
from exl_antislop.generation.loop import Generation

from .access import Caller
from .admission import ClientThreads
from .ban_lists import BanLists
from .config.options import Config
from .json_messages import JsonObject
from .models.host import LoadedModel

logger = logging.getLogger("exl_antislop")

NEVER_STARTED = Done("", "cancelled", Usage(0, 0, 0, 0, 0))
# Their messages quote another library's exception, which may name the server's files.
_FOR_THE_LOG = {"backend_error": "the model failed", "internal_error": "this request failed unexpectedly"}


class Withdrawn(AntislopError):
    """A request was cancelled while it waited for its model."""

    code = "cancelled"


class Ticket:
    """A request's place in the server. It may run several generations, and adds up their usage and warnings."""

    model: LoadedModel  # set on admission

    def __init__(
        self,
        config: Config,
        lists: BanLists,
        threads: ClientThreads,
        client: Caller,
        user: object,
        cancelled: asyncio.Future[None],
    ) -> None:
        self.client = client
        self.owner = client.owner(user)
        self.cancelled = cancelled
        self.usage = NEVER_STARTED.usage
        self.outcome = "stop"  # a finish reason or an error code
        self.warnings: list[str] = []
        self.seconds_to_first_text: float | None = None
        self._config = config
        self._lists = lists
        self._threads = threads
        self._arrival = time.monotonic()

    @property
    def engine(self) -> Engine:
        """It stays loaded until the request ends."""
        return self.model.engine

    @property
    def age(self) -> float:
        """The seconds since the request arrived."""
        return time.monotonic() - self._arrival

    def warn(self, warnings: Sequence[str]) -> None:
        """Log warnings, and keep them for the reply. Each is given once, however many choices it applies to."""
        new = [warning for warning in warnings if warning not in self.warnings]
        if new:
            self.warnings += new
            logger.warning("%s", "; ".join(new))

    def with_defaults(self, settings: Mapping[str, object]) -> JsonObject:
        """A client's settings, with the server's bans and the model's default and forced settings."""
        spec = self.model.card.spec
        overruled = [name for name, value in spec.forced.items() if settings.get(name) not in (None, value)]
        self.warn([f"{name} is fixed by the server, so {shown(settings[name])} is ignored" for name in overruled])
        return self._lists.complete({**settings, **spec.forced}, spec.defaults)

    def with_bans(self, settings: Mapping[str, object]) -> JsonObject:
        """A client's settings, with the server's bans alone. A translation chooses its own sampler settings."""
        return self._lists.complete(settings, {})

    async def prepare(self, settings: Mapping[str, object]) -> Generation:
        """Validate and compile a generation, off the event loop."""
        if self._config.log_prompts:
            logger.info("prompt: %r", settings.get("prompt", settings.get("messages")))
        generation = await self._threads.run(self.client, lambda: self.engine.prepare(settings))
        self.warn(generation.request.warnings)
        return generation

    async def stream(self, generation: Generation) -> AsyncGenerator[Event, None]:
        """Run a generation. Use it inside `aclosing`."""
        stream = self.engine.astream_prepared(generation, self.client, self.cancelled, self.owner)
        with without_server_details():
            async with aclosing(stream) as events:
                async for event in events:
                    if isinstance(event, (Released, Reasoning)) and self.seconds_to_first_text is None:
                        self.seconds_to_first_text = self.age
                    elif isinstance(event, Done):
                        self.usage = _added(self.usage, event.usage)
                        self.outcome = event.finish_reason
                    yield event


@contextmanager
def without_server_details() -> Iterator[None]:
    """Tell a client that the model has failed, and leave the particulars to the log."""
    try:
        yield
    except AntislopError as error:
        if error.code not in _FOR_THE_LOG:
            raise
        raise AntislopError(f"{_FOR_THE_LOG[error.code]}; the server's log has the details", error.code) from None


def _added(first: Usage, second: Usage) -> Usage:
    return Usage(*(one + other for one, other in zip(astuple(first), astuple(second), strict=True)))


def cancel(cancelled: asyncio.Future[None]) -> None:
    """Ask a request to end. Asking twice is harmless."""
    if not cancelled.done():
        cancelled.set_result(None)

"""What every protocol shares: admitting a request to a model, its log line, and shutting down."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager

from exl_antislop import EmbeddingModel, Engine
from exl_antislop.errors import AntislopError, InvalidRequest, shown

from .access import Caller
from .admission import Admission, ClientThreads, Result
from .ban_lists import BanLists
from .config.games import read_game_options
from .config.options import Config
from .json_messages import JsonObject, text_field
from .metrics import Metrics
from .models.catalog import Catalog, ModelSpec
from .models.host import ModelHost, first_of
from .ticket import Ticket, Withdrawn, cancel

logger = logging.getLogger("exl_antislop")

UPKEEP_SECONDS = 1.0  # how often list files and the idle time are looked at
_SECONDS_TO_SAY_GOODBYE = 5


class Service:
    """The server as the protocols see it. Use it on the event loop only."""

    def __init__(self, config: Config, models: ModelHost, catalog: Catalog, lists: BanLists) -> None:
        self.config = config
        self.models = models
        self.catalog = catalog
        self.lists = lists
        self.game_options = read_game_options(config)
        self.embedding_model: EmbeddingModel | None = None  # it stays, whatever other model is loaded
        self.metrics = Metrics(models)
        self.threads = ClientThreads()
        self.started = int(time.time())
        self.draining = False
        self._admission = Admission(config.max_queue)
        self._tickets: set[Ticket] = set()
        self._idle = asyncio.Event()
        self._idle.set()

    def load_embedding_model(self) -> None:
        """Load the one that the config names, if any, before the event loop starts."""
        if self.config.embedding_model:
            self.embedding_model = EmbeddingModel.load(self.config.embedding_model)

    def load_first(self, spec: ModelSpec) -> None:
        """Load a model before the event loop starts. Wherever it came from, it can be loaded again later."""
        card = self.models.load_first(spec)
        self.catalog.add(card.name, card.spec)

    @asynccontextmanager
    async def admit(
        self,
        protocol: str,
        client: Caller,
        cancelled: asyncio.Future[None],
        size: int = 1,
        model: object = None,
        user: object = None,
    ) -> AsyncIterator[Ticket]:
        """Take on a request of `size` generations, or refuse it at once. Either way it gets one line in the log.

        `model` and `user` are the request's fields of those names. The block starts once a model is ready. A request
        that is cancelled before then raises Withdrawn.
        """
        with self.admit_without_model(protocol, client, cancelled, size, user) as ticket:
            async with AsyncExitStack() as held:
                async with self.unless_withdrawn(cancelled):
                    ticket.model = await held.enter_async_context(self.models.in_use(await self._wanted_model(model)))
                self._warn_of_other_model(ticket, model)
                yield ticket

    @contextmanager
    def admit_without_model(
        self, protocol: str, client: Caller, cancelled: asyncio.Future[None], size: int = 1, user: object = None
    ) -> Iterator[Ticket]:
        """The first half of `admit`: a place in the queue, and a line in the log."""
        ticket = Ticket(self.config, self.lists, self.threads, client, user, cancelled)
        self._tickets.add(ticket)
        self._idle.clear()
        try:
            self.refuse_if_draining()
            with self._admission.place(client, size, self.models.card.slots if self.models.card else 1):
                yield ticket
        except BaseException as error:
            ticket.outcome = _outcome_of(error)
            raise
        finally:
            self._tickets.remove(ticket)
            if not self._tickets:
                self._idle.set()
            self.metrics.record(protocol, ticket)
            if not self.config.no_request_log:
                _log(protocol, ticket)

    @asynccontextmanager
    async def unless_withdrawn(self, cancelled: asyncio.Future[None]) -> AsyncIterator[None]:
        """Break off a wait as soon as its request is cancelled."""
        is_waiting = True

        def break_off(_: object) -> None:
            if is_waiting:
                deadline.reschedule(0)

        try:
            if cancelled.done():
                raise TimeoutError
            async with asyncio.timeout(None) as deadline:
                cancelled.add_done_callback(break_off)
                yield
        except TimeoutError:
            self.refuse_if_draining()
            raise Withdrawn("the request was cancelled") from None
        finally:
            is_waiting = False

    async def _wanted_model(self, name: object) -> ModelSpec | None:
        """The model to change to. Clients must send some name, so an unknown one gets the current model."""
        if not (self.config.switch_by_request and name and isinstance(name, str)):
            return None
        card = self.models.card
        if card is None:
            return await asyncio.to_thread(self.catalog.find, name)
        if card.name == name:  # it may be another by this request's turn
            return card.spec
        return (await asyncio.to_thread(self.catalog.specs)).get(name)

    def _warn_of_other_model(self, ticket: Ticket, name: object) -> None:
        """Where there is a choice of models, a client may believe that it has made one."""
        answering = ticket.model.card.name
        if not name or name == answering:
            return
        if self.config.switch_by_request:
            ticket.warn([f"there is no model {shown(name)} here, so {answering} answers"])
        elif self.catalog.has_choice:
            ticket.warn([f"model is ignored without --switch-by-request, so {answering} answers"])

    def refuse_if_draining(self) -> None:
        """Raise if the server is shutting down."""
        if self.draining:
            raise AntislopError("the server is shutting down", "shutting_down")

    async def with_tokenizer(self, client: Caller, work: Callable[[Engine], Result]) -> Result:
        """Do work that runs no model, off the event loop. Not for use within `admit`."""
        async with self.models.in_use() as model:
            return await self.threads.run(client, lambda: work(model.engine))

    async def tokenize(self, client: Caller, text: object, add_bos: bool = False) -> list[int]:
        """Tokenise a client's text. Not for use within `admit`."""
        checked = text_field(text)
        return await self.with_tokenizer(client, lambda engine: engine.tokenizer.encode(checked, add_bos))

    async def prompt_tokens(
        self, client: Caller, settings: JsonObject, adapt: Callable[[JsonObject, Engine], JsonObject] | None = None
    ) -> list[int]:
        """The prompt that these settings would give, whatever its length. Not for use within `admit`."""

        def tokens(engine: Engine) -> list[int]:
            spec = self.models.current_card().spec
            complete = self.lists.complete(settings | spec.forced, spec.defaults) | {"truncation_length": 0}
            return engine.prompt_tokens(adapt(complete, engine) if adapt else complete)

        return await self.with_tokenizer(client, tokens)

    async def detokenize(self, client: Caller, tokens: object, with_controls: bool = True) -> str:
        """The text of a client's token ids. Not for use within `admit`."""

        def decode(engine: Engine) -> str:
            tokenizer = engine.tokenizer
            if not isinstance(tokens, list) or not all(type(t) is int and 0 <= t < tokenizer.size for t in tokens):
                raise InvalidRequest(
                    f"expected a list of token ids from 0 to {tokenizer.size - 1}, got {shown(tokens)}"
                )
            return tokenizer.decode([token for token in tokens if with_controls or token not in tokenizer.control_ids])

        return await self.with_tokenizer(client, decode)

    async def keep_up(self) -> None:
        """Pick up changed lists, and unload an idle model, until cancelled."""
        while True:
            await asyncio.sleep(UPKEEP_SECONDS)
            try:
                await self.lists.refresh()
                if self.config.idle_unload:
                    await self.models.unload_if_idle(self.config.idle_unload)
            except Exception:
                logger.exception("the server's upkeep failed")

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
        self.models.stop_loading()
        await first_of(self._idle, hurry, seconds=grace)
        for ticket in self._tickets:
            cancel(ticket.cancelled)
        await first_of(self._idle, seconds=_SECONDS_TO_SAY_GOODBYE)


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

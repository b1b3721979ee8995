"""Holds the one loaded model, and changes it between requests."""

import asyncio
import ctypes
import gc
import logging
import platform
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

from exl_antislop import AntislopError, Engine
from exl_antislop.errors import LoadError, first_line

from .catalog import ModelSpec

logger = logging.getLogger("exl_antislop")


@dataclass(frozen=True)
class ModelCard:
    """What is known of the current model, also while it is unloaded for being idle."""

    name: str
    backend: str
    max_seq_len: int
    slots: int
    chat_template: str
    spec: ModelSpec


@dataclass(frozen=True)
class LoadedModel:
    """A model that stays loaded for as long as it is in use."""

    engine: Engine
    card: ModelCard


class ModelHost:
    """Requests and changes are served in the order of their arrival.

    A change waits for the requests before it to finish, and those after it wait for the change. The old model is
    freed before the new one loads, since a GPU rarely holds both.
    """

    def __init__(self, load: Callable[..., Engine] = Engine.load) -> None:
        self.card: ModelCard | None = None  # None if there is no model to serve
        self.engine: Engine | None = None  # None also during a change, and while the model is unloaded for being idle
        self._is_lost = False
        self._load_engine = load
        self._line = asyncio.Lock()
        self._change: asyncio.Task[str | None] | None = None
        self._users = 0
        self._unused = asyncio.Event()
        self._unused.set()
        self._stopping = asyncio.Event()
        self._last_used = time.monotonic()

    def load_first(self, spec: ModelSpec) -> ModelCard:
        """Load a model before the server starts."""
        return self._install(spec, self._new_engine(spec))

    def stop_loading(self) -> None:
        """Refuse every change that has not begun, as the server shuts down."""
        self._stopping.set()

    def close(self) -> None:
        """Free the model after the server has stopped."""
        if self.engine:
            self.engine.close()

    @property
    def is_healthy(self) -> bool:
        """False while the current model does not answer, or could not be loaded again."""
        return self.engine.status().healthy if self.engine else not self._is_lost

    def current_card(self) -> ModelCard:
        """The current model's card, or the error for a server that has none."""
        if self.card is None:
            raise AntislopError("no model is loaded; load one from the page or through /v1/model/load", "no_model")
        return self.card

    @asynccontextmanager
    async def in_use(self, wanted: ModelSpec | None = None) -> AsyncIterator[LoadedModel]:
        """The current model, or the `wanted` one. Never nest this: a change would wait between the two for ever."""
        async with self._turn():
            if wanted and not (self.card and self.card.name == wanted.name):
                await self._change_for_request(wanted)
            elif self.engine is None:
                await self._change_for_request(self.current_card().spec)
            assert self.engine and self.card
            model = LoadedModel(self.engine, self.card)
            self._users += 1
            self._unused.clear()
        try:
            yield model
        finally:
            self._users -= 1
            self._last_used = time.monotonic()
            if not self._users:
                self._unused.set()

    async def load(self, spec: ModelSpec) -> None:
        """Change to a model. If it fails to load, the one before comes back, and this raises."""
        async with self._turn():
            if not (self.engine and self.is_healthy and self.card and self.card.spec == spec):
                await self._change_to(spec)

    async def unload(self) -> None:
        """Free the model, and refuse requests until another is loaded."""
        async with self._turn():
            await self._wait_until_unused()
            self.card = None
            await self._change_to(None)

    async def unload_if_idle(self, seconds: float) -> None:
        """Free a model that nobody has used for this long. The next request loads it again."""
        if self._users or self._line.locked():
            return
        async with self._turn():
            if self.engine and time.monotonic() - self._last_used >= seconds:
                await self._change_to(None)

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        async with self._line:
            if self._change:  # whoever asked for it may have left before it ended
                await asyncio.shield(self._change)
            yield

    async def _wait_until_unused(self) -> None:
        if self._users:
            await first_of(self._unused, self._stopping)
        if self._stopping.is_set():
            raise AntislopError("the server is shutting down", "shutting_down")

    async def _change_for_request(self, spec: ModelSpec) -> None:
        """Why a load failed is for the admin and the log, since it names the server's files."""
        try:
            await self._change_to(spec)
        except LoadError:
            raise LoadError(f"{spec.name} did not load; the server's log says why") from None

    async def _change_to(self, spec: ModelSpec | None) -> None:
        await self._wait_until_unused()
        self._change = asyncio.create_task(self._swap(spec))
        failure = await asyncio.shield(self._change)
        if failure:
            raise LoadError(failure)

    async def _swap(self, spec: ModelSpec | None) -> str | None:
        """Runs to its end, whoever is still waiting for it. Returns why `spec` did not load."""
        before = self.card if self.engine else None
        self._is_lost = False
        await self._free()
        if spec is None:
            return None
        failure = await self._try_to_load(spec)
        if failure and before and not self._stopping.is_set():
            await self._try_to_load(before.spec)  # if even that fails, each request tries again
        return failure

    async def _free(self) -> None:
        engine, self.engine = self.engine, None
        if engine:
            await asyncio.to_thread(engine.close)
            logger.info("Unloaded %s", engine.model)
        del engine
        await asyncio.to_thread(give_back_memory)

    async def _try_to_load(self, spec: ModelSpec) -> str | None:
        try:
            self._install(spec, await asyncio.to_thread(self._new_engine, spec))
            return None
        except AntislopError as error:
            failure = f"{spec.name} did not load: {error}"
        except Exception as error:
            failure = f"{spec.name} did not load: {first_line(error)}"
        logger.error("%s", failure)
        self._is_lost = self.card is not None and self.card.spec == spec
        await asyncio.to_thread(give_back_memory)  # it may have failed half way
        return failure

    def _new_engine(self, spec: ModelSpec) -> Engine:
        engine = self._load_engine(**spec.load_options)
        give_back_memory()  # weights that were converted as they loaded leave their first copy behind
        return engine

    def _install(self, spec: ModelSpec, engine: Engine) -> ModelCard:
        name = spec.name or engine.model
        template = engine.tokenizer.template_for(with_tools=False)
        self.card = ModelCard(
            name, engine.backend, engine.max_seq_len, engine.slots, template, replace(spec, name=name)
        )
        self.engine = engine
        self._last_used = time.monotonic()
        return self.card


async def first_of(*events: asyncio.Event, seconds: float | None = None) -> None:
    """Wait until any of the events is set, or the time is up."""
    waits = [asyncio.create_task(event.wait()) for event in events]
    try:
        await asyncio.wait(waits, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for wait in waits:
            wait.cancel()


def give_back_memory() -> None:
    """Reference cycles hold a closed model's tensors. glibc then keeps their pages, unless it is told otherwise."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)

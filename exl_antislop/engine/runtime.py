"""The scheduler as callers see it: prepare a generation, then read its events, blocking or not."""

import asyncio
import contextlib
import queue
from collections.abc import AsyncGenerator, Callable, Generator, Hashable, Mapping, Sequence
from typing import Any

from ..backends.base import Backend
from ..errors import AntislopError
from ..generation.events import Done, Event
from ..generation.loop import Generation
from ..generation.request import prepare
from ..generation.settings import parse_settings
from .job import Job, Outcome
from .scheduler import Scheduler


class Runtime:
    """A loaded model and its thread. `Engine` is its public face; the server and the commands use it directly."""

    def __init__(self, load: Callable[[], Backend], draft: int = 0) -> None:
        self.scheduler = Scheduler(load, draft)
        self.backend = self.scheduler.backend
        self.tokenizer = self.backend.tokenizer

    def prepare(self, values: Mapping[str, Any]) -> Generation:
        """Validate, tokenise and compile. It can take a while, so keep it off an event loop."""
        return Generation(prepare(parse_settings(values), self.tokenizer, self.backend.max_seq_len), self.tokenizer)

    def stream(self, generation: Generation) -> Generator[Event, None, None]:
        """Run a generation. Closing the iterator cancels it."""
        inbox: queue.SimpleQueue[Sequence[Outcome]] = queue.SimpleQueue()
        job = Job(generation, inbox.put, client=None)
        self.scheduler.submit(job)
        try:
            while True:
                for outcome in inbox.get():
                    yield _event(outcome)
                    if isinstance(outcome, Done):
                        return
        finally:
            self.scheduler.cancel(job)

    def generate(self, values: Mapping[str, Any]) -> Done:
        """Run a request to its end."""
        return next(event for event in self.stream(self.prepare(values)) if isinstance(event, Done))

    async def astream(
        self, generation: Generation, client: Hashable = None, cancel: asyncio.Future[None] | None = None
    ) -> AsyncGenerator[Event, None]:
        """Run a generation. Closing the iterator cancels it. So does `cancel`, and then Done still arrives."""
        loop = asyncio.get_running_loop()
        inbox: asyncio.Queue[Sequence[Outcome]] = asyncio.Queue()  # bounded by max_tokens

        def deliver(outcomes: Sequence[Outcome]) -> None:
            with contextlib.suppress(RuntimeError):  # the loop has closed, so nobody is listening
                loop.call_soon_threadsafe(inbox.put_nowait, outcomes)

        def stop(_: object = None) -> None:
            self.scheduler.cancel(job)

        job = Job(generation, deliver, client)
        job.cancelled = cancel is not None and cancel.done()
        self.scheduler.submit(job)
        if cancel is not None:
            cancel.add_done_callback(stop)
        try:
            while True:
                for outcome in await inbox.get():
                    yield _event(outcome)
                    if isinstance(outcome, Done):
                        return
        finally:
            if cancel is not None:
                cancel.remove_done_callback(stop)
            stop()

    def close(self) -> None:
        """Cancel every request, and free the model."""
        self.scheduler.close()


def _event(outcome: Outcome) -> Event:
    if isinstance(outcome, AntislopError):
        raise outcome
    return outcome

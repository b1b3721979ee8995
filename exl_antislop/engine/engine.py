"""The engine: the one way to a loaded model, for users' programs and for this project's front ends."""

import asyncio
import contextlib
import os
import queue
import weakref
from collections.abc import AsyncGenerator, Callable, Generator, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path

import numpy as np

from ..backends.base import Backend
from ..backends.registry import load_backend, load_draft_backend
from ..errors import AntislopError
from ..fields import MAX_WHOLE
from ..generation.events import Done, Event
from ..generation.loop import Generation
from ..generation.request.prepare import prepare_request
from ..generation.request.settings import parse_settings
from ..models.options import parse_load_options
from ..tokenizers.base import Tokenizer
from .disk_cache import CacheFolder
from .embedding_model import EmbeddingModel
from .embeddings import EmbeddingJob, Vectors, check_lengths, checked_texts
from .infill import as_infill
from .job import Job, Outcome
from .openmp import limit_spinning
from .scheduler import Scheduler, Status
from .speculative.factory import NO_DRAFTS, DraftOptions

Prompt = str | Sequence[int] | None


class Engine:
    """A loaded model. Get one from `Engine.load`; any number of threads and tasks may then use it.

    Requests take the settings in docs/settings.md as keywords. Failures raise `AntislopError`.
    The members that docs/python.md lists keep working in later releases. Those marked "Internal"
    serve this project's own front ends, and may change.
    """

    def __init__(
        self,
        load: Callable[[], Backend],
        drafting: DraftOptions = NO_DRAFTS,
        cache_folder: CacheFolder | None = None,
        embedding_model: EmbeddingModel | None = None,
    ) -> None:
        """Internal. Start the model thread, and wait while it calls `load`."""
        self._embedding_model = embedding_model
        self._scheduler = Scheduler(load, drafting, cache_folder)
        self._backend = self._scheduler.backend
        self._close = weakref.finalize(self, self._scheduler.close)

    @classmethod
    def load(
        cls,
        /,
        model: str | os.PathLike[str] | None = None,
        *,
        embedding_model: str | os.PathLike[str] | None = None,
        **options: object,
    ) -> "Engine":
        """Load a model folder, a GGUF file or a Hugging Face id. docs/models.md lists the options."""
        checked = parse_load_options({"model": model, **options})
        limit_spinning()
        drafting = DraftOptions(checked.draft_depth)
        if checked.draft_model:
            drafting = drafting._replace(load_model=partial(load_draft_backend, checked.draft_model, checked))
        cache_folder = None
        if checked.cache_dir:
            cache_folder = CacheFolder(Path(checked.cache_dir).expanduser().absolute(), checked.cache_dir_size * 2**20)
        embedder = None if embedding_model is None else EmbeddingModel.load(embedding_model)
        return cls(lambda: load_backend(checked.model, checked.backend, checked), drafting, cache_folder, embedder)

    @property
    def model(self) -> str:
        """The model's name."""
        return self._backend.model_name

    @property
    def backend(self) -> str:
        """The name of the backend that runs the model."""
        return self._backend.name

    @property
    def max_seq_len(self) -> int:
        """How many tokens a prompt and its reply may have together."""
        return self._backend.shape.max_seq_len

    def tokenize(self, text: str) -> list[int]:
        """The token ids of `text`, with no BOS added."""
        return self.tokenizer.encode(text)

    def generate(self, /, prompt: Prompt = None, **settings: object) -> Done:
        """Run a request to its end."""
        return next(event for event in self.stream(prompt, **settings) if isinstance(event, Done))

    def stream(self, /, prompt: Prompt = None, **settings: object) -> Generator[Event, None, None]:
        """Yield Released, Held and Rewound events, and then Done. Closing the iterator cancels the request."""
        return self._run(self.prepare({"prompt": prompt, **settings}))

    async def astream(self, /, prompt: Prompt = None, **settings: object) -> AsyncGenerator[Event, None]:
        """`stream` for asyncio. It never blocks the event loop."""
        generation = await asyncio.to_thread(self.prepare, {"prompt": prompt, **settings})
        async with contextlib.aclosing(self.astream_prepared(generation)) as events:
            async for event in events:
                yield event

    def embed(self, texts: str | Sequence[str], *, truncate: bool = False) -> Vectors:
        """A row for each text: from the `embedding_model` if one was loaded, or else pooled from the model's states.

        A text that is too long is an error, unless it may be cut.
        """
        if self._embedding_model:
            return self._embedding_model.embed(texts, truncate=truncate)
        with self.embedding(self.tokens_to_embed(texts, truncate)) as vectors:
            return np.stack([vector.result() for vector in vectors])

    def close(self) -> None:
        """Cancel every request, and free the model."""
        self._close()
        self._embedding_model = None

    def __enter__(self) -> "Engine":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def tokenizer(self) -> Tokenizer:
        """Internal. The model's tokenizer and chat template."""
        return self._backend.tokenizer

    @property
    def slots(self) -> int:
        """Internal. How many requests run at once."""
        return self._backend.shape.active_slots

    @property
    def batch_size(self) -> int:
        """Internal. How many requests share a forward pass, and so cost little more than one."""
        return self.slots if self._backend.shares_passes else 1

    def status(self) -> Status:
        """Internal. The queue, the model's health, and the work done so far."""
        return self._scheduler.status()

    def clear_prefix_cache(self) -> None:
        """Internal. The next request reuses nothing of those that have ended."""
        self._scheduler.clear_prefix_cache()

    def prepare(self, settings: Mapping[str, object]) -> Generation:
        """Internal. Validate, tokenise and compile a request. It can take a while, so keep it off an event loop."""
        checked = parse_settings(settings)
        if checked.suffix:
            checked = as_infill(checked, self.tokenizer, self.max_seq_len)
        return Generation(prepare_request(checked, self.tokenizer, self.max_seq_len), self.tokenizer)

    def prompt_tokens(self, settings: Mapping[str, object]) -> list[int]:
        """Internal. A request's prompt as the model would read it, even if it is too long for the context."""
        return prepare_request(parse_settings(settings), self.tokenizer, MAX_WHOLE).prompt

    def tokens_to_embed(self, texts: object, truncate: bool) -> list[list[int]]:
        """Internal. Validate and tokenise the texts for `embedding`. Keep it off an event loop."""
        most = self.max_seq_len if truncate else None
        tokens = [self.tokenizer.encode(text, add_bos=True)[:most] for text in checked_texts(texts)]
        check_lengths(tokens, self.max_seq_len)
        return tokens

    @contextlib.contextmanager
    def embedding(self, tokens: Sequence[list[int]], client: Hashable = None) -> Iterator[list[Future[Vectors]]]:
        """Internal. Queue texts for the loaded model, and give each one's vector to be. Leaving cancels the rest."""
        jobs = [EmbeddingJob(text, client) for text in tokens]
        try:
            for job in jobs:
                self._scheduler.submit(job)
            yield [job.vector for job in jobs]
        finally:
            for job in jobs:
                self._scheduler.cancel(job)

    async def astream_prepared(
        self,
        generation: Generation,
        client: Hashable = None,
        cancel: asyncio.Future[None] | None = None,
        owner: str = "",
    ) -> AsyncGenerator[Event, None]:
        """Internal. Run what `prepare` returned. Generations of different `client`s take turns in the queue.

        It shares cached prefixes only with generations of the same `owner`.
        Closing the iterator cancels it. So does completing `cancel`, and then Done still arrives.
        """
        loop = asyncio.get_running_loop()
        inbox: asyncio.Queue[Sequence[Outcome]] = asyncio.Queue()  # bounded by max_tokens

        def deliver(outcomes: Sequence[Outcome]) -> None:
            with contextlib.suppress(RuntimeError):  # the loop has closed, so nobody is listening
                loop.call_soon_threadsafe(inbox.put_nowait, outcomes)

        def on_cancel(_: object) -> None:
            self._scheduler.cancel(job)

        job = Job(generation, deliver, client, owner)
        job.cancelled = cancel is not None and cancel.done()
        self._scheduler.submit(job)
        if cancel is not None:
            cancel.add_done_callback(on_cancel)
        try:
            while True:
                for outcome in await inbox.get():
                    yield _event_or_raise(outcome)
                    if isinstance(outcome, Done):
                        return
        finally:
            if cancel is not None:
                cancel.remove_done_callback(on_cancel)
            self._scheduler.cancel(job)

    def _run(self, generation: Generation) -> Generator[Event, None, None]:
        inbox: queue.SimpleQueue[Sequence[Outcome]] = queue.SimpleQueue()
        job = Job(generation, inbox.put, client=None)
        self._scheduler.submit(job)
        try:
            while True:
                for outcome in inbox.get():
                    yield _event_or_raise(outcome)
                    if isinstance(outcome, Done):
                        return
        finally:
            self._scheduler.cancel(job)


def _event_or_raise(outcome: Outcome) -> Event:
    if isinstance(outcome, AntislopError):
        raise outcome
    return outcome

"""The model thread: it queues jobs fairly, runs those that have a slot in one forward pass, and survives faults."""

import contextvars
import logging
import threading
from collections import deque
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass

from ..backends.base import Backend
from ..errors import AntislopError, ErrorCode, InvalidRequest, first_line
from ..logits import Logits
from .disk_cache import CacheFolder, SavedCache
from .embeddings import EmbeddingJob
from .job import Job
from .prefix_cache import PrefixCache
from .speculative.factory import NO_DRAFTS, Drafters, DraftOptions

logger = logging.getLogger("exl_antislop")

AnyJob = Job | EmbeddingJob


@dataclass(frozen=True)
class Status:
    """What the model thread is doing, and how much it has done."""

    waiting: int  # generations that wait for a slot
    running: int  # generations that have one
    healthy: bool  # False while the model does not answer after a fault
    passes: int
    evaluated_tokens: int


class Scheduler:
    """Owns the backend. Its public methods are for other threads; the rest run on the model thread."""

    def __init__(
        self, load: Callable[[], Backend], drafting: DraftOptions = NO_DRAFTS, cache_folder: CacheFolder | None = None
    ) -> None:
        self._drafting = drafting
        self._cache_folder = cache_folder
        self._changed = threading.Condition()
        self._queues: dict[Hashable, deque[AnyJob]] = {}  # in the order in which clients get their turn
        self._active: list[AnyJob] = []
        self._closed = False
        self._healthy = True
        self._cache_is_unwanted = False
        # The model is loaded where it will run: a second thread that uses torch brings a second
        # OpenMP pool, and the two slow each other down.
        loaded: Future[Backend] = Future()
        context = contextvars.copy_context()  # it holds whoever listens to the load's progress
        self._thread = threading.Thread(target=context.run, args=(self._serve, load, loaded), name="model", daemon=True)
        self._thread.start()
        try:
            self.backend = loaded.result()
        except BaseException:
            self._closed = True
            raise

    def status(self) -> Status:
        """The counts as they stand."""
        with self._changed:
            return Status(
                waiting=sum(len(queue) for queue in self._queues.values()),
                running=len(self._active),
                healthy=self._healthy,
                passes=self.backend.passes,
                evaluated_tokens=self.backend.evaluated_tokens,
            )

    def submit(self, job: AnyJob) -> None:
        """Queue a job behind its client's others. Clients take turns."""
        with self._changed:
            if self._closed:
                raise AntislopError("the engine is closed", "closed")
            self._queues.setdefault(job.client, deque()).append(job)
            self._changed.notify()

    def cancel(self, job: AnyJob) -> None:
        """End a waiting job at once, and a running one within a step."""
        with self._changed:
            job.cancelled = True
            if job not in self._queues.get(job.client, ()):
                return
            self._dequeue(job)
        job.report_end()

    def clear_prefix_cache(self) -> None:
        """Have the idle slots emptied before the next job starts."""
        self._cache_is_unwanted = True

    def close(self) -> None:
        """Cancel every job, and free the model."""
        with self._changed:
            self._closed = True
            jobs = list(self._active)
            for queue in self._queues.values():
                jobs += queue
            for job in jobs:
                self.cancel(job)
            self._changed.notify()
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _serve(self, load: Callable[[], Backend], loaded: Future[Backend]) -> None:
        try:
            with ExitStack() as models:
                # A draft model goes first, since the target model may take all the room that it finds on a GPU.
                self._drafters = Drafters(self._drafting)
                models.callback(self._drafters.unload)
                self.backend = load()
                models.callback(self.backend.unload)
                self._drafters.pair_with(self.backend)
                self._saved = self._open_saved_cache()
                if self._saved:
                    models.callback(self._saved.close)
                loaded_models = models.pop_all()
        except BaseException as error:
            loaded.set_exception(error)
            return
        self._prefix_cache = PrefixCache(self.backend, self._saved)
        loaded.set_result(self.backend)
        with loaded_models:
            while self._wait_for_work():
                try:
                    self._admit()
                    self._step()
                    if not (self._active or self._queues):
                        self._prefix_cache.save(closing=False)
                except Exception as error:
                    self._recover(error)
            self._prefix_cache.save(closing=True)

    def _open_saved_cache(self) -> SavedCache | None:
        if self._cache_folder is None:
            return None
        if self.backend.fingerprint is None:  # one of a server's models may be such, and must still load
            logger.warning("--cache-dir is not used: the %s backend cannot save this model's cache", self.backend.name)
            return None
        return SavedCache(self._cache_folder, self.backend)

    def _wait_for_work(self) -> bool:
        """Block until there is a job. False means that the scheduler is closed, and has none left."""
        with self._changed:
            self._changed.wait_for(lambda: self._active or self._queues or self._closed)
            return bool(self._active or self._queues)

    def _admit(self) -> None:
        """Start waiting jobs while slots are free."""
        while self._queues and len(self._active) < self.backend.shape.active_slots:
            with self._changed:
                if not self._queues:  # the last one was cancelled just now
                    return
                # The client with the fewest running goes first. `_retire` sends it to the back of the line.
                client = min(self._queues, key=self._running_for)
                job = self._queues[client][0]
                self._dequeue(job)
                self._active.append(job)
            if self._cache_is_unwanted:
                self._cache_is_unwanted = False
                self._prefix_cache.clear()
                self._drafters.clear_prefix_cache()
            if isinstance(job, EmbeddingJob):
                job.start(self._prefix_cache)
            else:
                job.start(
                    self.backend, self._prefix_cache, self._drafters.new(job.generation.request.prompt, job.owner)
                )

    def _running_for(self, client: Hashable) -> int:
        return sum(job.client == client for job in self._active)

    def _dequeue(self, job: AnyJob) -> None:
        queue = self._queues[job.client]
        queue.remove(job)
        if not queue:
            del self._queues[job.client]

    def _step(self) -> None:
        """End the jobs that are over, so that others can have their slots. If none is, run one forward pass for all."""
        over = [job for job in self._active if job.cancelled or job.finished]
        for job in over:
            self._end(job)
        if over or not self._active:
            return
        chunk_size = self._prefill_share(self._active)
        for embedding in [job for job in self._active if isinstance(job, EmbeddingJob)]:
            try:
                embedding.read_chunk(self.backend, chunk_size)
            except InvalidRequest as error:  # the backend gives no hidden states
                self._end(embedding, error)
        if generating := [job for job in self._active if isinstance(job, Job)]:
            self._generate(generating, chunk_size)

    def _generate(self, jobs: list[Job], chunk_size: int) -> None:
        feeds_of_jobs = [job.next_feeds(chunk_size) for job in jobs]
        results = iter(self.backend.forward([feed for feeds in feeds_of_jobs for feed in feeds]))
        self._healthy = True
        for job, feeds in zip(jobs, feeds_of_jobs, strict=True):
            failure = self._absorb(job, [next(results) for _ in feeds])
            job.trim_slot()
            if failure:
                self._end(job, failure)

    def _absorb(self, job: Job, rows_of_feeds: list[list[Logits]]) -> AntislopError | None:
        """Hand a job its logits, and return what ends it if its own code fails. The other jobs go on."""
        try:
            job.absorb(rows_of_feeds)
        except AntislopError as error:
            return error
        except Exception as error:
            if self.backend.is_out_of_memory(error):
                raise
            logger.error("a request failed", exc_info=error)
            return AntislopError(f"this request failed unexpectedly: {first_line(error)}", "internal_error")
        return None

    def _prefill_share(self, jobs: list[AnyJob]) -> int:
        """Prompts share one chunk a pass, and a smaller one while other jobs are waiting for their next token."""
        prefilling = sum(job.unread > 1 for job in jobs)
        chunk_size = self.backend.shape.chunk_size
        if prefilling < len(jobs):
            chunk_size //= 4
        return max(1, chunk_size // max(1, prefilling))

    def _end(self, job: AnyJob, error: AntislopError | None = None) -> None:
        job.stop()
        self._retire(job, error)

    def _retire(self, job: AnyJob, error: AntislopError | None) -> None:
        with self._changed:
            self._active.remove(job)
            if job.client in self._queues:
                self._queues[job.client] = self._queues.pop(job.client)
        job.report_end(error)

    def _recover(self, error: Exception) -> None:
        """End the jobs that were in the failed pass, and start again from an empty cache."""
        logger.error("the model failed: %s", first_line(error), exc_info=logger.isEnabledFor(logging.DEBUG))
        code: ErrorCode
        if self.backend.is_out_of_memory(error):
            message, code = f"the model ran out of memory. {self.backend.memory_advice}", "out_of_memory"
        else:
            message, code = f"the model failed: {first_line(error)}", "backend_error"
        error.__traceback__ = None  # its frames hold the tensors that filled the memory
        self._prefix_cache = PrefixCache(self.backend, self._saved)
        for reset in (self.backend.reset, self._drafters.reset):
            try:
                reset()
            except Exception as again:
                logger.error("the model does not answer any more: %s", first_line(again))
                self._healthy = False
        for job in list(self._active):
            self._retire(job, AntislopError(message, code))

"""The model thread: it queues jobs fairly, runs those in the slots in one pass, and survives faults."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Hashable
from concurrent.futures import Future

from ..backends.base import Backend
from ..errors import AntislopError, first_line
from .job import Job, Outcome

logger = logging.getLogger("exl_antislop")


class Scheduler:
    """Owns the backend. Only `submit`, `cancel`, `close` and the counts are for other threads."""

    def __init__(self, load: Callable[[], Backend], draft: int = 0) -> None:
        self.draft = draft
        self._changed = threading.Condition()
        self._queues: dict[Hashable, deque[Job]] = {}  # in the order in which clients get their turn
        self._active: list[Job] = []
        self._closed = False
        self.healthy = True
        # The model is loaded where it will run: a second thread that uses torch brings a second
        # OpenMP pool, and the two slow each other down.
        loaded: Future[Backend] = Future()
        self._thread = threading.Thread(target=self._serve, args=(load, loaded), name="model", daemon=True)
        self._thread.start()
        try:
            self.backend = loaded.result()
        except BaseException:
            self._closed = True
            raise

    @property
    def waiting(self) -> int:
        """How many jobs wait for a slot."""
        with self._changed:
            return sum(map(len, self._queues.values()))

    @property
    def running(self) -> int:
        """How many slots are in use."""
        return len(self._active)

    def submit(self, job: Job) -> None:
        """Queue a job behind its client's others. Clients take turns."""
        with self._changed:
            if self._closed:
                raise AntislopError("the engine is closed", "closed")
            self._queues.setdefault(job.client, deque()).append(job)
            self._changed.notify()

    def cancel(self, job: Job) -> None:
        """End a waiting job at once, and a running one within a step."""
        with self._changed:
            job.cancelled = True
            queue = self._queues.get(job.client)
            if queue is None or job not in queue:
                return
            queue.remove(job)
            if not queue:
                del self._queues[job.client]
        job.deliver([job.done()])

    def close(self) -> None:
        """Cancel every job, and free the model."""
        with self._changed:
            self._closed = True
            jobs = [*self._active, *(job for queue in self._queues.values() for job in queue)]
            for job in jobs:
                self.cancel(job)
            self._changed.notify()
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _serve(self, load: Callable[[], Backend], loaded: Future[Backend]) -> None:
        try:
            self.backend = load()
        except BaseException as error:
            loaded.set_exception(error)
            return
        loaded.set_result(self.backend)
        while self._wait_for_work():
            try:
                self._admit()
                self._step()
            except Exception as error:
                self._recover(error)
        self.backend.unload()

    def _wait_for_work(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._active or self._queues or self._closed)
            return bool(self._active or self._queues)

    def _admit(self) -> None:
        while self._queues and len(self._active) < self.backend.slots:
            with self._changed:
                if not self._queues:
                    return
                # The client with the fewest running goes first. `_end` sends it to the back of the line.
                client = min(self._queues, key=lambda name: sum(job.client == name for job in self._active))
                job = self._queues[client].popleft()
                if not self._queues[client]:
                    del self._queues[client]
                self._active.append(job)
            job.start(self.backend, self.draft)

    def _step(self) -> None:
        if ended := [job for job in self._active if job.cancelled or job.finished]:
            for job in ended:
                self._end(job, job.done())
            return
        jobs, backend = list(self._active), self.backend
        reading = sum(job.unread > 1 for job in jobs)
        # Prompts share one chunk a pass, and a smaller one while others are waiting for their next token.
        chunk = backend.chunk_size if reading == len(jobs) else backend.chunk_size // 4
        feeds = [job.next_feed(max(1, chunk // max(1, reading)), backend.max_scored) for job in jobs]
        results = backend.forward(feeds) if feeds else []
        self.healthy = True
        for job, feed, rows in zip(jobs, feeds, results, strict=True):
            try:
                job.absorb(feed, rows, backend)
            except AntislopError as error:
                self._end(job, error)

    def _end(self, job: Job, outcome: Outcome, lane_is_open: bool = True) -> None:
        if lane_is_open:
            self.backend.close(job.lane)
        with self._changed:
            self._active.remove(job)
            if queue := self._queues.pop(job.client, None):
                self._queues[job.client] = queue
        job.deliver([outcome])

    def _recover(self, error: Exception) -> None:
        """End the jobs that were in the failed pass, and start again from an empty cache."""
        logger.error("the model failed: %s", first_line(error), exc_info=logger.isEnabledFor(logging.DEBUG))
        if self.backend.is_out_of_memory(error):
            message, code = f"the model ran out of memory. {self.backend.memory_advice}", "out_of_memory"
        else:
            message, code = f"the model failed: {first_line(error)}", "backend_error"
        error.__traceback__ = None  # its frames hold the tensors that filled the memory
        try:
            self.backend.reset()
        except Exception as again:
            logger.error("the model does not answer any more: %s", first_line(again))
            self.healthy = False
        for job in list(self._active):
            self._end(job, AntislopError(message, code), lane_is_open=False)

"""Runs a job on a model: several pages at once where the history allows, each saved as it goes."""

import logging
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from ..engine.engine import Engine
from ..errors import AntislopError
from ..fields import Keywords
from ..ocr.pages import Translation
from ..progress import progress_bar
from .job import Batch, TranslationJob, Update
from .models import Model, translate_page
from .segments import Segment, TranslatedPage
from .store.store import Store

logger = logging.getLogger("exl_antislop")

_FAULTS_OF_ONE_PAGE = ("invalid_request", "invalid_file", "context_length_exceeded", "too_large")
_PAGES_IN_A_STRETCH = 8  # a longer scene is cut here, so that several requests can share it


@dataclass
class Report:
    """What a run did. `pages` holds every text as it now stands, and `failed` counts the pages and files reported."""

    pages: list[list[Translation]] = field(default_factory=list)
    translated: int = 0  # texts, in this run
    failed: int = 0
    output: Path | None = None
    content: str | None = None  # the result, if it has no output

    @property
    def flagged(self) -> list[Translation]:
        """The texts that a person should look at."""
        return [result for page in self.pages for result in page if result.flagged]


class Runner(ExitStack):
    """Use it in a `with` statement, which ends its progress bar and saves what is still unsaved.

    `read` fills in a page whose segments are not known yet, and `finished` hears of each page that is done.
    """

    def __init__(
        self,
        job: TranslationJob,
        store: Store,
        open_model: Callable[[], Engine | Model],
        options: Keywords,
        parallel: int = 1,
        read: Callable[[TranslatedPage], None] = lambda page: None,
        finished: Callable[[TranslatedPage], None] = lambda page: None,
    ) -> None:
        super().__init__()
        self._job = job
        self._store = store
        self._open_model = open_model
        self._options = options
        self._parallel = parallel
        self._read = read
        self._finished = finished
        self._events: queue.SimpleQueue[tuple[Batch, Translation | BaseException | None]] = queue.SimpleQueue()
        self._has_ended = threading.Event()
        self._pages_done = 0
        self.failed: set[TranslatedPage] = set()
        self.translated: set[Segment] = set()
        self.callback(store.save_all)
        self.callback(self._has_ended.set)

    def run(self) -> None:
        """A page that fails costs only itself. Any other error ends the run."""
        waiting = deque(map(self._batches_of, _stretches(self._job.pages)))
        running: dict[TranslatedPage, Iterator[Batch]] = {}
        while waiting or running:
            if waiting and len(running) < self._parallel:
                stretch = waiting.popleft()
                if batch := next(stretch, None):
                    running[batch.page] = stretch
                    threading.Thread(target=self._ask, args=(self._model, batch), daemon=True).start()
                continue
            batch, event = self._events.get()
            if isinstance(event, Translation):
                self._take(batch, event)
                continue
            if event is not None:
                self._fail(batch.page, event)
            waiting.appendleft(running.pop(batch.page))

    def _batches_of(self, pages: list[TranslatedPage]) -> Iterator[Batch]:
        """The requests for these pages in turn. Each is made once the last one has been answered."""
        for page in pages:
            while batch := self._next_batch(page):
                if batch.regions:
                    yield batch
                else:
                    self._take(batch, None)
            self._store.save_if_due(page)
            self._finished(page)
            self._pages_done += 1

    def _next_batch(self, page: TranslatedPage) -> Batch | None:
        if page in self.failed:
            return None
        try:
            if not page.is_read:
                self._read(page)
                self._store.changed(page, int(not any(map(self._job.is_due, page.segments))))  # else its results count
            return self._job.next_batch(page)
        except AntislopError as error:
            self._fail(page, error)
            return None

    def _ask(self, model: Engine | Model, batch: Batch) -> None:
        """This alone runs in another thread."""
        try:
            for result in translate_page(model, batch.regions, **self._options | batch.options):
                if self._has_ended.is_set():
                    return
                self._events.put((batch, result))
            self._events.put((batch, None))
        except BaseException as error:
            self._events.put((batch, error))

    def _take(self, batch: Batch, result: Translation | None) -> None:
        updates = self._job.take(batch, result)
        self._store.changed(batch.page, len(updates))
        for update in updates:
            self._tell_of(batch.page, update)
        if result:
            self._report(self._pages_done + len(batch.answers) / len(batch.regions), len(self._job.pages))

    def _tell_of(self, page: TranslatedPage, update: Update) -> None:
        segment = page.segments[update.index]
        if update.new is None:
            source = segment.result.source[:60]
            logger.warning(
                "%s: %r keeps its translation; the new one is %s", place_of(page, segment), source, update.status
            )
            return
        self.translated.add(segment)
        if segment.needs_checking:
            ask_to_check(page, segment)

    def _fail(self, page: TranslatedPage, error: BaseException) -> None:
        if not isinstance(error, AntislopError) or error.code not in _FAULTS_OF_ONE_PAGE:
            raise error
        message = str(error)
        place = place_of(page, page.segments[0]) if page.segments else page.title
        logger.error("%s", message if message.startswith(page.title) else f"{place}: {message}")
        self.failed.add(page)

    @cached_property
    def _model(self) -> Engine | Model:
        """It is loaded when a text first needs it."""
        return self._open_model()

    @cached_property
    def _report(self) -> Callable[[float, float], None]:
        """It starts once the model is loaded, which shows a progress bar of its own."""
        return self.enter_context(progress_bar("Translating"))


def place_of(page: TranslatedPage, segment: Segment) -> str:
    """Where a person finds a segment."""
    return ", ".join(filter(None, (page.title, segment.origin.place)))


def ask_to_check(page: TranslatedPage, segment: Segment) -> None:
    """List a flagged segment."""
    logger.warning("%s: check %r (%s)", place_of(page, segment), segment.result.source[:60], segment.result.status)


def _stretches(pages: list[TranslatedPage]) -> list[list[TranslatedPage]]:
    """Runs of pages, each of which needs the one before it."""
    stretches: list[list[TranslatedPage]] = []
    for page in pages:
        if not stretches or page.starts_scene or len(stretches[-1]) == _PAGES_IN_A_STRETCH:
            stretches.append([])
        stretches[-1].append(page)
    return stretches

"""Translates page after page, and only what is not saved yet. A page that fails costs only itself."""

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

from ..errors import AntislopError, InvalidFile
from ..files import naming_the_file
from ..ocr.pages import Region, Translation
from ..ocr.pictures import decode_image
from ..ocr.recognising import Reading, Recogniser
from ..progress import progress_bar
from .glossary import Pair
from .output import BROKEN_STATUSES, Entry, TranslatedPage
from .repeats import REMEMBERED_LINES
from .revising import Revision, is_a_loss
from .sheets import Sheet
from .store import Store, page_for

logger = logging.getLogger("exl_antislop")

_FAULTS_OF_ONE_PAGE = ("invalid_request", "invalid_file", "context_overflow", "too_large")


class Model(Protocol):
    """A model that is loaded when it is first needed."""

    @property
    def opened(self) -> object:
        """Reading this loads it."""

    def translate(self, regions: Sequence[Region], context: Sequence[Pair], unit: str) -> Iterable[Translation]:
        """Translate one page. `context` is the last lines before it."""


@dataclass
class Outcome:
    """A page for each sheet, and counts: of pages, and then of lines."""

    pages: list[TranslatedPage] = field(default_factory=list)
    translated: int = 0
    kept: int = 0
    failed: int = 0
    redone: int = 0
    spared: int = 0  # asked to be redone, but perhaps a person's


class Volume(ExitStack):
    """One run over some sheets. Use it in a `with` statement, which ends its progress bar."""

    def __init__(self, model: Model, store: Store, revision: Revision, unit: str, source_code: str | None) -> None:
        super().__init__()
        self._model = model
        self._store = store
        self._revision = revision
        self._unit = unit
        self._source_code = source_code
        self._context: list[Pair] = []
        self._outcome = Outcome()
        self._page_count = 0

    def translate(self, sheets: Sequence[Sheet]) -> Outcome:
        """Each page sees the last lines before it, with the user's edits."""
        self._page_count = len(sheets)
        for sheet in sheets:
            page = self._page(sheet)
            if page is None:
                self._outcome.failed += 1
                page = page_for(sheet, unfinished=True)
            self._outcome.pages.append(page)
            self._context = _context_after(self._context, page.entries)
        return self._outcome

    def _page(self, sheet: Sheet) -> TranslatedPage | None:
        """None if the page failed, which has been reported."""
        try:
            saved = self._store.saved(sheet)
        except InvalidFile as error:
            logger.error("%s", error)
            return None
        if saved:
            self._outcome.kept += 1
            self._revise(sheet, saved)
            return saved
        reading = self._read(sheet)
        if reading is None:
            return None
        results = self._ask(sheet, reading.regions, self._context, self._unit) if reading.regions else []
        if results is None:
            return None
        page = page_for(sheet, input=sheet.checksum)
        blocks = [region.block for region in reading.regions] if self._unit == "line" else range(len(results))
        for result, block in zip(results, blocks, strict=True):
            if block in reading.unclear and result.status == "ok":
                result = replace(result, status="unclear")
            page.entries.append(self._entry(sheet, result))
        self._store.save(sheet, page)
        self._outcome.translated += 1
        return page

    def _read(self, sheet: Sheet) -> Reading | None:
        if sheet.picture is None:
            return Reading(sheet.page.regions)
        recogniser = self._recogniser  # a missing extra is no fault of this page
        try:
            with naming_the_file(sheet.title):
                return recogniser.read(decode_image(sheet.picture.read()))
        except InvalidFile as error:
            logger.error("%s", error)
            return None

    def _revise(self, sheet: Sheet, page: TranslatedPage) -> None:
        """Each line is saved as it is redone, into the page as it then stands, which may have been edited since."""
        for index in range(len(page.entries)):
            if index >= len(page.entries):
                break
            entry = page.entries[index]
            if not self._revision.is_due(entry):
                self._outcome.spared += self._revision.is_asked_for(entry)
                continue
            old = entry.result
            context = _context_after(self._context, page.entries[:index])
            results = self._ask(sheet, [Region(old.source, old.polygon)], context, "line")
            if results is None:
                self._outcome.failed += 1
                return
            new = replace(results[0], polygons=old.polygons)
            if is_a_loss(entry, new):
                logger.warning(
                    "%s: %r keeps its translation; the new one is %s", sheet.title, old.source[:60], new.status
                )
                continue
            if new.status == "ok" and old.status == "unclear" and not entry.has_new_source:
                new = replace(new, status="unclear")
            page.entries = (self._store.saved(sheet) or page).entries
            if index < len(page.entries) and page.entries[index].fields == entry.fields:
                page.entries[index] = self._entry(sheet, new, entry)
                self._store.save(sheet, page)
                self._outcome.redone += 1

    def _ask(self, sheet: Sheet, regions: list[Region], context: list[Pair], unit: str) -> list[Translation] | None:
        report = self._report
        results: list[Translation] = []
        try:
            for result in self._model.translate(regions, context, unit):
                results.append(result)
                lines_done = sum(len(done.polygons) or 1 for done in results)
                report(len(self._outcome.pages) + lines_done / len(regions), self._page_count)
        except AntislopError as error:
            if error.code not in _FAULTS_OF_ONE_PAGE:
                raise
            logger.error("%s: %s", sheet.title, error)
            return None
        return results

    def _entry(self, sheet: Sheet, result: Translation, old: Entry | None = None) -> Entry:
        if result.flagged:
            logger.warning("%s: check %r (%s)", sheet.title, result.source[:60], result.status)
        return Entry.of(result, self._revision.terms_in(result.source), old.fields if old else None)

    @cached_property
    def _recogniser(self) -> Recogniser:
        return Recogniser(self._source_code)

    @cached_property
    def _report(self) -> Callable[[float, float], None]:
        """The model is loaded first, since that shows a progress bar of its own, and its errors are no page's."""
        _ = self._model.opened
        return self.enter_context(progress_bar("Translating"))


def _context_after(context: list[Pair], entries: Sequence[Entry]) -> list[Pair]:
    """The model imitates what it sees, so a flagged line joins only once it has been edited."""
    pairs = list(context)
    for entry in entries:
        result = entry.result
        # With no checksum, a flagged line that no longer holds its source may have been edited.
        may_be_edited = not entry.is_the_models and result.status not in ("glossary", "unclear", *BROKEN_STATUSES)
        if (result.status == "ok" or may_be_edited) and result.source.strip() and result.translation.strip():
            pairs.append(Pair(result.source, result.translation))
    return pairs[-REMEMBERED_LINES:]

"""Translates the texts of one file that are still to do, a page of them at a time."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby

from ..files import naming_the_file
from ..ocr.pages import Region, Translation
from ..progress import progress_bar
from .glossary import Pair
from .output import Entry
from .repeats import REMEMBERED_LINES
from .revising import Revision, is_a_loss
from .text_store import TextStore
from .texts import NOWHERE, TextPage, as_history

logger = logging.getLogger("exl_antislop")

# Takes regions, and the last lines before them.
RegionTranslator = Callable[[Sequence[Region], Sequence[Pair]], Iterable[Translation]]

_TEXTS_IN_A_PAGE = 20


class TextJob:
    """One run over a store. `kept` counts the texts that it leaves as they are."""

    def __init__(self, store: TextStore, revision: Revision, translate: RegionTranslator) -> None:
        self._store = store
        self._revision = revision
        self._translate = translate
        self._history: list[Pair] = []
        self._asked = 0
        self.kept = sum(not self._is_due(index) for index in range(len(store.texts)))

    @property
    def has_made_progress(self) -> bool:
        """Whether any text was translated in this run."""
        return self._asked > 0

    def run(self, glossary: Mapping[str, str]) -> None:
        """The store is saved after each page. Every flagged text is reported, those of earlier runs too."""
        self._translate_names(glossary)
        messages = [index for index, text in enumerate(self._store.texts) if not text.is_name]
        with progress_bar("Translating") as report:
            for start in range(0, len(messages), _TEXTS_IN_A_PAGE):
                self._translate_page(messages[start : start + _TEXTS_IN_A_PAGE])
                report(start + _TEXTS_IN_A_PAGE, len(messages))

    def _is_due(self, index: int) -> bool:
        """A text that stands as it does in the source is, unless the model rightly left it so."""
        entry = self._store.entries[index]
        is_untranslated = entry.result.translation == entry.result.source and entry.result.status != "ok"
        return is_untranslated or self._revision.is_due(entry)

    def _translate_names(self, glossary: Mapping[str, str]) -> None:
        """A speaker has one name throughout: the glossary's, or the one already in the output, or the model's."""
        places = [index for index, text in enumerate(self._store.texts) if text.is_name]
        settled = [self._store.entries[index].result for index in places if not self._is_due(index)]
        names = {result.source: result for result in settled}
        names |= {source: Translation(NOWHERE, source, target, "ok") for source, target in glossary.items()}
        reported = set()
        for index in places:
            name = self._store.texts[index].text
            if self._is_due(index):
                if name not in names:
                    (names[name],) = self._translated([index])
                    self._history.clear()  # a model would take one name's answer for the next's
                self._take(index, names[name])
            if name not in reported:
                reported.add(name)
                self._report(index)

    def _translate_page(self, indices: Sequence[int]) -> None:
        asked_before = self._asked
        for is_due, group in groupby(indices, self._is_due):
            run = list(group)
            if is_due:
                for index, result in zip(run, self._translated(run), strict=True):
                    self._take(index, result)
                    self._report(index)
                continue
            for index in run:
                self._report(index)
                result = self._store.entries[index].result
                pair = as_history(result.source, result.translation, self._store.syntax)
                if not result.flagged and pair.source.strip() and pair.target.strip():
                    self._history.append(pair)
        if self._asked > asked_before:
            self._store.save()

    def _translated(self, indices: Sequence[int]) -> Iterable[Translation]:
        sources = [self._store.texts[index].text for index in indices]
        with naming_the_file(self._store.source):
            page = TextPage(sources, self._store.syntax)
        results = self._translate(page.regions, self._history[-REMEMBERED_LINES:]) if page.regions else []
        for source, result in zip(sources, page.texts(results), strict=True):
            self._history += result.good
            yield Translation(NOWHERE, source, result.text, result.fault or "ok")

    def _take(self, index: int, result: Translation) -> None:
        self._asked += 1
        if is_a_loss(self._store.entries[index], result):
            place = self._store.texts[index].place
            logger.warning(
                "%s, %s keeps its translation; the new one is %s", self._store.source.name, place, result.status
            )
        else:
            self._store.entries[index] = Entry.of(result, self._revision.terms_in(result.source))

    def _report(self, index: int) -> None:
        result, place = self._store.entries[index].result, self._store.texts[index].place
        if result.flagged:
            logger.warning("%s, %s: check %r (%s)", self._store.source.name, place, result.source[:60], result.status)

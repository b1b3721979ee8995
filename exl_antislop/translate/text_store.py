"""Translates a text file into another. What the other already has, a rerun keeps, so it resumes and spares edits."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby
from pathlib import Path

from ..errors import InvalidFile
from ..files import naming_the_file, suffix_of, write_atomically
from ..ocr.pages import Region, Translation
from ..progress import progress_bar
from .glossary import Pair
from .repeats import REMEMBERED_LINES
from .text_files import Entry, read_text_file
from .texts import TextPage, as_history

logger = logging.getLogger("exl_antislop")

# Takes regions, and the last lines before them.
RegionTranslator = Callable[[Sequence[Region], Sequence[Pair]], Iterable[Translation]]

_TEXTS_IN_A_PAGE = 20


class TextJob:
    """One file. A text is still to do where the output has none, or has it as it is in the source."""

    def __init__(self, source: Path, output: Path | None, encoding: str | None) -> None:
        self._source = source
        self._output = output
        self._file = read_text_file(source, encoding)
        self._entries = self._file.entries
        if output and output.exists():
            self._file = read_text_file(output, encoding, suffix_of(source))
            if len(self._file.entries) != len(self._entries):
                raise InvalidFile(
                    f"{output} has {len(self._file.entries)} texts and {source} has {len(self._entries)}, "
                    "so it is left as it is. Move it away, or choose another -o"
                )
        self._texts = [entry.text for entry in self._file.entries]
        self._history: list[Pair] = []
        self._saved = self.content() if output and output.exists() else None
        self.kept = sum(map(self._is_done, range(len(self._entries))))
        self.flagged = 0

    def content(self) -> str:
        """The translated file, as far as it has got."""
        return self._file.with_texts(self._texts)

    def run(self, translate: RegionTranslator, glossary: Mapping[str, str]) -> None:
        """Translate what is still to do. The output is saved after each page of texts, and on the way out."""
        messages = [index for index, entry in enumerate(self._entries) if not entry.is_name]
        try:
            self._translate_names(translate, glossary)
            with progress_bar("Translating") as report:
                for start in range(0, len(messages), _TEXTS_IN_A_PAGE):
                    self._translate_page(messages[start : start + _TEXTS_IN_A_PAGE], translate)
                    self._save()
                    report(start + _TEXTS_IN_A_PAGE, len(messages))
        except BaseException:
            if any(map(self._is_done, range(len(self._entries)))) and self._output:
                self._save()
                logger.warning("%s is unfinished. The same command goes on from there", self._output)
            raise
        self._save()

    def _is_done(self, index: int) -> bool:
        return self._texts[index] != self._entries[index].text

    def _translate_names(self, translate: RegionTranslator, glossary: Mapping[str, str]) -> None:
        """A speaker has one name throughout: the glossary's, or the one already in the output, or the model's."""
        places = [index for index, entry in enumerate(self._entries) if entry.is_name]
        names = {self._entries[index].text: self._texts[index] for index in places if self._is_done(index)}
        names |= glossary
        to_do = [index for index in places if not self._is_done(index)]
        for index in to_do:
            entry = self._entries[index]
            if entry.text not in names:
                (names[entry.text],) = self._translated([entry], translate)
                self._history.clear()  # a model would take one name's answer for the next's
            self._texts[index] = names[entry.text]

    def _translate_page(self, indices: Sequence[int], translate: RegionTranslator) -> None:
        for is_done, group in groupby(indices, self._is_done):
            run = list(group)
            if is_done:
                pairs = [as_history(self._entries[index].text, self._texts[index], self._file.syntax) for index in run]
                self._history += [pair for pair in pairs if pair.source.strip() and pair.target.strip()]
                continue
            for index, text in zip(run, self._translated([self._entries[i] for i in run], translate), strict=True):
                self._texts[index] = text

    def _translated(self, entries: Sequence[Entry], translate: RegionTranslator) -> Iterable[str]:
        with naming_the_file(self._source):
            page = TextPage([entry.text for entry in entries], self._file.syntax)
        results = translate(page.regions, self._history[-REMEMBERED_LINES:]) if page.regions else []
        for entry, result in zip(entries, page.texts(results), strict=True):
            self._history += result.good
            if result.fault:
                self.flagged += 1
                logger.warning("%s, %s: check %r (%s)", self._source.name, entry.place, entry.text[:60], result.fault)
            yield result.text

    def _save(self) -> None:
        if self._output and (content := self.content()) != self._saved:
            write_atomically(self._output, content)
            self._saved = content

"""Translates a chapter's pages, letters them, and sums up."""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ...errors import InvalidFile, InvalidRequest, LoadError
from ...files import locked, naming_the_file, write_atomically
from ...ocr.archives import chapters_in
from ...ocr.pages import Style, Translation
from ...ocr.pictures import Picture, for_a_browser
from ...ocr.recognising import ChapterReader, Reading
from ...progress import progress_bar
from ..job import TranslationJob
from ..languages import language
from ..options import FileOptions
from ..proposal import propose_glossary
from ..runner import Report, Runner
from ..segments import Segment, TranslatedPage, checksum
from ..status import Status
from ..store.formats import Document
from ..store.store import SavedFile, Store
from .export import ComicOptions
from .overlay import OverlayPage, render_overlay
from .plan import Plan
from .saved_pages import ChapterFile, PageFile, unread_page
from .source_pages import SourcePage, pages_of_file, pages_of_folder, waiting_segments

if TYPE_CHECKING:
    from .lettering import ChapterLetterer

logger = logging.getLogger("exl_antislop")


def translate_pages(options: FileOptions) -> Report:
    """One chapter, or each of a folder of chapters, where one that fails costs only itself."""
    text_flags = {"placeholder": options.placeholders, "style": options.styles, "wrap": options.wrap}
    options.refuse(f"is for text, and {options.input} holds pages", **text_flags)
    folder = options.output_folder
    chapters = chapters_in(options.input) if options.input.is_dir() else []
    chapters = [path for path in chapters if not path.resolve().is_relative_to(folder.resolve())]
    if options.propose_glossary:
        segments = (segment for path in chapters or [options.input] for segment in _bubbles_of(options, path))
        return propose_glossary(options, options.propose_glossary, segments)
    if not chapters:
        return _translate_chapter(options)
    single = {"translation": options.translation, "image": options.image, "overlay": isinstance(options.overlay, Path)}
    options.refuse(f"names a file for one chapter, and {options.input} holds several", **single)
    outputs = [folder / path.relative_to(options.input) for path in chapters]
    outputs = [
        output if path.is_dir() else output.with_suffix(".cbz") for path, output in zip(chapters, outputs, strict=True)
    ]
    whole = Report(output=folder)
    for number, (path, output) in enumerate(zip(chapters, outputs, strict=True)):
        try:
            if output in outputs[:number]:
                raise InvalidFile(f"{path}: another chapter is written to {output}; rename one")
            report = _translate_chapter(replace(options, input=path, output=output))
        except InvalidFile as error:
            logger.error("%s", error)
            report = Report(failed=1)
        whole.pages += report.pages
        whole.translated += report.translated
        whole.failed += report.failed
    return whole


def _bubbles_of(options: FileOptions, path: Path) -> Iterator[Segment]:
    """A chapter's text, with nothing saved. A page that cannot be read is passed over."""
    if path.is_dir():
        skipped = [*options.other_inputs, *filter(None, [options.propose_glossary])]
        sources = pages_of_folder(path, f".{options.label}.json", skipped, options.encoding).sources
    else:
        sources = pages_of_file(path, options.encoding).sources
    code = language(options.task["source_language"]).code
    with _reader_of(options, sources) as reader, progress_bar("Reading") as report:
        for done, source in enumerate(sources):
            report(done, len(sources))
            try:
                yield from waiting_segments(_reading_of(source, reader), options.unit or "block", code)
            except (InvalidFile, InvalidRequest) as error:
                logger.warning("%s: %s", source.title, error)


def _reader_of(options: FileOptions, sources: Sequence[SourcePage]) -> ChapterReader:
    comics = options.comics or ComicOptions()
    pictures = [source.picture for source in sources if source.picture]
    return ChapterReader(pictures, language(options.task["source_language"]).code, comics.direction, comics.ocr_model)


def _reading_of(source: SourcePage, reader: ChapterReader) -> Reading:
    try:
        return reader.read(source.picture) if source.picture else Reading(source.page.regions)
    except OSError as error:
        raise InvalidFile(str(error.strerror or error)) from error


def _translate_chapter(options: FileOptions) -> Report:
    """The files and options are checked before anything is written."""
    plan = Plan(options)
    with ExitStack() as stack:
        for path, is_folder in plan.places_to_lock():
            stack.enter_context(locked(path, is_folder))
        if plan.export:
            stack.enter_context(plan.export)
        return _Chapter(options, plan, stack.enter_context(_reader_of(options, plan.sources))).run()


class _Chapter:
    def __init__(self, options: FileOptions, plan: Plan, reader: ChapterReader) -> None:
        self._options = options
        self._plan = plan
        self._reader = reader
        self._source_code = language(options.task["source_language"]).code
        self._failed = plan.found.unreadable
        self._letterer = _letterer_for_the_overlay(options, plan)
        self._pages = list(map(unread_page, plan.sources))
        self._files: list[SavedFile] = []
        self._unopened: set[TranslatedPage] = set()
        if plan.has_a_file_a_page:
            self._open_page_files()
        elif plan.saved_in:
            self._open_chapter_file(plan.saved_in)
        self._numbers = {page: number for number, page in enumerate(self._pages)}

    def run(self) -> Report:
        options, plan, pages = self._options, self._plan, self._pages
        kept = {page for page in pages if page.is_finished}
        job = options.job([page for page in pages if page not in self._unopened])
        store = Store(job, self._files)
        if plan.comics.clean:
            job.choose(())
        unread = (source.picture for source, page in zip(plan.sources, pages, strict=True) if not page.is_read)
        self._reader.read_ahead(filter(None, unread))
        with Runner(job, store, options.open_model, options.task, options.parallel, self._read, self._letter) as runner:
            runner.run()
        self._failed += len(runner.failed) + len(self._unopened)
        report = Report([page.regions for page in pages], len(runner.translated), output=plan.output)
        if plan.saved_in:
            self._summarise(job, runner, kept)
        elif plan.output:
            write_atomically(plan.output, plan.form.write(Document(pages)))
        else:
            report.content = plan.form.write(Document(pages))
        if plan.export:
            self._failed += plan.export.write(list(map(_to_letter, pages)))
            if plan.export.path.exists():
                logger.info("The lettered pages are in %s", plan.export.path)
        if plan.overlay:
            write_atomically(plan.overlay, render_overlay(self._overlay_pages()))
            logger.info("The overlay is %s", plan.overlay)
        report.failed = self._failed
        return report

    def _open_page_files(self) -> None:
        for number, source in enumerate(self._plan.sources):
            try:
                self._files.append(
                    PageFile(
                        self._plan.path_of(source), source, self._plan.form, self._options.encoding, self._lines_of
                    )
                )
                self._pages[number] = self._files[-1].pages[0]
            except InvalidFile as error:
                logger.error("%s", error)
                self._unopened.add(self._pages[number])

    def _open_chapter_file(self, path: Path) -> None:
        options, plan = self._options, self._plan
        settings = json.dumps([options.task, *options.model_name], default=str)
        notes = {"made_for": {**options.languages, "unit": plan.unit}, "settings": checksum(settings)}
        file = ChapterFile(path, plan.sources, plan.form, notes, options.encoding)
        if options.translation:
            file.resume_as_it_is()
        else:
            file.resume(
                remake_if_outdated=not (options.redo or plan.found.are_images or plan.export), read=self._lines_of
            )
        self._files, self._pages = [file], file.pages

    def _lines_of(self, source: SourcePage) -> list[Segment]:
        return waiting_segments(_reading_of(source, self._reader), self._plan.unit, self._source_code)

    def _read(self, page: TranslatedPage) -> None:
        source = self._plan.sources[self._numbers[page]]
        page.segments = self._lines_of(source)
        notes = {name: note for name, note in page.notes.items() if name != "unfinished"}
        page.notes = {**notes, **source.notes}

    def _letter(self, page: TranslatedPage) -> None:
        if self._plan.export:
            self._plan.export.prepare(self._numbers[page], _to_letter(page))

    def _overlay_pages(self) -> Iterator[OverlayPage]:
        regions = [[], *map(_to_letter, self._pages), []]
        for number, (source, picture) in enumerate(zip(self._plan.sources, self._plan.pictures, strict=True)):
            image, lettered = _shown_image(source, picture), None
            with suppress(InvalidFile):  # a damaged image has been reported
                if image and self._letterer:
                    lettered = self._letterer.letter(number, *regions[number : number + 3])
            yield OverlayPage(source.title, regions[number + 1], image, lettered)

    def _summarise(self, job: TranslationJob, runner: Runner, kept: set[TranslatedPage]) -> None:
        failed = len(runner.failed) + len(self._unopened)
        translated = sum(page not in kept and page not in runner.failed for page in job.pages)
        parts = [
            f"{translated} translated",
            f"{len(kept)} kept from before",
            *([f"{failed} failed"] if failed else []),
        ]
        logger.info("Pages in %s: %s", self._plan.saved_in, ", ".join(parts))
        segments = [segment for page in job.pages for segment in page.segments]
        if redone := sum(segment in runner.translated for page in kept for segment in page.segments):
            logger.info("Lines translated again: %d", redone)
        if spared := sum(map(job.is_spared, segments)):
            logger.info(
                'Lines kept, since you may have edited them: %d. To replace one, set its status to "redo"', spared
            )
        if flagged := sum(segment.needs_checking for segment in segments):
            logger.info("Lines to check: %d. Edit them there, or rerun with --redo flagged and another model", flagged)


def _to_letter(page: TranslatedPage) -> list[Translation]:
    """A sound effect is left alone even before it is translated."""
    return [
        replace(segment.result, status=Status.ARTWORK.value)
        if segment.is_waiting and segment.fields.get("caution") == Status.ARTWORK
        else segment.result
        for segment in page.segments
    ]


def _letterer_for_the_overlay(options: FileOptions, plan: Plan) -> "ChapterLetterer | None":
    """Without the extra, bubbles are left to the browser, as lines are."""
    comics = plan.comics
    if not plan.overlay or not (comics.fonts or plan.export or (plan.unit == "block" and any(plan.pictures))):
        return None
    try:
        from .lettering import ChapterLetterer, Letterer
    except LoadError:
        if comics.fonts:
            raise
        return None
    code, style = (
        language(options.task["target_language"]).code,
        Style(capitals=comics.capitals, vertical=comics.vertical),
    )
    return ChapterLetterer(Letterer(code, comics.fonts, style, comics.clean), plan.pictures)


def _shown_image(source: SourcePage, picture: Picture | None) -> bytes | None:
    if picture is None:
        logger.warning("No image lies beside %s, so its overlay has a blank page", source.title)
        return None
    try:
        with naming_the_file(picture.name):
            return for_a_browser(picture.read())[1]
    except InvalidFile as error:
        logger.warning("%s, so its overlay has a blank page", error)
        return None

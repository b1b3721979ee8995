"""Where translated pages are saved, each as soon as it is finished, and where a rerun finds them again."""

import itertools
import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from ..errors import InvalidFile, shown
from ..files import naming_the_file, read_text, write_atomically
from ..ocr.blocks import block_box, group_into_blocks, join_lines
from ..ocr.pages import Translation, rectangle
from .matching import following_their_sheets
from .output import Document, OutputFormat, TranslatedPage, as_json, from_json, record_of, with_record
from .sheets import Sheet

logger = logging.getLogger("exl_antislop")


class Store(Protocol):
    """Saved pages."""

    def saved(self, sheet: Sheet) -> TranslatedPage | None:
        """The sheet's page with the user's edits, if it was finished."""

    def save(self, sheet: Sheet, page: TranslatedPage) -> None:
        """Add or replace the sheet's page."""


def page_for(sheet: Sheet, **notes: object) -> TranslatedPage:
    """An empty page that names its sheet's image."""
    return TranslatedPage([], {"image": sheet.page.image, **notes} if sheet.page.image else notes)


class NoStore:
    """For standard output and other pipes."""

    def saved(self, sheet: Sheet) -> None:
        """Nothing ever is."""

    def save(self, sheet: Sheet, page: TranslatedPage) -> None:
        """The caller writes all pages at the end."""


class FolderStore:
    """A file for each page."""

    def __init__(self, folder: Path, suffix: str, form: OutputFormat, encoding: str | None) -> None:
        self._folder = folder
        self._suffix = suffix
        self._form = form
        self._encoding = encoding

    def path_of(self, sheet: Sheet) -> Path:
        """The sheet's file."""
        return self._folder / (sheet.label + self._suffix)

    def saved(self, sheet: Sheet) -> TranslatedPage | None:
        """The page in the sheet's file, if that exists."""
        path = self.path_of(sheet)
        if not path.exists():
            return None
        with naming_the_file(path):
            pages = self._form.read(read_text(path, self._encoding)).pages
            if self._form.keeps_sources and len(pages) != 1:
                raise InvalidFile("this is not one translated page")
        page = _as_one(pages)
        if not self._form.keeps_sources:
            _restore_sources(page, sheet)
        elif not _was_made_from(page, sheet):
            logger.warning("%s is kept, but %s now has other text. Delete it to translate again", path, sheet.source)
        return page

    def save(self, sheet: Sheet, page: TranslatedPage) -> None:
        """Write the sheet's file."""
        write_atomically(self.path_of(sheet), self._form.write(Document([page])))


class FileStore:
    """All pages in one file. It is read again before each write, so it may be edited while a volume is running."""

    def __init__(
        self, path: Path, sheets: Sequence[Sheet], form: OutputFormat, notes: Mapping[str, object], encoding: str | None
    ) -> None:
        """`notes` head a new file: `made_for` has the languages and the unit, and `settings` a checksum of the rest."""
        self._path = path
        self._form = form
        self._new_notes = notes
        self._encoding = encoding
        # Images' names tell pages apart best, since they stay when a page is inserted.
        names = {sheet.page.image for sheet in sheets}
        self._by_name = form.keeps_sources and None not in names and len(names) == len(sheets) > 1
        self._keys = {sheet: self._key(number, sheet.page.image) for number, sheet in enumerate(sheets)}
        self._text = ""
        self._notes = notes
        self._pages: dict[object, TranslatedPage] = {}

    def make_way(self, if_outdated: bool) -> None:
        """Start afresh if the file is no translation of these sheets. The old one is renamed, and never lost.

        With `if_outdated`, the same goes for a finished and unedited one from another model or glossary.
        """
        text = self._read()
        if not text.strip():
            return
        if self._form.resembles(text):
            self._take(text)
            pages = self._pages
            is_edited = any(
                entry.is_edited or entry.has_new_source for page in pages.values() for entry in page.entries
            )
            may_go = if_outdated and not is_edited and all(page.is_finished for page in pages.values())
            self._pages = following_their_sheets(pages, self._keys)
            if self._is_of_these_sheets() and not (may_go and self._has_other_settings()):
                if self._pages != pages:
                    self._back_up("was made from pages that have since changed. Its old content")
                    self._write()
                if "made_for" not in self._notes:
                    logger.warning(
                        "%s is kept, but does not say for what language. Move it to start afresh", self._path
                    )
                elif self._has_other_settings():
                    logger.info("%s was made with another model or options, and is kept but for --redo", self._path)
                return
            if is_edited:
                raise InvalidFile(
                    f"{self._path} holds edits, but was made from other pages, or for another language or --unit. "
                    "Name another output, or move this file away"
                )
        self._back_up("held other work, which")

    def check_languages(self) -> None:
        """Refuse a file that says it has other languages."""
        self.refresh()
        match self._notes.get("made_for"), self._new_notes.get("made_for"):
            case {"from": source, "to": target}, dict(wanted) if (source, target) != (wanted["from"], wanted["to"]):
                raise InvalidFile(f"{self._path} was made for other languages: {shown(source)} to {shown(target)}")

    def saved(self, sheet: Sheet) -> TranslatedPage | None:
        """The sheet's page as the file now has it."""
        self.refresh()
        page = self._pages.get(self._keys[sheet])
        if page is None or not page.is_finished:
            return None
        if not self._form.keeps_sources:
            _restore_sources(page, sheet)
        elif not _was_made_from(page, sheet):
            logger.warning("%s has changed since it was translated, but is kept in %s", sheet.title, self._path)
        return page

    def save(self, sheet: Sheet, page: TranslatedPage) -> None:
        """Write the whole file. Pages still to come hold their places, and those that lost their sheet come last."""
        self.refresh()
        self._pages[self._keys[sheet]] = page
        if self._has_other_settings():  # it is now the work of several, and no rerun should take it for outdated
            self._notes = {name: note for name, note in self._notes.items() if name != "settings"}
        self._write()

    def refresh(self) -> None:
        """Read the file, if it has changed."""
        text = self._read()
        if text != self._text:
            self._take(text)

    def _write(self) -> None:
        places = {key: page_for(sheet, unfinished=True) for sheet, key in self._keys.items()}
        self._pages = places | self._pages
        document = Document(list(self._pages.values()), self._notes)
        self._text = self._form.write(document)
        write_atomically(self._path, self._text)
        if not self._form.keeps_sources:
            write_atomically(record_of(self._path), as_json(document))

    def _back_up(self, reason: str) -> None:
        backups = (self._path.with_name(f"{self._path.name}.{number}.bak") for number in itertools.count(1))
        backup = next(path for path in backups if not path.exists())
        with naming_the_file(self._path):
            self._path.resolve().rename(backup)
        logger.warning("%s %s is now in %s", self._path, reason, backup.name)

    def _has_other_settings(self) -> bool:
        return self._notes.get("settings") not in (None, self._new_notes.get("settings"))

    def _read(self) -> str:
        with naming_the_file(self._path):
            return read_text(self._path, self._encoding) if self._path.exists() else ""

    def _take(self, text: str) -> None:
        with naming_the_file(self._path):
            document = self._form.read(text) if text.strip() else Document([], self._new_notes)
        pages = document.pages
        if len(self._keys) == 1 and not self._form.keeps_sources and pages:
            pages = [_as_one(pages)]  # a blank line in it is only a blank line
        record = record_of(self._path)
        if pages and not self._form.keeps_sources and record.exists():
            with naming_the_file(record):
                document = with_record(pages, from_json(read_text(record)))
            pages = document.pages
        self._pages = {}
        for number, page in enumerate(pages):
            key = self._key(number, page.notes.get("image"))
            self._pages[number if key in self._pages else key] = page
        self._text, self._notes = text, document.notes

    def _key(self, number: int, image: object) -> object:
        return image if self._by_name and isinstance(image, str) else number

    def _is_of_these_sheets(self) -> bool:
        if self._notes.get("made_for") not in (None, self._new_notes.get("made_for")):
            return False
        pairs = [(self._pages[key], sheet) for sheet, key in self._keys.items() if key in self._pages]
        if self._form.keeps_sources or "made_for" in self._notes:
            is_current = any(page.is_finished and _was_made_from(page, sheet) for page, sheet in pairs)
        else:  # a text file with no record
            is_current = all(sheet.source.stat().st_mtime <= self._path.stat().st_mtime for sheet in self._keys)
        if self._form.keeps_sources or not is_current:
            return is_current
        return all(sheet.picture or _restore_sources(page, sheet) or not page.entries for page, sheet in pairs)


def _as_one(pages: Sequence[TranslatedPage]) -> TranslatedPage:
    return TranslatedPage([entry for page in pages for entry in page.entries], pages[0].notes)


def _restore_sources(page: TranslatedPage, sheet: Sheet) -> bool:
    """A text file has no sources, but its polygons tell which lines or bubbles they were. False if none is known."""
    known = {}
    for block in group_into_blocks(sheet.page.regions):
        source = join_lines((region.text for region in block), None)
        outlines = [region.polygon for region in block]
        known[str(rectangle(*block_box(block)))] = Translation([], source, "", "", outlines)
    known |= {str(region.polygon): Translation([], region.text, "", "") for region in sheet.page.regions}
    restored = False
    for entry in page.entries:
        if original := known.get(str(entry.result.polygon)):
            entry.result = replace(entry.result, source=original.source, polygons=original.polygons)
            restored = True
    return restored


def _was_made_from(page: TranslatedPage, sheet: Sheet) -> bool:
    """A page from the first release has no checksum, so its letters are compared, however they were grouped."""
    if "input" in page.notes:
        with suppress(InvalidFile):  # an image that can no longer be read is reported when it is needed
            return page.notes["input"] == sheet.checksum
    if sheet.picture:
        return True
    return _letters(region.source for region in page.regions) == _letters(region.text for region in sheet.page.regions)


def _letters(texts: Iterable[str]) -> str:
    return "".join(sorted("".join(texts))).strip()

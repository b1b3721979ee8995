"""A chapter's translation on disk: all pages in one file, or a file for each."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from difflib import SequenceMatcher
from pathlib import Path

from ...errors import InvalidFile, InvalidRequest, shown
from ...files import decode, naming_the_file, read_text
from ...ocr.blocks import block_box, group_into_blocks, join_lines
from ...ocr.pages import rectangle
from ..segments import Segment, TranslatedPage
from ..store.formats import Document, OutputFormat, as_json, from_json, with_record
from ..store.store import back_up, content_of, finish_interrupted_write, record_of, write_file
from .reread import carry_over
from .source_pages import SourcePage

logger = logging.getLogger("exl_antislop")

_Pages = dict[object, TranslatedPage]  # by their images' names, or else by their numbers
Reader = Callable[[SourcePage], list[Segment]]  # a page's lines, untranslated


def unread_page(source: SourcePage) -> TranslatedPage:
    """A page that only holds its source's place."""
    name = {"image": source.page.image} if source.page.image else {}
    return TranslatedPage([], {**name, "unfinished": True}, source.title)


class PageFile:
    """One page of a folder."""

    def __init__(self, path: Path, source: SourcePage, form: OutputFormat, encoding: str | None, read: Reader) -> None:
        self.path = path
        self._source = source
        self._form = form
        self._encoding = encoding
        self._notes: Mapping[str, object] = {}
        self.data = content_of(path)
        self.pages = [unread_page(source)]
        if path.exists():
            with naming_the_file(path):
                self.pages = [self._page_in(self.data)]
            if form.keeps_sources and not _was_made_from(self.pages[0], source):
                self._follow_its_source(read)

    def _follow_its_source(self, read: Reader) -> None:
        """A page whose OCR result has changed is made again, but for the lines that a person may have worked on."""
        if page := _read_anew(self.pages[0], self._source, read):
            back_up(self.path, "was made from other text. Its old content")
            self.pages = [page]
            write_file(self)
        elif _may_hold_edits(self.pages[0]):
            advice = "Delete it to translate again"
            logger.warning("%s is kept, but %s now has other text. %s", self.path, self._source.path, advice)
        else:
            back_up(self.path, "was made from other text. Its old content")
            self.pages = [unread_page(self._source)]

    def reread(self, data: bytes) -> list[list[Segment]]:
        """Its one page's segments."""
        return [self._page_in(data).segments]

    def render(self) -> tuple[str, None] | None:
        """A text file has no statuses, so it holds only a finished page."""
        if not self._form.keeps_sources and not self.pages[0].is_finished:
            return None
        return self._form.write(Document(self.pages, self._notes)), None

    def _page_in(self, data: bytes) -> TranslatedPage:
        document = self._form.read(decode(data, self._encoding))
        if self._form.keeps_sources and len(document.pages) != 1:
            raise InvalidFile("this is not one translated page")
        self._notes = document.notes
        page = replace(_as_one(document.pages), title=self._source.title)
        if not self._form.keeps_sources:
            page.notes = {}
            _restore_source_texts(page, self._source)
        return page


class ChapterFile:
    """All pages in one file. Saved pages follow their images, and those that lost theirs come last."""

    def __init__(
        self,
        path: Path,
        sources: Sequence[SourcePage],
        form: OutputFormat,
        notes: Mapping[str, object],
        encoding: str | None,
    ) -> None:
        """`notes` head a new file: `made_for` has the languages and the unit, and `settings` a checksum of the rest."""
        self.path = path
        self._form = form
        self._new_notes = self._notes = notes
        self._encoding = encoding
        # Images' names tell pages apart best, since they stay when a page is inserted.
        names = {source.page.image for source in sources}
        self._by_name = form.keeps_sources and None not in names and len(names) == len(sources) > 1
        self._keys = {source: self._key(number, source.page.image) for number, source in enumerate(sources)}
        self._others: list[TranslatedPage] = []
        self._saved_as_read: set[TranslatedPage] = set()
        self.pages = list(map(unread_page, sources))
        finish_interrupted_write(path)
        self.data = content_of(path)

    def resume(self, remake_if_outdated: bool, read: Reader) -> None:
        """Take the saved pages, or start afresh if they are not these sources'. The old file is then kept as a backup.

        With `remake_if_outdated`, the same goes for a finished and unedited one from another model or glossary.
        """
        with naming_the_file(self.path):
            text = decode(self.data, self._encoding)
            saved = self._parse(self.data) if self._form.resembles(text) else None
        if saved is not None:
            is_edited = any(
                page.notes.get("retired") or any(segment.holds_edits for segment in page.segments)
                for page in saved.values()
            )
            may_go = remake_if_outdated and not is_edited and all(page.is_finished for page in saved.values())
            matched = match_saved_pages(saved, self._keys, read)
            is_made_alike = self._notes.get("made_for") in (None, self._new_notes.get("made_for"))
            for source, key in self._keys.items():
                if is_made_alike and key in matched:
                    matched[key] = _read_anew(matched[key], source, read) or matched[key]
            if is_made_alike and self._is_of_these_sources(matched) and not (may_go and self._has_other_settings()):
                self._take(matched)
                self._tell_of_its_notes()
                if matched != saved:
                    back_up(self.path, "was made from pages that have since changed. Its old content")
                    write_file(self)
                return
            if is_edited:
                raise InvalidFile(
                    f"{self.path} holds edits, but was made from other pages, or for another language or --unit. "
                    "Name another output, or move this file away"
                )
        if text.strip():
            back_up(self.path, "held other work, which")
            with naming_the_file(self.path):
                self.path.resolve().unlink()
            self._notes, self.data = self._new_notes, b""

    def resume_as_it_is(self) -> None:
        """Trust it to be of these pages, whose images may have been cleaned since, unless it has other languages."""
        with naming_the_file(self.path):
            self._take(self._parse(self.data) if self.data.strip() else {})
        match self._notes.get("made_for"), self._new_notes.get("made_for"):
            case {"from": source, "to": target}, dict(wanted) if (source, target) != (wanted["from"], wanted["to"]):
                raise InvalidFile(f"{self.path} was made for other languages: {shown(source)} to {shown(target)}")

    def reread(self, data: bytes) -> list[list[Segment]]:
        """The pages' own fields and comments are taken too."""
        saved = self._parse(data)
        segments = []
        for key, page in zip(self._keys.values(), self.pages, strict=True):
            theirs = saved.pop(key, TranslatedPage([], page.notes))
            if theirs.is_read or page in self._saved_as_read:  # else the job has read it since
                page.notes = theirs.notes
            segments.append(theirs.segments)
        self._others = list(saved.values())
        return segments

    def render(self) -> tuple[str, str | None]:
        """Pages that are still to be read hold their places."""
        if self._has_other_settings():  # it is now the work of several, and no rerun should take it for outdated
            self._notes = {name: note for name, note in self._notes.items() if name != "settings"}
        self._saved_as_read = {page for page in self.pages if page.is_read}
        document = Document([*self.pages, *self._others], self._notes)
        return self._form.write(document), None if self._form.keeps_sources else as_json(document)

    def _take(self, saved: _Pages) -> None:
        others = dict(saved)
        for number, (source, key) in enumerate(self._keys.items()):
            page = others.pop(key, None)
            if page is None:
                continue
            self.pages[number] = replace(page, title=source.title)
            if not self._form.keeps_sources:
                _restore_source_texts(self.pages[number], source)
            elif page.is_read and not _was_made_from(page, source):
                logger.warning("%s has changed since it was translated, but is kept in %s", source.title, self.path)
        self._others = list(others.values())
        self._saved_as_read = {page for page in self.pages if page.is_read}

    def _tell_of_its_notes(self) -> None:
        if "made_for" not in self._notes:
            logger.warning("%s is kept, but does not say for what language. Move it to start afresh", self.path)
        elif self._has_other_settings():
            logger.info("%s was made with another model or options. Only --redo replaces its lines", self.path)

    def _has_other_settings(self) -> bool:
        return self._notes.get("settings") not in (None, self._new_notes.get("settings"))

    def _parse(self, data: bytes) -> _Pages:
        document = self._form.read(decode(data, self._encoding))
        if len(self._keys) == 1 and not self._form.keeps_sources:
            document.pages = [_as_one(document.pages)]  # a blank line in it is only a blank line
        record = record_of(self.path)
        if not self._form.keeps_sources and record.exists():
            with naming_the_file(record):
                document = with_record(document.pages, from_json(read_text(record)))
        self._notes = document.notes
        pages: _Pages = {}
        for number, page in enumerate(document.pages):
            key = self._key(number, page.notes.get("image"))
            pages[number if key in pages else key] = page
        return pages

    def _key(self, number: int, image: object) -> object:
        return image if self._by_name and isinstance(image, str) else number

    def _is_of_these_sources(self, saved: _Pages) -> bool:
        pairs = [(saved[key], source) for source, key in self._keys.items() if key in saved]
        if self._form.keeps_sources or "made_for" in self._notes:
            is_current = any(page.is_read and _was_made_from(page, source) for page, source in pairs)
        else:  # a text file with no record
            is_current = all(source.path.stat().st_mtime <= self.path.stat().st_mtime for source in self._keys)
        if self._form.keeps_sources or not is_current:
            return is_current
        return all(source.picture or _restore_source_texts(page, source) or not page.segments for page, source in pairs)


def match_saved_pages(pages: _Pages, keys: Mapping[SourcePage, object], read: Reader) -> _Pages:
    """Each page under the key of the source that it was made from, where its `input` checksum tells.

    A page whose source has changed is dropped, so that it is made again. One that a person may have edited never is.
    """
    checksums = {key: _checksum(source) for source, key in keys.items()}
    loose = {key: page for key, page in pages.items() if _is_loose(page, key, checksums)}
    placed = {key: page for key, page in pages.items() if key not in loose}
    for source, key in keys.items():
        if key in placed and placed[key].is_read:
            continue
        for old_key, page in loose.items():
            if page.notes["input"] == checksums[key]:
                name = {"image": source.page.image} if source.page.image else {}
                placed[key] = replace(loose.pop(old_key), notes={**page.notes, **name})
                break
    sources = {key: source for source, key in keys.items()}
    for key, page in loose.items():
        may_come_back = isinstance(key, str) and key not in checksums  # its image is only missing
        if may_come_back or _may_hold_edits(page):
            is_anothers = key in placed or (
                isinstance(key, int) and key in sources and not _is_like(page, sources[key], read)
            )
            placed[("displaced", key) if is_anothers else key] = page
    return placed


def _read_anew(page: TranslatedPage, source: SourcePage, read: Reader) -> TranslatedPage | None:
    """An edited page whose source has changed, with its work on the new lines. None for any other page."""
    if not _may_hold_edits(page) or _was_made_from(page, source):
        return None
    try:
        carried = carry_over(page, read(source))
    except (InvalidFile, InvalidRequest) as error:
        logger.warning("%s: %s", source.title, error)
        return None
    if carried is None:
        return None
    for segment in carried.left_out:
        edit = shown(segment.result.translation)
        logger.warning("%s: your %s is left out, since its source is no longer there", source.title, edit)
    notes = {name: note for name, note in carried.page.notes.items() if name != "ocr"}
    return replace(carried.page, notes={**notes, **source.notes})


def _may_hold_edits(page: TranslatedPage) -> bool:
    return bool(page.notes.get("retired")) or any(segment.may_hold_edits for segment in page.segments)


def _is_like(page: TranslatedPage, source: SourcePage, read: Reader) -> bool:
    """Whether the source that now has a page's number may be that page, read anew."""
    with suppress(InvalidRequest):  # a page past a limit is reported when it is needed
        if source.picture or carry_over(page, read(source)):
            return True
    old, new = "".join(region.source for region in page.regions), "".join(region.text for region in source.page.regions)
    return SequenceMatcher(None, old[:1000], new[:1000], autojunk=False).ratio() >= 0.6


def _is_loose(page: TranslatedPage, key: object, checksums: Mapping[object, str | None]) -> bool:
    if not isinstance(page.notes.get("input"), str):
        return False
    return key not in checksums or checksums[key] not in (None, page.notes["input"])


def _checksum(source: SourcePage) -> str | None:
    try:
        return source.checksum
    except InvalidFile:  # it is reported when it is needed
        return None


def _as_one(pages: Sequence[TranslatedPage]) -> TranslatedPage:
    return TranslatedPage([segment for page in pages for segment in page.segments], pages[0].notes)


def _restore_source_texts(page: TranslatedPage, source: SourcePage) -> bool:
    """A text file has no sources, but its polygons tell which lines or bubbles they were. False if none is known."""
    known: dict[str, dict[str, object]] = {}
    for block in group_into_blocks(source.page.regions):
        text = join_lines((region.text for region in block), None)
        known[str(rectangle(*block_box(block)))] = {"source": text, "polygons": [region.polygon for region in block]}
    known |= {str(region.polygon): {"source": region.text} for region in source.page.regions}
    originals = [known.get(str(segment.result.polygon)) for segment in page.segments]
    page.segments = [
        segment.with_fields(**original) if original and not segment.result.source else segment
        for segment, original in zip(page.segments, originals, strict=True)
    ]
    return any(originals)


def _was_made_from(page: TranslatedPage, source: SourcePage) -> bool:
    """A page from the first release has no checksum, so its letters are compared, however they were grouped."""
    if "input" in page.notes:
        with suppress(InvalidFile):  # an image that can no longer be read is reported when it is needed
            return page.notes["input"] == source.checksum
    if source.picture:
        return True
    return _letters(region.source for region in page.regions) == _letters(region.text for region in source.page.regions)


def _letters(texts: Iterable[str]) -> str:
    return "".join(sorted("".join(texts))).strip()

"""Translated pages as JSON or as text-and-polygon lines, and back."""

import json
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self

from ..errors import InvalidFile, shown
from ..files import parse_edited_json, to_json
from ..ocr.formats.polygon_lines import polygon_on, text_and_polygon_lines
from ..ocr.pages import Translation, translation_fields, translation_from

VERSION = 1  # readers pass over fields that they do not know, so an optional one needs no new version
# With these, a region holds a model's text that is not fit to be shown. Other faults leave the source in its place.
BROKEN_STATUSES = ("truncated", "length", "markup", "redo")


def checksum(content: str | bytes) -> str:
    """Eight hexadecimal digits that change when the content does."""
    if isinstance(content, str):
        content = content.encode("utf-8", "surrogatepass")
    return f"{zlib.crc32(content):08x}"


class Entry:
    """A region as its file holds it. The fields are written back as they were read, with any that a person added.

    The field `checksum` is of the source and the translation as the model left them, which tells an edit from its work.
    """

    def __init__(self, fields: Mapping[str, object]) -> None:
        self.fields = fields
        self.result = translation_from(fields)
        source_sum, _, translation_sum = str(fields.get("checksum", "")).partition("-")
        if translation_sum:
            self.is_edited = translation_sum != checksum(self.result.translation)
            self.is_the_models = not self.is_edited
        else:  # from the first release or another program, so only an untranslated line is known not to be a person's
            self.is_edited = False
            self.is_the_models = self.result.translation == self.result.source
        self.has_new_source = bool(translation_sum) and source_sum != checksum(self.result.source)
        if self.is_edited and self.result.status != "redo":
            self.result = replace(self.result, status="edited")

    @classmethod
    def of(cls, result: Translation, terms: Sequence[str] = (), old: Mapping[str, object] | None = None) -> Self:
        """A model's result, and the glossary's terms that it was offered. It may take the place of `old` fields."""
        fields = {**(old or {}), **translation_fields(result), "terms": list(terms)}
        fields["checksum"] = f"{checksum(result.source)}-{checksum(result.translation)}"
        if not terms:
            del fields["terms"]
        return cls(fields)


@dataclass
class TranslatedPage:
    """A page's entries. `notes` are its other fields: `image`, `input` (a checksum of it) and `unfinished`."""

    entries: list[Entry]
    notes: Mapping[str, object] = field(default_factory=dict)

    @property
    def regions(self) -> list[Translation]:
        """Its results."""
        return [entry.result for entry in self.entries]

    @property
    def is_finished(self) -> bool:
        """Whether it was translated. If not, it only holds a page's place."""
        return bool(self.entries) or not self.notes.get("unfinished")


@dataclass
class Document:
    """A file's pages. `notes` are its other fields, such as `made_for`."""

    pages: list[TranslatedPage]
    notes: Mapping[str, object] = field(default_factory=dict)


def as_json(document: Document) -> str:
    """A region a line, so that the file is easy to edit and to compare."""
    written = []
    for page in document.pages:
        regions = ",".join(f"\n    {to_json(entry.fields)}" for entry in page.entries)
        written.append(f'\n  {{{_members(page.notes)}"regions": [{regions}\n  ]}}')
    return f'{{"version": {VERSION}, {_members(document.notes)}"pages": [{",".join(written)}\n]}}\n'


def _members(notes: Mapping[str, object]) -> str:
    return "".join(f"{to_json(name)}: {to_json(value)}, " for name, value in notes.items())


def from_json(text: str) -> Document:
    """A saved file, with the user's edits."""
    match parse_edited_json(text):
        case {"version": 1, "pages": list(pages), **notes}:
            return Document(list(map(_page_from, pages)), {str(name): note for name, note in notes.items()})
        case {"version": version} if version != VERSION:
            raise InvalidFile(f"it has format version {shown(version)}, and this release reads version {VERSION}")
    raise InvalidFile("this is not a translation")


def _page_from(value: object) -> TranslatedPage:
    match value:
        case {"regions": list(regions), **notes} if all(isinstance(item, dict) for item in regions):
            return TranslatedPage(list(map(Entry, regions)), {str(name): note for name, note in notes.items()})
    raise InvalidFile(f"expected a translated page, got {shown(value)}")


def as_text(document: Document) -> str:
    """Each translation, then its polygon. A blank line separates pages."""
    written = []
    for page in document.pages:
        lines = []
        for region in page.regions:
            lines += [" ".join(region.translation.splitlines()), json.dumps(region.polygon)]
        written.append("".join(f"{line}\n" for line in lines))
    return "\n".join(written)


def from_text(text: str) -> Document:
    """A saved text file, which records neither sources nor statuses. An empty page counts as unfinished."""
    pairs = iter(text_and_polygon_lines(text))
    pages = [TranslatedPage([], {"unfinished": True})]
    lines = text.rstrip().split("\n")
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        if polygon := polygon_on(line):
            fields = {"polygon": polygon, "source": "", "translation": next(pairs).text, "status": "ok"}
            pages[-1].entries.append(Entry(fields))
        elif not line.strip() and following and polygon_on(following):
            continue  # an empty translation
        elif not line.strip():
            pages.append(TranslatedPage([], {"unfinished": True}))
    return Document(pages)


def record_of(path: Path) -> Path:
    """The hidden file beside an output that holds what its format has no place for, such as statuses."""
    return path.with_name(f".{path.name}.record")


def with_record(pages: Sequence[TranslatedPage], record: Document) -> Document:
    """A text file's pages, with the sources, statuses and checksums that they had when it was written."""
    restored = list(pages)
    for number, (page, recorded) in enumerate(zip(pages, record.pages, strict=False)):
        unused = list(recorded.entries)
        entries = []
        for entry in page.entries:
            known = next((other for other in unused if other.result.polygon == entry.result.polygon), None)
            if known is None:
                entries.append(entry)
                continue
            unused.remove(known)
            if known.result.translation.split() != entry.result.translation.split():
                known = Entry({**known.fields, "translation": entry.result.translation})
            entries.append(known)
        if len(unused) < len(recorded.entries):
            restored[number] = TranslatedPage(entries, recorded.notes)
    return Document(restored, record.notes)


class OutputFormat(NamedTuple):
    """How pages are written and read again. `resembles` tells a broken edit from some other file."""

    suffix: str
    write: Callable[[Document], str]
    read: Callable[[str], Document]
    resembles: Callable[[str], bool]
    keeps_sources: bool


OUTPUT_FORMATS = {
    "json": OutputFormat(".json", as_json, from_json, lambda text: "version" in text and "pages" in text, True),
    "text": OutputFormat(".txt", as_text, from_text, lambda text: any(map(polygon_on, text.split("\n"))), False),
}

"""Translated pages as JSON or as text-and-polygon lines, and back."""

import json
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..errors import InvalidFile, shown
from ..files import parse_edited_json, to_json
from ..ocr.formats.polygon_lines import polygon_on, text_and_polygon_lines
from ..ocr.pages import Translation, translation_fields, translation_from

VERSION = 1


class TranslatedPage(NamedTuple):
    """A page's results, and its image's name if the OCR file gave one."""

    regions: list[Translation]
    image: str | None = None


def as_json(pages: Sequence[TranslatedPage]) -> str:
    """A region a line, so that the file is easy to edit and to compare."""
    written = []
    for page in pages:
        regions = ",".join(f"\n    {to_json(translation_fields(region))}" for region in page.regions)
        image = f'"image": {to_json(page.image)}, ' if page.image else ""
        written.append(f'\n  {{{image}"regions": [{regions}\n  ]}}')
    return f'{{"version": {VERSION}, "pages": [{",".join(written)}\n]}}\n'


def as_text(pages: Sequence[TranslatedPage]) -> str:
    """Each translation, then its polygon. A blank line separates pages."""
    written = []
    for page in pages:
        lines = []
        for region in page.regions:
            lines += [" ".join(region.translation.splitlines()), json.dumps(region.polygon)]
        written.append("".join(f"{line}\n" for line in lines))
    return "\n".join(written)


def from_json(text: str) -> list[Translation]:
    """The regions of a saved file, with the user's edits."""
    match parse_edited_json(text):
        case {"version": 1, "pages": [{"regions": list(regions)}]} if all(isinstance(item, dict) for item in regions):
            return [translation_from(region) for region in regions]
        case {"version": version} if version != VERSION:
            raise InvalidFile(f"it has format version {shown(version)}, and this release reads version {VERSION}")
    raise InvalidFile("this is not a translated page")


def from_text(text: str) -> list[Translation]:
    """The regions of a saved text file, which records neither sources nor statuses."""
    return [Translation(polygon_on(line) or [], "", words, "ok") for words, line in text_and_polygon_lines(text)]


class OutputFormat(NamedTuple):
    """How pages are written, and how a saved page is read again."""

    suffix: str
    write: Callable[[Sequence[TranslatedPage]], str]
    read: Callable[[str], list[Translation]]
    keeps_sources: bool


OUTPUT_FORMATS = {
    "json": OutputFormat(".json", as_json, from_json, keeps_sources=True),
    "text": OutputFormat(".txt", as_text, from_text, keeps_sources=False),
}

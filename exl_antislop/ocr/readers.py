"""Reads an OCR file, and tells its format from its content."""

from ..errors import InvalidFile, InvalidRequest, shown
from ..files import PathLike, naming_the_file, parse_json, read_text
from . import lines
from .literals import parse_printed
from .pages import Page
from .records import pages_in

_FORMATS = (
    "text and polygon lines, PaddleOCR, PPOCRLabel, EasyOCR, RapidOCR, mokuro, ICDAR, Tesseract TSV or Google Vision"
)


def read_ocr(path: PathLike) -> list[Page]:
    """The pages of an OCR file in any format of docs/translate.md."""
    with naming_the_file(path):
        return parse_ocr(read_text(path))


def parse_ocr(text: str) -> list[Page]:
    """The pages in an OCR file's text."""
    if not text.strip():
        return [Page([])]
    try:
        value = parse_json(text, trailing_commas=True)
    except InvalidRequest as error:
        return _parse_other(text, error)
    return pages_in(value)


def _parse_other(text: str, as_json: InvalidRequest) -> list[Page]:
    readers = (lines.read_text_and_polygons, lines.read_tesseract, lines.read_icdar, lines.read_labels)
    for reader in readers:
        if (pages := reader(text)) is not None:
            return pages
    if not text.lstrip().startswith(("[", "(", "{", "None", "\x1b")):
        opening = text.strip().partition("\n")[0]
        raise InvalidFile(f"no known OCR format: found text that starts {shown(opening)}. Expected {_FORMATS}")
    try:
        values = parse_printed(text)
    except InvalidFile as as_python:
        raise InvalidFile(f"{as_json}; and not printed Python output: {as_python}") from None
    return pages_in(values)

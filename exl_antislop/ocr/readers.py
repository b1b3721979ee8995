"""Reads an OCR file, and tells its format from its content. A new format is a reader, and an entry in a table here."""

from collections.abc import Callable

from ..errors import AntislopError, InvalidFile, InvalidRequest, shown
from ..files import Readable, naming_the_file, parse_edited_json, read_text
from .formats import google_vision, icdar, markup, mokuro, paddle, polygon_lines, records, tesseract
from .pages import Page
from .printed import parse_printed, starts_like_printed

# Readers are tried in order, and return None for what is not theirs. These take a file's text:
TEXT_FORMATS: dict[str, Callable[[str], list[Page] | None]] = {
    "text and polygon lines": polygon_lines.read_polygon_lines,
    "Tesseract TSV": tesseract.read_tesseract,
    "hOCR": markup.read_hocr,
    "ALTO": markup.read_alto,
    "ICDAR": icdar.read_icdar,
    "PPOCRLabel": paddle.read_labels,
}
# These take a value, which came from JSON or from printed Python output:
VALUE_FORMATS: dict[str, Callable[[object], list[Page] | None]] = {
    "PaddleOCR 3": paddle.read_paddle_3,
    "mokuro": mokuro.read_mokuro,
    "Google Vision": google_vision.read_google_vision,
    "PaddleOCR 2, EasyOCR, RapidOCR": records.read_records,
}
# The keys under which services and scripts put a result.
_WRAPPERS = ("res", "prunedResult", "result", "ocrResults", "responses", "regions")


def read_ocr(path: Readable, *, encoding: str | None = None) -> list[Page]:
    """The pages of an OCR file in any format of docs/translate.md. `encoding` is for a file that is not UTF-8."""
    with naming_the_file(path):
        return parse_ocr(read_text(path, encoding))


def parse_ocr(text: str) -> list[Page]:
    """The pages in an OCR file's text."""
    if not text.strip():
        return [Page([])]
    try:
        value = parse_edited_json(text)
    except InvalidRequest as json_error:
        for read in TEXT_FORMATS.values():
            pages = read(text)
            if pages is not None:
                return pages
        value = _printed_values(text, json_error)
    try:
        return _pages_in(value)
    except AntislopError:
        raise
    except (LookupError, TypeError, AttributeError, ValueError, OverflowError) as error:
        # This is why a reader of values need not check each part that it takes.
        raise InvalidFile(f"it looks like an OCR result, but a part is missing or misshapen ({error!r})") from None


def _printed_values(text: str, json_error: InvalidRequest) -> list[object]:
    if not starts_like_printed(text):
        opening = text.strip().partition("\n")[0]
        known = ", ".join((*TEXT_FORMATS, *VALUE_FORMATS))
        raise InvalidFile(f"no known OCR format: found text that starts {shown(opening)}. These are known: {known}")
    try:
        return parse_printed(text)
    except InvalidFile as python_error:
        raise InvalidFile(f"{json_error}; and not printed Python output: {python_error}") from None


def _pages_in(value: object) -> list[Page]:
    """Look through lists of pages and through wrappers, down to what a reader knows."""
    if value is None or value == []:
        return [Page([])]
    for read in VALUE_FORMATS.values():
        pages = read(value)
        if pages is not None:
            return pages
    if isinstance(value, list) and all(item is None or isinstance(item, (list, dict)) for item in value):
        return [page for item in value for page in _pages_in(item)]
    if isinstance(value, dict):
        for key in _WRAPPERS:
            if key in value:
                return _pages_in(value[key])
        raise InvalidFile(f"no known OCR format: found an object with the keys {shown(list(value))}")
    raise InvalidFile(f"no known OCR format: found {shown(value)} where text and polygons were expected")

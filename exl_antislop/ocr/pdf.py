"""A PDF's pages as images. A scan's own JPEG is taken as it is, and any other page is rendered."""

import io
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from .. import limits
from ..errors import InvalidFile, first_line, import_extra
from .pictures import Picture, encode_png

_PDFIUM = threading.Lock()  # it may be in use on only one thread, even for different documents
_DRAWN_SIDE = 1400  # pixels on the shorter side of a page that is no scan
_SIDES = (800, 4000)  # and the range for one that has a scan under its text
_RENDERED_QUALITY = 95


def pages_of_pdf(source: Path | bytes) -> list[Picture]:
    """Pages are numbered from 0001. One whose artwork is a JPEG is a JPEG, and the others are PNGs."""
    with _document(source) as document:
        limits.check("pages", len(document), limits.ARCHIVE_FILES)
        suffixes = [".jpg" if _is_jpeg(_artwork(page)) else ".png" for page in document]
    return [Picture(f"{index + 1:04}{end}", partial(_read_page, source, index)) for index, end in enumerate(suffixes)]


@contextmanager
def _document(source: Path | bytes) -> Iterator[Any]:
    pdfium = import_extra("pypdfium2", "ocr")
    try:
        with _PDFIUM, pdfium.PdfDocument(source) as document:
            yield document
    except (pdfium.PdfiumError, UnicodeError) as error:
        raise InvalidFile(f"this PDF is damaged, or has a password ({first_line(error)})") from None


def _artwork(page: Any) -> Any:
    """The image that covers most of a page, if one does."""
    for image in page.get_objects([import_extra("pypdfium2.raw", "ocr").FPDF_PAGEOBJ_IMAGE]):
        left, bottom, right, top = image.get_bounds()
        if (right - left) * (top - bottom) > math.prod(page.get_size()) / 2:
            return image
    return None


def _is_jpeg(image: Any) -> bool:
    return image is not None and "DCTDecode" in image.get_filters()


def _is_only_a_scan(page: Any, image: Any) -> bool:
    """Whether the page looks just as its JPEG does: nothing is added, turned, cropped or recoloured."""
    raw = import_extra("pypdfium2.raw", "ocr")
    matrix = image.get_matrix()
    return bool(
        len(list(page.get_objects())) == 1
        and page.get_rotation() == matrix.b == matrix.c == 0
        and min(matrix.a, matrix.d) > 0
        and all(abs(ours - its) < 2 for ours, its in zip(page.get_bbox(), image.get_bounds(), strict=True))
        and image.get_metadata().colorspace in (raw.FPDF_COLORSPACE_DEVICEGRAY, raw.FPDF_COLORSPACE_DEVICERGB)
    )


def _read_page(source: Path | bytes, index: int) -> bytes:
    with _document(source) as document:
        page = document[index]
        image = _artwork(page)
        is_jpeg = _is_jpeg(image)
        if is_jpeg and _is_only_a_scan(page, image):
            return bytes(image.get_data(decode_simple=True))
        side = _DRAWN_SIDE
        if image is not None:
            limits.check("pixels", math.prod(image.get_px_size()), limits.IMAGE_PIXELS)
            side = min(max(min(image.get_px_size()), _SIDES[0]), _SIDES[1])
        scale = (side - 0.01) / max(min(page.get_size()), 1)  # PDFium rounds up
        limits.check("pixels", round(math.prod(page.get_size()) * scale**2), limits.IMAGE_PIXELS)
        rendered = page.render(scale).to_pil().convert("RGB")
    if not is_jpeg:
        return encode_png(rendered)
    buffer = io.BytesIO()
    rendered.save(buffer, "JPEG", quality=_RENDERED_QUALITY)
    return buffer.getvalue()

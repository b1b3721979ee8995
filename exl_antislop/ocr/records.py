"""Pages from parsed OCR results: PaddleOCR, EasyOCR, RapidOCR, mokuro and Google Vision."""

import logging
from typing import Any

from ..errors import AntislopError, InvalidFile, shown
from ..files import parse_json
from .pages import Page, Region, bounds, is_polygon, rectangle, region_of

logger = logging.getLogger("exl_antislop")

_RECORD_KEYS = (("text", "polygon"), ("text", "boxes"), ("txt", "box"), ("transcription", "points"))
_WRAPPERS = ("res", "prunedResult", "result", "ocrResults", "responses", "regions")
_PLACEHOLDERS = ("TEMPORARY", "待识别", "###")
_LINE_ENDS = ("EOL_SURE_SPACE", "LINE_BREAK", "HYPHEN", 3, 4, 5)
_SPACES = ("SPACE", "SURE_SPACE", 1, 2)


def pages_in(value: Any) -> list[Page]:
    """The pages in a parsed result, whichever tool made it."""
    try:
        return _pages(value)
    except AntislopError:
        raise
    except (LookupError, TypeError, AttributeError, ValueError, OverflowError) as error:
        raise InvalidFile(f"it looks like an OCR result, but a part is missing or misshapen ({error!r})") from None


def _pages(value: Any) -> list[Page]:
    match value:
        case None | []:
            return [Page([])]
        case list() if any(map(_parts, value)):
            return [Page(regions_in(value))]
        case list() if all(item is None or isinstance(item, (list, dict)) for item in value):
            return [page for item in value for page in _pages(item)]
        case {"rec_texts": _, "rec_polys": _}:
            return [_paddle_3(value)]
        case {"blocks": _, "img_width": _}:
            return [_mokuro(value)]
        case {"pages": [] | [{"blocks": _, "img_width": _}, *_]}:
            return [_mokuro(page) for page in value["pages"]]
        case {"fullTextAnnotation": _} | {"textAnnotations": _}:
            return _google_vision(value)
        case {"error": {"message": message}}:
            raise InvalidFile(f"the OCR service reported an error: {shown(message)}")
        case dict() if _parts(value):
            return [Page(regions_in([value]))]
        case dict() if not value:  # Google Vision's answer for an image with no text
            return [Page([])]
        case dict() if wrapper := next((key for key in _WRAPPERS if key in value), None):
            return _pages(value[wrapper])
        case dict():
            raise InvalidFile(f"no known OCR format: found an object with the keys {shown(list(value))}")
    raise InvalidFile(f"no known OCR format: found {shown(value)} where text and polygons were expected")


def regions_in(records: list[Any]) -> list[Region]:
    """Regions from a list in which every item is one."""
    regions = []
    for number, record in enumerate(records, 1):
        parts = _parts(record)
        if parts is None:
            raise InvalidFile(f"record {number} is not a text with a polygon: {shown(record)}")
        is_label = isinstance(record, dict) and "transcription" in record
        if not (is_label and parts[0] in _PLACEHOLDERS):
            regions.append(region_of(*parts))
    return regions


def _parts(record: Any) -> tuple[Any, Any] | None:
    match record:
        case [polygon, [str(text), *_]] | [polygon, str(text), *_] if is_polygon(polygon):
            return text, polygon
        case dict():
            return next(((record[text], record[box]) for text, box in _RECORD_KEYS if {text, box} <= set(record)), None)
        case str() if record.startswith("{"):  # EasyOCR's JSON mode
            return _parts(parse_json(record))
    return None


def _paired(texts: Any, polygons: Any, block: int | None = None) -> list[Region]:
    if not isinstance(texts, list) or len(texts) != len(polygons):
        raise InvalidFile(f"the texts {shown(texts)} do not pair up with {len(polygons)} polygons")
    return [region_of(text, polygon, block) for text, polygon in zip(texts, polygons, strict=True)]


def _named(regions: list[Region], image: Any) -> Page:
    return Page(regions, image if isinstance(image, str) and image else None)


def _paddle_3(result: dict[str, Any]) -> Page:
    preprocessing = result.get("doc_preprocessor_res") or {}
    if preprocessing.get("model_settings", {}).get("use_doc_unwarping"):
        logger.warning("This result was made with use_doc_unwarping, so its polygons do not fit the original image")
    return _named(_paired(result["rec_texts"], result["rec_polys"]), result.get("input_path"))


def _mokuro(page: dict[str, Any]) -> Page:
    blocks = [_paired(block["lines"], block["lines_coords"], index) for index, block in enumerate(page["blocks"])]
    return _named([region for block in blocks for region in block], page.get("img_path"))


def _google_vision(response: dict[str, Any]) -> list[Page]:
    if "fullTextAnnotation" not in response:  # entry 0 is the whole page, and the rest are words
        words = response["textAnnotations"][1:]
        return [Page([region_of(word["description"], _vertices(word["boundingPoly"])) for word in words])]
    pages = []
    for page in response["fullTextAnnotation"].get("pages", [{}]):
        paragraphs = [paragraph for block in page.get("blocks", []) for paragraph in block.get("paragraphs", [])]
        pages.append(Page([line for paragraph in paragraphs for line in _google_lines(paragraph["words"], page)]))
    return pages


def _google_lines(words: list[dict[str, Any]], page: dict[str, Any]) -> list[Region]:
    lines, text, outlines = [], "", []
    for word in words:
        outlines.append(region_of("", _vertices(word["boundingBox"], page)).polygon)
        ending = None
        for symbol in word["symbols"]:
            found = symbol.get("property", {}).get("detectedBreak", {})
            ending = found.get("type", found.get("type_"))
            text += symbol["text"] + (" " if ending in _SPACES else "-" if ending in ("HYPHEN", 4) else "")
        if ending in _LINE_ENDS or word is words[-1]:
            lines.append(region_of(text.strip(), rectangle(*bounds(*outlines))))
            text, outlines = "", []
    return lines


def _vertices(outline: dict[str, Any], page: dict[str, Any] | None = None) -> list[list[float]]:
    """Google leaves out a coordinate that is zero, and gives PDF pages' as fractions."""
    if page and not outline.get("vertices"):
        points = outline["normalizedVertices"]
        return [[float(p.get("x", 0)) * page["width"], float(p.get("y", 0)) * page["height"]] for p in points]
    return [[point.get("x", 0), point.get("y", 0)] for point in outline["vertices"]]

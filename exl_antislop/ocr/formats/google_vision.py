"""Google Vision's responses, from its REST API or its Python client."""

from typing import Any

from ...errors import InvalidFile, shown
from ..pages import Page, Polygon, Region, bounds, checked_polygon, rectangle, region_of

Message = dict[str, Any]

# The client library may write a kind of break as its number.
_SPACES = ("SPACE", "SURE_SPACE", 1, 2)
_HYPHENS = ("HYPHEN", 4)
_LINE_ENDS = ("EOL_SURE_SPACE", "LINE_BREAK", 3, 5, *_HYPHENS)


def read_google_vision(value: object) -> list[Page] | None:
    """Lines where the response has them, and else words."""
    match value:
        case {"fullTextAnnotation": annotation}:
            return [_page(page) for page in annotation.get("pages", [{}])]
        case {"textAnnotations": annotations}:
            words = annotations[1:]  # the first is the whole page
            return [Page([region_of(word["description"], _vertices(word["boundingPoly"])) for word in words])]
        case {"error": {"message": message}}:
            raise InvalidFile(f"the OCR service reported an error: {shown(message)}")
        case dict() if not value:  # an image with no text
            return [Page([])]
    return None


def _page(page: Message) -> Page:
    regions = []
    for block in page.get("blocks", []):
        for paragraph in block.get("paragraphs", []):
            regions += _lines(paragraph["words"], page)
    return Page(regions)


def _lines(words: list[Message], page: Message) -> list[Region]:
    lines = []
    text = ""
    outlines = []
    for word in words:
        outlines.append(checked_polygon(_vertices(word["boundingBox"], page)))
        ending = None
        for symbol in word["symbols"]:
            detected = symbol.get("property", {}).get("detectedBreak", {})
            ending = detected.get("type", detected.get("type_"))
            text += symbol["text"]
            if ending in _SPACES:
                text += " "
            elif ending in _HYPHENS:
                text += "-"
        if ending in _LINE_ENDS or word is words[-1]:
            lines.append(region_of(text.strip(), rectangle(*bounds(*outlines))))
            text, outlines = "", []
    return lines


def _vertices(outline: Message, page: Message | None = None) -> Polygon:
    """Google leaves out a coordinate that is zero, and gives a PDF page's as fractions of its size."""
    if page and not outline.get("vertices"):
        return [
            [float(point.get("x", 0)) * page["width"], float(point.get("y", 0)) * page["height"]]
            for point in outline["normalizedVertices"]
        ]
    return [[point.get("x", 0), point.get("y", 0)] for point in outline["vertices"]]

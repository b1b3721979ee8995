"""What several readers share."""

import logging
import re
import statistics
from collections.abc import Sequence

from ...errors import InvalidFile, shown
from ...files import numbered_lines
from ..pages import Page, Region, region_of

logger = logging.getLogger("exl_antislop")

_NOISE = 30  # per cent of confidence
NUMBER = r"-?\d{1,9}(?:\.\d+)?"


def number_in(cell: str) -> float:
    """A whole number stays whole, so that a polygon comes back as it was written."""
    return float(cell) if "." in cell else int(cell)


def is_noise(text: str, confidences: Sequence[float]) -> bool:
    """Whether a line's words are so unsure, in per cent, that it is a misread drawing. If so, that is reported."""
    known = [confidence for confidence in confidences if confidence >= 0]
    if not known or statistics.fmean(known) >= _NOISE:
        return False
    logger.warning("%s was read with a confidence of %.0f%%, so it is left out", shown(text), statistics.fmean(known))
    return True


def lines_shaped_like(shape: re.Pattern[str], text: str, expected: str) -> list[re.Match[str]] | None:
    """None unless the first line has this shape, and then every line must."""
    rows = []
    for number, line in numbered_lines(text):
        row = shape.fullmatch(line)
        if row:
            rows.append(row)
        elif rows:
            raise InvalidFile(f"line {number}: expected {expected}, got {shown(line)}")
        else:
            return None
    return rows or None


def paired_regions(texts: object, polygons: list[object], block: int | None = None) -> list[Region]:
    """Regions from a list of texts and a list of their polygons."""
    if not isinstance(texts, list) or len(texts) != len(polygons):
        raise InvalidFile(f"the texts {shown(texts)} do not pair up with {len(polygons)} polygons")
    return [region_of(text, polygon, block) for text, polygon in zip(texts, polygons, strict=True)]


def page_of(regions: list[Region], image: object) -> Page:
    """A page, with its image's name if that is one."""
    return Page(regions, image if isinstance(image, str) and image else None)

"""A line of text, then a line with its polygon."""

import json
import re
from typing import NamedTuple

from ...errors import InvalidFile, shown
from ...files import Line, numbered_lines
from ..pages import Page, Polygon, is_polygon, region_of

_MARKER = re.compile(r"::[A-Z ]+ TEXT:*")
_ONLY_NUMBERS_IN_BRACKETS = re.compile(r"\s*[\[(]\s*[\[(][-+\d\s.,eE()\[\]]+")


class TextAndPolygon(NamedTuple):
    """A text, and the line below it, exactly as written."""

    text: str
    polygon_line: str


def read_polygon_lines(text: str) -> list[Page] | None:
    """One page. A polygon with a comma after it is a part of printed output instead."""
    opening = [line.text for line in numbered_lines(text) if not _MARKER.fullmatch(line.text.strip())][:2]
    if not any(map(polygon_on, opening)) or opening[-1].rstrip().endswith(","):
        return None
    return [Page([region_of(pair.text, polygon_on(pair.polygon_line)) for pair in text_and_polygon_lines(text)])]


def polygon_on(line: str) -> Polygon | None:
    """The polygon that a line holds, if it holds nothing else."""
    if not _ONLY_NUMBERS_IN_BRACKETS.fullmatch(line):
        return None
    try:
        value = json.loads(line.strip().rstrip(",").replace("(", "[").replace(")", "]"))
    except (ValueError, RecursionError):
        return None
    return value if is_polygon(value) else None


def text_and_polygon_lines(text: str) -> list[TextAndPolygon]:
    """Each text with its polygon's line. A polygon with no text before it has an empty one."""
    pairs = []
    waiting: Line | None = None
    for line in numbered_lines(text):
        if polygon_on(line.text):
            pairs.append(TextAndPolygon(waiting.text.strip() if waiting else "", line.text.strip()))
            waiting = None
        elif waiting:
            expected = f"the polygon of {shown(waiting.text)}"
            raise InvalidFile(f"line {line.number}: expected {expected}, got {shown(line.text)}")
        elif not _MARKER.fullmatch(line.text.strip()):
            waiting = line
    if waiting:
        raise InvalidFile(f"line {waiting.number}: {shown(waiting.text)} has no polygon after it")
    return pairs

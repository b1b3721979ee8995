"""ICDAR 2015: eight coordinates and the text, which may hold commas."""

import re

from ..pages import Page, region_of
from .parts import NUMBER, lines_shaped_like, number_in

_ROW = re.compile(rf"(?P<corners>(?:\s*{NUMBER}\s*,){{8}})(?P<text>.*)")
_ILLEGIBLE = "###"


def read_icdar(text: str) -> list[Page] | None:
    """One page."""
    rows = lines_shaped_like(_ROW, text, "eight coordinates and a text")
    if rows is None:
        return None
    regions = []
    for row in rows:
        numbers = [number_in(cell) for cell in row["corners"].split(",")[:8]]
        if row["text"].strip() != _ILLEGIBLE:
            regions.append(region_of(row["text"].strip(), [numbers[index : index + 2] for index in range(0, 8, 2)]))
    return [Page(regions)]

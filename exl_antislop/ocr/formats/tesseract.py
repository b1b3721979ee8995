"""Tesseract's TSV. It does not escape quotes, so a CSV reader would lose rows."""

import re
from collections import defaultdict
from typing import NamedTuple

from ...errors import InvalidFile, shown
from ...files import Line, numbered_lines
from ..blocks import join_text
from ..pages import Page, Polygon, rectangle, region_of
from .parts import NUMBER, is_noise, number_in

_FIRST_LINE = re.compile(r"level\tpage_num\t|1\t\d+\t0\t0\t0\t0\t")
_LINE_LEVEL, _WORD_LEVEL = 4, 5


class _Place(NamedTuple):
    page: float
    block: float
    paragraph: float
    line: float


class _Row(NamedTuple):
    level: float
    place: _Place
    outline: Polygon
    word: str
    confidence: float  # below 0 if there is none


def read_tesseract(text: str) -> list[Page] | None:
    """A region for each line, with its words joined."""
    lines = numbered_lines(text)
    if not lines or not _FIRST_LINE.match(lines[0].text):
        return None
    pages: dict[float, dict[_Place, Polygon]] = {}
    words: defaultdict[_Place, list[_Row]] = defaultdict(list)
    for line in lines:
        if line.text.partition("\t")[0] == "level":
            continue
        row = _row(line)
        outlines = pages.setdefault(row.place.page, {})
        if row.level in (_LINE_LEVEL, _WORD_LEVEL):  # a line's own row gives its box; without one, its first word does
            outlines.setdefault(row.place, row.outline)
        if row.level == _WORD_LEVEL:
            words[row.place].append(row)
    result = []
    for outlines in pages.values():
        result.append(Page([]))
        for place, outline in outlines.items():
            read = join_text(row.word for row in words[place])
            if read and not is_noise(read, [row.confidence for row in words[place]]):
                result[-1].regions.append(region_of(read, outline))
    return result or [Page([])]


def _row(line: Line) -> _Row:
    cells = [*line.text.split("\t"), ""]  # an editor may have trimmed an empty last cell
    if len(cells) < 12 or not all(re.fullmatch(NUMBER, cell.strip()) for cell in cells[:10]):
        raise InvalidFile(f"line {line.number}: expected Tesseract's 12 columns, got {shown(line.text)}")
    level, page, block, paragraph, line_number, _, left, top, width, height = map(number_in, cells[:10])
    outline = rectangle(left, top, left + width, top + height)
    confidence = cells[10].strip().replace(",", ".")
    place = _Place(page, block, paragraph, line_number)
    return _Row(level, place, outline, cells[11], float(confidence) if re.fullmatch(NUMBER, confidence) else -1)

"""Pages from the line-based formats. Each reader returns None if the text is not in its format."""

import json
import re
from collections import defaultdict

from ..errors import InvalidFile, shown
from ..files import numbered_lines, parse_json
from .blocks import join_text
from .pages import Page, Polygon, is_polygon, rectangle, region_of
from .records import regions_in

_NUMBER = r"-?\d{1,9}(?:\.\d+)?"
_ICDAR = re.compile(rf"((?:\s*{_NUMBER}\s*,){{8}})(.*)")
_LABEL = re.compile(r"([^\t]+)\t\s*(\[\s*(?:\{.*)?\])\s*")
_MARKER = re.compile(r"::[A-Z ]+ TEXT:*")
_TESSERACT_COLUMNS = 12


def polygon_on(line: str) -> Polygon | None:
    """The polygon that a line holds, if it holds nothing else."""
    if not re.fullmatch(r"\s*[\[(]\s*[\[(][-+\d\s.,eE()\[\]]+", line):
        return None
    try:
        value = json.loads(line.strip().rstrip(",").replace("(", "[").replace(")", "]"))
    except (ValueError, RecursionError):
        return None
    return value if is_polygon(value) else None


def text_and_polygon_lines(text: str) -> list[tuple[str, str]]:
    """Each text with its polygon's line, exactly as written. A polygon with no text before it has an empty one."""
    pairs: list[tuple[str, str]] = []
    waiting: tuple[int, str] | None = None
    for number, line in numbered_lines(text):
        if polygon_on(line):
            pairs.append((waiting[1].strip() if waiting else "", line.strip()))
            waiting = None
        elif waiting:
            raise InvalidFile(f"line {number}: expected the polygon of {shown(waiting[1])}, got {shown(line)}")
        elif not _MARKER.fullmatch(line.strip()):
            waiting = number, line
    if waiting:
        raise InvalidFile(f"line {waiting[0]}: {shown(waiting[1])} has no polygon after it")
    return pairs


def read_text_and_polygons(text: str) -> list[Page] | None:
    """A line of text, then a line with its polygon."""
    opening = [line for _, line in numbered_lines(text) if not _MARKER.fullmatch(line.strip())][:2]
    if not any(map(polygon_on, opening)) or opening[-1].rstrip().endswith(","):
        return None
    return [Page([region_of(words, polygon_on(line)) for words, line in text_and_polygon_lines(text)])]


def read_icdar(text: str) -> list[Page] | None:
    """Eight coordinates and the text, which may hold commas."""
    rows = _all_matching(_ICDAR, text, "eight coordinates and a text")
    if rows is None:
        return None
    regions = []
    for row in rows:
        numbers = [_number(cell) for cell in row[1].split(",")[:8]]
        if row[2].strip() != "###":
            regions.append(region_of(row[2].strip(), [numbers[index : index + 2] for index in range(0, 8, 2)]))
    return [Page(regions)]


def read_labels(text: str) -> list[Page] | None:
    """PPOCRLabel: an image's path, a tab, and its regions."""
    rows = _all_matching(_LABEL, text, "a path, a tab and a JSON list")
    return None if rows is None else [Page(regions_in(parse_json(row[2])), row[1].strip()) for row in rows]


def read_tesseract(text: str) -> list[Page] | None:
    """Tesseract's TSV. It does not escape quotes, so a CSV reader would lose rows."""
    lines = numbered_lines(text)
    if not lines or not re.match(r"level\tpage_num\t|1\t\d+\t0\t0\t0\t0\t", lines[0][1]):
        return None
    outlines: dict[int, dict[tuple[float, ...], Polygon]] = {}
    words: defaultdict[tuple[float, ...], list[str]] = defaultdict(list)
    for number, line in lines:
        cells = [*line.split("\t"), ""]
        if cells[0] == "level":
            continue
        if len(cells) < _TESSERACT_COLUMNS or not all(re.fullmatch(_NUMBER, cell.strip()) for cell in cells[:10]):
            raise InvalidFile(f"line {number}: expected Tesseract's 12 columns, got {shown(line)}")
        level, *place, _, left, top, width, height = map(_number, cells[:10])
        page = outlines.setdefault(int(place[0]), {})
        if level in (4, 5):  # a line's own row gives its box; without one, its first word must do
            page.setdefault(tuple(place), rectangle(left, top, left + width, top + height))
        if level == 5:
            words[tuple(place)].append(cells[11])
    pages = [[region_of(join_text(words[line]), box) for line, box in page.items()] for page in outlines.values()]
    return [Page([region for region in regions if region.text]) for regions in pages or [[]]]


def _all_matching(shape: re.Pattern[str], text: str, expected: str) -> list[re.Match[str]] | None:
    """If the first line has this shape, every line must."""
    rows = []
    for number, line in numbered_lines(text):
        if row := shape.fullmatch(line):
            rows.append(row)
        elif rows:
            raise InvalidFile(f"line {number}: expected {expected}, got {shown(line)}")
        else:
            return None
    return rows or None


def _number(cell: str) -> float:
    return float(cell) if "." in cell else int(cell)

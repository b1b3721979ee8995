"""Groups lines into blocks, such as speech bubbles, and puts both in reading order."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import regex

from ..text.characters import UNSPACED_CHARACTER
from .pages import Box, Region, bounds

_NO_SPACE_BESIDE = regex.compile(rf"{UNSPACED_CHARACTER}|[\u3000-\u303f\uff00-\uffef]")
_LINE_GAP = 0.9  # in line thicknesses
_SIZE_RATIO = 2.0


class _Line(NamedTuple):
    region: Region
    box: Box
    vertical: bool | None  # None for a lone character, which may belong to a row or a column


def group_into_blocks(regions: Sequence[Region]) -> list[list[Region]]:
    """Every region in exactly one block. Vertical text reads from right to left, within blocks and between them."""
    blocks = [_in_reading_order(lines) for lines in _clusters([_line(region) for region in regions])]
    leftward = 2 * sum(map(_is_vertical, blocks)) > len(blocks)
    boxes = [bounds(*(line.region.polygon for line in block)) for block in blocks]
    return [[line.region for line in blocks[index]] for index in _by_bands(boxes, leftward)]


def join_text(pieces: Iterable[str]) -> str:
    """Join lines or words, with a space only where the script uses one."""
    text = ""
    for piece in filter(None, map(str.strip, pieces)):
        tight = not text or _NO_SPACE_BESIDE.match(text[-1]) or _NO_SPACE_BESIDE.match(piece[0])
        text += piece if tight else " " + piece
    return text


def _line(region: Region) -> _Line:
    left, top, right, bottom = box = bounds(region.polygon)
    width, height = right - left, bottom - top
    tall = height > 1.3 * width and (len(region.text) > 1 or height > 2.5 * width)
    if tall and (_NO_SPACE_BESIDE.search(region.text) or len(region.text) > 2):
        return _Line(region, box, True)
    return _Line(region, box, False if width > 1.3 * height else None)


def _clusters(lines: list[_Line]) -> list[list[_Line]]:
    leaders = list(range(len(lines)))

    def leader(index: int) -> int:
        while leaders[index] != index:
            leaders[index] = leaders[leaders[index]]
            index = leaders[index]
        return index

    order = sorted(range(len(lines)), key=lambda index: lines[index].box[1])
    for rank, upper in enumerate(order):
        _, top, _, bottom = lines[upper].box
        for lower in order[rank + 1 : rank + 200]:
            if lines[lower].box[1] > bottom + _SIZE_RATIO * (bottom - top):
                break
            if _adjoin(lines[upper], lines[lower]):
                leaders[leader(lower)] = leader(upper)
    groups: defaultdict[object, list[_Line]] = defaultdict(list)
    for index, line in enumerate(lines):
        groups[leader(index) if line.region.block is None else ("given", line.region.block)].append(line)
    return list(groups.values())


def _adjoin(first: _Line, second: _Line) -> bool:
    directions = {first.vertical, second.vertical} - {None}
    if len(directions) > 1 or first.region.block is not None or second.region.block is not None:
        return False
    a, b = (_upright(line.box, True in directions) for line in (first, second))
    thin, thick = sorted((a[3] - a[1], b[3] - b[1]))
    along, across = min(a[2], b[2]) - max(a[0], b[0]), min(a[3], b[3]) - max(a[1], b[1])
    stacked = along > 0 and -across < _LINE_GAP * thin
    in_one_line = across > thin / 2 and -along < _LINE_GAP * thin
    return thick <= _SIZE_RATIO * thin and (stacked or in_one_line)


def _upright(box: Box, vertical: bool) -> Box:
    """The box on a page turned so that its text reads like English."""
    left, top, right, bottom = box
    return (top, -right, bottom, -left) if vertical else box


def _is_vertical(lines: list[_Line]) -> bool:
    return sum(line.vertical is True for line in lines) > sum(line.vertical is False for line in lines)


def _in_reading_order(lines: list[_Line]) -> list[_Line]:
    if lines[0].region.block is not None:
        return lines
    vertical = _is_vertical(lines)
    return [lines[index] for index in _by_bands([_upright(line.box, vertical) for line in lines], leftward=False)]


def _by_bands(boxes: list[Box], leftward: bool) -> list[int]:
    """Indices from top to bottom, and across wherever boxes stand side by side."""
    bands: list[list[int]] = []
    for index in sorted(range(len(boxes)), key=lambda index: boxes[index][1]):
        _, top, _, bottom = boxes[index]
        _, band_top, _, band_bottom = boxes[bands[-1][0]] if bands else boxes[index]
        if bands and min(bottom, band_bottom) - top > min(bottom - top, band_bottom - band_top) / 2:
            bands[-1].append(index)
        else:
            bands.append([index])
    return [i for band in bands for i in sorted(band, key=lambda i: -boxes[i][2] if leftward else boxes[i][0])]

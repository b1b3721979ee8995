"""Groups lines into blocks, such as speech bubbles, and puts both in reading order."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import regex

from ..text.characters import UNSPACED_CHARACTER
from .pages import Box, Region, bounds

_NO_SPACE_BESIDE = regex.compile(rf"{UNSPACED_CHARACTER}|[\u3000-\u303f\uff00-\uffef]")
_LINE_GAP = 0.9  # in line thicknesses
_SIZE_RATIO = 2.0  # lines whose thicknesses differ by more are not one block
_NEIGHBOURS = 200  # how many lines below it each line is compared with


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
        if text and not _NO_SPACE_BESIDE.match(text[-1]) and not _NO_SPACE_BESIDE.match(piece[0]):
            text += " "
        text += piece
    return text


def _line(region: Region) -> _Line:
    box = bounds(region.polygon)
    is_tall = box.height > 1.3 * box.width and (len(region.text) > 1 or box.height > 2.5 * box.width)
    if is_tall and (_NO_SPACE_BESIDE.search(region.text) or len(region.text) > 2):
        return _Line(region, box, vertical=True)
    if box.width > 1.3 * box.height:
        return _Line(region, box, vertical=False)
    return _Line(region, box, vertical=None)


def _clusters(lines: list[_Line]) -> list[list[_Line]]:
    """Lines that adjoin, directly or through others, by union-find. A block that the OCR tool gave is kept."""
    leaders = list(range(len(lines)))

    def leader(index: int) -> int:
        while leaders[index] != index:
            leaders[index] = leaders[leaders[index]]
            index = leaders[index]
        return index

    downwards = sorted(range(len(lines)), key=lambda index: lines[index].box.top)
    for rank, upper in enumerate(downwards):
        box = lines[upper].box
        for lower in downwards[rank + 1 : rank + _NEIGHBOURS]:
            if lines[lower].box.top > box.bottom + _SIZE_RATIO * box.height:
                break
            if _adjoin(lines[upper], lines[lower]):
                leaders[leader(lower)] = leader(upper)
    groups: defaultdict[tuple[str, int], list[_Line]] = defaultdict(list)
    for index, line in enumerate(lines):
        if line.region.block is None:
            groups["found", leader(index)].append(line)
        else:
            groups["given", line.region.block].append(line)
    return list(groups.values())


def _adjoin(first: _Line, second: _Line) -> bool:
    directions = {first.vertical, second.vertical} - {None}
    if len(directions) > 1 or first.region.block is not None or second.region.block is not None:
        return False
    vertical = True in directions
    one, other = _upright(first.box, vertical), _upright(second.box, vertical)
    thin, thick = sorted((one.height, other.height))
    # An overlap below zero is a gap.
    overlap_along = min(one.right, other.right) - max(one.left, other.left)
    overlap_across = min(one.bottom, other.bottom) - max(one.top, other.top)
    stacked = overlap_along > 0 and -overlap_across < _LINE_GAP * thin
    in_one_line = overlap_across > thin / 2 and -overlap_along < _LINE_GAP * thin
    return thick <= _SIZE_RATIO * thin and (stacked or in_one_line)


def _upright(box: Box, vertical: bool) -> Box:
    """The box on a page turned so that its text reads like English."""
    if vertical:
        return Box(left=box.top, top=-box.right, right=box.bottom, bottom=-box.left)
    return box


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
    for index in sorted(range(len(boxes)), key=lambda index: boxes[index].top):
        if bands and _side_by_side(boxes[bands[-1][0]], boxes[index]):
            bands[-1].append(index)
        else:
            bands.append([index])

    def across(index: int) -> float:
        return -boxes[index].right if leftward else boxes[index].left

    return [index for band in bands for index in sorted(band, key=across)]


def _side_by_side(upper: Box, lower: Box) -> bool:
    return min(upper.bottom, lower.bottom) - lower.top > min(upper.height, lower.height) / 2

"""What a page's drawing says about its text: where bubbles' edges and panels' gutters run."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from .order import reading_order
from .pages import Box

_CONTRAST = 70  # grey levels between paper and a stroke
_WIDEST_GAP = 0.6  # between a bubble's lines, in the thicknesses of RapidOCR's padded boxes
_WORKING_WIDTH = 600  # gutters are looked for at this size
_PAPER = 200  # lighter than this is a gutter's colour
_STRIP_SHAPE = 3  # an image this many times as tall as wide is a webtoon, which reads straight down
_SLOPES = sorted(np.arange(-0.3, 0.301, 0.0125), key=abs)
_MOST_IN_GUTTER = 0.3  # the share of a gutter that bubbles and figures may cover
_LEAST_BORDER = 0.6  # the share of it that must have a panel's edge on each side
_TIERS_FIRST = 0.15  # a gutter between columns must be this much clearer, as it is beside a panel two tiers tall
_BORDER_REACH = 4  # pixels from the gutter to that edge


def are_parted(grey: np.ndarray, first: Box, second: Box) -> bool:
    """Whether two lines have a wide gap between them, or a stroke such as the edge of two touching bubbles."""
    gap_x = max(first.left, second.left) - min(first.right, second.right)
    gap_y = max(first.top, second.top) - min(first.bottom, second.bottom)
    if gap_y > gap_x:
        return are_parted(grey.T, _transposed(first), _transposed(second))
    thickness = min(first.width, first.height, second.width, second.height)
    if gap_x < thickness / 8:
        return False
    if gap_x > _WIDEST_GAP * thickness and min(first.height, second.height) > 1.5 * thickness:
        return True
    left, right = sorted((first, second))
    middle = (max(left.top, right.top) + min(left.bottom, right.bottom)) / 2
    reach = max(-gap_y / 2, thickness)
    rows = slice(max(round(middle - reach), 0), round(middle + reach))
    window = grey[rows, max(round(left.right - thickness / 2), 0) : round(right.left + thickness / 2)]
    if not window.size:
        return False
    strokes = np.abs(window - np.median(window)) > _CONTRAST
    _, _, stats, _ = cv2.connectedComponentsWithStats(np.ascontiguousarray(strokes, dtype=np.uint8))
    return bool((stats[1:, cv2.CC_STAT_HEIGHT] >= 0.7 * len(window)).any())


def _transposed(box: Box) -> Box:
    return Box(box.top, box.left, box.bottom, box.right)


class _Part(NamedTuple):
    """A part of the page, and the indices of the blocks in it."""

    area: Box
    members: list[int]


class _Gutter(NamedTuple):
    clarity: float  # the share of its length that has a panel's edge on each side
    row: int


class _Cut(NamedTuple):
    sides: list[_Part]
    clarity: float


def order_by_panels(grey: np.ndarray, boxes: Sequence[Box], leftward: bool) -> list[int]:
    """The boxes' indices, panel after panel. The page is cut along its gutters, into tiers first."""
    if grey.shape[0] > _STRIP_SHAPE * grey.shape[1]:
        return reading_order(boxes, leftward)
    scale = min(1.0, _WORKING_WIDTH / min(grey.shape))
    ink = (cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA) < _PAPER).astype(np.uint8)
    scaled = [Box(*(scale * side for side in box)) for box in boxes]
    order = []
    waiting = [_Part(Box(0, 0, ink.shape[1], ink.shape[0]), list(range(len(boxes))))]
    while waiting:
        part = waiting.pop()
        halves = _halves(ink, scaled, part, leftward) if len(part.members) > 1 else []
        if halves:
            waiting += reversed(halves)
        else:
            order += [part.members[index] for index in reading_order([boxes[i] for i in part.members], leftward)]
    return order


def _halves(ink: np.ndarray, boxes: list[Box], part: _Part, leftward: bool) -> list[_Part]:
    """The two sides of a gutter in reading order, or nothing if this is one panel."""
    tiers = _cut_across(ink, boxes, part)
    if tiers.clarity >= 1 - _TIERS_FIRST:
        return tiers.sides
    columns = _cut_across(ink.T, list(map(_transposed, boxes)), _Part(_transposed(part.area), part.members))
    if tiers.clarity >= columns.clarity - _TIERS_FIRST:
        return tiers.sides
    sides = [_Part(_transposed(side.area), side.members) for side in columns.sides]
    return sides[::-1] if leftward else sides


def _cut_across(ink: np.ndarray, boxes: list[Box], part: _Part) -> _Cut:
    """The parts above and below a gutter, level or slanted, that crosses this part."""
    left, top, right, bottom = map(round, part.area)
    x, y, width, height = cv2.boundingRect(np.ascontiguousarray(ink[top:bottom, left:right]))  # without the margins
    if min(width, height) < 10 * _BORDER_REACH:
        return _Cut([], 0)
    left, top = left + x, top + y
    window = np.ascontiguousarray(ink[top : top + height, left : left + width])
    for slope in _SLOPES:
        shear = np.array([[1, 0, 0], [-slope, 1, slope * width / 2]])
        gutters = _gutters(cv2.warpAffine(window, shear, (width, height), flags=cv2.INTER_NEAREST))
        if not gutters:
            continue
        clarity, row = max(gutters)
        above = _Part(part.area._replace(bottom=top + row), [])
        below = _Part(part.area._replace(top=top + row), [])
        for index in part.members:
            centre_x, centre_y = boxes[index].centre
            side = above if centre_y < top + row + slope * (centre_x - left - width / 2) else below
            side.members.append(index)
        return _Cut([above, below], clarity)
    return _Cut([], 0)


def _gutters(ink: np.ndarray) -> list[_Gutter]:
    """The narrow bands of nearly clear rows that have a long edge on both sides."""
    covered = ink.mean(axis=1)
    # Opening leaves lines, and takes away a screentone's dots.
    lines = cv2.morphologyEx(cv2.dilate(ink, np.ones((2, 1), np.uint8)), cv2.MORPH_OPEN, np.ones((1, 15), np.uint8))
    edged = lines.mean(axis=1)
    changes = np.flatnonzero(np.diff(covered <= _MOST_IN_GUTTER, prepend=False, append=False))
    gutters = []
    for start, end in changes.reshape(-1, 2).tolist():
        before, after = edged[max(start - _BORDER_REACH, 0) : start], edged[end : end + _BORDER_REACH]
        edge = min(before.max(initial=0), after.max(initial=0))
        if edge >= _LEAST_BORDER and 2 <= end - start <= _WORKING_WIDTH / 15:
            gutters.append(_Gutter(edge, (start + end) // 2))
    return gutters

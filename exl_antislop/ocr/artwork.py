"""What a page's drawing says about its text: where bubbles' edges and panels' gutters run."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from .order import reading_order
from .pages import Box

_CONTRAST = 70  # grey levels between paper and a stroke
_WORKING_WIDTH = 600  # gutters are looked for at this size
_PAPER = 200  # lighter than this is a gutter's colour
_STRIP_SHAPE = 3  # an image this many times as tall as wide is a webtoon, which reads straight down
_SLOPES = sorted(np.arange(-0.2, 0.201, 0.0125), key=abs)
_MOST_IN_GUTTER = 0.3  # the share of a gutter that bubbles and figures may cover
_LEAST_BORDER = 0.6  # the share of it that must have a panel's edge on each side
_BORDER_REACH = 4  # pixels from the gutter to that edge


def stroke_between(grey: np.ndarray, first: Box, second: Box) -> bool:
    """Whether a stroke, such as the edge of two touching bubbles, runs all along the gap between two lines."""
    gap_x = max(first.left, second.left) - min(first.right, second.right)
    gap_y = max(first.top, second.top) - min(first.bottom, second.bottom)
    if gap_y > gap_x:
        return stroke_between(grey.T, _transposed(first), _transposed(second))
    thickness = min(first.width, first.height, second.width, second.height)
    if gap_x < thickness / 8:
        return False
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
    if tiers := _cut_across(ink, boxes, part):
        return tiers
    columns = _cut_across(ink.T, list(map(_transposed, boxes)), _Part(_transposed(part.area), part.members))
    columns = [_Part(_transposed(column.area), column.members) for column in columns]
    return columns[::-1] if leftward else columns


def _cut_across(ink: np.ndarray, boxes: list[Box], part: _Part) -> list[_Part]:
    """The parts above and below the clearest gutter, level or slanted, that crosses all of this part."""
    left, top, right, bottom = map(round, part.area)
    x, y, width, height = cv2.boundingRect(np.ascontiguousarray(ink[top:bottom, left:right]))  # without the margins
    if min(width, height) < 10 * _BORDER_REACH:
        return []
    left, top = left + x, top + y
    window = np.ascontiguousarray(ink[top : top + height, left : left + width])
    for slope in _SLOPES:
        shear = np.array([[1, 0, 0], [-slope, 1, slope * width / 2]])
        row = _gutter_row(cv2.warpAffine(window, shear, (width, height), flags=cv2.INTER_NEAREST))
        if row is None:
            continue
        above, below = [], []
        for index in part.members:
            centre_x, centre_y = boxes[index].centre
            if centre_y < top + row + slope * (centre_x - left - width / 2):
                above.append(index)
            else:
                below.append(index)
        return [_Part(part.area._replace(bottom=top + row), above), _Part(part.area._replace(top=top + row), below)]
    return []


def _gutter_row(ink: np.ndarray) -> int | None:
    """The middle of the clearest narrow band of rows that has a long edge on both sides."""
    covered = ink.mean(axis=1)
    edged = cv2.dilate(ink, np.ones((3, 1), np.uint8)).mean(axis=1) >= _LEAST_BORDER
    changes = np.flatnonzero(np.diff(covered <= _MOST_IN_GUTTER, prepend=False, append=False))
    gutters = []
    for start, end in changes.reshape(-1, 2).tolist():
        has_edges = edged[max(start - _BORDER_REACH, 0) : start].any() and edged[end : end + _BORDER_REACH].any()
        if has_edges and 2 <= end - start <= _WORKING_WIDTH / 15:
            gutters.append((covered[start:end].min(), (start + end) // 2))
    return min(gutters)[1] if gutters else None

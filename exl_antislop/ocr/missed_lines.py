"""A second look at the ink beside the lines that were found. The detector misses columns, and runs others together."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from .engines import Line, LineReader
from .pages import Box, bounds, rectangle

_SURE = 0.8
_INK = 150  # darker than this, on a light page
# In thicknesses of the nearest line, whose box is padded:
_LETTER = 0.72
_REACH = 1.5
_MOST_LINES = 40  # new ones on a page; more are a texture


class _Candidate(NamedTuple):
    """A box that may hold a line, and the line that it would lengthen."""

    box: Box
    vertical: bool
    replaces: Line | None


def with_missed_lines(image: Image.Image, lines: Sequence[Line], reader: LineReader) -> list[Line]:
    """The lines, with those that the ink shows to be missing or cut short read afresh."""
    sure = [line for line in lines if line.confidence >= _SURE and reader.letters.search(line.text)]
    unsure = [line for line in lines if line not in sure]
    if not lines:
        return []
    result = list(lines)
    for box, vertical, old in list(_candidates(np.asarray(image.convert("L")), sure, unsure, reader))[:_MOST_LINES]:
        (new,) = reader.read(image, [rectangle(*map(round, box))], vertical)
        is_longer = old is None or (old in result and len(new.text) > len(old.text))
        if new.confidence >= _SURE and reader.letters.search(new.text) and is_longer:
            covered = [line for line in unsure if max(line.box.overlap(box), box.overlap(line.box)) > 0.5]
            result = [line for line in result if line is not old and line not in covered] + [new]
    return result


def _candidates(grey: np.ndarray, sure: list[Line], unsure: list[Line], reader: LineReader) -> Iterator[_Candidate]:
    long_lines = [line.box for line in sure if len(line.text) > 2]
    usual = np.median([min(box.width, box.height) for box in long_lines]) if long_lines else min(grey.shape) / 32
    columns = sum(box.height > box.width for box in long_lines)
    page_is_vertical = reader.is_east_asian and 2 * columns >= len(long_lines)

    read = np.zeros(grey.shape, np.uint8)
    for line in sure:
        cv2.fillPoly(read, [np.array(line.polygon, np.int32)], 1)
    _, labels, stats, centres = cv2.connectedComponentsWithStats((grey < _INK).astype(np.uint8))
    x, y = np.rint(np.nan_to_num(centres)).astype(int).T
    is_free = (read[y, x] == 0) & (stats[:, cv2.CC_STAT_AREA] > 2)
    is_free[0] = False
    for line in (*sure, *unsure):
        box = line.box
        has_shape = line in sure and len(line.text) > 1
        thickness = min(box.width, box.height) if has_shape else float(usual)
        vertical = box.height > box.width if has_shape else page_is_vertical
        near = Box(*np.add(box, _REACH * thickness * np.array([-1, -1, 1, 1])))
        is_letter = is_free & (stats[:, 2:4].max(axis=1) < 1.2 * thickness)
        seeds = is_letter & (near.left < x) & (x < near.right) & (near.top < y) & (y < near.bottom)
        if not seeds.any():
            continue
        for members in _clusters(stats, is_letter, seeds, thickness):
            if _stands_clear(labels, stats, read, members):
                is_free[members] = False
                for found in _lines_of(stats[members], thickness, vertical):
                    yield _joined(found, sure, vertical)


def _clusters(stats: np.ndarray, is_letter: np.ndarray, seeds: np.ndarray, thickness: float) -> Iterator[np.ndarray]:
    """The marks that lie close together, starting from these."""
    indices = np.flatnonzero(is_letter)
    start, end = stats[indices, :2], stats[indices, :2] + stats[indices, 2:4]
    is_waiting = np.ones(len(indices), bool)
    is_large = stats[indices, 2:4].max(axis=1) > 0.3 * thickness  # a screentone's dots start nothing
    for seed in np.flatnonzero(seeds[indices] & is_large):
        if not is_waiting[seed]:
            continue
        members, is_waiting[seed] = [int(seed)], False
        for member in members:
            gaps = np.maximum(start - end[member], start[member] - end).max(axis=1)
            found = np.flatnonzero(is_waiting & (gaps < 0.5 * thickness))
            is_waiting[found] = False
            members += found.tolist()
            if len(members) > 300:
                break
        else:
            yield indices[members]


def _stands_clear(labels: np.ndarray, stats: np.ndarray, read: np.ndarray, members: np.ndarray) -> bool:
    """Whether no drawing runs between these marks."""
    left, top, right, bottom = map(int, _around(stats[members]))
    window = labels[top:bottom, left:right]
    others = (window > 0) & ~np.isin(window, members) & (read[top:bottom, left:right] == 0)
    return bool(others.sum() < 0.3 * stats[members, cv2.CC_STAT_AREA].sum())


def _around(marks: np.ndarray) -> Box:
    return Box(*marks[:, :2].min(axis=0).tolist(), *(marks[:, :2] + marks[:, 2:4]).max(axis=0).tolist())


def _lines_of(marks: np.ndarray, thickness: float, vertical: bool) -> Iterator[Box]:
    """Marks that share a column, or a row, in a box that is padded as the detector's are."""
    across = 0 if vertical else 1
    groups: list[list[np.ndarray]] = []
    end = 0
    for mark in marks[np.argsort(marks[:, across])]:
        start, stop = mark[across], mark[across] + mark[across + 2]
        if not groups or (start >= end and stop - groups[-1][0][across] > 1.2 * _LETTER * thickness):
            groups.append([])
        groups[-1].append(mark)
        end = max(end, stop)
    for group in groups:
        box = _around(np.array(group))
        pad = 0.16 * (box.width if vertical else box.height) + 1
        if max(box.width, box.height) > 0.3 * thickness:
            yield Box(box.left - pad, box.top - pad, box.right + pad, box.bottom + pad)


def _joined(box: Box, sure: list[Line], vertical: bool) -> _Candidate:
    """With the line that it continues, if there is one."""
    for line in sure:
        old = line.box
        reach = min(old.width, old.height) / 2
        if vertical:
            continues = old.left < box.centre[0] < old.right and max(old.top - box.bottom, box.top - old.bottom) < reach
        else:
            continues = old.top < box.centre[1] < old.bottom and max(old.left - box.right, box.left - old.right) < reach
        if continues:
            return _Candidate(bounds(rectangle(*box), line.polygon), vertical, line)
    return _Candidate(box, vertical, None)

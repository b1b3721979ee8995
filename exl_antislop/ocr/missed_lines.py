"""A second look at the ink beside the lines that were found. The detector misses columns, and runs others together."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from .engines import LOOKS_LIKE_A_DRAWING, Line, LineReader
from .pages import Box, bounds, rectangle

_SURE = 0.8
_INK = 150  # darker than this, on a light page
# In thicknesses of the nearest line, whose box is padded:
_LETTER = 0.72
_REACH = 1.5
_SIZES = (0.4, 1.2)  # across a line; what is thinner is furigana, or punctuation

_DENSITIES = (0.08, 0.6)  # of ink in the box around letters
_MOST_LINES = 40  # new ones on a page; more are a texture
_MOST_MARKS = 300
_PAPER = 200


class _Candidate(NamedTuple):
    """A box that may hold a line, and the line that it would lengthen."""

    box: Box
    vertical: bool
    replaces: Line | None


def with_missed_lines(image: Image.Image, lines: Sequence[Line], reader: LineReader) -> list[Line]:
    """The lines, with those that the ink shows to be missing or cut short read afresh."""
    sure = [line for line in lines if line.confidence >= _SURE and len(reader.letters.findall(line.text)) > 1]
    unsure = [line for line in lines if line not in sure]
    result = list(lines)

    def has_letters(line: Line) -> bool:
        return bool(reader.letters.search(line.text))

    for box, vertical, old in list(_candidates(np.asarray(image.convert("L")), sure, unsure, reader))[:_MOST_LINES]:
        (new,) = reader.read(image, [rectangle(*map(round, box))], vertical)
        covered = [line for line in result if max(line.box.overlap(box), box.overlap(line.box)) > 0.5]
        replaced = [line for line in covered if line is old or line in unsure]
        is_better = all(
            len(new.text) > len(line.text) for line in covered if line.confidence >= _SURE and has_letters(line)
        )
        if new.confidence >= _SURE and has_letters(new) and is_better and not LOOKS_LIKE_A_DRAWING.fullmatch(new.text):
            result = [line for line in result if line not in replaced] + [new]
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
    spans = stats[:, 2:4].max(axis=1)
    places = [(line.box, line in sure) for line in (*sure, *unsure)]
    for box, has_shape in places + [(box, False) for box in _marks_in_bubbles(grey, float(usual))]:
        thickness = min(box.width, box.height) if has_shape else float(usual)
        vertical = box.height > box.width if has_shape else page_is_vertical
        near = Box(*np.add(box, _REACH * thickness * np.array([-1, -1, 1, 1])))
        is_letter = is_free & (spans < 1.2 * thickness)
        seeds = is_letter & (near.left < x) & (x < near.right) & (near.top < y) & (y < near.bottom)
        if not seeds.any():
            continue
        for members in _clusters(stats, is_letter, seeds, thickness):
            if _stands_clear(labels, stats, read, members):
                is_free[members] = False
                for found in _lines_of(stats[members], thickness, vertical):
                    candidate = _joined(found, sure, vertical)
                    if _crossed(labels, spans, candidate) < 1.2 * thickness:  # else an outline runs through it
                        yield candidate


def _crossed(labels: np.ndarray, spans: np.ndarray, candidate: _Candidate) -> int:
    """The span of the largest mark on a line's middle."""
    left, top, right, bottom = (max(round(side), 0) for side in candidate.box)
    window = labels[top:bottom, left:right] if candidate.vertical else labels[top:bottom, left:right].T
    middle = window[3:-3, window.shape[1] // 2]
    return int(spans[middle[middle > 0]].max(initial=0))


def _marks_in_bubbles(grey: np.ndarray, thickness: float) -> Iterator[Box]:
    """The box around the marks in each round, closed patch of paper."""
    contours, tree = cv2.findContours((grey > _PAPER).view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    if not contours:
        return
    parents = tree[0, :, 3]
    counts = np.bincount(parents[parents >= 0], minlength=len(contours))
    for index in np.flatnonzero((counts > 0) & (counts < _MOST_MARKS)).tolist():
        area = cv2.contourArea(contours[index])
        if 2 < area / thickness**2 < 100 and area > 0.8 * cv2.contourArea(cv2.convexHull(contours[index])):
            holes = np.concatenate([contours[hole] for hole in np.flatnonzero(parents == index).tolist()])
            x, y, width, height = cv2.boundingRect(holes)
            yield Box(x, y, x + width, y + height)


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
            if len(members) > _MOST_MARKS:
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
        size = (box.width if vertical else box.height) / thickness
        density = sum(mark[cv2.CC_STAT_AREA] for mark in group) / (box.width * box.height)
        if _SIZES[0] < size < _SIZES[1] and _DENSITIES[0] < density < _DENSITIES[1]:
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

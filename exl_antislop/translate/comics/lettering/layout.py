"""Fits a paragraph into an area of any shape: centred lines, as large as they can be."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ....ocr.pages import Box, Polygon, rectangle
from .wrapping import Paragraph

LEADING = 1.12  # from one line to the next, as a multiple of the font's size
COLUMN_LEADING = 1.25
_WORTH_OF_HYPHENATED = 0.66  # hyphens must buy type half as large again
_WORTH_OFF_CENTRE = 0.93
_SHIFTS = ((0, 0), (-1, 0), (1, 0), (0, -1), (0, 1))  # other centres to try, in steps


class TextArea(NamedTuple):
    """Where lettering may go: a mask whose corner is at `left` and `top` on the page, and its centre in the mask."""

    mask: np.ndarray
    left: int
    top: int
    centre: tuple[int, int]

    def transposed(self) -> "TextArea":
        """With x and y exchanged, so that columns are laid out as rows are."""
        return TextArea(self.mask.T, self.top, self.left, self.centre[::-1])


class Layout(NamedTuple):
    """Lines of a size in pixels, centred on a point of the page. `length` is the longest line's."""

    lines: list[str]
    size: int
    centre: tuple[int, int]
    length: float
    worth: float = 0  # its size, less what hyphens and a shift from the centre cost
    is_vertical: bool = False
    area: TextArea | None = None  # where they were fitted

    @property
    def pitch(self) -> float:
        """From one line to the next."""
        return self.size * (COLUMN_LEADING if self.is_vertical else LEADING)

    @property
    def box(self) -> Box:
        """The box around all lines."""
        x, y = self.centre
        width, height = self.length, len(self.lines) * self.pitch
        if self.is_vertical:
            width, height = height, width
        return Box(x - width / 2, y - height / 2, x + width / 2, y + height / 2)

    def middles(self) -> list[float]:
        """The y of each row's middle, or the x of each column's. Columns run from the right."""
        offsets = [(number + 0.5) * self.pitch for number in range(len(self.lines))]
        return [self.box.right - offset if self.is_vertical else self.box.top + offset for offset in offsets]

    def line_outlines(self) -> list[Polygon]:
        """A rectangle for each line, in whole pixels."""
        left, top, right, bottom = map(round, self.box)
        edges = [(round(middle - self.pitch / 2), round(middle + self.pitch / 2)) for middle in self.middles()]
        if self.is_vertical:
            return [rectangle(start, top, end, bottom) for start, end in edges]
        return [rectangle(left, start, right, end) for start, end in edges]


def lay_out(paragraph: Paragraph, area: TextArea, sizes: range, readable: int, vertical: bool = False) -> Layout | None:
    """The best layout in one of `sizes`, which descend. One of at least the `readable` size beats any smaller."""
    rows = area.transposed() if vertical else area
    best: Layout | None = None
    step = max(sizes[0] // 2, 1)
    for shift_x, shift_y in _SHIFTS:
        x, y = rows.centre[0] + shift_x * step, rows.centre[1] + 2 * shift_y * step
        widths = _centred_widths(rows.mask, x)
        centre = (rows.top + y, rows.left + x) if vertical else (rows.left + x, rows.top + y)
        for hyphenate in (False, True):
            worth = (_WORTH_OF_HYPHENATED if hyphenate else 1) * (_WORTH_OFF_CENTRE if shift_x or shift_y else 1)
            for size in sizes:
                if best and (size >= readable, size * worth) <= (best.size >= readable, best.worth):
                    break
                if lines := _lines(paragraph, _line_widths(widths, y, size, vertical), hyphenate):
                    length = size * max(map(paragraph.width_of, lines))
                    best = Layout(lines, size, centre, length, size * worth, vertical, area)
                    break
    return best


def overflowing(paragraph: Paragraph, area: TextArea, size: int, vertical: bool) -> Layout:
    """For a size that the user chose, and that does not fit: lines as long as the area's longest, however many."""
    longest = area.mask.sum(axis=0 if vertical else 1).max() / size
    lines = paragraph.wrap_freely(longest)
    centre = (area.left + area.centre[0], area.top + area.centre[1])
    return Layout(lines, size, centre, size * max(map(paragraph.width_of, lines)), size, vertical, area)


def _centred_widths(mask: np.ndarray, x: int) -> np.ndarray:
    """For each row, the width of the widest unbroken stretch that is centred on `x`."""
    if not 0 < x < mask.shape[1]:
        return np.zeros(len(mask))
    to_left = np.logical_and.accumulate(mask[:, x::-1], axis=1).sum(axis=1)
    to_right = np.logical_and.accumulate(mask[:, x:], axis=1).sum(axis=1)
    return np.asarray(2 * np.minimum(to_left, to_right))


def _lines(paragraph: Paragraph, choices: Iterator[list[float]], hyphenate: bool) -> list[str] | None:
    """The fewest lines that hold the paragraph, made as even as they can be."""
    for allowed in choices:
        lines = paragraph.wrap(allowed, hyphenate) if sum(allowed) >= 0.7 * paragraph.length else None
        if lines:
            for share in np.arange(0.95, 0.4, -0.05):
                narrower = paragraph.wrap([share * width for width in allowed], hyphenate=False)
                lines = narrower or lines
            return lines
    return None


def _line_widths(widths: np.ndarray, y: int, size: int, vertical: bool) -> Iterator[list[float]]:
    """What each line may measure when there is one line, then two, and so on while the area is high enough."""
    pitch = size * (COLUMN_LEADING if vertical else LEADING)
    for count in range(1, int(2 * min(y, len(widths) - y) / pitch) + 1):
        edges = np.rint(y + pitch * (np.arange(count + 1) - count / 2)).astype(int)
        narrowest = np.minimum.reduceat(widths[: edges[-1]], edges[:-1])
        if not narrowest.all():
            return
        if vertical:  # columns hang from one height
            narrowest[:] = narrowest.min()
        yield (narrowest / size).tolist()

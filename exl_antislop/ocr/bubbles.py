"""What surrounds a block of text: a closed bubble, open paper, or artwork.

Distances are in line thicknesses, so that they hold at any resolution.
"""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from .masks import grown, pieces_of, share, shrunk
from .pages import Polygon, bounds, rectangle

_REACH = 5  # how far around the text its bubble is looked for
_MARK = 45  # levels of colour by which a stroke differs from the paper
_TINT = 22  # and by which shading does
USUAL_LINE = 1 / 22  # of the page's width
_LEAK = 0.2  # half the widest gap in an outline that still closes a bubble
_FULL_SIZE = 0.7  # of a letter that was read; smaller marks are furigana or punctuation


class Bubble:
    """A window on the page around a block of text, and masks of what is in it.

    `lines` are the block's outlines and `others` those of other texts. `marks` are all that is not paper, `text` the
    block's own, and `unread` the letters beside it that OCR missed. `inside` is the paper that it lies on.
    """

    def __init__(self, page: np.ndarray, polygons: Sequence[Polygon], others: Sequence[Polygon]) -> None:
        """`page` has an axis for colour."""
        self._largest = max(map(bounds, polygons), key=lambda box: box.width * box.height)
        self.thickness = max(min(self._largest.width, self._largest.height), 4)
        self.unit = min(self.thickness, USUAL_LINE * min(page.shape[:2]))  # a shout needs no wider padding
        box = bounds(*polygons)
        reach = _REACH * self.unit + self.thickness - self.unit
        self.left, self.top = max(round(box.left - reach), 0), max(round(box.top - reach), 0)
        right, bottom = round(box.right + reach), round(box.bottom + reach)
        self.pixels = page[self.top : bottom, self.left : right]  # a view, so erasing changes the page
        self.lines = self.filled(polygons)
        self.others = self.filled(others) & ~self.lines
        self.near = grown(self.lines, 0.1 * self.thickness)
        self.core = shrunk(self.lines, 0.16 * self.thickness)

        self.paper = np.median(self.pixels[self.near], axis=0).astype(np.uint8)
        channels = cv2.split(cv2.absdiff(self.pixels, np.broadcast_to(self.paper, self.pixels.shape).copy()))
        self.contrast = np.maximum.reduce(channels)
        self.marks = self.contrast > _MARK
        self._pieces = pieces_of(self.marks)
        self.text = self._pieces.lying_in(self.near, 0.8)
        self.unread = self.inside = np.zeros_like(self.text)
        self.is_on_paper = self._looks_plain()
        self.is_closed = False
        if self.is_on_paper:
            self._find_the_bubble(cut_off=(self.top > 0, bottom < page.shape[0], self.left > 0, right < page.shape[1]))

    def filled(self, polygons: Sequence[Polygon]) -> np.ndarray:
        """A mask of these polygons of the page."""
        mask = np.zeros(self.pixels.shape[:2], np.uint8)
        for polygon in polygons:
            corners = polygon if len(polygon) > 2 else rectangle(*bounds(polygon))
            cv2.fillPoly(mask, [np.rint(np.array(corners) - (self.left, self.top)).astype(np.int32)], 1)
        return mask.view(bool)

    def is_round(self) -> bool:
        """Whether it is plainly a bubble, and not a small panel or a gap in the drawing."""
        if not self.is_closed:
            return False
        hull, is_convex = self._hull()
        return is_convex and int(hull.sum()) < 0.9 * math.prod(cv2.boundingRect(hull.view(np.uint8))[2:])

    def _hull(self) -> tuple[np.ndarray, bool]:
        """The convex shape around the paper, and whether the paper nearly fills it."""
        contours, _ = cv2.findContours(self.inside.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        hull = cv2.convexHull(np.concatenate(contours))
        mask = cv2.fillConvexPoly(np.zeros(self.inside.shape, np.uint8), hull, 1).view(bool)
        return mask, sum(map(cv2.contourArea, contours)) > 0.9 * cv2.contourArea(hull)

    def _looks_plain(self) -> bool:
        """Whether there is only paper behind the text: no strokes, no shading, and no screentone around it."""
        dots = self._pieces.smaller_than(self.thickness / 5)
        reachable = pieces_of(shrunk(~self.marks | self.text | dots, 1)).covering(self.lines)  # not past an outline
        around = grown(self.near, 0.5 * self.thickness) & reachable & ~self.near & ~self.others
        between_letters = self.core & ~grown(self.contrast > 2 * _MARK, 2)
        return (
            share(self.marks & ~self.text, self.core) < 0.08
            and share(self.contrast > _TINT, between_letters) < 0.12
            and share(dots, around) < 0.05
        )

    def _find_the_bubble(self, cut_off: Sequence[bool]) -> None:
        """`cut_off` tells at which sides the page goes on past the window: top, bottom, left and right."""
        self._other_text = self._pieces.lying_in(grown(self.others, 2), 0.8) & ~self.text
        letters = self._pieces.smaller_than(1.2 * self.thickness) & ~self._other_text & ~self.others & ~self.text
        # OCR misses furigana, dots and whole columns. Only a whole outline shows that such marks are not artwork.
        reachable = pieces_of(~self.marks | self.text).covering(self.lines)
        close_by = grown(self.lines, 1.7 * self.thickness)
        widest = self._paper_around(self.text | letters)
        is_outlined = (
            not _leaks(reachable, cut_off)
            and share(widest, reachable) > 0.9  # not hatching
            and share(close_by, reachable) > 0.8  # nor a whole panel, such as a sky with stars
        )
        if not is_outlined:
            close_by = grown(self.lines, 0.4 * self.thickness)
        full_size = self._full_size(letters & widest, close_by)
        strays = letters & self._pieces.lying_in(close_by, 1) & ~full_size
        if is_outlined:
            self.unread = full_size
        self.inside = self._paper_around(self.text | strays | self.unread)
        self.is_closed = not _leaks(self.inside, cut_off) and share(self.inside, self.core) > 0.9
        self.text |= strays & self.inside
        touching = self.marks & self.core  # letters that have run into the outline or the drawing
        if self.is_closed:  # they make dents in the paper, which the outline itself does not
            dent = 0.5 * self.thickness
            hull, is_convex = self._hull()
            touching &= shrunk(hull, 2) if is_convex else shrunk(grown(self.inside, dent), dent + 1)
        if (touching & ~self.text).any():
            self.text |= touching
            self.inside = self._paper_around(self.text | self.unread)

    def _full_size(self, marks: np.ndarray, close_by: np.ndarray) -> np.ndarray:
        """The marks that, with those next to them, are as large as the letters that were read."""
        line = self.text & self.filled([rectangle(*self._largest)])
        letter = min(cv2.boundingRect(line.view(np.uint8))[2:]) or self.thickness
        gap = 0.15 * letter
        clusters = pieces_of(grown(marks, gap))
        is_large = clusters.breadths >= _FULL_SIZE * letter + 2 * gap
        return np.asarray(marks & is_large[clusters.labels] & clusters.lying_in(close_by, 0.2))

    def _paper_around(self, erased: np.ndarray) -> np.ndarray:
        """The stretch of paper that the text lies on, without what it reaches only through narrow gaps."""
        paper = ~self.marks | erased | self._other_text
        gap = _LEAK * self.unit
        return np.asarray(grown(pieces_of(shrunk(paper, gap)).covering(self.lines), gap) & paper)


def _leaks(mask: np.ndarray, cut_off: Sequence[bool]) -> bool:
    sides = (mask[0], mask[-1], mask[:, 0], mask[:, -1])
    return any(is_cut and side.any() for is_cut, side in zip(cut_off, sides, strict=True))

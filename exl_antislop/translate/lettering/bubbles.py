"""Finds what surrounds a block of text, erases the text, and says where its translation may go.

Distances are in line thicknesses, so that they hold at any resolution.
"""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from ...ocr.pages import Box, Polygon, bounds, rectangle
from .layout import Room
from .masks import grown, pieces_of, share, shrunk

_REACH = 5  # how far around the text its bubble is looked for
_MARK = 45  # levels of colour by which a stroke differs from the paper
_TINT = 22  # and by which shading does
_DARK, _LIGHT = 90, 210
_USUAL_LINE = 1 / 22  # of the page's width
_PADDING = 0.14  # between lettering and a bubble's edge
_LEAK = 0.2  # half the widest gap in an outline that still closes a bubble
_UNREAD = 0.2  # letters that OCR did not read, as a share of the ink that it did
_WIDER_ROOMS = (0, 2.5, 3.5, 5)  # over artwork, a narrow column's room is widened until its words fit


class Bubble:
    """A block of text and its surroundings: a closed bubble, open paper, or artwork."""

    def __init__(self, page: np.ndarray, polygons: Sequence[Polygon], others: Sequence[Polygon]) -> None:
        """`page` has an axis for colour. `polygons` outline the block's lines, and `others` the page's other lines."""
        largest = max(map(bounds, polygons), key=lambda box: box.width * box.height)
        self.thickness = max(min(largest.width, largest.height), 4)
        self._unit = min(self.thickness, _USUAL_LINE * min(page.shape[:2]))  # a shout needs no wider padding
        box = bounds(*polygons)
        reach = _REACH * self.thickness
        self._left, self._top = max(round(box.left - reach), 0), max(round(box.top - reach), 0)
        right, bottom = round(box.right + reach), round(box.bottom + reach)
        self._pixels = page[self._top : bottom, self._left : right]  # a view, so erasing changes the page
        self._lines = self._filled(polygons)
        self._others = self._filled(others) & ~self._lines
        self._near = grown(self._lines, 0.1 * self.thickness)
        self._core = shrunk(self._lines, 0.16 * self.thickness)

        self.paper = np.median(self._pixels[self._near], axis=0).astype(np.uint8)
        self._contrast = np.abs(self._pixels.astype(np.int16) - self.paper).max(axis=2)
        self._marks = self._contrast > _MARK
        self._pieces = pieces_of(self._marks)
        self._text = self._pieces.lying_in(self._near, 0.8)
        self._is_on_paper = self._looks_plain()
        self._is_closed = False
        self.has_unread_text = False
        if self._is_on_paper:
            self._find_the_bubble(
                cut_off=(self._top > 0, bottom < page.shape[0], self._left > 0, right < page.shape[1])
            )

    def _filled(self, polygons: Sequence[Polygon]) -> np.ndarray:
        mask = np.zeros(self._pixels.shape[:2], np.uint8)
        for polygon in polygons:
            corners = polygon if len(polygon) > 2 else rectangle(*bounds(polygon))
            cv2.fillPoly(mask, [np.rint(np.array(corners) - (self._left, self._top)).astype(np.int32)], 1)
        return mask.astype(bool)

    def _looks_plain(self) -> bool:
        """Whether there is only paper behind the text: no strokes, no shading, and no screentone around it."""
        dots = self._pieces.smaller_than(self.thickness / 5)
        reachable = pieces_of(shrunk(~self._marks | self._text | dots, 1)).covering(self._lines)  # not past an outline
        around = grown(self._near, 0.5 * self.thickness) & reachable & ~self._near & ~self._others
        between_letters = self._core & ~grown(self._contrast > 2 * _MARK, 2)
        return (
            share(self._marks & ~self._text, self._core) < 0.08
            and share(self._contrast > _TINT, between_letters) < 0.12
            and share(dots, around) < 0.05
        )

    def _find_the_bubble(self, cut_off: Sequence[bool]) -> None:
        """`cut_off` tells at which sides the page goes on past the window: top, bottom, left and right."""
        letters = self._pieces.smaller_than(1.2 * self.thickness) & ~self._others & ~self._text
        # OCR misses furigana, dots and whole columns. Only a whole outline shows that such marks are not artwork.
        reachable = pieces_of(~self._marks | self._text).covering(self._lines)
        close_by = grown(self._lines, 1.7 * self.thickness)
        is_outlined = (
            not _leaks(reachable, cut_off)
            and share(self._paper_around(self._text | letters), reachable) > 0.9  # not hatching
            and share(close_by, reachable) > 0.8  # nor a whole panel, such as a sky with stars
        )
        if not is_outlined:
            close_by = grown(self._lines, 0.4 * self.thickness)
        strays = letters & self._pieces.lying_in(close_by, 1)
        self._inside = self._paper_around(self._text | strays)
        self._is_closed = not _leaks(self._inside, cut_off) and share(self._inside, self._core) > 0.9
        strays &= self._inside
        full_size = strays & ~self._pieces.smaller_than(0.42 * self.thickness)
        self.has_unread_text = bool(full_size.sum() > _UNREAD * self._text.sum())
        self._text |= strays
        touching = self._marks & self._core  # letters that have run into the outline or the drawing
        if self._is_closed:  # they make dents in the paper, which the outline itself does not
            dent = 0.5 * self.thickness
            touching &= shrunk(grown(self._inside, dent), dent + 1)
        self._text |= touching
        self._inside = self._paper_around(self._text)

    def _paper_around(self, erased: np.ndarray) -> np.ndarray:
        """The stretch of paper that the text lies on, without what it reaches only through narrow gaps."""
        paper = ~self._marks | erased | self._pieces.lying_in(grown(self._others, 2), 0.8)
        gap = _LEAK * self._unit
        return np.asarray(grown(pieces_of(shrunk(paper, gap)).covering(self._lines), gap) & paper)

    def erase(self) -> None:
        """Take the text off the page."""
        if self._is_on_paper:
            drawing = grown(self._marks & ~self._text, 1) & ~self._text
            blank = self._near & ~grown(self._marks, 3)  # the first estimate is dulled by the letters' soft edges
            paper = np.median(self._pixels[blank], axis=0) if blank.any() else self.paper
            erased = grown(self._text, 2 + self.thickness / 20) & ~drawing
            if self._is_closed:  # a line's box may reach past a round outline
                erased &= pieces_of(~drawing).covering(self._lines)
            self._pixels[erased] = paper
            return
        strokes = grown(self._strokes_over_artwork(), 2 + 0.04 * self.thickness)
        painted = cv2.inpaint(np.ascontiguousarray(self._pixels), strokes.astype(np.uint8), 3, cv2.INPAINT_TELEA)
        self._pixels[strokes] = painted.reshape(self._pixels.shape)[strokes]

    def _strokes_over_artwork(self) -> np.ndarray:
        """Letters and their outlines are the black and white pieces that stay within the lines, or else a colour."""
        grey = self._pixels.mean(axis=2)
        dark, light = grey < _DARK, grey > _LIGHT
        own_dark, own_light = (pieces_of(ink).lying_in(self._near, 0.8) for ink in (dark, light))
        if share(own_dark | own_light, self._lines) < 0.05:
            return np.asarray(self._text | (self._marks & self._core))
        ink = dark if own_dark.sum() > own_light.sum() else light
        return np.asarray(own_dark | own_light | (ink & self._core))  # the last for letters that touch the drawing

    def own_room(self) -> Room | None:
        """The paper around the text, if it is on paper. Texts that share a bubble each get what is nearest."""
        if not self._is_on_paper:
            return None
        mask = self._inside & self._nearer_than(self._others & self._inside)
        if not self._is_closed:
            mask &= self._around_text(margin=0.8, least_width=5)
        mask = shrunk(np.pad(mask, 1), _PADDING * self._unit)[1:-1, 1:-1]
        depth = cv2.distanceTransform(np.pad(mask, 1).astype(np.uint8), cv2.DIST_L2, 5)[1:-1, 1:-1]
        weights = mask & self._lines
        if self._is_closed:  # weighing by depth keeps a bubble's tail from pulling the centre
            weights = depth**2 * grown(self._lines, 0.7 * self.thickness)
        return self._room(mask, weights) if weights.any() else None

    def rooms_over_artwork(self) -> Iterator[Room]:
        """Ever wider rooms in which lettering needs an outline. A closed bubble has none, so nothing leaves it."""
        if self._is_closed:
            return
        nearer = self._nearer_than(self._others)
        for width in _WIDER_ROOMS:
            mask = self._around_text(margin=0.2, least_width=width) & nearer
            if mask.any():
                yield self._room(mask, mask)

    def _around_text(self, margin: float, least_width: float) -> np.ndarray:
        x, y, width, height = cv2.boundingRect(self._lines.astype(np.uint8))
        down = margin * self.thickness
        across = max(down, (least_width * self.thickness - width) / 2)
        left, top = self._left + x, self._top + y
        return self._filled([rectangle(*Box(left - across, top - down, left + width + across, top + height + down))])

    def _nearer_than(self, others: np.ndarray) -> np.ndarray:
        """The pixels that are nearer to this text than to those others."""
        if not others.any():
            return np.ones_like(others)
        to_own = cv2.distanceTransform((~self._lines).astype(np.uint8), cv2.DIST_L2, 5)
        return np.asarray(to_own < cv2.distanceTransform((~others).astype(np.uint8), cv2.DIST_L2, 5))

    def _room(self, mask: np.ndarray, weights: np.ndarray) -> Room:
        moments = cv2.moments(weights.astype(np.float32))
        centre = round(moments["m10"] / moments["m00"]), round(moments["m01"] / moments["m00"])
        return Room(mask, self._left, self._top, centre)


def _leaks(mask: np.ndarray, cut_off: Sequence[bool]) -> bool:
    sides = (mask[0], mask[-1], mask[:, 0], mask[:, -1])
    return any(is_cut and side.any() for is_cut, side in zip(cut_off, sides, strict=True))

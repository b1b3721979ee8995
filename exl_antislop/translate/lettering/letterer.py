"""Letters a page: each bubble is laid out, then all are erased, and then all are drawn."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, features

from ...errors import InvalidRequest
from ...ocr.pages import Polygon, Translation, bounds
from ..output import BROKEN_STATUSES
from .bubbles import Bubble
from .fonts import Font, Fonts
from .layout import Layout, lay_out
from .wrapping import Paragraph

_READABLE = 1 / 72  # of the page's width; about 6 points on a printed page
_LEAST_READABLE = 9  # pixels
_SMALLEST = 0.6  # of the readable size; below it, the source stays
_COMFORTABLE = 1.5  # times the readable size, which is tried however tight the OCR's boxes are
_LARGEST = 8  # times the readable size
_MOST_CHARACTERS = 2000
_SIZE_TO_THICKNESS = 0.58  # the largest type, against the box around a line of the source
_LARGE_ENOUGH = 0.8  # of that; then no more artwork is covered for the sake of size
_OUTLINE = 0.16  # of the font's size


class Problem(NamedTuple):
    """What a person should look at, in the region with this index. An error is a fault of the font or the file."""

    region: int
    message: str
    is_error: bool = False


class Lettered(NamedTuple):
    """The new page, and the layout of each region that was lettered, by its index."""

    image: Image.Image
    layouts: dict[int, Layout]
    problems: list[Problem]


class _Plan(NamedTuple):
    bubble: Bubble
    font: Font
    layout: Layout
    is_outlined: bool


class Letterer:
    """Letters pages in one language. It keeps nothing from page to page."""

    def __init__(self, language_code: str | None, fonts: Sequence[Path] = ()) -> None:
        """The code picks the hyphenation, and the regional forms of Chinese characters."""
        self._language_code = language_code
        self._fonts = Fonts(fonts)

    def letter(self, image: Image.Image, regions: Sequence[Translation]) -> Lettered:
        """A copy of an image from `decode_image`. A region with no usable translation keeps its source text."""
        canvas = np.array(image)
        pixels = np.atleast_3d(canvas)  # a view, with a channel axis for grey too
        readable = max(round(_READABLE * min(image.size)), _LEAST_READABLE)
        plans = {}
        problems = []
        for index, region in enumerate(regions):
            if region.translation == region.source or region.status in BROKEN_STATUSES:
                continue
            others = [polygon for other in regions if other is not region for polygon in _outlines(other)]
            try:
                _check_on_page(region, image)
                plan = self._plan(Bubble(pixels, _outlines(region), others), region.translation, readable)
            except InvalidRequest as error:
                problems.append(Problem(index, f"not lettered: {error}", is_error=True))
                continue
            if plan is None:
                problems.append(Problem(index, "not lettered: it is too long for its bubble; shorten it"))
                continue
            if plan.layout.size < readable:
                problems.append(Problem(index, f"set in {plan.layout.size} pixels, and {readable} would be readable"))
            elif plan.bubble.has_unread_text and region.status != "edited":
                problems.append(Problem(index, "its bubble held more text than the OCR read"))
            plans[index] = plan
        for plan in plans.values():
            plan.bubble.erase()
        lettered = Image.fromarray(canvas)
        lettered.info = image.info.copy()
        for plan in plans.values():
            self._draw(lettered, plan)
        return Lettered(lettered, {index: plan.layout for index, plan in plans.items()}, problems)

    def _plan(self, bubble: Bubble, translation: str, readable: int) -> _Plan | None:
        """On its own paper if it is readable there, and else over as little artwork as it can be."""
        font, text = self._fonts.choose(translation)
        if not text:
            return _Plan(bubble, font, Layout([], readable, (0, 0), 0), is_outlined=False)
        if len(text) > _MOST_CHARACTERS:
            return None
        paragraph = Paragraph(text, font.width, self._language_code)
        largest = round(min(max(_SIZE_TO_THICKNESS * bubble.thickness, _COMFORTABLE * readable), _LARGEST * readable))
        sizes = range(largest, round(_SMALLEST * readable) - 1, -1)
        plans = []
        own_room = bubble.own_room()
        if own_room and (layout := lay_out(paragraph, own_room, sizes, readable)):
            plans.append(_Plan(bubble, font, layout, is_outlined=False))
            if layout.size >= readable:
                return plans[0]
        for room in bubble.rooms_over_artwork():
            if layout := lay_out(paragraph, room, sizes, readable):
                plans.append(_Plan(bubble, font, layout, is_outlined=True))
                if layout.size >= readable and layout.worth >= _LARGE_ENOUGH * largest:
                    break
        return max(plans, key=lambda plan: (plan.layout.size >= readable, plan.layout.worth), default=None)

    def _draw(self, image: Image.Image, plan: _Plan) -> None:
        ink, outline = ("black", "white") if plan.bubble.paper.mean() > 110 else ("white", "black")
        layout = plan.layout
        font = plan.font.at(layout.size)
        language = self._language_code if features.check("raqm") else None
        draw = ImageDraw.Draw(image)
        passes = [(ink, 0)]
        if plan.is_outlined:  # all outlines first, so that none covers the line above
            passes.insert(0, (outline, max(round(_OUTLINE * layout.size), 2)))
        for colour, stroke in passes:
            for line, middle in zip(layout.lines, layout.middles(), strict=True):
                baseline = (layout.centre[0], round(middle + 0.32 * layout.size))
                draw.text(baseline, line, colour, font, anchor="ms", language=language, stroke_width=stroke)


def _outlines(region: Translation) -> list[Polygon]:
    return region.polygons or [region.polygon]


def _check_on_page(region: Translation, image: Image.Image) -> None:
    for polygon in _outlines(region):
        box = bounds(polygon)
        x, y = box.centre
        is_larger = box.width > 2 * image.width or box.height > 2 * image.height
        if is_larger or not (0 <= x < image.width - 1 and 0 <= y < image.height - 1):
            raise InvalidRequest(f"it lies outside this image of {image.width} × {image.height} pixels")

"""Letters a page: each bubble is laid out, then those that fit are erased, and then they are drawn."""

import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import regex
from PIL import Image

from ....errors import InvalidRequest
from ....files import Readable
from ....ocr.artwork import is_sound_effect
from ....ocr.bubbles import Bubble
from ....ocr.masks import share
from ....ocr.pages import Box, Style, Translation, bounds
from ...status import BROKEN_STATUSES, Status
from .drawing import Layer, column_length, draw
from .erasing import erase, hides_a_drawing
from .fonts import Fonts, FontStack
from .layout import Layout, TextArea, lay_out, overflowing
from .text_areas import area_in, areas_over_artwork, own_area
from .wrapping import Paragraph

_READABLE = 1 / 72  # of the page's shorter side; about 6 points on a printed page
_READABLE_ON_A_SMALL_PAGE = 9  # pixels
_MIN_FONT_SIZE = 0.6  # times the readable size, so 1/120 of the page; below it, the source stays
_COMFORTABLE = 1.5  # times the readable size, which is tried however tight the OCR's boxes are
_MAX_FONT_SIZE = 8  # times the readable size
_MOST_CHARACTERS = 2000
_SIZE_TO_THICKNESS = 0.58  # the largest type, against the box around a line of the source
_COLUMN_SIZE_TO_THICKNESS = 0.75
_LARGE_ENOUGH = 0.8  # of that; then no more artwork is covered for the sake of size
_MOSTLY_READ = 0.2  # ink that OCR did not read, against the ink that it did
_WRITTEN_IN_COLUMNS = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]")
_OVERRIDE = "edit its translation to letter it"


class Problem(NamedTuple):
    """What a person should look at, in the region with this index. An error is a fault of the font or the file."""

    region: int
    message: str
    is_error: bool = False


@dataclass
class Lettered:
    """A page without its source text, and by their regions' indices the layouts and layers that go on it."""

    cleaned: Image.Image
    layouts: dict[int, Layout]
    layers: dict[int, Layer]
    problems: list[Problem]

    @cached_property
    def image(self) -> Image.Image:
        """The finished page."""
        page = self.cleaned.copy()
        for layer, left, top in self.layers.values():
            page.paste(layer.convert(page.mode), (left, top), layer)
        return page


class _LeftAlone(Exception):
    """Why a region keeps its source."""


class _Plan(NamedTuple):
    layout: Layout
    is_outlined: bool
    overflows: bool = False


class Letterer:
    """Letters pages in one language. It keeps nothing from page to page."""

    def __init__(
        self, language_code: str | None, fonts: Sequence[Readable] = (), style: Style | None = None, clean: bool = False
    ) -> None:
        """The code picks the hyphenation, and the regional forms of Chinese characters.

        `style` holds for what a region's own leaves open. With `clean`, texts are only erased.
        """
        self._language_code = language_code
        self._fonts = Fonts(fonts)
        self._style = style or Style()
        self._clean = clean

    def letter(
        self, image: Image.Image, regions: Sequence[Translation], only: Collection[int] | None = None
    ) -> Lettered:
        """Letter a copy of an image from `decode_image`, or `only` some regions of it. No other's text is touched."""
        canvas = np.array(image)
        pixels = np.atleast_3d(canvas)  # a view, with a channel axis for grey too
        result = Lettered(image, {}, {}, [])
        bubbles = []
        for index, region in enumerate(regions):
            if (only is not None and index not in only) or not self._has_work(region):
                continue
            others = [polygon for other in regions if other is not region for polygon in other.outlines]
            try:
                _check_on_page(region, image)
                bubble = Bubble(pixels, region.outlines, others)
                is_doubted = region.status == Status.UNCLEAR if self._clean else region.flagged
                remark = _check_may_erase(region, bubble, is_doubted)
                if not self._clean:
                    remark = self._set(result, index, region, bubble) or remark
            except (InvalidRequest, _LeftAlone) as error:
                result.problems.append(Problem(index, f"not lettered: {error}", isinstance(error, InvalidRequest)))
                continue
            bubbles.append(bubble)
            if remark:
                result.problems.append(Problem(index, remark))
        for bubble in bubbles:
            erase(bubble)
        result.cleaned = Image.fromarray(canvas)
        result.cleaned.info = image.info.copy()
        return result

    def _has_work(self, region: Translation) -> bool:
        if self._clean:
            return region.status != Status.SKIPPED
        return region.status not in BROKEN_STATUSES and (region.translation != region.source or bool(region.style))

    def _set(self, result: Lettered, index: int, region: Translation, bubble: Bubble) -> str | None:
        """Add a region's layout and layer to the result, and say what is amiss with them."""
        style = self._style.model_copy(update=region.style.model_dump(exclude_none=True))
        lines = unicodedata.normalize("NFC", region.translation).strip().splitlines()
        text = "\n".join(" ".join(line.split()) for line in lines if line.strip())
        page = result.cleaned
        readable = max(round(_READABLE * min(page.size)), _READABLE_ON_A_SMALL_PAGE)
        if not text:
            result.layouts[index] = Layout([], readable, (0, 0), 0)
            return None
        if len(text) > _MOST_CHARACTERS or len(text) * (style.size or 0) ** 2 > 4 * page.width * page.height:
            raise _LeftAlone("it is too long for its bubble; shorten it")
        text = _in_capitals(text, self._language_code) if style.capitals else text
        fonts = self._fonts.stack_for(text, style.font, bool(style.italic))
        if style.vertical is None:
            is_vertical = bool(_WRITTEN_IN_COLUMNS.search(text)) and _is_in_columns(region)
            style = style.model_copy(update={"vertical": is_vertical})
        box = _box_on_page(Box(*style.box), page) if style.box else None
        plan = self._plan(bubble, fonts, text, style, box, readable)
        if plan.is_outlined and region.flagged and not region.style:
            raise _LeftAlone(f"it is flagged, and would cover artwork; {_OVERRIDE}")
        result.layouts[index] = plan.layout
        is_light = bool(bubble.paper.mean() <= 110)
        result.layers[index] = draw(plan.layout, fonts, self._language_code, is_light, plan.is_outlined)
        if plan.overflows:
            return f"at size {style.size} it runs out of its {'box' if box else 'bubble'}"
        if plan.layout.size < readable and not style.size:
            return f"set in {plan.layout.size} pixels, and {readable} would be readable"
        return None

    def _plan(self, bubble: Bubble, fonts: FontStack, text: str, style: Style, box: Box | None, readable: int) -> _Plan:
        """On its own paper if it is readable there, and else over as little artwork as it can be."""
        vertical = bool(style.vertical)
        paragraph = Paragraph(fonts.drawable(text), column_length if vertical else fonts.width, self._language_code)
        natural = (_COLUMN_SIZE_TO_THICKNESS if vertical else _SIZE_TO_THICKNESS) * bubble.thickness
        largest = round(min(max(natural, _COMFORTABLE * readable), _MAX_FONT_SIZE * readable))
        sizes = range(largest, round(_MIN_FONT_SIZE * readable) - 1, -1)
        if style.size:
            sizes, readable, largest = range(style.size, style.size - 1, -1), style.size, style.size

        def plan_in(area: TextArea | None, is_outlined: bool) -> list[_Plan]:
            layout = lay_out(paragraph, area, sizes, readable, vertical) if area else None
            return [_Plan(layout, is_outlined)] if layout else []

        area = area_in(box) if box else own_area(bubble)
        plans = plan_in(area, is_outlined=False)
        if box and plans:
            covered = bubble.filled(plans[0].layout.line_outlines())
            return plans[0]._replace(is_outlined=share(bubble.inside, covered) < 0.99)
        if not box and not (plans and plans[0].layout.size >= readable):
            for wider in areas_over_artwork(bubble):
                area = wider
                plans += plan_in(wider, is_outlined=True)
                if plans and plans[-1].layout.size >= readable and plans[-1].layout.worth >= _LARGE_ENOUGH * largest:
                    break
        if plans:
            return max(plans, key=lambda plan: (plan.layout.size >= readable, plan.layout.worth))
        if style.size and area:
            return _Plan(overflowing(paragraph, area, style.size, vertical), is_outlined=True, overflows=True)
        raise _LeftAlone("it is too long for its bubble; shorten it")


def _check_may_erase(region: Translation, bubble: Bubble, is_doubted: bool) -> str | None:
    """Art is left alone unless the text is sure, or a person has decided. The result is a remark."""
    if region.status == Status.EDITED or region.style:
        bubble.text |= bubble.unread
        bubble.unread = np.zeros_like(bubble.unread)
        return None
    if region.status == Status.ARTWORK or is_sound_effect(region.source, region.outlines, bubble):
        raise _LeftAlone(f"it seems to be part of the artwork, such as a sound effect; {_OVERRIDE}")
    if is_doubted and not bubble.is_on_paper:
        raise _LeftAlone(f"it is flagged, and lies on artwork; {_OVERRIDE}")
    if hides_a_drawing(bubble):
        raise _LeftAlone(f"erasing it would damage the drawing behind it; {_OVERRIDE}")
    if bubble.unread.sum() > _MOSTLY_READ * bubble.text.sum():
        raise _LeftAlone(f"its bubble holds more text than the OCR read; {_OVERRIDE}")
    return "a mark in its bubble was not read, and stays" if bubble.unread.any() else None


def _in_capitals(text: str, language_code: str | None) -> str:
    return (text.replace("i", "İ") if language_code in ("tr", "az") else text).upper()


def _is_in_columns(region: Translation) -> bool:
    boxes = list(map(bounds, region.outlines))
    return sum(box.height for box in boxes) > 1.2 * sum(box.width for box in boxes)


def _box_on_page(box: Box, page: Image.Image) -> Box:
    box = Box(max(box.left, 0), max(box.top, 0), min(box.right, page.width), min(box.bottom, page.height))
    if min(box.width, box.height) < 2:
        raise InvalidRequest("its style's box must be [left, top, right, bottom], and lie on the page")
    return box


def _check_on_page(region: Translation, image: Image.Image) -> None:
    boxes = list(map(bounds, region.outlines))
    is_larger = any(box.width > 2 * image.width or box.height > 2 * image.height for box in boxes)
    is_off = not all(0 <= box.centre[0] < image.width - 1 and 0 <= box.centre[1] < image.height - 1 for box in boxes)
    if is_larger or is_off:
        raise InvalidRequest(f"it lies outside this image of {image.width} × {image.height} pixels")

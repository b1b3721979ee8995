"""The box that a bubble's lettering takes along when a person moves it. This needs the `ocr` extra."""

from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image

from exl_antislop.ocr.bubbles import Bubble
from exl_antislop.ocr.pages import Translation, bounds
from exl_antislop.translate.comics.lettering.layout import Layout, TextArea
from exl_antislop.translate.comics.lettering.text_areas import areas_over_artwork, own_area

_MARGIN = 4  # pixels around the present lettering, and from the page's edge


def rooms_of(image: Image.Image, regions: Sequence[Translation], layouts: Mapping[int, Layout]) -> dict[int, list[int]]:
    """Left, top, right and bottom, by the index of each lettered region that has no box of its own."""
    pixels = np.atleast_3d(np.array(image))
    return {
        index: _room(layout, _area_of(pixels, regions[index], regions), image.size)
        for index, layout in layouts.items()
        if not regions[index].style.box
    }


def _area_of(pixels: np.ndarray, region: Translation, regions: Sequence[Translation]) -> TextArea | None:
    box = bounds(*region.outlines)
    if box.top < 0 or box.bottom > len(pixels):  # part of its bubble is on another slice
        return None
    others = [polygon for other in regions if other is not region for polygon in other.outlines]
    bubble = Bubble(pixels, region.outlines, others)
    return own_area(bubble) or next(areas_over_artwork(bubble), None)


def _room(layout: Layout, area: TextArea | None, page_size: tuple[int, int]) -> list[int]:
    """The largest box in the area that has the lettering's centre, widened if need be to hold the lettering."""
    x, y = layout.centre
    across, down = round(layout.box.width / 2) + _MARGIN, round(layout.box.height / 2) + _MARGIN
    if area:
        free_across, free_down = _largest_around(area.mask, x - area.left, y - area.top)
        across = max(across, min(free_across, x - _MARGIN, page_size[0] - x - _MARGIN))
        down = max(down, min(free_down, y - _MARGIN, page_size[1] - y - _MARGIN))
    return [x - across, y - down, x + across, y + down]


def _largest_around(mask: np.ndarray, x: int, y: int) -> tuple[int, int]:
    """Half the width and height of the largest rectangle in a mask that is centred on this point."""
    down, across = min(y, mask.shape[0] - y), min(x, mask.shape[1] - x)
    if min(down, across) <= 0:
        return 0, 0
    centred = mask[y - down : y + down, x - across : x + across]
    quarter = (centred & centred[::-1] & centred[:, ::-1] & centred[::-1, ::-1])[down:, across:]
    widths = np.minimum.accumulate(np.logical_and.accumulate(quarter, axis=1).sum(axis=1))
    row = int(np.argmax(widths * np.arange(1, down + 1)))
    return (int(widths[row]), row + 1) if widths[row] else (0, 0)

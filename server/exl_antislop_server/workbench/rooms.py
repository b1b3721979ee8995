"""The box that a bubble's lettering takes along when a person moves it. This needs the `ocr` extra."""

import numpy as np

from exl_antislop.translate.comics.lettering.layout import Layout

_MARGIN = 4  # pixels around the present lettering, and from the page's edge


def room_of(layout: Layout, page_size: tuple[int, int]) -> list[int]:
    """Left, top, right and bottom of the largest box in the lettering's area that has its centre, and holds it."""
    x, y = layout.centre
    across, down = round(layout.box.width / 2) + _MARGIN, round(layout.box.height / 2) + _MARGIN
    if area := layout.area:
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

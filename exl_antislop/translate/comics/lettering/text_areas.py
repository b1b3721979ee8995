"""Where a bubble's translation may go. Distances are in line thicknesses."""

from collections.abc import Iterator

import cv2
import numpy as np

from ....ocr.bubbles import Bubble
from ....ocr.masks import distances_to, grown, shrunk
from ....ocr.pages import Box, rectangle
from .layout import TextArea

_PADDING = 0.14  # between lettering and a bubble's edge
_WIDER_AREAS = (0, 2.5, 3.5, 5)  # over artwork, a narrow column's area is widened until its words fit


def own_area(bubble: Bubble) -> TextArea | None:
    """The paper around the text, if it is on paper. Texts that share a bubble each get what is nearest."""
    if not bubble.is_on_paper:
        return None
    mask = bubble.inside & _nearer_than(bubble, bubble.others & bubble.inside) & ~bubble.unread
    if not bubble.is_closed:
        mask &= _around_text(bubble, margin=0.8, least_width=5)
    mask = shrunk(np.pad(mask, 1), _PADDING * bubble.unit)[1:-1, 1:-1]
    weights = mask & bubble.lines
    if bubble.is_closed:  # weighing by depth keeps a bubble's tail from pulling the centre
        weights = distances_to(~np.pad(mask, 1))[1:-1, 1:-1] ** 2 * grown(bubble.lines, 0.7 * bubble.thickness)
    return _area(bubble, mask, weights) if weights.any() else None


def areas_over_artwork(bubble: Bubble) -> Iterator[TextArea]:
    """Ever wider areas in which lettering needs an outline. A closed bubble has none, so nothing leaves it."""
    if bubble.is_closed:
        return
    nearer = _nearer_than(bubble, bubble.others)
    for width in _WIDER_AREAS:
        mask = _around_text(bubble, margin=0.2, least_width=width) & nearer
        if mask.any():
            yield _area(bubble, mask, mask)


def area_in(box: Box) -> TextArea:
    """A box that the user drew, in whole pixels."""
    width, height = int(box.width), int(box.height)
    return TextArea(np.ones((height, width), bool), int(box.left), int(box.top), (width // 2, height // 2))


def _around_text(bubble: Bubble, margin: float, least_width: float) -> np.ndarray:
    x, y, width, height = cv2.boundingRect(bubble.lines.view(np.uint8))
    down = margin * bubble.thickness
    across = max(down, (least_width * bubble.thickness - width) / 2)
    left, top = bubble.left + x, bubble.top + y
    return bubble.filled([rectangle(left - across, top - down, left + width + across, top + height + down)])


def _nearer_than(bubble: Bubble, others: np.ndarray) -> np.ndarray:
    """The pixels that are nearer to this text than to those others."""
    return np.asarray(distances_to(bubble.lines) < distances_to(others)) if others.any() else np.ones_like(others)


def _area(bubble: Bubble, mask: np.ndarray, weights: np.ndarray) -> TextArea:
    moments = cv2.moments(weights.astype(np.float32))
    centre = round(moments["m10"] / moments["m00"]), round(moments["m01"] / moments["m00"])
    return TextArea(mask, bubble.left, bubble.top, centre)

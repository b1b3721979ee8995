"""Takes a text off the page: painted out on paper, and inpainted stroke by stroke on artwork."""

import cv2
import numpy as np
import patchmatch

from ....ocr.bubbles import Bubble
from ....ocr.masks import grown, pieces_of, share

_DARK, _LIGHT = 90, 210
_SMOOTH = 6  # grey levels of fine detail; a ground with less is filled by diffusion, which is quicker
_PATCH_RADIUS = 3
_WIDEST_OUTLINE = 0.08  # in line thicknesses
_EDGE = 14  # grey levels a pixel
_MOST_EDGES = 0.2  # of the ground beside the strokes


def strokes_of(bubble: Bubble) -> np.ndarray:
    """The pixels to replace. Those of other texts and of unread letters are never among them."""
    if bubble.is_on_paper:
        drawing = grown(bubble.marks & ~bubble.text, 1) & ~bubble.text
        strokes = grown(bubble.text, 2 + bubble.thickness / 20) & ~drawing
        if bubble.is_closed:  # a line's box may reach past a round outline
            strokes &= pieces_of(~drawing).covering(bubble.lines)
        return np.asarray(strokes)
    return np.asarray(grown(_strokes_over_artwork(bubble), 2 + 0.02 * bubble.thickness) & ~bubble.others)


def erase(bubble: Bubble) -> None:
    """This changes the page."""
    strokes = strokes_of(bubble)
    if bubble.is_on_paper:
        blank = bubble.near & ~grown(bubble.marks, 3)  # the first estimate is dulled by the letters' soft edges
        bubble.pixels[strokes] = np.median(bubble.pixels[blank], axis=0) if blank.any() else bubble.paper
    elif strokes.any():
        x, y, width, height = cv2.boundingRect(grown(strokes, 0.6 * bubble.unit).view(np.uint8))
        window = np.s_[y : y + height, x : x + width]
        pixels, holes = bubble.pixels[window], strokes[window]
        pixels[holes] = _inpainted(np.ascontiguousarray(pixels), holes, bubble.others[window])[holes]


def hides_a_drawing(bubble: Bubble) -> bool:
    """Whether bold lines or shapes run behind the text. Inpainting can continue a texture, but not those."""
    if bubble.is_on_paper:
        return False
    strokes = strokes_of(bubble)
    known = (~strokes & ~bubble.others).astype(np.float32)
    weights = cv2.blur(known, (5, 5))  # so that screentone becomes grey
    shade = cv2.blur(bubble.pixels.mean(axis=2, dtype=np.float32) * known, (5, 5)) / np.maximum(weights, 0.01)
    steps = np.hypot(cv2.Sobel(shade, -1, 1, 0), cv2.Sobel(shade, -1, 0, 1)) / 8
    return share(steps > _EDGE, grown(strokes, 6) & ~grown(strokes, 2) & (weights > 0.9)) > _MOST_EDGES


def _strokes_over_artwork(bubble: Bubble) -> np.ndarray:
    """Letters are the black or white pieces that stay within the lines, or else a colour. Many have an outline."""
    grey = bubble.pixels.mean(axis=2)
    dark, light = grey < _DARK, grey > _LIGHT
    own_dark, own_light = (pieces_of(ink).lying_in(bubble.near, 0.8) for ink in (dark, light))
    if share(own_dark | own_light, bubble.lines) < 0.05:
        return np.asarray(bubble.text | (bubble.marks & bubble.core))
    ink, outline = (dark, light) if own_dark.sum() > own_light.sum() else (light, dark)
    letters = (own_dark | own_light) & ink | (ink & bubble.core)  # the last for those that touch the drawing
    beside = grown(letters, _WIDEST_OUTLINE * bubble.thickness + 1)
    return np.asarray(letters | (outline & beside) | ((own_dark | own_light) & grown(beside, 2)))


def _inpainted(pixels: np.ndarray, holes: np.ndarray, other_text: np.ndarray) -> np.ndarray:
    """PatchMatch fills holes with patches from around them, so that screentone and hatching go on."""
    detail = np.atleast_3d(cv2.absdiff(pixels, cv2.blur(pixels, (5, 5)).reshape(pixels.shape))).max(axis=2)
    around = grown(holes, 7) & ~grown(holes, 2)
    if not around.any() or detail[around].mean() < _SMOOTH:
        return np.asarray(cv2.inpaint(pixels, holes.astype(np.uint8), 3, cv2.INPAINT_TELEA).reshape(pixels.shape))
    colour = np.ascontiguousarray(np.broadcast_to(pixels, (*holes.shape, 3)))
    painted = patchmatch.inpaint(colour, holes, global_mask=other_text, patch_size=_PATCH_RADIUS)
    return np.asarray(painted[..., : pixels.shape[2]])

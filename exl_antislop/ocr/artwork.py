"""What a page's drawing says about its text: where bubbles' edges run, and which texts are part of the artwork."""

from collections.abc import Sequence

import cv2
import numpy as np
import regex

from .bubbles import Bubble
from .engines import Line
from .masks import grown, share
from .pages import Box, Polygon

_LARGE = 1.5  # times a usual line's thickness
_ASLANT = 12  # degrees
_FAINT = 70  # levels of colour between a watermark and its ground
_SURE_ON_ARTWORK = 0.9
_WATERMARK = regex.compile(r"(?i)https?:|www\.|\w\.(com|net|org|info|xyz|top|io|cc|kr|jp|cn|ru)\b|©")
# Up to two letters, a few kana, katakana alone, or one sound over and over.
_NOISE = regex.compile(r"\p{Han}|\P{Han}{0,2}|[\p{Hiragana}ー]{,4}|[\p{Katakana}ーっ]+|(.{1,5})\1+.?")
_CONTRAST = 70  # grey levels between paper and a stroke
_WIDEST_GAP = 0.6  # between a bubble's lines, in the thicknesses of RapidOCR's padded boxes


def are_parted(grey: np.ndarray, first: Box, second: Box) -> bool:
    """Whether two lines have a wide gap between them, or a stroke such as the edge of two touching bubbles."""
    gap_x = max(first.left, second.left) - min(first.right, second.right)
    gap_y = max(first.top, second.top) - min(first.bottom, second.bottom)
    if gap_y > gap_x:
        return are_parted(grey.T, _transposed(first), _transposed(second))
    thickness = min(first.width, first.height, second.width, second.height)
    if gap_x < thickness / 8:
        return False
    if gap_x > _WIDEST_GAP * thickness and min(first.height, second.height) > 1.5 * thickness:
        return True
    left, right = sorted((first, second))
    middle = (max(left.top, right.top) + min(left.bottom, right.bottom)) / 2
    reach = max(-gap_y / 2, thickness)
    rows = slice(max(round(middle - reach), 0), round(middle + reach))
    window = grey[rows, max(round(left.right - thickness / 2), 0) : round(right.left + thickness / 2)]
    if not window.size:
        return False
    strokes = np.abs(window - np.median(window)) > _CONTRAST
    _, _, stats, _ = cv2.connectedComponentsWithStats(np.ascontiguousarray(strokes, dtype=np.uint8))
    return bool((stats[1:, cv2.CC_STAT_HEIGHT] >= 0.7 * len(window)).any())


def _transposed(box: Box) -> Box:
    return Box(box.top, box.left, box.bottom, box.right)


def is_sound_effect(text: str, polygons: Sequence[Polygon], bubble: Bubble) -> bool:
    """Whether a text is drawn, and not spoken: outside any bubble, it is aslant, huge, or a mere noise."""
    if bubble.is_closed:
        return False
    is_large = bubble.thickness > _LARGE * bubble.unit
    if _tilt(polygons) > _ASLANT or (is_large and not bubble.is_on_paper):
        return True
    return _is_a_noise(text) and (is_large or not bubble.is_on_paper or _has_no_margin(bubble))


def is_artwork(page: np.ndarray, lines: Sequence[Line], others: Sequence[Line], letters: regex.Pattern[str]) -> bool:
    """Whether a block that was read should stay as it is: a sound effect, a watermark, or a misread drawing."""
    text = "".join(line.text for line in lines)
    polygons = [line.polygon for line in lines]
    if _WATERMARK.search(text):
        return True
    bubble = Bubble(page, polygons, [line.polygon for line in others])
    if np.percentile(bubble.contrast[bubble.lines], 98) < _FAINT or is_sound_effect(text, polygons, bubble):
        return True
    is_sure = min(line.confidence for line in lines) >= _SURE_ON_ARTWORK
    return not bubble.is_closed and (not letters.search(text) or not (bubble.is_on_paper or is_sure))


def _is_a_noise(text: str) -> bool:
    letters = regex.sub(r"[^\p{L}]", "", text).casefold()
    return bool(_NOISE.fullmatch(letters))


def _has_no_margin(bubble: Bubble) -> bool:
    """Speech has blank paper around it, even where its bubble is open."""
    return share(bubble.inside, grown(bubble.lines, 0.4 * bubble.thickness) & ~bubble.lines) < 0.8


def _tilt(polygons: Sequence[Polygon]) -> float:
    """In degrees, of the largest line."""
    _, _, angle = max((cv2.minAreaRect(np.array(each, np.float32)) for each in polygons), key=lambda box: max(box[1]))
    return float(abs((angle + 45) % 90 - 45)) if all(len(polygon) > 2 for polygon in polygons) else 0.0

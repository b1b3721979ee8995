"""What a page's drawing says about its text: where bubbles' edges run, and which texts are part of the artwork."""

from collections.abc import Sequence

import cv2
import numpy as np
import regex

from .bubbles import USUAL_LINE, Bubble
from .engines import Line
from .masks import grown, share
from .pages import Box, Polygon, bounds

_LARGE, _HUGE = 1.5, 2.5  # times a usual line's thickness
_ASLANT = 12  # degrees
_FAINT = 80  # levels of colour between a watermark and its ground
_SURE_ON_ARTWORK, _TYPESET = 0.9, 0.93  # confidences
_TYPESET_FOR_TESSERACT = 0.8  # of three letters or more; it reads only print, and doubts any word with a mark on it
_FEW_LETTERS = 4
_KATAKANA = regex.compile(r"\p{Katakana}[\p{Katakana}ーっ]{,3}")  # as most Japanese sound effects are
_WATERMARK = regex.compile(r"(?i)https?:|www\.|\w\.(com|net|org|info|xyz|top|io|cc|kr|jp|cn|ru)\b|©")
# Up to two letters, a few kana, katakana alone, or one sound over and over.
_NOISE = regex.compile(r"\p{Han}|\P{Han}{0,2}|[\p{Hiragana}ー]{,3}|[\p{Katakana}ーっ]+|(.{1,5})\1+.?")
_OFFSET, _OFFSET_APART = 0.8, 0.4  # between the tops of columns that touch, and that do not, in thicknesses
_LONG = 3
_CONTRAST = 70  # grey levels between paper and a stroke
_WIDEST_GAP = 0.6  # between a bubble's lines, in the thicknesses of RapidOCR's padded boxes


def are_parted(grey: np.ndarray, first: Box, second: Box) -> bool:
    """Whether two lines have a wide gap between them, or a stroke such as the edge of two touching bubbles."""
    gap_x, gap_y = _gaps(first, second)
    if gap_y > gap_x:
        return _are_parted_across(grey.T, _transposed(first), _transposed(second))
    return _are_out_of_line(first, second) or _are_parted_across(grey, first, second)


def goes_on_in(grey: np.ndarray, line: Box, other: Box) -> bool:
    """Whether a line that could not be read is of the same speech: as thick, right beside it, and on the same paper."""
    thickness, its_thickness = min(line.width, line.height), min(other.width, other.height)
    is_beside = -thickness / 2 < max(_gaps(line, other)) < thickness / 2
    return is_beside and 0.7 * thickness < its_thickness < 2 * thickness and not are_parted(grey, line, other)


def _gaps(first: Box, second: Box) -> tuple[float, float]:
    """Below zero, they overlap."""
    gap_x = max(first.left, second.left) - min(first.right, second.right)
    return gap_x, max(first.top, second.top) - min(first.bottom, second.bottom)


def _are_parted_across(grey: np.ndarray, first: Box, second: Box) -> bool:
    """For boxes that lie side by side."""
    gap_x, gap_y = _gaps(first, second)
    thickness = max(min(first.width, first.height, second.width, second.height), 1)
    if gap_x > 0 and all(box.width > _LONG * box.height for box in (first, second)):
        return True  # one line would have been found as one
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


def _are_out_of_line(first: Box, second: Box) -> bool:
    """One speech's columns start level, or are centred. Those of two joined bubbles seldom are."""
    thickness = max(first.width, second.width, 1)
    offset = min(abs(first.top - second.top), 2 * abs(first.centre[1] - second.centre[1])) / thickness
    allowed = _OFFSET_APART if _gaps(first, second)[0] > 0 else _OFFSET
    return max(first.height, second.height) > 1.5 * thickness and offset > allowed


def _transposed(box: Box) -> Box:
    return Box(box.top, box.left, box.bottom, box.right)


def is_sound_effect(text: str, polygons: Sequence[Polygon], bubble: Bubble) -> bool:
    """Whether a text is drawn, and not spoken: outside any bubble, it is aslant, huge, or a mere noise."""
    letters = _letters_in(text)
    if _tilt(polygons) > _ASLANT * (2 if bubble.is_closed else 1):
        return True
    if _KATAKANA.fullmatch(letters):
        return not bubble.is_round()
    if bubble.is_closed:
        return False
    if bubble.thickness > _HUGE * bubble.unit and not bubble.is_on_paper:
        return True
    is_large = bubble.thickness > _LARGE * bubble.unit
    return bool(_NOISE.fullmatch(letters)) and (is_large or not bubble.is_on_paper or _has_no_margin(bubble))


def is_artwork(page: np.ndarray, lines: Sequence[Line], others: Sequence[Line], letters: regex.Pattern[str]) -> bool:
    """Whether a block that was read should stay as it is: a sound effect, a watermark, or a misread drawing."""
    text = "".join(line.text for line in lines)
    polygons = [line.polygon for line in lines]
    box, confidence = bounds(*polygons), min(line.confidence for line in lines)
    left, top, right, bottom = (max(round(side), 0) for side in box)
    window = page[top:bottom, left:right]
    if not window.size or _WATERMARK.search(text) or np.ptp(window, axis=(0, 1)).max() < _FAINT:
        return True
    if any(_WATERMARK.search(other.text) and max(_gaps(box, other.box)) < other.box.height / 3 for other in others):
        return not Bubble(page, polygons, [line.polygon for line in others]).is_round()  # else it is its slogan
    is_sentence = len(set(letters.findall(text))) > _FEW_LETTERS + 1 and not _NOISE.fullmatch(_letters_in(text))
    is_small = max(min(line.box.width, line.box.height) for line in lines) < _LARGE * USUAL_LINE * min(page.shape[:2])
    if is_sentence and is_small and confidence >= _SURE_ON_ARTWORK and _tilt(polygons) <= _ASLANT:
        return False  # most are, and need no look at their surroundings
    bubble = Bubble(page, polygons, [line.polygon for line in others])
    if is_sound_effect(text, polygons, bubble):
        return True
    is_short = len(letters.findall(text)) <= _FEW_LETTERS + (not bubble.is_closed)
    is_print = lines[0].by_tesseract and len(letters.findall(text)) > 2 and confidence >= _TYPESET_FOR_TESSERACT
    if is_short and confidence < _TYPESET and not is_print:
        return not bubble.is_round()  # it is probably drawn by hand
    if not letters.search(text):
        return not bubble.is_closed
    return not bubble.is_on_paper and confidence < _SURE_ON_ARTWORK


def _letters_in(text: str) -> str:
    return regex.sub(r"\P{L}", "", text).casefold()


def _has_no_margin(bubble: Bubble) -> bool:
    """Speech has blank paper around it, even where its bubble is open."""
    return share(bubble.inside, grown(bubble.lines, 0.4 * bubble.thickness) & ~bubble.lines) < 0.8


def _tilt(polygons: Sequence[Polygon]) -> float:
    """In degrees, of the largest line."""
    _, _, angle = max((cv2.minAreaRect(np.array(each, np.float32)) for each in polygons), key=lambda box: max(box[1]))
    return float(abs((angle + 45) % 90 - 45)) if all(len(polygon) > 2 for polygon in polygons) else 0.0

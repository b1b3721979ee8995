"""Reads the text on a page image with RapidOCR, and groups it into bubbles. This needs the `ocr` extra."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import langcodes
import numpy as np
import regex
from PIL import Image

from ..errors import InvalidRequest, import_extra
from .blocks import block_box, group_into_blocks, reads_leftward
from .pages import Polygon, Region, bounds

_EAST_ASIAN = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]")
_LATIN = regex.compile(r"\p{Latin}")
# The scripts that the models in RapidOCR's package can read.
_LETTERS_OF_SCRIPT = {"Jpan": _EAST_ASIAN, "Hans": _EAST_ASIAN, "Hant": _EAST_ASIAN, "Latn": _LATIN}
_LACKING_LETTERS = ("vi",)
_SETTINGS = {
    "Global.use_cls": False,  # it turns columns of vertical text upside down
    "Global.text_score": 0.4,
    "Global.log_level": "error",
    "Det.box_thresh": 0.35,  # at the default, columns with furigana beside them are lost
    "Det.limit_type": "max",  # else a narrow image is scaled up without bound
    "Det.limit_side_len": 1600,
}
# RapidOCR's confidence in a line, from 0 to 1.
_SURE_ENOUGH = 0.7  # a bubble with no such line is taken for artwork, and one with any lower line is unclear
_SURE_OF_ANOTHER_SCRIPT = 0.93  # hatching is often read as a few letters of one
_TILE_SHAPE = 2.0  # a longer image is read in tiles, since it would be shrunk until its text was lost
_LEAST_TILE = 1600
_THINNEST = 16  # pixels; a narrower image holds no text


class Reading(NamedTuple):
    """A page's lines, with their bubbles numbered from 0 in reading order, and the bubbles that were hard to read."""

    regions: list[Region]
    unclear: frozenset[int] = frozenset()


class _Found(NamedTuple):
    text: str
    polygon: Polygon
    confidence: float


class Recogniser:
    """Holds the OCR models, which come with the package. Nothing is downloaded."""

    def __init__(self, language_code: str | None) -> None:
        """With no code, text in any script that the models know is kept."""
        self._letters = _letters_of(language_code)
        self._ocr = import_extra("rapidocr", "ocr").RapidOCR(params=_SETTINGS)

    def read(self, image: Image.Image) -> Reading:
        """The text on an image from `decode_image`."""
        from .artwork import are_parted, order_by_panels  # OpenCV comes with the extra

        found = [line for line in self._lines(image) if self._is_text(line)]
        confidence = {bounds(line.polygon): line.confidence for line in found}
        grey = np.asarray(image.convert("L"))
        blocks, lowest = [], []
        for block in group_into_blocks([Region(*line[:2]) for line in found], partial(are_parted, grey)):
            confidences = [confidence[bounds(region.polygon)] for region in block if region.text]
            if max(confidences) >= _SURE_ENOUGH:
                blocks.append(block)
                lowest.append(min(confidences))
        order = order_by_panels(grey, list(map(block_box, blocks)), reads_leftward(blocks)) if blocks else []
        regions = [replace(region, block=number) for number, index in enumerate(order) for region in blocks[index]]
        return Reading(regions, frozenset(number for number, index in enumerate(order) if lowest[index] < _SURE_ENOUGH))

    def _is_text(self, line: _Found) -> bool:
        return bool(self._letters.search(line.text)) or line.confidence >= _SURE_OF_ANOTHER_SCRIPT

    def _lines(self, image: Image.Image) -> Iterator[_Found]:
        """Tiles overlap by half, and a line is taken from the tile whose middle half holds its centre."""
        if min(image.size) < _THINNEST:
            return
        axis = int(image.height > image.width)
        length = image.size[axis]
        tile = max(round(_TILE_SHAPE * min(image.size)), _LEAST_TILE)
        starts = range(0, max(length - tile // 2, 1), tile // 2)
        for start in starts:
            corner, far_corner = [0, 0], list(image.size)
            corner[axis], far_corner[axis] = start, min(start + tile, length)
            own_from = 0 if start == 0 else start + tile // 4
            own_to = length if start == starts[-1] else start + tile // 2 + tile // 4
            result = self._ocr(image.crop((corner[0], corner[1], far_corner[0], far_corner[1])).convert("RGB"))
            if not getattr(result, "txts", None):
                continue
            for text, points, confidence in zip(result.txts, result.boxes, result.scores, strict=True):
                polygon = np.rint(points + corner).astype(int).tolist()
                if own_from <= bounds(polygon).centre[axis] < own_to:
                    if _EAST_ASIAN.search(text):  # the models give either width at random
                        text = text.replace("!", "！").replace("?", "？")
                    yield _Found(text, polygon, confidence)


def _letters_of(language_code: str | None) -> regex.Pattern[str]:
    if language_code is None:
        return regex.compile(r"\p{L}")
    language = langcodes.get(language_code)
    letters = _LETTERS_OF_SCRIPT.get(language.maximize().script or "")
    if letters is None or language_code in _LACKING_LETTERS:
        raise InvalidRequest(
            f"the built-in OCR cannot read {language.display_name()}, only Japanese, Chinese and most Latin alphabets. "
            "Run another OCR program on the images, such as Tesseract or EasyOCR, and translate its output"
        )
    return letters

"""Draws a layout onto a transparent layer of its own, in rows or in columns."""

from typing import NamedTuple

import cv2
import numpy as np
import regex
from PIL import Image, ImageDraw, features

from .fonts import FontStack
from .layout import Layout

_BASELINE = 0.32  # below a row's middle, as a multiple of the font's size
_COLUMN_BASELINE = 0.38  # below the middle of a character's square
_OUTLINE = 0.16
_SLANT = 0.2
# In a column, two digits or marks share one square.
_CELL = regex.compile(r"(?<![0-9])[0-9]{2}(?![0-9])|[!?！？]{2}|\X")
_VERTICAL_FORMS = str.maketrans("、。「」『』（）()【】〈〉《》〔〕“”", "︑︒﹁﹂﹃﹄︵︶︵︶︻︼︿﹀︽︾︹︺﹃﹄")
_TURNED = frozenset("ー〜～~—―–-－…‥＝=→←")
_SMALL_KANA = frozenset("ぁぃぅぇぉっゃゅょゎァィゥェォッャュョヮヵヶ")
_NARROW_MARKS = str.maketrans("！？", "!?")
_WIDE_MARKS = {"!": "！", "?": "？", ",": "︐", "，": "︐", ".": "・"}


class Layer(NamedTuple):
    """An RGBA image, and where its corner lies on the page."""

    image: Image.Image
    left: int
    top: int


def column_length(line: str) -> float:
    """A vertical line's length, as a multiple of the font's size."""
    return len(_CELL.findall(line))


def draw(layout: Layout, fonts: FontStack, language_code: str | None, is_light: bool, is_outlined: bool) -> Layer:
    """Black lettering, or white with `is_light`. An outline has the other colour."""
    box, margin = layout.box, layout.size + 2
    left, top = round(box.left) - margin, round(box.top) - margin
    ink = Image.new("L", (round(box.width) + 2 * margin, round(box.height) + 2 * margin))
    pen = _Pen(ink, fonts, layout.size, language_code)
    for line, middle in zip(layout.lines, layout.middles(), strict=True):
        if layout.is_vertical:
            for number, cell in enumerate(_CELL.findall(line)):
                pen.cell(cell, middle - left, box.top - top + (number + 0.5) * layout.size)
        else:
            pen.row(line, layout.centre[0] - left, middle - top)

    shade = Image.new("L", ink.size, 255 * is_light)
    alpha = ink
    if is_outlined:
        distance = cv2.distanceTransform((np.asarray(ink) < 128).astype(np.uint8), cv2.DIST_L2, 5)
        reach = max(_OUTLINE * layout.size, 2)
        alpha = Image.fromarray((255 * np.clip(reach + 1 - distance, 0, 1)).astype(np.uint8))
        shade = Image.composite(shade, Image.new("L", ink.size, 255 * (not is_light)), ink)
    return Layer(Image.merge("RGBA", (shade, shade, shade, alpha)), left, top)


class _Pen:
    """Draws white on a mask. Each text is centred on the point that is given."""

    def __init__(self, mask: Image.Image, fonts: FontStack, size: int, language_code: str | None) -> None:
        self._mask = mask
        self._fonts = fonts
        self._size = size
        self._language = language_code if features.check("raqm") else None

    def row(self, line: str, x: float, y: float) -> None:
        self._paste(self._tile(line, _BASELINE), x, y)

    def cell(self, text: str, x: float, y: float) -> None:
        text = _WIDE_MARKS.get(text) or text.translate(_NARROW_MARKS if len(text) > 1 else _VERTICAL_FORMS)
        if text in _SMALL_KANA:
            x, y = x + 0.1 * self._size, y - 0.1 * self._size
        tile = self._tile(text, _COLUMN_BASELINE)
        if text in _TURNED:
            tile = tile.crop(tile.getbbox()).transpose(Image.Transpose.TRANSPOSE)
        self._paste(tile, x, y)

    def _tile(self, text: str, baseline: float) -> Image.Image:
        size = self._size
        tile = Image.new("L", (round(size * self._fonts.width(text)) + 2 * size, 4 * size))
        x = float(size)
        for font, run in self._fonts.runs(text):
            corner = (x, round((2 + baseline) * size))
            ImageDraw.Draw(tile).text(corner, run, 255, font.at(size), anchor="ls", language=self._language)
            x += size * font.width(run)
        if self._fonts.is_slanted:
            shear = (1, _SLANT, -_SLANT * 2 * size, 0, 1, 0)
            tile = tile.transform(tile.size, Image.Transform.AFFINE, shear, Image.Resampling.BICUBIC)
        return tile

    def _paste(self, tile: Image.Image, x: float, y: float) -> None:
        self._mask.paste(255, (round(x - tile.width / 2), round(y - tile.height / 2)), tile)

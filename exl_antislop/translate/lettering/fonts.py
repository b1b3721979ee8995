"""The fonts to letter with, and which of them can show a text."""

import io
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import noto_cjk_sans_jp_regular
import pymupdf_fonts
import regex
from fontTools.ttLib import TTFont
from PIL import ImageFont, features

from ...errors import InvalidFile, InvalidRequest, first_line
from ...files import naming_the_file

_MEASURING_SIZE = 200
_INVISIBLE = regex.compile(r"\p{Default_Ignorable_Code_Point}")
_NEEDS_SHAPING = regex.compile(r"[\p{Bidi_Class=R}\p{Bidi_Class=AL}\u0900-\u0dff\u0f00-\u109f\u1780-\u17ff]")


class Font:
    """One typeface, at any size."""

    def __init__(self, source: Path | bytes) -> None:
        self._source = source
        try:
            with TTFont(self._file(), fontNumber=0, lazy=True) as tables:
                self._characters = frozenset(map(chr, tables.getBestCmap()))
            self._measuring = self.at(_MEASURING_SIZE)
        except OSError:
            raise
        except Exception as error:  # a damaged table fails in any way at all
            raise InvalidFile(f"this is not a TrueType or OpenType font ({first_line(error)})") from None

    def at(self, size: int) -> ImageFont.FreeTypeFont:
        """The font that Pillow draws with. `size` is in pixels."""
        return ImageFont.truetype(self._file(), size)

    def width(self, text: str) -> float:
        """A text's width, as a multiple of the font's size."""
        return self._measuring.getlength(text) / _MEASURING_SIZE

    def lacks(self, text: str) -> list[str]:
        """The characters of `text` that it has no glyph for."""
        return [letter for letter in text if letter not in self._characters and not _INVISIBLE.match(letter)]

    def _file(self) -> str | io.BytesIO:
        return io.BytesIO(self._source) if isinstance(self._source, bytes) else str(self._source)


class Fonts:
    """The user's fonts, or else the two that come with the extra. A bubble is set in the first that can show it."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._chosen = []
        for path in paths:
            with naming_the_file(path):
                self._chosen.append(Font(path))

    def choose(self, text: str) -> tuple[Font, str]:
        """A font, and the text as it is to be drawn: on one line, and with ! for a ！ that the font lacks."""
        text = " ".join(unicodedata.normalize("NFC", text).split())
        if _NEEDS_SHAPING.search(text) and not features.check("raqm"):
            raise InvalidRequest("Pillow needs FriBiDi to draw this script; install it, as libfribidi0 on Debian")
        lacking: list[list[str]] = []
        for font in self._chosen or _built_in():
            plain = text.translate({ord(letter): unicodedata.normalize("NFKC", letter) for letter in font.lacks(text)})
            if not font.lacks(plain):
                return font, plain
            lacking.append(font.lacks(plain))
        letter = min(lacking, key=len)[0]
        raise InvalidRequest(
            f"the font has no glyph for {letter!r} (U+{ord(letter):04X}). "
            "Name a font that has it with --font, or edit the translation"
        )


def _built_in() -> Iterator[Font]:
    yield _fira_go()
    yield _noto_sans_cjk()


@cache
def _fira_go() -> Font:
    """Latin, Greek, Cyrillic, Arabic, Hebrew, Devanagari, Georgian and Thai."""
    return Font(pymupdf_fonts.myfont("figbo"))


@cache
def _noto_sans_cjk() -> Font:
    """Chinese, Japanese and Korean."""
    return Font(Path(str(noto_cjk_sans_jp_regular.FONT_PATH)))

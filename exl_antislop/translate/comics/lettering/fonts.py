"""The fonts to letter with, and which of them draws each character of a text."""

import io
import itertools
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import noto_cjk_sans_jp_regular
import pymupdf_fonts
import regex
from fontTools.ttLib import TTFont
from PIL import ImageFont, features

from ....errors import InvalidFile, InvalidRequest, first_line, shown
from ....files import NamedBytes, Readable, naming_the_file

_MEASURING_SIZE = 200
_INVISIBLE = regex.compile(r"[\n\p{Default_Ignorable_Code_Point}]")
_NEEDS_SHAPING = regex.compile(r"[\p{Bidi_Class=R}\p{Bidi_Class=AL}\u0900-\u0dff\u0f00-\u109f\u1780-\u17ff]")
_RIGHT_TO_LEFT = regex.compile(r"\P{L}*[\p{Bidi_Class=R}\p{Bidi_Class=AL}]")


def characters(text: str) -> list[str]:
    """What a reader takes for characters: a letter stays with its accents."""
    return regex.findall(r"\X", text)


class Font:
    """One typeface, at any size."""

    def __init__(self, source: Readable) -> None:
        self._source = source
        self.at = lru_cache(maxsize=16)(self._load)
        try:
            with TTFont(self._file(), fontNumber=0, lazy=True) as tables:
                self._characters = frozenset(map(chr, tables.getBestCmap()))
            self._measuring = self._load(_MEASURING_SIZE)
        except OSError:
            raise
        except Exception as error:  # a damaged table fails in any way at all
            raise InvalidFile(f"this is not a TrueType or OpenType font ({first_line(error)})") from None
        self.family, self.face = (name or "" for name in self._measuring.getname())
        file_name = Path(str(source))
        self.names = [*filter(None, (file_name.stem, file_name.name)), self.family, f"{self.family} {self.face}"]
        self.is_italic = "Italic" in self.face or "Oblique" in self.face

    def _load(self, size: int) -> ImageFont.FreeTypeFont:
        return ImageFont.truetype(self._file(), size)

    def width(self, text: str) -> float:
        """A text's width, as a multiple of the font's size."""
        return self._measuring.getlength(text) / _MEASURING_SIZE

    def shows(self, text: str) -> bool:
        """Whether it has a glyph for all of `text`."""
        return all(letter in self._characters or _INVISIBLE.match(letter) for letter in text)

    def _file(self) -> str | io.BytesIO:
        return io.BytesIO(self._source.data) if isinstance(self._source, NamedBytes) else str(self._source)


class Run(NamedTuple):
    """A stretch of a line that is in one font."""

    font: Font
    text: str


class FontStack:
    """A bubble's font, and those that single characters fall back to. With `is_slanted`, it stands in for italics."""

    def __init__(self, main: Font, fonts: "Fonts", is_slanted: bool) -> None:
        self._main = main
        self._fonts = fonts
        self.is_slanted = is_slanted

    def drawable(self, text: str) -> str:
        """The text with ! for a ！ that the main font lacks. A character that no font has is an error."""
        if _NEEDS_SHAPING.search(text) and not features.check("raqm"):
            raise InvalidRequest("Pillow needs FriBiDi to draw this script; install it, as libfribidi0 on Debian")
        drawn = ""
        for character in characters(text):
            plain = unicodedata.normalize("NFKC", character)
            drawn += plain if not self._main.shows(character) and self._main.shows(plain) else character
        self.runs(drawn)
        return drawn

    def runs(self, line: str) -> list[Run]:
        """From left to right."""
        if self._main.shows(line):
            return [Run(self._main, line)]
        runs = [Run(font, "".join(part)) for font, part in itertools.groupby(characters(line), self._font_for)]
        return runs[::-1] if _RIGHT_TO_LEFT.match(line) else runs

    def width(self, line: str) -> float:
        """As a multiple of the font's size."""
        return sum(font.width(text) for font, text in self.runs(line))

    def _font_for(self, character: str) -> Font:
        for font in itertools.chain([self._main], self._fonts):
            if font.shows(character):
                return font
        raise InvalidRequest(
            f"no font has a glyph for {character!r} (U+{ord(character[0]):04X}). "
            "Name a font that has it with --font, or edit the translation"
        )


class Fonts:
    """The user's fonts, and then those that come with the extra, which are loaded as they are needed."""

    def __init__(self, paths: Sequence[Readable]) -> None:
        self._chosen = []
        for path in paths:
            with naming_the_file(path):
                self._chosen.append(Font(path))

    def __iter__(self) -> Iterator[Font]:
        yield from self._chosen
        yield _packaged("figbo")  # FiraGO: Latin, Greek, Cyrillic, Arabic, Hebrew, Devanagari, Georgian and Thai
        yield _noto_sans_cjk()
        yield from map(_packaged, ("symbol2", "symbol1"))

    def stack_for(self, text: str, name: str | None, italic: bool) -> FontStack:
        """The main font is the named one, or else the first that has most of the text's letters."""
        if name is None:
            letters = regex.findall(r"\p{L}", text)
            main = next((font for font in self if 2 * sum(map(font.shows, letters)) >= len(letters)), next(iter(self)))
        else:
            main = self._named(name)
        if italic and not main.is_italic:
            for font in (*self._chosen, _packaged("figbi")):
                if font.is_italic and font.family == main.family and ("Bold" in font.face) == ("Bold" in main.face):
                    main = font
                    break
        return FontStack(main, self, is_slanted=italic and not main.is_italic)

    def _named(self, name: str) -> Font:
        for font in self:
            if name.casefold() in map(str.casefold, font.names):
                return font
        known = ", ".join(font.family for font in self)
        raise InvalidRequest(f"there is no font {shown(name)}; give its file with --font. These are known: {known}")


@cache
def _packaged(code: str) -> Font:
    return Font(NamedBytes("", pymupdf_fonts.myfont(code)))


@cache
def _noto_sans_cjk() -> Font:
    """Chinese, Japanese and Korean."""
    return Font(str(noto_cjk_sans_jp_regular.FONT_PATH))

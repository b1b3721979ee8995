"""A file as the places of its texts, so that all the rest of it comes back byte for byte."""

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ..languages import Language
from ..segments import Origin

Span = tuple[int, int]

_NOT_CONTENT = re.compile(r"\r(?=\n)|(?<![^\r\n])\ufeff+|\x1a\Z")  # joined files keep their BOMs; DOS ends with Ctrl-Z


class ReadOptions(NamedTuple):
    """What a reader may need besides the file. `styles` chooses ASS styles, and `wrap` is a message window's width."""

    source: Language
    target: Language
    styles: Sequence[str] = ()
    wrap: int | None = None


def as_it_is(text: str) -> list[str]:
    """The `write` of a format that escapes nothing."""
    return [text]


@dataclass(frozen=True)
class Text:
    """A text, and where its translation goes: `write` gives what stands in each of the `spans`.

    In most formats the translation replaces the source. Where it has a place of its own, `translation` is what stands
    there now, and `placeholder` is what stands there while there is none.
    """

    source: str
    origin: Origin
    spans: Sequence[Span]
    write: Callable[[str], Sequence[str]] = as_it_is
    translation: str | None = None
    placeholder: str | None = None
    key: str = ""  # an id or a time, which tells equal texts apart
    starts_scene: bool = False
    status: str | None = None  # what it starts as, if that is neither waiting nor the user's
    caution: str | None = None  # the status that even a good answer gets

    @property
    def current(self) -> str:
        """What the file has in the translation's place."""
        return self.source if self.translation is None else self.translation

    @property
    def untranslated(self) -> str:
        """What it has there while there is no translation."""
        return self.source if self.placeholder is None else self.placeholder


class Contents(NamedTuple):
    """What a reader finds. `fixes` are changes that any translation of the file needs, such as to its header."""

    texts: list[Text]
    fixes: Sequence[tuple[Span, str]] = ()
    warnings: Sequence[str] = ()


class TextFile:
    """A file's `texts`, in order. Readers see \\n line ends and no BOM, and the file keeps its own."""

    def __init__(self, verbatim: str, read: Callable[[str], Contents]) -> None:
        self._verbatim = verbatim
        self._left_out: list[int] = []  # for each character that readers do not see, the place of the one it goes with
        for found in _NOT_CONTENT.finditer(verbatim):
            place = found.start() - len(self._left_out)
            self._left_out += [place - (found[0][0] == "\ufeff")] * len(found[0])
        line_end = re.search(r"\r\n?|\n", verbatim)
        self._line_end = line_end[0] if line_end else "\n"
        self.texts, self._fixes, self.warnings = read(_NOT_CONTENT.sub("", verbatim).replace("\r", "\n"))

    @cached_property
    def frame(self) -> str:
        """All but its texts: times, styles and commands. A file and its translation have the same."""
        return self._with([change for text in self.texts for change in zip(text.spans, text.write(""), strict=True)])

    def with_texts(self, translations: Sequence[str]) -> str:
        """The file's content, with these in the places of its texts."""
        changes: list[tuple[Span, str]] = []
        for text, translation in zip(self.texts, translations, strict=True):
            if translation != text.current or (text.translation == "" and text.spans[0][0] == text.spans[0][1]):
                changes += zip(text.spans, text.write(translation), strict=True)
        return self._with(changes)

    def _with(self, changes: list[tuple[Span, str]]) -> str:
        parts, position = [], 0
        for span, content in sorted([*changes, *self._fixes], key=lambda change: change[0]):
            start, end = (place + bisect_left(self._left_out, place) for place in span)
            parts += [self._verbatim[position:start], content.replace("\n", self._line_end)]
            position = end
        return "".join([*parts, self._verbatim[position:]])


def line_numbers(content: str) -> Callable[[int], int]:
    """A function from a place in `content` to its line's number."""
    ends = [found.start() for found in re.finditer("\n", content)]
    return lambda place: bisect_left(ends, place) + 1

"""Breaks a text into lines of given widths, by Unicode's rules and with hyphenation."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

import pyphen
import regex
from uniseg.linebreak import line_break_units

from ....text.folding import UNSPACED_CHARACTER

_WORD = regex.compile(r"[\p{L}\p{M}]{6,}")  # shorter ones read badly when hyphenated
_PLAIN_WORD = regex.compile(r"""[.…"“(¿¡]*[\p{Latin}\p{Cyrillic}\p{Greek}\d'’]*[.,:;!?…"”)]*\s*""")
_UNSPACED = regex.compile(UNSPACED_CHARACTER)
_LONGEST_UNBROKEN = 12  # characters; a scream, or a script with no dictionary, then breaks anywhere


class Paragraph:
    """A text's units, between which a line may end. It must end at "\\n". Widths are multiples of the font's size."""

    def __init__(self, text: str, measure: Callable[[str], float], language_code: str | None) -> None:
        self.width_of = cache(measure)
        self._units: list[str] = []
        for unit in _units(text):
            is_open = self._units and len(self._units[-1]) < _LONGEST_UNBROKEN and "\n" not in self._units[-1]
            if is_open and not regex.search(r"\w", unit):
                self._units[-1] += unit  # no line holds only punctuation
            else:
                self._units.append(unit)
        self._syllables = {unit: _syllables(unit, language_code) for unit in self._units}
        self.length = self.width_of(text.replace("\n", ""))

    def wrap(self, widths: Sequence[float], hyphenate: bool) -> list[str] | None:
        """A line for each width, each as full as it can be. None if the text takes more lines or fewer.

        With `hyphenate`, a word is broken only if it is too wide for a line of its own.
        """
        waiting = [self._syllables[unit] for unit in reversed(self._units)]
        lines = []
        for width in widths:
            line = ""
            while waiting and "\n" not in line and self.width_of((line + "".join(waiting[-1])).rstrip()) <= width:
                line += "".join(waiting.pop())
            if waiting and hyphenate and not line:
                line, waiting[-1] = self._broken(waiting[-1], width)
            if not line:
                return None
            lines.append(line.rstrip())
        return None if waiting else lines

    def wrap_freely(self, width: float) -> list[str]:
        """As many lines as it takes. A word that is too wide has one to itself."""
        lines = [""]
        for unit in self._units:
            if lines[-1] and ("\n" in lines[-1] or self.width_of((lines[-1] + unit).rstrip()) > width):
                lines.append("")
            lines[-1] += unit
        return [line.rstrip() for line in lines]

    def _broken(self, syllables: list[str], width: float) -> tuple[str, list[str]]:
        """As much of a word as fits, and the syllables that are left."""
        for count in range(min(len(syllables) - 1, int(4 * width)), 0, -1):
            head = "".join(syllables[:count])
            if head[-1].isalpha() and not _UNSPACED.match(head[-1]):
                head += "-"
            if self.width_of(head) <= width:
                return head, syllables[count:]
        return "", syllables


def _units(text: str) -> Iterator[str]:
    """uniseg takes a millisecond a character, so it is not asked about plain words."""
    for word in regex.findall(r"[^ \n]+[ \n]*", text):
        yield from [word] if _PLAIN_WORD.fullmatch(word) else line_break_units(word)


def _syllables(unit: str, language_code: str | None) -> list[str]:
    dictionary = _dictionary(language_code)
    cuts = [0]
    if dictionary:
        for word in _WORD.finditer(unit):
            cuts += [word.start() + position for position in dictionary.positions(word[0])]
    pieces: list[str] = []
    for start, end in zip(cuts, [*cuts[1:], len(unit)], strict=True):
        piece = unit[start:end]
        pieces += regex.findall(r"\X\W*", piece) if len(piece) > _LONGEST_UNBROKEN else [piece]
    return pieces


@cache
def _dictionary(language_code: str | None) -> pyphen.Pyphen | None:
    name = pyphen.language_fallback(language_code) if language_code else None
    return pyphen.Pyphen(lang=name, left=2, right=3) if name else None

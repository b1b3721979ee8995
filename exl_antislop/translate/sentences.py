"""Finds a sentence that runs over several bubbles or subtitles, and divides its translation among them again."""

from collections.abc import Sequence

import regex

from .text.markup import BETWEEN_WORDS, MARKER
from .validation.measures import letters

_MOST_PARTS = 3
_MOST_LETTERS = 200
_SHORT_WORD = 3
# A particle that leaves its clause without a verb. Others, such as を, に and から, often end a speech too.
_JAPANESE_GOES_ON = regex.compile(
    r"(?:[\p{Han}\p{Katakana}ー][はが]|(?<=...)(?:には|のは|のが)|(?<!なる|先|さき)ほど|[^\W\d]、)、?$"
)
_LOWER_CASE_START = regex.compile(r"(?:\.\.\.|…)?\p{Ll}")
_OPEN_END = regex.compile(r"(?:[\p{L}\d,]|\.\.\.|…)$")
_PAUSE = regex.compile(r"[,;:.!?…、，。！？]")


def sentence_length(lines: Sequence[str]) -> int:
    """How many of the first lines are one sentence."""
    count = 1
    while count < min(len(lines), _MOST_PARTS) and _goes_on(lines[count - 1], lines[count]):
        if sum(map(letters, lines[: count + 1])) > _MOST_LETTERS or any(map(MARKER.search, lines[: count + 1])):
            break
        count += 1
    return count


def _goes_on(line: str, following: str) -> bool:
    if _JAPANESE_GOES_ON.search(line):
        return regex.match(r"\w{3}", following) is not None  # and not a gasp
    # A capital at the start tells that the text has them at all.
    has_case = regex.search(r"\p{Lu}", line + following) is not None
    return has_case and bool(_OPEN_END.search(line) and _LOWER_CASE_START.match(following))


def divide(translation: str, parts: Sequence[str]) -> list[str] | None:
    """A piece for each part, about as long in proportion, cut at a pause where one is near. None if it is too short."""
    gaps = list(BETWEEN_WORDS.finditer(translation))
    total = sum(map(letters, parts))
    pieces, start, passed = [], 0, 0
    for number, part in enumerate(parts[:-1], 1):
        passed += letters(part)
        spare = len(parts) - 1 - number  # gaps that the later parts need
        free = [gap for gap in gaps[: len(gaps) - spare] if gap.start() > start]
        if not free:
            return None
        costs = [abs(gap.start() / len(translation) - passed / total) + _awkwardness(translation, gap) for gap in free]
        cut = free[costs.index(min(costs))]
        pieces.append(translation[start : cut.start()])
        start = cut.end()
    return [*pieces, translation[start:]]


def _awkwardness(text: str, gap: regex.Match[str]) -> float:
    """As a share of the text's length. A short word, such as "the" or "of", belongs with the next."""
    if _PAUSE.match(text[gap.start() - 1]):
        return -0.2
    before, after = text[: gap.start()].rpartition(" ")[2], text[gap.end() :].partition(" ")[0]
    return 0.15 * (len(before) <= _SHORT_WORD) - 0.05 * (len(after) <= _SHORT_WORD)

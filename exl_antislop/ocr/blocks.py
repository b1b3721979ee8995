"""Groups lines into blocks, such as speech bubbles, and puts both in reading order."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import regex

from ..text.folding import UNSPACED_CHARACTER
from .order import reading_order
from .pages import Box, Region, bounds

_NO_SPACE_BESIDE = regex.compile(rf"{UNSPACED_CHARACTER}|[\u3000-\u303f\uff00-\uffef]")
_KANA = regex.compile(r"(?=.*[ぁ-ゖァ-ヺ])[ぁ-ゖァ-ヺー・\s\dA-Za-z]+")  # OCR misreads some of so small a type
_KANJI = regex.compile(r"\p{Han}")
_BEFORE_HYPHEN = regex.compile(r"(?r)(\p{L}+)[-\u2010\u00ad]\Z")
_LETTERS = regex.compile(r"\p{L}+")
_SENTENCE_END = regex.compile(r"[.!?…。！？*]\W*\Z")
_PAUSE, _SIDESTEP = 1.22, 1.0  # times the page's usual step from row to row
_LINE_GAP = 0.9  # in line thicknesses
_INDENT = 1.6  # in line thicknesses
_SIZE_RATIO = 2.0  # lines whose thicknesses differ by more are not one block
_FURIGANA_RATIO = 0.72  # it is set at half size, but OCR pads every box


class _Line(NamedTuple):
    region: Region
    box: Box
    vertical: bool | None  # None for a lone character, which may belong to a row or a column


# Says whether something on the page, such as a bubble's edge, stands between two lines.
Parted = Callable[[Box, Box], bool]


def group_into_blocks(regions: Sequence[Region], parted: Parted | None = None) -> list[list[Region]]:
    """Every region in exactly one block. Furigana comes last in its block, and without its text.

    Blocks that the OCR tool gave keep its order. Otherwise vertical text reads from right to left, within blocks and
    between them.
    """
    given: defaultdict[int, list[Region]] = defaultdict(list)
    loose = []
    for region in regions:
        if region.block is None:
            loose.append(_line(region))
        else:
            given[region.block].append(region)
    if not loose:
        return list(given.values())
    blocks = [*given.values(), *_found_blocks(loose, parted)]
    return [blocks[index] for index in reading_order(list(map(block_box, blocks)), has_columns(blocks))]


def split_by_speaker(blocks: Sequence[list[Region]]) -> list[list[Region]]:
    """Speech with no bubble is told apart by its spacing: after a sentence, a wider gap or a step sideways."""
    steps = [[_step(upper, lower) for upper, lower in itertools.pairwise(block)] for block in blocks]
    pitches = [step[0] for block in steps for step in block if step]
    usual = float(np.percentile(pitches, 40)) if pitches else 0
    parts = []
    for block, its_steps in zip(blocks, steps, strict=True):
        parts.append(block[:1])
        for region, step in zip(block[1:], its_steps, strict=True):
            is_apart = step and (step[0] > _PAUSE * usual or step[1] > _SIDESTEP * usual)
            if is_apart and _SENTENCE_END.search(parts[-1][-1].text):
                parts.append([])
            parts[-1].append(region)
    return parts


def _step(upper: Region, lower: Region) -> tuple[float, float] | None:
    """From one row's middle to the next one's, and how far they are from being aligned."""
    first, second = _line(upper), _line(lower)
    if first.vertical is not False or second.vertical is not False or not lower.text:
        return None
    one, other = first.box, second.box
    offset = min(abs(one.left - other.left), abs(one.centre[0] - other.centre[0]))
    if _side_by_side(one, other) and other.left - one.right < one.height / 2:  # two pieces of one row
        return None
    return (other.centre[1] - one.centre[1], offset)


def block_box(block: Sequence[Region]) -> Box:
    """The box around a block's lines."""
    return bounds(*(region.polygon for region in block))


def has_columns(blocks: Sequence[Sequence[Region]]) -> bool:
    """Whether more than a few of these blocks are vertical text, as in manga, which is read from the right."""
    return 3 * sum(_is_vertical(list(map(_line, block))) for block in blocks) > len(blocks)


def join_text(pieces: Iterable[str]) -> str:
    """Join lines or words, with a space only where the script uses one."""
    text = ""
    for piece in filter(None, map(str.strip, pieces)):
        if text and not _NO_SPACE_BESIDE.match(text[-1]) and not _NO_SPACE_BESIDE.match(piece[0]):
            text += " "
        text += piece
    return text


def join_lines(lines: Iterable[str], language_code: str | None) -> str:
    """`join_text` for printed lines, where a word may be hyphenated from one to the next."""
    pieces: list[str] = []
    for line in filter(None, map(str.strip, lines)):
        head = _BEFORE_HYPHEN.search(pieces[-1]) if pieces else None
        tail = _LETTERS.match(line)
        if not head or not tail:
            pieces.append(line)
        elif _is_compound(head[1], tail[0], language_code):
            pieces[-1] += line
        else:
            pieces[-1] = pieces[-1][:-1] + line
    return join_text(pieces)


def _is_compound(head: str, tail: str, language_code: str | None) -> bool:
    """Whether the hyphen belongs to the word, as in Jean-Paul or peut-être."""
    import wordfreq  # slow to import, and few pages need it

    if head[-1].islower() and tail[0].isupper():
        return True
    if language_code not in wordfreq.available_languages("small"):
        return False
    words = wordfreq.get_frequency_dict(language_code, "small")
    return head.casefold() in words and tail.casefold() in words and (head + tail).casefold() not in words


def _line(region: Region) -> _Line:
    box = bounds(region.polygon)
    is_tall = box.height > 1.3 * box.width and (len(region.text) > 1 or box.height > 2.5 * box.width)
    if is_tall and (_NO_SPACE_BESIDE.search(region.text) or len(region.text) > 2):
        return _Line(region, box, vertical=True)
    if box.width > 1.3 * box.height:
        return _Line(region, box, vertical=False)
    return _Line(region, box, vertical=None)


class _Layout:
    """A page's lines as arrays, so that one is compared with all the others at once."""

    def __init__(self, lines: list[_Line], vertical: bool) -> None:
        """The lines as they lie if read in this direction. Those that run the other way match nothing."""
        boxes = np.array([_upright(line.box, vertical) for line in lines], dtype=float)
        self._left, self._top, self._right, self._bottom = boxes.T
        self._thickness = self._bottom - self._top
        self._vertical = vertical
        self.fits = np.array([line.vertical in (vertical, None) for line in lines])

    def adjoining(self, index: int) -> np.ndarray:
        """Which lines are stacked on this one, or continue it."""
        along, across = self._overlaps(index)
        thin = np.minimum(self._thickness, self._thickness[index])
        thick = np.maximum(self._thickness, self._thickness[index])
        stacked = (along > 0) & (-across < _LINE_GAP * thin)
        if self._vertical:  # a bubble's columns hang from one height, or are centred; others are another speech
            start_offset, end_offset = self._left - self._left[index], self._right - self._right[index]
            stacked &= (abs(start_offset) < _INDENT * thick) | (abs(start_offset + end_offset) < thick)
        in_one_line = (across > 0.7 * thin) & (-along < _LINE_GAP * thin)
        return np.asarray(self.fits & self.fits[index] & (thick <= _SIZE_RATIO * thin) & (stacked | in_one_line))

    def annotated_by(self, index: int) -> np.ndarray:
        """Which lines this one lies along as furigana does: smaller, and close above (or right of a column)."""
        along, across = self._overlaps(index)
        thickness = self._thickness[index]
        is_smaller = thickness <= _FURIGANA_RATIO * self._thickness
        is_above = (self._bottom[index] < self._top + 0.6 * self._thickness) & (-across < thickness / 2)
        lies_along = along > (self._right[index] - self._left[index]) / 2
        return np.asarray(self.fits & self.fits[index] & is_smaller & is_above & lies_along)

    def _overlaps(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Along the lines, and across them. An overlap below zero is a gap."""
        along = np.minimum(self._right, self._right[index]) - np.maximum(self._left, self._left[index])
        across = np.minimum(self._bottom, self._bottom[index]) - np.maximum(self._top, self._top[index])
        return along, across


def _found_blocks(lines: list[_Line], parted: Parted | None) -> list[list[Region]]:
    """Lines that adjoin, directly or through others."""
    rows, columns = _Layout(lines, vertical=False), _Layout(lines, vertical=True)
    annotated = _furigana(lines, rows, columns)
    is_text = np.array([index not in annotated for index in range(len(lines))])
    labels = np.arange(len(lines))
    for index in np.flatnonzero(is_text).tolist():
        # Two lone characters are compared as a row, which covers them side by side and one above the other.
        near = rows.adjoining(index) | (columns.adjoining(index) & ~(rows.fits & rows.fits[index]))
        others = np.flatnonzero(near & is_text & (labels != labels[index])).tolist()
        if parted:
            others = [other for other in others if not parted(lines[index].box, lines[other].box)]
        labels[np.isin(labels, labels[others])] = labels[index]

    groups: defaultdict[int, list[_Line]] = defaultdict(list)
    for index in np.flatnonzero(is_text).tolist():
        groups[labels[index]].append(lines[index])
    blocks = {label: _in_reading_order(group) for label, group in groups.items()}
    for index, base in annotated.items():
        blocks[labels[base]].append(replace(lines[index].region, text=""))
    return list(blocks.values())


def _furigana(lines: list[_Line], rows: _Layout, columns: _Layout) -> dict[int, int]:
    """Maps each line that only gives the reading of another's kanji to that other line."""
    has_kanji = np.array([bool(_KANJI.search(line.region.text)) for line in lines])
    annotated = {}
    for index, line in enumerate(lines):
        if _KANA.fullmatch(line.region.text):
            bases = np.flatnonzero(has_kanji & (rows.annotated_by(index) | columns.annotated_by(index)))
            if bases.size:
                annotated[index] = int(bases[0])
    return annotated


def _upright(box: Box, vertical: bool) -> Box:
    """The box on a page turned so that its text reads like English."""
    if vertical:
        return Box(left=box.top, top=-box.right, right=box.bottom, bottom=-box.left)
    return box


def _is_vertical(lines: list[_Line]) -> bool:
    return sum(line.vertical is True for line in lines) > sum(line.vertical is False for line in lines)


def _in_reading_order(lines: list[_Line]) -> list[Region]:
    """Line after line, and the pieces of a broken line from its start."""
    vertical = _is_vertical(lines)
    boxes = [_upright(line.box, vertical) for line in lines]
    rows: list[list[int]] = []
    for index in sorted(range(len(boxes)), key=lambda index: boxes[index].top):
        if rows and _side_by_side(boxes[rows[-1][0]], boxes[index]):
            rows[-1].append(index)
        else:
            rows.append([index])
    return [lines[index].region for row in rows for index in sorted(row, key=lambda index: boxes[index].left)]


def _side_by_side(upper: Box, lower: Box) -> bool:
    return min(upper.bottom, lower.bottom) - lower.top > min(upper.height, lower.height) / 2

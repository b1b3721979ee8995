"""Reads the text on page images, and groups it into bubbles in reading order. This needs the `ocr` extra."""

from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Literal, NamedTuple

import langcodes
import numpy as np
from PIL import Image

from ..errors import AntislopError
from .blocks import block_box, group_into_blocks, has_columns, split_by_speaker
from .engines import LOOKS_LIKE_A_DRAWING, Line, LineReader
from .pages import Box, Region, Translation, bounds, moved
from .pictures import Picture, decode_image
from .strips import continues, seam

Direction = Literal["ltr", "rtl"]

# The confidence in a line, from 0 to 1.
_NOISE = 0.4
_SURE_ENOUGH = 0.7  # a bubble with no such line is taken for artwork, and one with any lower line is unclear
_SURE_OF_ANOTHER_SCRIPT = 0.93  # hatching is often read as a few letters of one
_RIGHT_TO_LEFT_SCRIPTS = ("Arab", "Hebr")
_SEAM_REACH = 0.5  # of a strip's width; a text that is cut in two is read this far into each slice


class Reading(NamedTuple):
    """A page's lines, with their bubbles numbered from 0 in reading order.

    Some bubbles were hard to read, and some are part of the artwork, as sound effects are.
    """

    regions: list[Region]
    unclear: frozenset[int] = frozenset()
    artwork: frozenset[int] = frozenset()

    def marked(self, result: Translation) -> Translation:
        """The translation of one of these lines or bubbles, with the status that its reading calls for."""
        box = bounds(result.outlines[0])
        block = next((region.block for region in self.regions if bounds(region.polygon) == box), None)
        if block in self.artwork and result.status != "skipped":
            return replace(result, status="artwork")
        return replace(result, status="unclear") if block in self.unclear and result.status == "ok" else result


class _Block(NamedTuple):
    regions: list[Region]
    is_unclear: bool
    is_artwork: bool

    @property
    def box(self) -> Box:
        return block_box(self.regions)

    def lowered(self, distance: int) -> "_Block":
        return self._replace(regions=[replace(line, polygon=moved(line.polygon, 0, distance)) for line in self.regions])


class Recogniser:
    """Reads single images."""

    def __init__(
        self, language_code: str | None, direction: Direction | None = None, model: Path | None = None
    ) -> None:
        """With no `direction`, a page with vertical text is read from the right. See `LineReader` for the others."""
        self._reader = LineReader(language_code, model)
        script = langcodes.get(language_code).maximize().script if language_code else None
        self._direction = direction or ("rtl" if script in _RIGHT_TO_LEFT_SCRIPTS else None)
        self._last_seam: tuple[Image.Image | None, Sequence[_Block]] = (None, ())

    def read(self, image: Image.Image) -> Reading:
        """The text on an image from `decode_image`."""
        return _numbered(self._blocks(image))

    def read_slice(self, above: Image.Image | None, image: Image.Image, below: Image.Image | None) -> Reading:
        """A text that a webtoon's cut runs through goes whole to the slice that has its middle."""
        from_above = self._cut_through(above, image) if above else []
        from_below = [block.lowered(image.height) for block in self._cut_through(image, below)] if below else []
        cut = [block.box for block in from_above + from_below]
        whole = [block for block in self._blocks(image) if not any(block.box.overlap(box) > 0.3 for box in cut)]
        blocks = from_above + whole + from_below
        return _numbered([block for block in blocks if 0 <= block.box.centre[1] < image.height])

    def _cut_through(self, upper: Image.Image, lower: Image.Image) -> list[_Block]:
        """The texts on the cut between two slices, with y counted from the cut."""
        if not continues(upper, lower):
            return []
        joined, cut = seam(upper, lower, round(_SEAM_REACH * upper.width))
        if joined != self._last_seam[0]:  # each is needed for two slices in turn
            self._last_seam = joined, self._blocks(joined)
        return [block.lowered(-cut) for block in self._last_seam[1] if block.box.top < cut < block.box.bottom]

    def _blocks(self, image: Image.Image) -> list[_Block]:
        # OpenCV comes with the extra.
        from .artwork import are_parted, goes_on_in, is_artwork
        from .missed_lines import with_missed_lines
        from .panels import order_by_panels

        lines = with_missed_lines(image, self._reader.read(image, self._reader.find(image)), self._reader)
        by_box = {line.box: line for line in lines if self._is_text(line)}
        illegible = [line.box for line in lines if line.confidence < _SURE_ENOUGH and line.box not in by_box]
        grey, pixels = np.asarray(image.convert("L")), np.atleast_3d(np.asarray(image))
        groups = group_into_blocks([Region(*line[:2]) for line in by_box.values()], partial(are_parted, grey))
        blocks = []
        for regions in split_by_speaker(groups):
            read = [by_box[bounds(region.polygon)] for region in regions if region.text]
            confidences = [line.confidence for line in read]
            text = "".join(line.text for line in read)
            if max(confidences) < _SURE_ENOUGH or LOOKS_LIKE_A_DRAWING.fullmatch(text):
                continue
            others = [line for line in by_box.values() if line not in read]
            is_art = is_artwork(pixels, read, others, self._reader.letters)
            if not is_art or len(self._reader.letters.findall(text)) > 1:  # else a page number, or a misread drawing
                is_partly_read = any(goes_on_in(grey, line.box, box) for line in read for box in illegible)
                blocks.append(_Block(regions, is_partly_read or min(confidences) < _SURE_ENOUGH, is_art))
        speech = [block.regions for block in blocks if not block.is_artwork]
        leftward = self._direction == "rtl" if self._direction else has_columns(speech)
        return [blocks[index] for index in order_by_panels(grey, [block.box for block in blocks], leftward)]

    def _is_text(self, line: Line) -> bool:
        least = _NOISE if self._reader.letters.search(line.text) else _SURE_OF_ANOTHER_SCRIPT
        return bool(line.text) and line.confidence >= least


def _numbered(blocks: Sequence[_Block]) -> Reading:
    return Reading(
        [replace(region, block=number) for number, block in enumerate(blocks) for region in block.regions],
        frozenset(number for number, block in enumerate(blocks) if block.is_unclear),
        frozenset(number for number, block in enumerate(blocks) if block.is_artwork),
    )


class ChapterReader(ExitStack):
    """Reads a chapter's pages on a thread of its own. Use it in a `with` statement. Nothing is loaded until needed."""

    def __init__(
        self,
        pictures: Sequence[Picture],
        language_code: str | None,
        direction: Direction | None = None,
        model: Path | None = None,
    ) -> None:
        """`pictures` are all of the chapter's, in order, since a webtoon's slices are read with their neighbours."""
        super().__init__()
        self._pictures = pictures
        self._load = partial(Recogniser, language_code, direction, model)
        self._decoded = lru_cache(maxsize=3)(lambda index: decode_image(pictures[index].read()))
        self._readings: dict[Picture, Future[Reading]] = {}
        self._thread = ThreadPoolExecutor(1, "ocr")
        self.callback(self._thread.shutdown, cancel_futures=True)

    def read_ahead(self, pictures: Iterable[Picture]) -> None:
        """Start on pages that will be asked for, in this order."""
        for picture in pictures:
            if picture not in self._readings:
                self._readings[picture] = self._thread.submit(self._read, self._pictures.index(picture))

    def read(self, picture: Picture) -> Reading:
        """Wait for a page. A missing engine is a `LoadError`, and any other error is a fault of this page."""
        self.read_ahead([picture])
        return self._readings.pop(picture).result()

    @cached_property
    def _recogniser(self) -> Recogniser:
        return self._load()

    def _read(self, index: int) -> Reading:
        recogniser = self._recogniser
        return recogniser.read_slice(self._neighbour(index - 1), self._decoded(index), self._neighbour(index + 1))

    def _neighbour(self, index: int) -> Image.Image | None:
        try:
            return self._decoded(index) if 0 <= index < len(self._pictures) else None
        except (AntislopError, OSError):  # it is reported in its own turn
            return None

"""From page images to lettered pages: how many bubbles are recovered, in what order, and how long each stage takes."""

import difflib
import io
import statistics
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from PIL import Image

from exl_antislop import Engine
from exl_antislop.ocr.blocks import block_box, group_into_blocks
from exl_antislop.ocr.pages import Region, Translation, rectangle
from exl_antislop.ocr.pictures import decode_image, encode_png
from exl_antislop.ocr.recognising import Recogniser
from exl_antislop.translate import translate_page
from exl_antislop.translate.lettering import Letterer

from .chapter_pages import Speech, draw_page
from .common import Lists, Row, timed

_SEEDS = range(100, 124)  # the tests use others
_TRANSLATED_PAGES = 4
_LEAST_LIKENESS = 0.8


def run(lists: Lists) -> Iterator[Row]:
    """Reading and lettering on every page, and then the default model on a few."""
    read: list[list[Region]] = []
    yield from read_and_letter(read)
    with Engine.load(progress=False) as engine:
        seconds = []
        for regions in read[:_TRANSLATED_PAGES]:
            seconds.append(timed(partial(list, translate_page(engine, regions, "ja", "en", unit="block")))[0])
    yield Row(
        "Seconds a page: translating", f"{statistics.median(seconds):.1f}", f"default model, {len(seconds)} pages"
    )


def read_and_letter(read: list[list[Region]]) -> Iterator[Row]:
    """Each page's regions are added to `read`. Lettering gets the known English, so no model's length plays a part."""
    recogniser, letterer = Recogniser("ja"), Letterer("en")
    seconds = defaultdict(list)
    bubbles = recovered = exact = extra = ordered = readable = untouched = 0
    for seed in _SEEDS:
        page = draw_page(seed)
        image = _as_scanned(page.image)
        took, reading = timed(partial(recogniser.read, image))
        seconds["reading and grouping"].append(took)
        read.append(reading.regions)

        results = []
        order = []
        for block in group_into_blocks(reading.regions):
            text = "".join(region.text for region in block)
            number = matching_speech(text, block, page.speeches)
            if number is None or number in order:
                extra += 1
                continue
            order.append(number)
            exact += _normal(text) == _normal(page.speeches[number].text)
            outlines = [region.polygon for region in block]
            results.append(
                Translation(rectangle(*block_box(block)), text, page.speeches[number].english, "ok", outlines)
            )
        bubbles += len(page.speeches)
        recovered += len(order)
        ordered += order == sorted(order)

        took, lettered = timed(partial(letterer.letter, image, results))
        seconds["erasing and lettering"].append(took)
        seconds["writing the PNG"].append(timed(partial(encode_png, lettered.image))[0])
        readable += len(results) - len(lettered.problems)
        untouched += not (np.asarray(lettered.image) != np.asarray(image))[~np.asarray(page.inside)].any()

    pages = len(_SEEDS)
    yield _share(
        "Bubbles recovered", recovered, bubbles, f"; {exact} letter for letter; {extra} other blocks were found"
    )
    yield _share("Pages in right reading order", ordered, pages)
    yield _share("Bubbles lettered at a readable size", readable, recovered, "; the rest are flagged")
    yield _share("Pages with no pixel changed outside the bubbles", untouched, pages)
    for stage, times in seconds.items():
        yield Row(f"Seconds a page: {stage}", f"{statistics.median(times):.2f}", f"median of {pages} pages")


def matching_speech(text: str, block: Sequence[Region], speeches: Sequence[Speech]) -> int | None:
    """The number of the speech in whose bubble this block lies, if their texts are nearly the same."""
    x, y = block_box(block).centre
    for number, speech in enumerate(speeches):
        is_inside = speech.box.left < x < speech.box.right and speech.box.top < y < speech.box.bottom
        if is_inside and difflib.SequenceMatcher(None, _normal(text), _normal(speech.text)).ratio() >= _LEAST_LIKENESS:
            return number
    return None


def _normal(text: str) -> str:
    return unicodedata.normalize("NFKC", text)


def _as_scanned(image: Image.Image) -> Image.Image:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=85)
    return decode_image(buffer.getvalue())


def _share(measure: str, count: int, total: int, remark: str = "") -> Row:
    return Row(measure, f"**{count / total:.0%}**", f"{count} of {total}{remark}")

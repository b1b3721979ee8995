"""Reading and lettering real manga: OPENMANTRA=FOLDER python -m benchmarks chapter, with a copy of that data set."""

import difflib
import json
import os
import statistics
import time
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import regex

from exl_antislop.ocr.blocks import block_box, group_into_blocks
from exl_antislop.ocr.pages import Box, Region, Translation, rectangle
from exl_antislop.ocr.pictures import decode_image, encode_like
from exl_antislop.ocr.recognising import Recogniser
from exl_antislop.translate.comics.lettering import Letterer

from .common import Lists, Row

BOOKS = ("balloon_dream", "boureisougi", "tojime_no_siora")
_LEAST_LIKENESS = 0.8
_LARGE_KANA = str.maketrans("ぁぃぅぇぉっゃゅょァィゥェォッャュョ", "あいうえおつやゆよアイウエオツヤユヨ")
Result = TypeVar("Result")


class Text(NamedTuple):
    """One of the data set's texts."""

    box: Box
    japanese: str
    english: str


class Match(NamedTuple):
    """A block that was read, and the number of the text that it lies on, if any."""

    block: Sequence[Region]
    number: int | None
    is_whole: bool


def annotated_pages(folder: Path, book: str) -> Iterator[tuple[Path, list[Text]]]:
    """Each page's image, and its texts in reading order."""
    books = json.loads((folder / "annotation.json").read_bytes())
    for page in next(entry["pages"] for entry in books if entry["book_title"] == book):
        texts = []
        for text in page["text"]:
            box = Box(text["x"], text["y"], text["x"] + text["w"], text["y"] + text["h"])
            texts.append(Text(box, text["text_ja"], text["text_en"]))
        yield folder / page["image_paths"]["ja"], texts


def letters(text: str) -> str:
    """Without punctuation, which the data set writes in its own way, and with small kana as large ones."""
    return regex.sub(r"[^\p{L}\p{N}]|ー", "", unicodedata.normalize("NFKC", text)).translate(_LARGE_KANA)


def matches(regions: Sequence[Region], texts: Sequence[Text]) -> list[Match]:
    """A text is whole if exactly one block lies on it, and their letters are nearly the same."""
    found = []
    for block in group_into_blocks(regions):
        box, read = block_box(block), letters("".join(region.text for region in block))
        likeness = {
            number: difflib.SequenceMatcher(None, read, letters(text.japanese)).ratio()
            for number, text in enumerate(texts)
            if max(box.overlap(text.box), text.box.overlap(box)) > 0.5
        }
        number = max(likeness, key=likeness.__getitem__, default=None)
        found.append(Match(block, number, number is not None and likeness[number] >= _LEAST_LIKENESS))
    blocks_on = Counter(match.number for match in found)
    return [match._replace(is_whole=match.is_whole and blocks_on[match.number] == 1) for match in found]


def is_in_order(found: Sequence[Match]) -> bool:
    """Whether the blocks that lie on texts come in the texts' order."""
    numbers = [match.number for match in found if match.number is not None]
    return numbers == sorted(numbers)


def results(found: Sequence[Match], texts: Sequence[Text]) -> list[Translation]:
    """Each block with its text's English, so that no model plays a part. Any other block says "Huh?"."""
    made = []
    for block, number, _ in found:
        source, english = "".join(line.text for line in block), "Huh?" if number is None else texts[number].english
        status = "ok" if letters(source) else "skipped"
        outline, lines = rectangle(*block_box(block)), [line.polygon for line in block]
        made.append(Translation(outline, source, english if letters(source) else source, status, lines))
    return made


def run(lists: Lists) -> Iterator[Row]:
    """Without the data set, the table stays as it is."""
    if folder := os.environ.get("OPENMANTRA"):
        yield from measure(Path(folder))
    else:
        print("chapter: set OPENMANTRA to the folder that holds the data set's annotation.json")


def measure(folder: Path) -> Iterator[Row]:
    """A row for each measure, with each book's figures as its detail."""
    recogniser, letterer = Recogniser("ja"), Letterer("en")
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    seconds = defaultdict(list)

    def timed(stage: str, work: Callable[..., Result], *arguments: object) -> Result:
        start = time.process_time()
        result = work(*arguments)
        seconds[stage].append(time.process_time() - start)
        return result

    for book in BOOKS:
        for path, texts in annotated_pages(folder, book):
            image = decode_image(data := path.read_bytes())
            reading = timed("reading", recogniser.read, image)
            found = matches(reading.regions, texts)
            lettered = timed("lettering", letterer.letter, image, list(map(reading.marked, results(found, texts))))
            written = timed("writing", encode_like, lettered.image, data)[1]
            spoken = {number for number, text in enumerate(texts) if letters(text.japanese)}
            drawn_on = [found[index].number for index in lettered.layouts]
            counts["texts"][book] += len(spoken)
            counts["whole"][book] += sum(match.is_whole and match.number in spoken for match in found)
            counts["lettered"][book] += len(spoken.intersection(drawn_on))
            counts["strays"][book] += drawn_on.count(None)
            counts["pages"][book] += len(texts) > 1
            counts["ordered"][book] += len(texts) > 1 and is_in_order(found)
            counts["read"][book] += len(data)
            counts["written"][book] += len(written)

    yield _share("Texts found whole", counts["whole"], counts["texts"])
    yield _share("Pages in reading order", counts["ordered"], counts["pages"])
    yield _share("Texts lettered", counts["lettered"], counts["texts"])
    strays = counts["strays"]
    yield Row("Other places lettered", f"**{strays.total()}**", ", ".join(str(strays[book]) for book in BOOKS))
    yield Row("Bytes written ÷ bytes read", f"{counts['written'].total() / counts['read'].total():.2f}", "JPEG")
    for stage, times in seconds.items():
        yield Row(f"CPU seconds a page: {stage}", f"{statistics.mean(times):.2f}", f"mean of {len(times)} pages")


def _share(measure: str, part: Counter[str], whole: Counter[str]) -> Row:
    detail = ", ".join(f"{part[book]} of {whole[book]}" for book in BOOKS)
    return Row(measure, f"**{part.total() / whole.total():.1%}**", detail)

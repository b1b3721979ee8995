"""Recognises, letters and packs page images. The first two need the `ocr` extra."""

import base64
from collections.abc import Sequence
from functools import lru_cache
from pathlib import PureWindowsPath
from typing import BinaryIO

from exl_antislop import limits
from exl_antislop.ocr.archives import write_archive
from exl_antislop.ocr.pages import translation_from
from exl_antislop.ocr.pictures import decode_image, encode_png
from exl_antislop.ocr.recognising import Recogniser

from ..json_messages import JsonObject
from .opening import waiting_lines
from .sent_files import SentFile

_recogniser_for = lru_cache(maxsize=1)(Recogniser)


def recognise(image: SentFile, language_code: str | None) -> JsonObject:
    """The lines and bubbles on a page."""
    reading = _recogniser_for(language_code).read(decode_image(image.content.read()))
    return {"units": waiting_lines(reading, language_code)}


def letter(image: SentFile, lines: Sequence[JsonObject], language_code: str | None) -> JsonObject:
    """The lettered page as a PNG, and what a person should look at, by the line's index."""
    from exl_antislop.translate.lettering import Letterer  # this raises an error that names the extra

    limits.check("regions", len(lines), limits.REGIONS)
    regions = list(map(translation_from, lines))
    longest = max((len(region.translation) for region in regions), default=0)
    limits.check("characters in a region", longest, limits.REGION_LENGTH)
    lettered = Letterer(language_code).letter(decode_image(image.content.read()), regions)
    problems = [{"index": problem.region, "message": problem.message} for problem in lettered.problems]
    return {"type": "image/png", "data": base64.b64encode(encode_png(lettered.image)).decode(), "problems": problems}


def pack(pages: Sequence[SentFile], archive: BinaryIO) -> None:
    """Write a CBZ. Readers sort by name, so each page's starts with its number."""
    names = (f"{number:04}-{PureWindowsPath(page.name).stem}.png" for number, page in enumerate(pages, 1))
    write_archive(archive, zip(names, (page.content.read() for page in pages), strict=True))

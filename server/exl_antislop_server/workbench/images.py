"""Recognises, letters and packs page images. The first two need the `ocr` extra."""

import base64
from collections.abc import Sequence
from contextlib import ExitStack
from functools import lru_cache
from pathlib import PureWindowsPath
from typing import BinaryIO

from exl_antislop import limits
from exl_antislop.errors import InvalidRequest
from exl_antislop.ocr.archives import write_archive
from exl_antislop.ocr.pages import Box, translation_from
from exl_antislop.ocr.pictures import SUFFIXES_OF_FORMAT, decode_image, encode_like
from exl_antislop.ocr.recognising import Recogniser

from ..json_messages import JsonObject
from .opening import waiting_lines
from .sent_files import SentFile, on_disk

_MOST_FONTS = 32
_MARGIN = 4  # pixels

_recogniser_for = lru_cache(maxsize=1)(Recogniser)


def recognise(image: SentFile, language_code: str | None) -> JsonObject:
    """The lines and bubbles on a page."""
    reading = _recogniser_for(language_code).read(decode_image(image.content.read()))
    return {"units": waiting_lines(reading, language_code)}


def letter(files: Sequence[SentFile], lines: Sequence[JsonObject], language_code: str | None) -> JsonObject:
    """The first file lettered, with the others as its fonts, and what a person should look at, by the line's index."""
    from exl_antislop.translate.lettering import Letterer  # this raises an error that names the extra

    if not files:
        raise InvalidRequest("expected an image")
    limits.check("fonts", len(files) - 1, _MOST_FONTS)
    limits.check("regions", len(lines), limits.REGIONS)
    regions = list(map(translation_from, lines))
    longest = max((len(region.translation) for region in regions), default=0)
    limits.check("characters in a region", longest, limits.REGION_LENGTH)
    original = files[0].content.read()
    with ExitStack() as stack:
        fonts = [stack.enter_context(on_disk(font)) for font in files[1:]]
        lettered = Letterer(language_code, fonts).letter(decode_image(original), regions)
        image_format, data = encode_like(lettered.image, original)
    name = PureWindowsPath(files[0].name).stem + SUFFIXES_OF_FORMAT[image_format][0]
    problems = [
        {"index": problem.region, "message": problem.message.replace("give its file with --font", "drop its file here")}
        for problem in lettered.problems
    ]
    return {
        "name": name,
        "type": f"image/{image_format}",
        "data": base64.b64encode(data).decode(),
        "problems": problems,
        "boxes": {index: _with_margin(layout.box) for index, layout in lettered.layouts.items() if layout.lines},
    }


def _with_margin(box: Box) -> list[int]:
    """Room enough for the same lettering, if a person moves it."""
    return [round(side + _MARGIN * direction) for side, direction in zip(box, (-1, -1, 1, 1), strict=True)]


def pack(files: Sequence[SentFile], page_count: int, archive: BinaryIO) -> None:
    """Write a CBZ of pages and then other files. Readers sort by name, so each page's starts with its number."""
    names = [PureWindowsPath(file.name).name.lstrip(".") or "file" for file in files]
    names[:page_count] = (f"{number:04}-{name}" for number, name in enumerate(names[:page_count], 1))
    by_name = dict(zip(names, files, strict=True))
    write_archive(archive, ((name, file.content.read()) for name, file in by_name.items()))

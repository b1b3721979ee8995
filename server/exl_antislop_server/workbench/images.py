"""Recognises, letters and packs page images. The first two need the `ocr` extra."""

import base64
from collections.abc import Sequence
from functools import lru_cache
from pathlib import PureWindowsPath
from typing import BinaryIO

from exl_antislop import limits
from exl_antislop.errors import InvalidRequest
from exl_antislop.files import NamedBytes
from exl_antislop.ocr.archives import write_archive
from exl_antislop.ocr.pages import translation_from
from exl_antislop.ocr.pictures import SUFFIXES_OF_FORMAT, Picture, decode_image, encode_like
from exl_antislop.ocr.recognising import Direction, Recogniser

from ..json_messages import JsonObject
from .messages import for_the_page, without_flags
from .opening import waiting_lines

_MOST_FONTS = 32

_recogniser_for = lru_cache(maxsize=1)(Recogniser)


def recognise(
    files: Sequence[Picture], has_above: bool, language_code: str | None, direction: Direction | None
) -> JsonObject:
    """The lines and bubbles on a page. The images before and after it, if sent, may be slices of its strip."""
    if not 1 <= len(files) - has_above <= 2:
        raise InvalidRequest(f"expected an image and its neighbours, got {len(files)} files")
    images = [decode_image(file.read()) for file in files]
    above = images.pop(0) if has_above else None
    with for_the_page():
        reading = _recogniser_for(language_code, direction).read_slice(
            above, images[0], images[1] if len(images) > 1 else None
        )
    return {"units": waiting_lines(reading, language_code)}


def letter(
    files: Sequence[Picture], pages: Sequence[Sequence[JsonObject] | None], language_code: str | None
) -> JsonObject:
    """A page lettered, and what a person should look at, by the line's index.

    `pages` has the lines above, on and below it. The files are an image for each that is not None, and then fonts.
    """
    from exl_antislop.translate.comics.lettering import (  # this raises an error that names the extra
        ChapterLetterer,
        Letterer,
    )

    from .rooms import room_of

    image_count = sum(lines is not None for lines in pages)
    if len(files) < image_count:
        raise InvalidRequest(f"expected {image_count} images, got {len(files)}")
    limits.check("fonts", len(files) - image_count, _MOST_FONTS)
    limits.check("regions", sum(len(lines or ()) for lines in pages), limits.REGIONS)
    regions = [list(map(translation_from, lines or ())) for lines in pages]
    longest = max((len(region.translation) for page in regions for region in page), default=0)
    limits.check("characters in a region", longest, limits.REGION_LENGTH)
    sent = iter(files)
    pictures = [None if lines is None else next(sent) for lines in pages]
    own = pictures[1]
    assert own
    fonts = [NamedBytes(font.name, font.read()) for font in files[image_count:]]
    lettered = ChapterLetterer(Letterer(language_code, fonts), pictures).letter(1, *regions)
    layouts = {index: layout for index, layout in lettered.layouts.items() if layout.lines}
    image_format, data = encode_like(lettered.image, own.read())
    name = PureWindowsPath(own.name).stem + SUFFIXES_OF_FORMAT[image_format][0]
    problems = [{"index": problem.region, "message": without_flags(problem.message)} for problem in lettered.problems]
    return {
        "name": name,
        "type": f"image/{image_format}",
        "data": base64.b64encode(data).decode(),
        "problems": problems,
        "boxes": {
            index: room_of(layouts[index], lettered.image.size) for index in layouts if not regions[1][index].style.box
        },
        "sizes": {index: layout.size for index, layout in layouts.items()},
    }


def pack(files: Sequence[Picture], page_count: int, archive: BinaryIO) -> None:
    """Write a CBZ of pages and then other files. Readers sort by name, so each page's starts with its number."""
    names = [PureWindowsPath(file.name).name.lstrip(".") or "file" for file in files]
    names[:page_count] = (f"{number:04}-{name}" for number, name in enumerate(names[:page_count], 1))
    by_name = dict(zip(names, files, strict=True))
    write_archive(archive, ((name, file.read()) for name, file in by_name.items()))

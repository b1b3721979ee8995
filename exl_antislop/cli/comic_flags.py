"""The flags of `translate` that say how page images are read, lettered and written."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..translate.comics.export import ComicOptions

_FLAGS = ("direction", "ocr_model", "font", "capitals", "vertical", "image_format", "clean")


def add_comic_flags(parser: argparse.ArgumentParser) -> None:
    """Each is None unless it is given."""
    add = parser.add_argument_group("comics").add_argument
    add("--direction", choices=("rtl", "ltr"), help="the order of panels (default: rtl where text is vertical)")
    add("--ocr-model", type=Path, metavar="ONNX", help="one of RapidOCR's recognition models, to read lines with")
    add("--font", type=Path, action="append", metavar="FILE", help="a font to letter with; repeat it for more")
    add("--capitals", action="store_true", default=None, help="letter in capitals")
    add("--vertical", action=argparse.BooleanOptionalAction, help="letter in columns (default: CJK over columns)")
    add("--image-format", choices=("png", "jpeg", "webp", "psd"), help="of lettered pages (default: as each page is)")
    add("--clean", action="store_true", default=None, help="only erase the text, to letter by hand")


def given_flags(args: argparse.Namespace) -> list[str]:
    """The names of those that were given, without their dashes."""
    return [name.replace("_", "-") for name in _FLAGS if getattr(args, name) is not None]


def comic_options(args: argparse.Namespace) -> "ComicOptions":
    """The flags as options."""
    from ..translate.comics.export import ComicOptions  # other commands should not wait for the image libraries

    return ComicOptions(
        direction=args.direction,
        ocr_model=args.ocr_model,
        fonts=tuple(args.font or ()),
        capitals=bool(args.capitals),
        vertical=args.vertical,
        image_format=args.image_format,
        clean=bool(args.clean),
    )

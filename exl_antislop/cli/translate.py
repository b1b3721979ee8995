"""Translate comic pages, OCR results, subtitles or game scripts."""

import argparse
from pathlib import Path

from ..errors import InvalidRequest
from ..translate.output import OUTPUT_FORMATS
from ..translate.revising import REDO_CHOICES
from . import translate_text
from .translate_options import add_task_flags

_PAGE_FLAGS = ("unit", "format", "font", "translation", "overlay", "image")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this command's flags."""
    add = parser.add_argument
    add("input", type=Path, metavar="FILE_OR_FOLDER", help="a CBZ, page images, OCR results, subtitles or a script")
    add("-o", "--output", type=Path, metavar="PATH", help="a .cbz, .png, .mokuro or .json file, or a folder")
    add("--redo", choices=REDO_CHOICES, action="append", help="translate these saved lines again, but no edited one")
    add_task_flags(parser)

    add = parser.add_argument_group("pages").add_argument
    add("--unit", choices=("line", "block"), help="block groups lines into bubbles (default for images and lettering)")
    add("--format", choices=tuple(OUTPUT_FORMATS), help="text alternates translations and polygons (default: json)")
    add("--font", type=Path, action="append", metavar="FILE", help="a font to letter with; repeat it for fallbacks")
    add("--translation", type=Path, metavar="JSON", help="where lettered pages' text is kept (default: OUTPUT.json)")
    add("--overlay", nargs="?", const=True, type=Path, metavar="HTML", help="also write a page to look at")
    add("--image", type=Path, metavar="FILE", help="the page's image, if it does not lie beside the OCR file")


def run(args: argparse.Namespace) -> int:
    """The exit code is 1 if any page or file failed."""
    if translate_text.handles(args):
        for name in _PAGE_FLAGS:
            if getattr(args, name):
                raise InvalidRequest(f"--{name} is for pages, and {args.input} is text without polygons")
        return translate_text.run(args)

    from . import translate_pages  # other commands should not wait for the image libraries

    return translate_pages.run(args)

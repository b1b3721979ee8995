"""Translate OCR results, polygon by polygon."""

import argparse
import logging
import re
from collections.abc import Sequence
from pathlib import Path

from ..errors import InvalidFile, InvalidRequest
from ..files import check_writable, write_atomically
from ..translate.images import find_image, media_type
from ..translate.output import OUTPUT_FORMATS
from ..translate.overlay import OverlayPage, render_overlay
from ..translate.sheets import Found, Sheet, sheets_of_file, sheets_of_folder
from ..translate.store import translate_sheets
from .translate_options import LazyModel, add_task_flags, option_files, task_options

logger = logging.getLogger("exl_antislop")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this command's flags."""
    add = parser.add_argument
    add("input", type=Path, metavar="FILE_OR_FOLDER", help="OCR results in any known format")
    add("--unit", choices=("line", "block"), default="line", help="block groups lines into bubbles first")
    add("--format", choices=tuple(OUTPUT_FORMATS), default="json", help="text alternates translations and polygons")
    add("-o", "--output", type=Path, metavar="PATH", help="default: standard output, or FOLDER-LANGUAGE for a folder")
    add("--overlay", nargs="?", const=True, type=Path, metavar="HTML", help="also write a page to look at")
    add("--image", type=Path, metavar="FILE", help="the overlay's image, if it does not lie beside the OCR file")
    add_task_flags(parser)


def run(args: argparse.Namespace) -> int:
    """Check the files and flags, then load the model and translate. The exit code is 1 if a file could not be read."""
    options = task_options(args)
    form = OUTPUT_FORMATS[args.format]
    inputs = option_files(args)
    if args.input.is_dir():
        folder = args.output or Path(f"{args.input.resolve()}-{_label(args)}")
        found = sheets_of_folder(args.input, folder, f".{_label(args)}{form.suffix}", inputs, args.encoding)
        first_output = found.sheets[0].saved_as if found.sheets else None
    else:
        folder = None
        found = Found(sheets_of_file(args.input, args.encoding))
        first_output = args.output
    overlay = _overlay_path(args, folder)
    images = _images(args, found.sheets)
    for path in (overlay, first_output):
        check_writable(path, [args.input, *inputs, *images])

    kept = sum(sheet.saved_file() is not None for sheet in found.sheets)
    with LazyModel(args, options) as model:
        translated = translate_sheets(
            found.sheets, lambda page, context: model.translate(page.regions, context, args.unit), form, args.encoding
        )

    if folder:
        logger.info("Pages in %s: %d translated, %d kept as they were", folder, len(found.sheets) - kept, kept)
    elif args.output:
        write_atomically(args.output, form.write(translated.pages))
    else:
        print(form.write(translated.pages), end="")
    if overlay:
        parts = zip(found.sheets, translated.pages, images, strict=True)
        html = render_overlay(OverlayPage(sheet.title, page.regions, image) for sheet, page, image in parts)
        write_atomically(overlay, html)
        logger.info("The overlay is %s", overlay)
    return 1 if found.unreadable or translated.unreadable else 0


def _label(args: argparse.Namespace) -> str:
    """The target language, as a part of a file's name."""
    return re.sub(r"\W+", "-", args.target_language.lower())


def _overlay_path(args: argparse.Namespace, folder: Path | None) -> Path | None:
    """`--overlay` with no name after it is True."""
    overlay: Path | None
    if args.overlay is not True:
        overlay = args.overlay
    elif folder:
        overlay = folder / "overlay.html"
    elif args.output:
        overlay = args.output.with_suffix(".html")
    else:
        overlay = args.input.with_suffix(f".{_label(args)}.html")
    if overlay and args.output and overlay.resolve() == args.output.resolve():
        raise InvalidRequest(f"the overlay and the translation would both be written to {overlay}")
    return overlay


def _images(args: argparse.Namespace, sheets: Sequence[Sheet]) -> list[Path | None]:
    """The overlay's image for each sheet."""
    if args.image:
        if len(sheets) != 1 or not args.overlay:
            raise InvalidRequest("--image is for the --overlay of a single page")
        media_type(args.image)
        return [args.image]
    return [_image_beside(sheet) for sheet in sheets] if args.overlay else []


def _image_beside(sheet: Sheet) -> Path | None:
    image = find_image(sheet.source, sheet.page.image)
    if image is None:
        logger.warning("No image lies beside %s, so its overlay has a blank page", sheet.title)
        return None
    try:
        media_type(image)
    except InvalidFile as error:
        logger.warning("%s, so its overlay has a blank page", error)
        return None
    return image

"""Translate OCR results, polygon by polygon."""

import argparse
import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

from ..client import Client
from ..engine.engine import Engine
from ..errors import InvalidFile, InvalidRequest
from ..files import check_writable, naming_the_file, read_text, write_atomically
from ..translate import Page, Translation, load_glossary, translate_page
from ..translate.glossary import Pair
from ..translate.images import find_image, media_type
from ..translate.output import OUTPUT_FORMATS
from ..translate.overlay import OverlayPage, render_overlay
from ..translate.sheets import Found, Sheet, sheets_of_file, sheets_of_folder
from ..translate.store import Translated, translate_sheets
from ..translate.task import parse_task
from . import flags

logger = logging.getLogger("exl_antislop")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this command's flags."""
    add = parser.add_argument
    add("input", type=Path, metavar="FILE_OR_FOLDER", help="OCR results in any known format")
    add("--from", dest="source_language", required=True, metavar="LANGUAGE", help="a code such as ja, or a name")
    add("--to", dest="target_language", required=True, metavar="LANGUAGE")
    add("--unit", choices=("line", "block"), default="line", help="block groups lines into bubbles first")
    add("--format", choices=tuple(OUTPUT_FORMATS), default="json", help="text alternates translations and polygons")
    add("-o", "--output", type=Path, metavar="PATH", help="default: standard output, or FOLDER-LANGUAGE for a folder")
    add("--glossary", type=Path, metavar="FILE", help="terms: JSON, CSV, or source->target lines")
    add("--examples", type=Path, metavar="FILE", help="worked translations, in a glossary's formats")
    add("--template", type=Path, metavar="FILE", help="your own prompt")
    add("--overlay", nargs="?", const=True, type=Path, metavar="HTML", help="also write a page to look at")
    add("--image", type=Path, metavar="FILE", help="the overlay's image, if it does not lie beside the OCR file")
    flags.add_encoding_flag(parser)
    flags.add_ban_flags(parser)
    flags.add_model_flags(parser, remote=True)


def run(args: argparse.Namespace) -> int:
    """Check the files and flags, then load the model and translate. The exit code is 1 if a file could not be read."""
    options = _task_options(args)
    form = OUTPUT_FORMATS[args.format]
    option_files = [path for path in (args.glossary, args.examples, args.template) if path]
    if args.input.is_dir():
        folder = args.output or Path(f"{args.input.resolve()}-{_label(args)}")
        found = sheets_of_folder(args.input, folder, f".{_label(args)}{form.suffix}", option_files, args.encoding)
        first_output = found.sheets[0].saved_as if found.sheets else None
    else:
        folder = None
        found = Found(sheets_of_file(args.input, args.encoding))
        first_output = args.output
    overlay = _overlay_path(args, folder)
    images = _images(args, found.sheets)
    for path in (overlay, first_output):
        check_writable(path, [args.input, *option_files, *images])

    kept = sum(sheet.saved_file() is not None for sheet in found.sheets)
    translated = _translate(args, found.sheets, options)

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


def _task_options(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords for `translate_page`, checked."""
    languages = {"source_language": args.source_language, "target_language": args.target_language}
    options = {**languages, "unit": args.unit, **flags.ban_settings(args)}
    if args.glossary:
        options["glossary"] = load_glossary(args.glossary, encoding=args.encoding, **languages)
    if args.examples:
        options["examples"] = load_glossary(args.examples, encoding=args.encoding, **languages)
    if args.template:
        with naming_the_file(args.template):
            options["template"] = read_text(args.template, args.encoding)
    parse_task({"regions": [], **options})
    return options


def _translate(args: argparse.Namespace, sheets: Sequence[Sheet], options: Mapping[str, Any]) -> Translated:
    """The model is loaded only if a page needs it."""
    with ExitStack() as stack:

        @cache
        def open_model() -> Engine | Client:
            return stack.enter_context(flags.engine_or_client(args))

        def translate(page: Page, context: list[Pair]) -> Iterable[Translation]:
            model = open_model()
            if isinstance(model, Client):
                return model.translate(page.regions, context=context, **options)
            return translate_page(model, page.regions, context=context, **options)

        if any(sheet.page.regions and not sheet.saved_file() for sheet in sheets):
            open_model()  # before the progress bar starts, since loading shows its own
        return translate_sheets(sheets, translate, OUTPUT_FORMATS[args.format], args.encoding)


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

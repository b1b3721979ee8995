"""Translate OCR results, polygon by polygon."""

import argparse
import logging
import re
from collections.abc import Iterable
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

from ..client import Client
from ..engine.engine import Engine
from ..errors import InvalidFile, InvalidRequest
from ..files import check_writable, naming_the_file, read_text, write_atomically
from ..translate import Page, Translation, load_glossary, output, translate_page
from ..translate.folder import Context, Sheet, sheets_of_file, sheets_of_folder, translate_sheets
from ..translate.overlay import find_image, image_type, render_overlay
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
    add("--format", choices=("json", "text"), default="json", help="text alternates translations and polygons")
    add("-o", "--output", type=Path, metavar="PATH", help="default: standard output, or FOLDER-LANGUAGE for a folder")
    add("--glossary", type=Path, metavar="FILE", help="terms: JSON, CSV, or source->target lines")
    add("--examples", type=Path, metavar="FILE", help="worked translations, in a glossary's formats")
    add("--template", type=Path, metavar="FILE", help="your own prompt")
    add("--overlay", nargs="?", const=True, type=Path, metavar="HTML", help="also write a page to look at")
    add("--image", type=Path, metavar="FILE", help="the overlay's image, if it does not lie beside the OCR file")
    flags.add_ban_flags(parser)
    flags.add_model_flags(parser, remote=True)


def run(args: argparse.Namespace) -> int:
    """Translate. The exit code is 1 if a file in a folder could not be read."""
    options = _options(args)
    as_json, is_folder = args.format == "json", args.input.is_dir()
    label = re.sub(r"\W+", "-", args.target_language.lower())
    own_files = [path for path in (args.glossary, args.examples, args.template) if path]
    if is_folder:
        target = args.output or Path(f"{args.input.resolve()}-{label}")
        sheets, unreadable = sheets_of_folder(args.input, target, f".{label}.{'json' if as_json else 'txt'}", own_files)
        default_overlay = target / "overlay.html"
    else:
        sheets, unreadable = sheets_of_file(args.input), 0
        default_overlay = (args.output or args.input).with_suffix(f".{label}.html" if not args.output else ".html")
    overlay = default_overlay if args.overlay is True else args.overlay
    if overlay and args.output and overlay.resolve() == args.output.resolve():
        raise InvalidRequest(f"the overlay and the translation would both be written to {overlay}")
    images = _images(args, sheets) if overlay or args.image else []
    for path in (overlay, *(sheet.saved_as for sheet in sheets[:1]), None if is_folder else args.output):
        check_writable(path, [args.input, *own_files, *images])

    with ExitStack() as stack:

        @cache
        def source() -> Engine | Client:
            return stack.enter_context(flags.engine_or_client(args))

        def translate(page: Page, context: Context) -> Iterable[Translation]:
            model = source()
            if isinstance(model, Client):
                return model.translate(page.regions, context=context, **options)
            return translate_page(model, page.regions, context=context, **options)

        new = [sheet for sheet in sheets if not sheet.saved_file()]
        if any(sheet.page.regions for sheet in new):
            source()  # before the progress bar starts, since loading shows its own
        pages, unreadable_saved = translate_sheets(sheets, translate, as_json)

    text = output.as_json(pages) if as_json else output.as_text(pages)
    if is_folder:
        logger.info("Pages in %s: %d translated, %d kept as they were", target, len(new), len(sheets) - len(new))
    elif args.output:
        write_atomically(args.output, text)
    else:
        print(text, end="")
    if overlay:
        write_atomically(overlay, render_overlay(list(zip((s.title for s in sheets), pages, images, strict=True))))
        logger.info("The overlay is %s", overlay)
    return 1 if unreadable or unreadable_saved else 0


def _options(args: argparse.Namespace) -> dict[str, Any]:
    options = {name: getattr(args, name) for name in ("source_language", "target_language", "unit")}
    options |= flags.ban_settings(args)
    if args.glossary:
        options["glossary"] = load_glossary(args.glossary)
    if args.examples:
        options["examples"] = load_glossary(args.examples)
    if args.template:
        with naming_the_file(args.template):
            options["template"] = read_text(args.template)
    parse_task({"regions": [], **options})
    return options


def _images(args: argparse.Namespace, sheets: list[Sheet]) -> list[Path | None]:
    if args.image and (len(sheets) != 1 or not args.overlay):
        raise InvalidRequest("--image is for the --overlay of a single page")
    if args.image:
        image_type(args.image)
        return [args.image]
    return list(map(_image_beside, sheets))


def _image_beside(sheet: Sheet) -> Path | None:
    problem = f"No image lies beside {sheet.title}"
    if image := find_image(sheet.source, sheet.page.image):
        try:
            image_type(image)
            return image
        except InvalidFile as error:
            problem = str(error)
    logger.warning("%s, so its overlay has a blank page", problem)
    return None

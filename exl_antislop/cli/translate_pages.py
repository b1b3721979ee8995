"""`translate` for pages: translates them, letters them, and sums up."""

import argparse
import logging
from collections.abc import Iterator
from pathlib import Path

from ..errors import InvalidFile
from ..files import naming_the_file, write_atomically
from ..ocr.pictures import Picture, for_a_browser
from ..translate.finishing import Finisher
from ..translate.languages import language
from ..translate.output import Document, TranslatedPage
from ..translate.overlay import OverlayPage, render_overlay
from ..translate.revising import Revision
from ..translate.sheets import Sheet
from ..translate.volume import Outcome, Volume
from .translate_options import LazyModel, task_options
from .translate_plan import Plan

logger = logging.getLogger("exl_antislop")


def run(args: argparse.Namespace) -> int:
    """Check the files and flags, then translate and letter. The exit code is 1 if any page or file failed."""
    options = task_options(args)
    plan = Plan(args)
    finisher = plan.finisher()
    store = plan.store(options)
    revision = Revision(args.redo or (), options.get("glossary"))
    with (
        LazyModel(args, options) as model,
        Volume(model, store, revision, plan.unit, language(args.source_language).code) as volume,
    ):
        outcome = volume.translate(plan.sheets)

    if plan.saved_in:
        _summarise(outcome, plan.saved_in)
    elif args.output:
        write_atomically(args.output, plan.form.write(Document(outcome.pages)))
    else:
        print(plan.form.write(Document(outcome.pages)), end="")
    failed = plan.found.unreadable + outcome.failed
    if plan.edition and finisher:
        names = [picture.name for picture in plan.pictures if picture]
        plan.edition.write(finisher.pages(plan.sheets, plan.pictures, outcome.pages), names, plan.found.comic_info)
        failed += finisher.errors
        if plan.edition.path.exists():
            logger.info("The lettered pages are in %s", plan.edition.path)
    if plan.overlay:
        write_atomically(plan.overlay, render_overlay(_overlay_pages(plan, outcome.pages, finisher)))
        logger.info("The overlay is %s", plan.overlay)
    return 1 if failed else 0


def _summarise(outcome: Outcome, saved_in: Path) -> None:
    parts = [f"{outcome.translated} translated", f"{outcome.kept} kept as they were"]
    if outcome.failed:
        parts.append(f"{outcome.failed} failed")
    logger.info("Pages in %s: %s", saved_in, ", ".join(parts))
    if outcome.redone:
        logger.info("Lines translated again: %d", outcome.redone)
    if outcome.spared:
        logger.info('Lines not redone, since they may be your edits: %d. Give one the status "redo"', outcome.spared)
    if flagged := sum(region.flagged for page in outcome.pages for region in page.regions):
        logger.info("Lines to check: %d. Edit them there, or rerun with --redo flagged and another model", flagged)


def _overlay_pages(plan: Plan, pages: list[TranslatedPage], finisher: Finisher | None) -> Iterator[OverlayPage]:
    for sheet, picture, page in zip(plan.sheets, plan.pictures, pages, strict=True):
        image = _shown_image(sheet, picture)
        finished = finisher.page(sheet.title, picture, page) if finisher and picture and image else None
        yield OverlayPage(sheet.title, page.regions, image, finished.lettered if finished else None)


def _shown_image(sheet: Sheet, picture: Picture | None) -> bytes | None:
    if picture is None:
        logger.warning("No image lies beside %s, so its overlay has a blank page", sheet.title)
        return None
    try:
        with naming_the_file(picture.name):
            return for_a_browser(picture.read())[1]
    except InvalidFile as error:
        logger.warning("%s, so its overlay has a blank page", error)
        return None

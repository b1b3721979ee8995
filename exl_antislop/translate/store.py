"""Translates page after page. In a folder, each finished page is a file, and a rerun keeps it."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..errors import InvalidFile
from ..files import naming_the_file, read_text, write_atomically
from ..ocr.pages import Page, Translation
from ..progress import progress_bar
from .glossary import Pair
from .output import OutputFormat, TranslatedPage
from .page_prompt import CONTEXT_LINES
from .sheets import Sheet

logger = logging.getLogger("exl_antislop")

# Takes a page, and the last lines before it.
PageTranslator = Callable[[Page, list[Pair]], Iterable[Translation]]


class Translated(NamedTuple):
    """A page for each sheet, and how many saved files were reported as unreadable."""

    pages: list[TranslatedPage]
    unreadable: int


def translate_sheets(
    sheets: Sequence[Sheet], translate: PageTranslator, form: OutputFormat, encoding: str | None
) -> Translated:
    """Translate what is not saved yet. Each page sees the last lines before it, with the user's edits."""
    pages = []
    context: list[Pair] = []
    unreadable = 0
    lines_done, lines_in_all = 0, sum(len(sheet.page.regions) for sheet in sheets)
    with progress_bar("Translating") as report:
        for sheet in sheets:
            page = TranslatedPage([], sheet.page.image)
            saved = sheet.saved_file()
            if saved:
                try:
                    page.regions.extend(_read_saved(sheet, saved, form, encoding))
                except InvalidFile as error:
                    logger.error("%s", error)
                    unreadable += 1
            else:
                for region in translate(sheet.page, context) if sheet.page.regions else ():
                    page.regions.append(region)
                    report(lines_done + sum(len(done.polygons) or 1 for done in page.regions), lines_in_all)
                    if region.flagged:
                        logger.warning("%s: check %r (%s)", sheet.title, region.source[:60], region.status)
                if sheet.saved_as:
                    write_atomically(sheet.saved_as, form.write([page]))
            lines_done += len(sheet.page.regions)
            context = (context + _worth_imitating(page.regions))[-CONTEXT_LINES:]
            pages.append(page)
    return Translated(pages, unreadable)


def _worth_imitating(regions: Sequence[Translation]) -> list[Pair]:
    """A flagged region that still holds its source is not, until the user has edited it."""
    translated = [region for region in regions if region.status == "ok" or region.translation != region.source]
    pairs = [Pair(region.source, region.translation) for region in translated]
    return [pair for pair in pairs if pair.source.strip() and pair.target.strip()]


def _read_saved(sheet: Sheet, path: Path, form: OutputFormat, encoding: str | None) -> list[Translation]:
    with naming_the_file(path):
        regions = form.read(read_text(path, encoding))
    if not form.keeps_sources:  # the polygons tell which they were
        sources = {str(region.polygon): region.text for region in sheet.page.regions}
        return [replace(region, source=sources.get(str(region.polygon), "")) for region in regions]
    if _characters(region.source for region in regions) != _characters(region.text for region in sheet.page.regions):
        logger.warning("%s is kept, but %s now has other text. Delete it to translate again", path, sheet.source)
    return regions


def _characters(texts: Iterable[str]) -> str:
    """What is the same in a page's texts, however its lines were grouped, ordered and joined."""
    return "".join(sorted("".join(texts))).strip()

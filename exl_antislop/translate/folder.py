"""Translates files page by page. In a folder, each finished page is a file, and a rerun keeps it."""

import logging
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from ..errors import InvalidFile
from ..files import files_under, naming_the_file, read_text, write_atomically
from ..ocr.pages import Page, Translation
from ..ocr.readers import read_ocr
from ..progress import progress_bar
from . import output
from .output import TranslatedPage
from .overlay import IMAGE_SUFFIXES
from .translator import CONTEXT_LINES

logger = logging.getLogger("exl_antislop")

Context = list[tuple[str, str]]
_NOT_OCR = (*IMAGE_SUFFIXES, ".tif", ".tiff", ".pdf", ".html", ".md", ".db", ".ini", ".cach", ".zip", ".cbz")


class Sheet(NamedTuple):
    """A page to translate, the file that it is from, and in a folder the file that it goes to."""

    title: str
    source: Path
    page: Page
    saved_as: Path | None = None

    def saved_file(self) -> Path | None:
        """The file that holds this page's translation already, if there is one."""
        return self.saved_as if self.saved_as and self.saved_as.exists() else None


def sheets_of_file(path: Path) -> list[Sheet]:
    """The pages of one OCR file."""
    if path.suffix.lower() in IMAGE_SUFFIXES:
        raise InvalidFile(f"{path}: this is an image. Run an OCR program on it, and translate that program's output")
    pages = read_ocr(path)
    titles = [f"{path.name}, page {number + 1}" for number in range(len(pages))] if len(pages) > 1 else [path.name]
    return [Sheet(title, path, page) for title, page in zip(titles, pages, strict=False)]


def sheets_of_folder(folder: Path, target: Path, suffix: str, skip: Sequence[Path]) -> tuple[list[Sheet], int]:
    """Every page under `folder` in natural order, and how many files could not be read."""
    skipped = {path.resolve() for path in skip}
    inside = target.resolve() != folder.resolve() and folder.resolve() in target.resolve().parents
    sheets, unreadable = [], 0
    for path in files_under(folder):
        is_output = path.name.endswith(suffix) or (inside and target.resolve() in path.resolve().parents)
        if is_output or path.suffix.lower() in _NOT_OCR or path.resolve() in skipped:
            continue
        try:
            found = sheets_of_file(path)
        except InvalidFile as error:
            logger.error("%s", error)
            unreadable += 1
            continue
        base = str(target / path.relative_to(folder)).removesuffix(".json")
        for sheet, label in zip(found, _page_labels(found), strict=True):
            sheets.append(sheet._replace(saved_as=Path(base + label + suffix)))
    if not sheets and not unreadable:
        raise InvalidFile(f"{folder}: it holds no OCR files")
    return sheets, unreadable


def _page_labels(sheets: Sequence[Sheet]) -> list[str]:
    """Tell a volume's pages apart. Images' names do that best, since they stay when a page is inserted."""
    if len(sheets) == 1:
        return [""]
    names = [re.sub(r"[^\w.-]", "_", PureWindowsPath(sheet.page.image or "").stem)[-40:] for sheet in sheets]
    if not all(names) or len(set(map(str.casefold, names))) < len(names):
        names = [f"{number:04}" for number in range(1, len(sheets) + 1)]
    return [f".{name}" for name in names]


def translate_sheets(
    sheets: Sequence[Sheet], translate: Callable[[Page, Context], Iterable[Translation]], as_json: bool
) -> tuple[list[TranslatedPage], int]:
    """Translate what is not saved yet, and count the saved files that could not be read.

    Each page sees the last lines before it, with the user's edits.
    """
    pages: list[TranslatedPage] = []
    context: Context = []
    total, done, unreadable = sum(len(sheet.page.regions) for sheet in sheets), 0, 0
    with progress_bar("Translating") as report:
        for sheet in sheets:
            page = TranslatedPage([], sheet.page.image)
            if saved := sheet.saved_file():
                try:
                    page.regions.extend(_saved(sheet, saved, as_json))
                except InvalidFile as error:
                    logger.error("%s", error)
                    unreadable += 1
            else:
                for region in translate(sheet.page, context) if sheet.page.regions else ():
                    page.regions.append(region)
                    report(done + sum(len(region.polygons) or 1 for region in page.regions), total)
                    if region.flagged:
                        logger.warning("%s: check %r (%s)", sheet.title, region.source[:60], region.status)
                if sheet.saved_as:
                    write_atomically(sheet.saved_as, output.as_json([page]) if as_json else output.as_text([page]))
            done += len(sheet.page.regions)
            good = [(r.source, r.translation) for r in page.regions if r.status == "ok" or r.translation != r.source]
            context = [pair for pair in context + good if all(map(str.strip, pair))][-CONTEXT_LINES:]
            pages.append(page)
    return pages, unreadable


def _saved(sheet: Sheet, path: Path, as_json: bool) -> list[Translation]:
    with naming_the_file(path):
        regions = (output.from_json if as_json else output.from_text)(read_text(path))
    if not as_json:  # the text format keeps no sources, but the polygons tell which they were
        sources = {str(region.polygon): region.text for region in sheet.page.regions}
        return [replace(region, source=sources.get(str(region.polygon), "")) for region in regions]
    saved_text = "".join(sorted("".join(region.source for region in regions))).strip()
    if saved_text != "".join(sorted("".join(region.text for region in sheet.page.regions))).strip():
        logger.warning("%s is kept, but %s now has other text. Delete it to translate again", path, sheet.source)
    return regions

"""Finds the pages in a file or a folder, and names the file that each is saved as."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from ..errors import InvalidFile
from ..files import files_under, suffix_of
from ..ocr.pages import Page
from ..ocr.readers import read_ocr
from .images import IMAGE_SUFFIXES

logger = logging.getLogger("exl_antislop")

_NOT_OCR = (*IMAGE_SUFFIXES, ".tif", ".tiff", ".pdf", ".html", ".md", ".db", ".ini", ".cach", ".zip", ".cbz")


class Sheet(NamedTuple):
    """A page to translate, the file that it is from, and in a folder the file that it goes to."""

    title: str
    source: Path
    page: Page
    saved_as: Path | None = None

    def saved_file(self) -> Path | None:
        """The file that holds this page's translation already, if there is one."""
        if self.saved_as and self.saved_as.exists():
            return self.saved_as
        return None


class Found(NamedTuple):
    """The pages, and how many files were reported as unreadable."""

    sheets: list[Sheet]
    unreadable: int = 0


def sheets_of_file(path: Path, encoding: str | None) -> list[Sheet]:
    """The pages of one OCR file."""
    if suffix_of(path) in IMAGE_SUFFIXES:
        raise InvalidFile(f"{path}: this is an image. Run an OCR program on it, and translate that program's output")
    pages = read_ocr(path, encoding=encoding)
    if len(pages) == 1:
        return [Sheet(path.name, path, pages[0])]
    return [Sheet(f"{path.name}, page {number}", path, page) for number, page in enumerate(pages, 1)]


def sheets_of_folder(folder: Path, target: Path, suffix: str, skip: Sequence[Path], encoding: str | None) -> Found:
    """Every page under `folder` in natural order, each to be saved under `target` with this `suffix`."""
    sheets = []
    unreadable = 0
    for path in _ocr_files(folder, target, suffix, skip):
        try:
            of_file = sheets_of_file(path, encoding)
        except InvalidFile as error:
            logger.error("%s", error)
            unreadable += 1
            continue
        base = str(target / path.relative_to(folder)).removesuffix(".json")
        for sheet, label in zip(of_file, _page_labels(of_file), strict=True):
            sheets.append(sheet._replace(saved_as=Path(base + label + suffix)))
    if not sheets and not unreadable:
        raise InvalidFile(f"{folder}: it holds no OCR files")
    return Found(sheets, unreadable)


def _ocr_files(folder: Path, target: Path, suffix: str, skip: Sequence[Path]) -> list[Path]:
    """Neither our own output, nor the files to `skip`, nor images and the like."""
    skipped = {path.resolve() for path in skip}
    target_is_inside = folder.resolve() in target.resolve().parents
    files = []
    for path in files_under(folder):
        is_output = path.name.endswith(suffix) or (target_is_inside and target.resolve() in path.resolve().parents)
        if not is_output and suffix_of(path) not in _NOT_OCR and path.resolve() not in skipped:
            files.append(path)
    return files


def _page_labels(sheets: Sequence[Sheet]) -> list[str]:
    """Tell a volume's pages apart. Images' names do that best, since they stay when a page is inserted."""
    if len(sheets) == 1:
        return [""]
    names = [re.sub(r"[^\w.-]", "_", PureWindowsPath(sheet.page.image or "").stem)[-40:] for sheet in sheets]
    if not all(names) or len(set(map(str.casefold, names))) < len(names):
        names = [f"{number:04}" for number in range(1, len(sheets) + 1)]
    return [f".{name}" for name in names]

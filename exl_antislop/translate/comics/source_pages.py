"""Finds the pages in a file or a folder: OCR results, or images that are still to be read."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING, NamedTuple

from ... import limits
from ...errors import InvalidFile
from ...files import files_under, naming_the_file, suffix_of
from ...ocr.archives import CHAPTER_SUFFIXES, read_archive
from ...ocr.blocks import group_into_blocks, join_lines
from ...ocr.pages import Page, Translation, bounds, rectangle
from ...ocr.pictures import IMAGE_SUFFIXES, Picture, picture_at
from ...ocr.readers import read_ocr
from ..segments import Segment, checksum
from ..status import Status
from .images import ImageFinder

if TYPE_CHECKING:
    from ...ocr.recognising import Reading

logger = logging.getLogger("exl_antislop")

_UNREAD_IMAGES = (".jxl", ".heic", ".heif", ".jp2")
_NOT_OCR = (*IMAGE_SUFFIXES, *_UNREAD_IMAGES, *CHAPTER_SUFFIXES, ".html", ".md", ".db", ".ini", ".cach", ".bak")


@dataclass(frozen=True, eq=False)
class SourcePage:
    """A page to translate, and the file that it is from. With a `picture`, its text is still to be recognised.

    In a folder of OCR files, `label` is the path of its own result, without a suffix.
    """

    title: str
    path: Path
    page: Page
    picture: Picture | None = None
    label: str = ""

    @cached_property
    def checksum(self) -> str:
        """It changes when the image or the OCR result does."""
        if self.picture is None:
            return checksum(repr([(region.text, region.polygon) for region in self.page.regions]))
        with naming_the_file(self.title):
            return checksum(self.picture.read())

    @property
    def notes(self) -> dict[str, object]:
        """What a saved page records of it. With `ocr`, the checksum is an OCR result's, and not an image's."""
        return {"input": self.checksum} if self.picture else {"input": self.checksum, "ocr": True}


class Found(NamedTuple):
    """The pages, how many files were reported as unreadable, and the files to keep, such as ComicInfo.xml."""

    sources: list[SourcePage]
    unreadable: int = 0
    others: Sequence[Picture] = ()

    @property
    def are_images(self) -> bool:
        """Whether the pages are images, and not OCR results."""
        return any(source.picture for source in self.sources)


def waiting_segments(reading: "Reading", unit: str, language_code: str | None) -> list[Segment]:
    """A page's untranslated lines, or with the unit `block` its bubbles in reading order."""
    limits.check("regions", len(reading.regions), limits.REGIONS)
    segments = []
    for lines in group_into_blocks(reading.regions) if unit == "block" else ([line] for line in reading.regions):
        result = Translation(lines[0].polygon, lines[0].text, "", Status.WAITING)
        if unit == "block":
            polygons = [line.polygon for line in lines]
            outline = polygons[0] if len(polygons) == 1 else rectangle(*bounds(*polygons))
            source = join_lines((line.text for line in lines), language_code)
            result = replace(result, polygon=outline, source=source, polygons=polygons)
        is_doubted = reading.unclear or reading.artwork
        caution = reading.marked(replace(result, status=Status.OK)).status if is_doubted else Status.OK
        segments.append(Segment.of(result, (), {} if caution == Status.OK else {"caution": caution}))
    return segments


def pictures_of(sources: Sequence[SourcePage]) -> list[Picture | None]:
    """Each source's image, if there is one. If any two share a name, all are numbered."""
    finders = {source.path: ImageFinder(source.path) for source in sources}
    pictures = [source.picture or finders[source.path].picture_of(source.page.image) for source in sources]
    names = [picture.name.casefold() for picture in pictures if picture]
    if len(set(names)) == len(names):
        return pictures
    return [
        picture and picture._replace(name=f"{number:04}-{Path(picture.name).name}")
        for number, picture in enumerate(pictures, 1)
    ]


def pages_of_file(path: Path, encoding: str | None) -> Found:
    """The pages of an image, an archive or an OCR file."""
    if suffix_of(path) in IMAGE_SUFFIXES:
        with naming_the_file(path):
            path.stat()
        return Found([_image_page(path.name, path, picture_at(path, path.name))])
    if suffix_of(path) in CHAPTER_SUFFIXES:
        with naming_the_file(path):
            archive = read_archive(path)
        sources = [_image_page(f"{path.name}, {picture.name}", path, picture) for picture in archive.pictures]
        return Found(sources, others=archive.others)
    pages = read_ocr(path, encoding=encoding)
    if len(pages) == 1:
        return Found([SourcePage(path.name, path, pages[0])])
    return Found([SourcePage(f"{path.name}, page {number}", path, page) for number, page in enumerate(pages, 1)])


def _image_page(title: str, path: Path, picture: Picture) -> SourcePage:
    return SourcePage(title, path, Page([], picture.name), picture)


def pages_of_folder(folder: Path, own_suffix: str, skip: Sequence[Path], encoding: str | None) -> Found:
    """Every page of the OCR files under `folder` in natural order, or if they hold no text, its images.

    Results with our `own_suffix` are passed over, as are the files and folders to `skip`.
    """
    skipped = {path.resolve() for path in skip} - {folder.resolve(), *folder.resolve().parents}
    files = [path for path in files_under(folder) if skipped.isdisjoint((path.resolve(), *path.resolve().parents))]
    sources = []
    errors = []
    for path in files:
        if suffix_of(path) in _NOT_OCR or path.name.endswith(own_suffix) or _is_in_a_mokuro_volume(path, files):
            continue
        try:
            of_file = pages_of_file(path, encoding).sources
        except InvalidFile as error:
            errors.append(error)
            continue
        base = str(path.relative_to(folder)).removesuffix(".json")
        sources += [
            replace(source, label=base + end) for source, end in zip(of_file, _page_labels(of_file), strict=True)
        ]

    images = {path.relative_to(folder).as_posix(): path for path in files if suffix_of(path) in IMAGE_SUFFIXES}
    if images and not any(source.page.regions for source in sources) and len(sources) < len(images):
        for problem in errors:
            logger.info("Passed over %s", problem)
        kept = [path for path in files if suffix_of(path) in _UNREAD_IMAGES or path.name.lower() == "comicinfo.xml"]
        others = [picture_at(path, path.relative_to(folder).as_posix()) for path in kept]
        return Found([_image_page(name, path, picture_at(path, name)) for name, path in images.items()], 0, others)
    if not sources and not errors:
        raise InvalidFile(f"{folder}: it holds no images and no OCR files")
    for problem in errors:
        logger.error("%s", problem)
    return Found(sources, len(errors))


def _is_in_a_mokuro_volume(path: Path, files: Sequence[Path]) -> bool:
    """mokuro saves each page as _ocr/VOLUME/PAGE.json, and all of them again as VOLUME.mokuro."""
    for volume in path.parents:
        if volume.parent.name == "_ocr":
            return volume.parent.with_name(f"{volume.name}.mokuro") in files
    return False


def _page_labels(sources: Sequence[SourcePage]) -> list[str]:
    """Tell a volume's pages apart. Images' names do that best, since they stay when a page is inserted."""
    if len(sources) == 1:
        return [""]
    names = [re.sub(r"[^\w.-]", "_", PureWindowsPath(source.page.image or "").stem)[-40:] for source in sources]
    if not all(names) or len(set(map(str.casefold, names))) < len(names):
        names = [f"{number:04}" for number in range(1, len(sources) + 1)]
    return [f".{name}" for name in names]

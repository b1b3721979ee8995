"""Finds the image that belongs to a page of an OCR file."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path, PureWindowsPath

from ...files import naming_the_file, suffix_of
from ...ocr.archives import ARCHIVE_SUFFIXES, read_archive
from ...ocr.pictures import IMAGE_SUFFIXES, Picture, picture_at


class ImageFinder:
    """Looks in the places where OCR tools keep the images of one file."""

    def __init__(self, ocr_file: Path) -> None:
        self._ocr_file = ocr_file.resolve()

    def path_of(self, named: str | None) -> Path | None:
        """The image that a page names, or one with the OCR file's own name."""
        return next((path for path in self._places(named) if _is_image_file(path)), None)

    def picture_of(self, named: str | None) -> Picture | None:
        """That image, or else the page of that name in an archive with the OCR file's name, as mokuro leaves it."""
        if path := self.path_of(named):
            return picture_at(path, path.name)
        return self._archived.get(PureWindowsPath(named).as_posix()) if named else None

    @cached_property
    def _archived(self) -> dict[str, Picture]:
        for suffix in ARCHIVE_SUFFIXES:
            path = self._ocr_file.with_suffix(suffix)
            if path.is_file():
                with naming_the_file(path):
                    return {picture.name: picture for picture in read_archive(path).pictures}
        return {}

    def _places(self, named: str | None) -> Iterator[Path]:
        folder, stem = self._ocr_file.parent, self._ocr_file.stem
        if named:
            name = PureWindowsPath(named).name
            yield from (folder / named, folder / name, folder / stem / named, folder / stem / name)
            yield folder.parent / named
        for base in (folder, folder.parent.parent / folder.name):  # mokuro keeps VOLUME's results in _ocr/VOLUME
            for name in (stem, stem.removesuffix("_res"), stem.removeprefix("gt_")):
                yield base / name
                for suffix in IMAGE_SUFFIXES:
                    yield base / (name + suffix)
                    yield base / (name + suffix.upper())


def _is_image_file(path: Path) -> bool:
    try:
        return suffix_of(path) in IMAGE_SUFFIXES and path.is_file()
    except (OSError, ValueError):
        return False

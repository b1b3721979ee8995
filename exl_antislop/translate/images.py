"""Finds a page's image, and tells its type."""

from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

from ..errors import InvalidFile, first_line
from ..files import naming_the_file, suffix_of

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".gif", ".bmp", ".avif")
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "AVIF")  # those that browsers show


def find_image(ocr_file: Path, named: str | None) -> Path | None:
    """The image that an OCR file names, or one with the file's own name, in the places where the tools keep it."""
    return next((path for path in _places(ocr_file, named) if _is_image_file(path)), None)


def _places(ocr_file: Path, named: str | None) -> Iterator[Path]:
    folder = ocr_file.resolve().parent
    stem = ocr_file.stem
    if named:
        name = PureWindowsPath(named).name
        yield from (folder / named, folder / name, folder / stem / name, folder.parent / named)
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


def media_type(path: Path) -> str:
    """Such as `image/png`, from the file's content."""
    from PIL import Image, UnidentifiedImageError  # only an overlay should pay for this import

    with naming_the_file(path):
        try:
            with Image.open(path, formats=_FORMATS) as image:
                # A camera's JPEG with a second picture in it is an MPO to Pillow.
                return "image/jpeg" if image.format == "MPO" else str(image.get_format_mimetype())
        except UnidentifiedImageError:
            raise InvalidFile("this is not a PNG, JPEG, WebP, GIF, BMP or AVIF image") from None
        except (Image.DecompressionBombError, ValueError) as error:
            raise InvalidFile(first_line(error)) from None

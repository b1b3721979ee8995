"""Page images: on disk, in an archive or in memory, and decoded as a viewer would show them."""

import io
import tempfile
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps, JpegImagePlugin, UnidentifiedImageError

from .. import limits
from ..errors import AntislopError, InvalidFile, first_line

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".gif", ".bmp", ".avif", ".tif", ".tiff")
_BROWSER_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "AVIF")
# The formats that pages are written in. A file that has none of its format's suffixes is given the first.
SUFFIXES_OF_FORMAT = {"png": (".png",), "jpeg": (".jpg", ".jpeg"), "webp": (".webp",)}
_LONGEST_SIDE = {"jpeg": 65_500, "webp": 16_383}
_QUALITY = 90
_GREY_MODES = ("1", "L", "LA")


class Picture(NamedTuple):
    """An image file that is read only when it is needed. `name` is its path within its chapter, with slashes."""

    name: str
    read: Callable[[], bytes]


def picture_at(path: Path, name: str) -> Picture:
    """A file on disk."""
    return Picture(name, partial(_read_file, path))


def _read_file(path: Path) -> bytes:
    limits.check("bytes", path.stat().st_size, limits.FILE_BYTES)
    return path.read_bytes()


class Spool:
    """Keeps files in one nameless temporary file, since a volume's pages may not fit in memory."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def keep(self, name: str, data: bytes) -> Picture:
        """It can be read for as long as the result is held."""
        with self._lock:
            start = self._file.seek(0, io.SEEK_END)
            self._file.write(data)
        return Picture(name, partial(self._read, start, len(data)))

    def _read(self, start: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(start)
            return self._file.read(size)


def decode_image(data: bytes) -> Image.Image:
    """An upright 8-bit image in the mode L or RGB, on white where it was transparent."""
    with _opened(data) as image:
        if image.format == "TIFF" and getattr(image, "is_animated", False):
            raise InvalidFile("this TIFF holds several pages; save each as a file of its own")
        upright = _eight_bit(ImageOps.exif_transpose(image))
        if image.mode in ("CMYK", "LAB"):  # its profile does not describe the new channels
            upright.info.pop("icc_profile", None)
        return upright


def encode_png(image: Image.Image) -> bytes:
    """PNG loses nothing, so what was not lettered stays as it was."""
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=4)
    return buffer.getvalue()


def encode_like(image: Image.Image, original: bytes, image_format: str | None = None) -> tuple[str, bytes]:
    """A format's name, and the image in it. Unless one is asked for, it is as compact as its original was."""
    options: dict[str, object] = {"quality": _QUALITY}
    with _opened(original) as source:
        is_lossy = source.format == "AVIF" or (source.format == "WEBP" and b"VP8L" not in original[:4096])
        if isinstance(source, JpegImagePlugin.JpegImageFile):
            image_format = image_format or "jpeg"
            if image_format == "jpeg" and source.mode == image.mode:  # the same tables change the art least
                options = {"qtables": source.quantization, "subsampling": JpegImagePlugin.get_sampling(source)}
        elif source.format == "WEBP" and not is_lossy:
            options["lossless"] = True
        if image_format is None and (is_lossy or source.format == "WEBP"):
            image_format = "webp"
    if image_format in (None, "png"):
        return "png", encode_png(image)
    if max(image.size) > _LONGEST_SIDE[image_format]:
        return "png", encode_png(image)
    buffer = io.BytesIO()
    image.save(buffer, image_format, optimize=True, icc_profile=image.info.get("icc_profile"), **options)
    return image_format, buffer.getvalue()


def for_a_browser(data: bytes) -> tuple[str, bytes]:
    """A media type such as `image/png`, from the content, and the image in that type."""
    with _opened(data) as image:
        if image.format == "MPO":  # a camera's JPEG with a second picture in it
            return "image/jpeg", data
        if image.format in _BROWSER_FORMATS:
            return Image.MIME[image.format], data
    return "image/png", encode_png(decode_image(data))


@contextmanager
def _opened(data: bytes) -> Iterator[Image.Image]:
    """The size is checked from the header, before any pixel is decoded."""
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(io.BytesIO(data), formats=(*_BROWSER_FORMATS, "TIFF"))
        with image:
            limits.check("pixels", image.width * image.height, limits.IMAGE_PIXELS)
            yield image
    except UnidentifiedImageError:
        raise InvalidFile("this is not a PNG, JPEG, WebP, GIF, BMP, AVIF or TIFF image") from None
    except Image.DecompressionBombError:
        raise InvalidFile(f"too many pixels: the limit is {limits.IMAGE_PIXELS:,}") from None
    except AntislopError:
        raise
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:  # each decoder has its own
        raise InvalidFile(f"this image is damaged ({first_line(error)})") from None


def _eight_bit(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # Pillow's own conversion would clip 16 bits to white
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    mode = "L" if image.mode in _GREY_MODES else "RGB"
    if image.has_transparency_data:
        paper = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(paper, image.convert("RGBA")).convert(mode)
    return image.convert(mode)

"""One self-contained HTML page that shows translations in their polygons, over the page's image."""

import base64
import json
from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath

from ..errors import InvalidFile
from ..files import naming_the_file
from ..ocr.pages import translation_fields
from .output import TranslatedPage

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".gif", ".bmp", ".avif")
_SIGNATURES = {"png": b"\x89PNG", "jpeg": b"\xff\xd8\xff", "gif": b"GIF8", "bmp": b"BM", "webp": b"RIFF"}
_HERE = Path(__file__).parent


def render_overlay(pages: Sequence[tuple[str, TranslatedPage, Path | None]]) -> str:
    """The HTML for (title, page, image file) triples."""
    data = [
        {"title": title, "image": image and _data_url(image), "regions": list(map(translation_fields, page.regions))}
        for title, page, image in pages
    ]
    style, script, html = ((_HERE / f"overlay.{kind}").read_text("utf-8") for kind in ("css", "js", "html"))
    # The users' text goes in last, as data that the script only ever assigns to textContent.
    html = html.replace("/* style */", style).replace("/* script */", script)
    return html.replace("/* pages */", json.dumps(data).replace("<", "\\u003c"))


def find_image(ocr_file: Path, named: str | None) -> Path | None:
    """The image that an OCR file names, or one with the file's own name, in the places where the tools keep it."""
    return next((path for path in _image_places(ocr_file, named) if _is_image_file(path)), None)


def _image_places(ocr_file: Path, named: str | None) -> Iterator[Path]:
    folder = ocr_file.resolve().parent
    if named:
        name = PureWindowsPath(named).name
        yield from (folder / named, folder / name, folder / ocr_file.stem / name, folder.parent / named)
    stem = ocr_file.stem
    for base in (folder, folder.parent.parent / folder.name):  # mokuro keeps VOLUME's results in _ocr/VOLUME
        for name in (stem, stem.removesuffix("_res"), stem.removeprefix("gt_")):
            yield base / name
            yield from (base / (name + suffix) for lower in IMAGE_SUFFIXES for suffix in (lower, lower.upper()))


def _is_image_file(path: Path) -> bool:
    try:
        return path.suffix.lower() in IMAGE_SUFFIXES and path.is_file()
    except (OSError, ValueError):
        return False


def image_type(image: Path) -> str:
    """An image's media subtype, from its first bytes."""
    with naming_the_file(image), image.open("rb") as file:
        start = file.read(12)
        kind = next((kind for kind, signature in _SIGNATURES.items() if start.startswith(signature)), None)
        if kind is None and start[4:] != b"ftypavif":
            raise InvalidFile("this is not a PNG, JPEG, WebP, GIF, BMP or AVIF image")
    return kind or "avif"


def _data_url(image: Path) -> str:
    return f"data:image/{image_type(image)};base64,{base64.b64encode(image.read_bytes()).decode()}"

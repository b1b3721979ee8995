"""One self-contained HTML page that shows translations in their polygons, over the page's image."""

import base64
import json
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ..ocr.pages import Translation, translation_fields
from .images import media_type


class OverlayPage(NamedTuple):
    """With no image, the regions lie on a blank page."""

    title: str
    regions: list[Translation]
    image: Path | None


def render_overlay(pages: Iterable[OverlayPage]) -> str:
    """The whole HTML file."""
    data = []
    for page in pages:
        image = _data_url(page.image) if page.image else None
        data.append({"title": page.title, "image": image, "regions": list(map(translation_fields, page.regions))})
    html = _asset("overlay.html").replace("/* style */", _asset("overlay.css"))
    html = html.replace("/* script */", _asset("overlay.js"))
    # The users' text goes in last, as data that the script only ever assigns to textContent.
    return html.replace("/* pages */", json.dumps(data).replace("<", "\\u003c"))


def _asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text("utf-8")


def _data_url(image: Path) -> str:
    return f"data:{media_type(image)};base64,{base64.b64encode(image.read_bytes()).decode()}"

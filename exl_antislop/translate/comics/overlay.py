"""One self-contained HTML page that shows translations over their page's image."""

import base64
import json
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ...ocr.pages import Translation, translation_fields
from ...ocr.pictures import encode_png, for_a_browser

if TYPE_CHECKING:
    from .lettering import Lettered


class OverlayPage(NamedTuple):
    """With no image, the regions lie on a blank page. With no lettering, the browser fits them into their polygons."""

    title: str
    regions: list[Translation]
    image: bytes | None
    lettered: "Lettered | None" = None


def render_overlay(pages: Iterable[OverlayPage]) -> str:
    """The whole HTML file."""
    html = _asset("overlay.html").replace("/* style */", _asset("overlay.css"))
    html = html.replace("/* script */", _asset("overlay.js"))
    # The users' text goes in last, as data that the script only ever assigns to textContent.
    return html.replace("/* pages */", json.dumps(list(map(_data, pages))).replace("<", "\\u003c"))


def _data(page: OverlayPage) -> dict[str, object]:
    regions = list(map(translation_fields, page.regions))
    data: dict[str, object] = {"title": page.title, "regions": regions}
    if page.image:
        data["image"] = _data_url(page.image)
    if page.lettered:
        data["lettered"] = _data_url(encode_png(page.lettered.image))
        for problem in page.lettered.problems:
            regions[problem.region]["status"] = problem.message
    return data


def _asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text("utf-8")


def _data_url(image: bytes) -> str:
    media_type, data = for_a_browser(image)
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"

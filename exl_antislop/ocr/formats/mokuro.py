"""mokuro's pages and volumes. Its blocks are speech bubbles."""

from typing import NotRequired, TypedDict, cast

from ..pages import Page
from .parts import page_of, paired_regions


class _Block(TypedDict):
    lines: list[str]
    lines_coords: list[object]


class _MokuroPage(TypedDict):
    blocks: list[_Block]
    img_path: NotRequired[str]


def read_mokuro(value: object) -> list[Page] | None:
    """A page, or a volume's pages."""
    match value:
        case {"blocks": _, "img_width": _}:
            return [_page(cast(_MokuroPage, value))]
        case {"pages": ([] | [{"blocks": _, "img_width": _}, *_]) as pages}:
            return [_page(page) for page in pages]
    return None


def _page(page: _MokuroPage) -> Page:
    regions = []
    for number, block in enumerate(page["blocks"]):
        regions += paired_regions(block["lines"], block["lines_coords"], number)
    return page_of(regions, page.get("img_path"))

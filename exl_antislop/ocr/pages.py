"""Pages, their regions, and a region's translation."""

import numbers
from dataclasses import dataclass, field
from typing import Any

from .. import limits
from ..errors import InvalidRequest, shown

Polygon = list[list[float]]
Box = tuple[float, float, float, float]


@dataclass(frozen=True)
class Region:
    """A line of text and its outline. Lines with the same `block` are known to belong together."""

    text: str
    polygon: Polygon
    block: int | None = None


@dataclass(frozen=True)
class Page:
    """The regions of one image. `image` is that image's name, if the OCR file gives it."""

    regions: list[Region]
    image: str | None = None


@dataclass(frozen=True)
class Translation:
    """A region's result. For a block, `polygon` surrounds its lines, whose own outlines are `polygons`."""

    polygon: Polygon
    source: str
    translation: str
    status: str
    polygons: list[Polygon] = field(default_factory=list)

    @property
    def flagged(self) -> bool:
        """Whether a person should look at it."""
        return self.status not in ("ok", "skipped")


def translation_fields(result: Translation) -> dict[str, Any]:
    """A translation as files and frames hold it."""
    return {name: value for name, value in vars(result).items() if name != "polygons" or value}


def translation_from(fields: dict[str, Any]) -> Translation:
    """The reverse of `translation_fields`. Other fields are passed over."""
    for name in ("source", "translation", "status"):
        if not isinstance(fields.get(name), str):
            raise InvalidRequest(f"a region's {name} must be a string, got {shown(fields.get(name))}")
    polygons = fields.get("polygons")
    outlines = [checked_polygon(polygon) for polygon in polygons] if isinstance(polygons, list) else []
    return Translation(
        checked_polygon(fields.get("polygon")), fields["source"], fields["translation"], fields["status"], outlines
    )


def is_polygon(value: Any) -> bool:
    """Whether `value` is two or more [x, y] points."""
    return isinstance(value, (list, tuple)) and 2 <= len(value) <= 1000 and all(map(_is_point, value))


def _is_point(value: Any) -> bool:
    return isinstance(value, (list, tuple)) and len(value) == 2 and all(map(_is_coordinate, value))


def _is_coordinate(value: Any) -> bool:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    return bool(is_number and abs(value) < 1e9)


def checked_polygon(value: Any) -> Polygon:
    """`value` as lists, with its numbers untouched."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if not is_polygon(value):
        raise InvalidRequest(f"a polygon must be a list of [x, y] points, got {shown(value)}")
    return [list(point) for point in value]


def region_of(text: Any, polygon: Any, block: Any = None) -> Region:
    """A region from untrusted parts."""
    if not isinstance(text, str):
        raise InvalidRequest(f"a region's text must be a string, got {shown(text)}")
    if block is not None and type(block) is not int:
        raise InvalidRequest(f"a region's block must be a whole number, got {shown(block)}")
    limits.check("characters in a region", len(text), limits.REGION_LENGTH)
    return Region(text, checked_polygon(polygon), block)


def rectangle(left: float, top: float, right: float, bottom: float) -> Polygon:
    """Four corners, clockwise from the top left."""
    return [[left, top], [right, top], [right, bottom], [left, bottom]]


def bounds(*polygons: Polygon) -> Box:
    """Left, top, right and bottom of the box around these polygons."""
    xs, ys = zip(*(point for polygon in polygons for point in polygon), strict=True)
    return min(xs), min(ys), max(xs), max(ys)

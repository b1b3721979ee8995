"""Pages, their regions, and a region's translation."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple, TypeGuard, cast

import pydantic

from .. import limits
from ..errors import InvalidRequest, shown

Polygon = list[list[float]]

_MOST_POINTS = 1000


class Box(NamedTuple):
    """An upright rectangle. y grows downwards."""

    left: float
    top: float
    right: float
    bottom: float

    @property
    def width(self) -> float:
        """From left to right."""
        return self.right - self.left

    @property
    def height(self) -> float:
        """From top to bottom."""
        return self.bottom - self.top

    @property
    def centre(self) -> tuple[float, float]:
        """Its x and y."""
        return (self.left + self.right) / 2, (self.top + self.bottom) / 2

    def overlap(self, other: "Box") -> float:
        """The share of this box that the other covers."""
        width = min(self.right, other.right) - max(self.left, other.left)
        height = min(self.bottom, other.bottom) - max(self.top, other.top)
        return width * height / (self.width * self.height) if width > 0 and height > 0 else 0.0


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


_Coordinate = Annotated[float, pydantic.Field(gt=-1e9, lt=1e9)]


class Style(pydantic.BaseModel, frozen=True, extra="forbid"):
    """A typesetter's choices for one bubble. What is None is left to the letterer."""

    size: Annotated[int, pydantic.Field(ge=4, le=1000)] | None = None  # in pixels
    italic: bool | None = None
    capitals: bool | None = None
    vertical: bool | None = None
    font: str | None = None
    box: tuple[_Coordinate, _Coordinate, _Coordinate, _Coordinate] | None = None  # left, top, right, bottom

    def __bool__(self) -> bool:
        return self != Style()


@dataclass(frozen=True)
class Translation:
    """A region's result. For a block, `polygon` surrounds its lines, whose own outlines are `polygons`."""

    polygon: Polygon
    source: str
    translation: str
    status: str
    polygons: list[Polygon] = field(default_factory=list)
    style: Style = field(default_factory=Style, repr=False)

    @property
    def outlines(self) -> list[Polygon]:
        """Those of its lines, whether it is a block or one line."""
        return self.polygons or [self.polygon]

    @property
    def flagged(self) -> bool:
        """Whether a person should look at it."""
        return self.status not in ("ok", "skipped", "edited")


def translation_fields(result: Translation) -> dict[str, Any]:
    """A translation as files and frames hold it."""
    fields = vars(result) | {"style": result.style.model_dump(mode="json", exclude_none=True)}
    return {name: value for name, value in fields.items() if value or name not in ("polygons", "style")}


def translation_from(fields: Mapping[str, Any]) -> Translation:
    """The reverse of `translation_fields`. Other fields are passed over."""
    for name in ("source", "translation", "status"):
        if not isinstance(fields.get(name), str):
            raise InvalidRequest(f"a region's {name} must be a string, got {shown(fields.get(name))}")
    polygons = fields.get("polygons")
    outlines = [checked_polygon(polygon) for polygon in polygons] if isinstance(polygons, list) else []
    polygon, style = checked_polygon(fields.get("polygon")), _style_from(fields.get("style"))
    return Translation(polygon, fields["source"], fields["translation"], fields["status"], outlines, style)


def _style_from(value: object) -> Style:
    """Releases without styles kept any field that a person added, so one that is no object is still only a note."""
    try:
        return Style.model_validate(value) if isinstance(value, dict) else Style()
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        raise InvalidRequest(
            f"a region's style has {fault['loc'][0]}: {shown(fault['input'])} ({fault['msg'].lower()}). "
            f"It may have {', '.join(Style.model_fields)}"
        ) from None


def is_polygon(value: object) -> TypeGuard[Polygon]:
    """Whether `value` is two or more [x, y] points."""
    return isinstance(value, (list, tuple)) and 2 <= len(value) <= _MOST_POINTS and all(map(_is_point, value))


def _is_point(value: object) -> bool:
    return isinstance(value, (list, tuple)) and len(value) == 2 and all(map(_is_coordinate, value))


def _is_coordinate(value: object) -> bool:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        return False
    return bool(abs(cast(float, value)) < 1e9)


def checked_polygon(value: object) -> Polygon:
    """`value` as lists, with its numbers untouched."""
    if hasattr(value, "tolist"):  # a numpy array
        value = value.tolist()
    if not is_polygon(value):
        raise InvalidRequest(f"a polygon must be a list of [x, y] points, got {shown(value)}")
    return [list(point) for point in value]


def region_of(text: object, polygon: object, block: object = None) -> Region:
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


def moved(polygon: Polygon, right: float, down: float) -> Polygon:
    """The same shape in another place."""
    return [[x + right, y + down] for x, y in polygon]


def bounds(*polygons: Polygon) -> Box:
    """The box around these polygons."""
    xs, ys = zip(*(point for polygon in polygons for point in polygon), strict=True)
    return Box(min(xs), min(ys), max(xs), max(ys))

"""Lists with a record for each region: PaddleOCR 2, EasyOCR and RapidOCR."""

from typing import NamedTuple

from ...errors import InvalidFile, shown
from ...files import parse_json
from ..pages import Page, Region, is_polygon, region_of

_TEXT_AND_POLYGON_KEYS = (("text", "polygon"), ("text", "boxes"), ("txt", "box"), ("transcription", "points"))
_LABEL_PLACEHOLDERS = ("TEMPORARY", "待识别", "###")


class _Parts(NamedTuple):
    text: object
    polygon: object


def read_records(value: object) -> list[Page] | None:
    """One page, from a list of records or from a lone object."""
    records = value if isinstance(value, list) else [value]
    if not any(map(_parts, records)):
        return None
    return [Page(regions_in(records))]


def regions_in(records: list[object]) -> list[Region]:
    """Regions from a list in which every item is one."""
    regions = []
    for number, record in enumerate(records, 1):
        parts = _parts(record)
        if parts is None:
            raise InvalidFile(f"record {number} is not a text with a polygon: {shown(record)}")
        is_label = isinstance(record, dict) and "transcription" in record
        if not (is_label and parts.text in _LABEL_PLACEHOLDERS):
            regions.append(region_of(parts.text, parts.polygon))
    return regions


def _parts(record: object) -> _Parts | None:
    match record:
        case [polygon, [str(text), *_]] | [polygon, str(text), *_] if is_polygon(polygon):
            return _Parts(text, polygon)
        case dict():
            for text_key, polygon_key in _TEXT_AND_POLYGON_KEYS:
                if text_key in record and polygon_key in record:
                    return _Parts(record[text_key], record[polygon_key])
        case str() if record.startswith("{"):  # EasyOCR's JSON mode
            return _parts(parse_json(record))
    return None

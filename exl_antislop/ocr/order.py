"""Reading order from geometry alone, by recursive XY cut: rows from top to bottom, and each row across."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .pages import Box

_SLACK = 0.15  # the share of a box, at each end, that may reach over a cut
_DOWNWARD = 0.7  # in a panel, a step down counts as this much of a step across
_ROW_GAP = 0.45  # of the tallest text; those that are further apart are in different rows


class _Band(NamedTuple):
    """Boxes that overlap along one axis, and the stretch of it that they cover."""

    start: float
    end: float
    members: list[int]


def reading_order(boxes: Sequence[Box], leftward: bool) -> list[int]:
    """The boxes' indices in the order that they are read. With `leftward`, rows start at the right."""
    down = [_trimmed(box.top, box.bottom, index) for index, box in enumerate(boxes)]
    if leftward:
        across = [_trimmed(-box.right, -box.left, index) for index, box in enumerate(boxes)]
    else:
        across = [_trimmed(box.left, box.right, index) for index, box in enumerate(boxes)]

    order: list[int] = []
    waiting = [list(range(len(boxes)))]
    while waiting:
        group = waiting.pop()
        parts = [row.members for row in _merged(down[index] for index in group)]
        if len(parts) == 1:
            parts = _column_groups(_merged(across[index] for index in group), down)
        if len(parts) > 1:
            waiting += reversed(parts)
        else:  # no straight cut parts them, so they are read away from the starting corner
            order += sorted(group, key=lambda index: down[index].start + across[index].start)
    return order


def _trimmed(start: float, end: float, index: int) -> _Band:
    slack = _SLACK * (end - start)
    return _Band(start + slack, end - slack, [index])


def _merged(bands: Iterable[_Band]) -> list[_Band]:
    """The bands in order, with those that overlap made one."""
    merged: list[_Band] = []
    for band in sorted(bands):
        if merged and band.start <= merged[-1].end:
            merged[-1].members.extend(band.members)
            merged[-1] = merged[-1]._replace(end=max(band.end, merged[-1].end))
        else:
            merged.append(band._replace(members=list(band.members)))
    return merged


def _column_groups(columns: list[_Band], down: list[_Band]) -> list[list[int]]:
    """Neighbouring columns stay together while they can be cut into rows, as those beside one tall caption can."""
    groups: list[list[int]] = []
    rows: list[_Band] = []
    for column in columns:
        own_rows = _merged(down[index] for index in column.members)
        rows = _merged(rows + own_rows)
        if groups and len(rows) > 1:
            groups[-1] += column.members
        else:
            groups.append(column.members)
            rows = own_rows
    return groups


def order_in_panel(boxes: Sequence[Box], leftward: bool) -> list[int]:
    """Within one panel of manga, the eye moves across more readily than down: from its top right corner."""
    if not leftward:
        return reading_order(boxes, leftward)
    gap = _ROW_GAP * max((box.height for box in boxes), default=0)
    rows = _merged(_Band(box.top, box.bottom + gap, [index]) for index, box in enumerate(boxes))
    distances = [_DOWNWARD * box.top - box.centre[0] for box in boxes]
    return [index for row in rows for index in sorted(row.members, key=distances.__getitem__)]

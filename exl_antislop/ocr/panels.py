"""Reading order by panels. A page is cut along its longest straight borders, again and again, tiers first."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from .order import order_in_panel, reading_order
from .pages import Box

_WORKING_SIDE = 700  # pixels on the page's shorter side; the lengths below are at this size
_LONGEST_SIDE = 3000
_SHORTEST_EDGE = 12
_SHORTEST_SEED = 40  # an edge this long suggests a border
_MOST_BORDERS = 200
_ON_THE_LINE = 2.5
_STEP = 3  # between the positions at which a line is looked at
_STEEPEST = 0.7  # a border's slope against its axis
_THINNEST_PANEL = 25
_FRAME_SLACK = 6
_FLAT = 25  # grey levels; there is nothing drawn where they vary by less
_BLANK_COST = 0.6  # of the cost of a stretch where the drawing goes on across the line
_BUBBLE_COST = 0.2
_LEAST_CLARITY = 0.55
_SLANT_COST = (0.01, 0.05, 0.4), (0, 0.12, 0.35)  # by slope; a slanting line is more often a roof than a border
_END = 30  # a line that is drawn this far in from both sides of a part is a border, whatever covers its middle
_BOTH_ENDS = 0.12
_TIERS_FIRST = 0.1  # a border between columns must be this much clearer, as it is beside a panel two tiers tall
_GUTTER_SAMPLES = (3, 5)  # how far from a line blank paper is looked for
_GUTTER_SHARE = 0.8  # of a border; with this much paper beside one, the page is taken to have gutters
_BARE_COST = 0.2  # on such a page, a line with no paper beside it is more often part of the drawing
_KOMA_CLARITY = 0.65
_LOWEST_KOMA = 0.12  # of the page's height; a strip's title and its gutters are lower
_KOMA_RATIO = 1.1  # of a strip's tallest panel to its lowest
_STRIP_SHAPE = 3  # an image this many times as tall as wide is a webtoon, which reads straight down
_SPREAD_SHAPES = (1.2, 1.75)  # width to height


class _Borders(NamedTuple):
    """Straight lines across the page, or down it, and what lies along each. All arrays are lines × positions."""

    is_upright: bool
    x: np.ndarray
    y: np.ndarray
    is_edge: np.ndarray
    cost: np.ndarray
    has_gutter: np.ndarray  # one such array for each side
    slopes: np.ndarray  # one for each line


class _Part(NamedTuple):
    """A part of the page, as the sides of its convex outline, and the indices of the texts in it."""

    sides: list[np.ndarray]  # each is (a, b, c), and a·x + b·y + c is the distance inwards
    members: list[int]


class _Cut(NamedTuple):
    clarity: float  # the share of its length that is a border
    side: np.ndarray  # positive below it, or to its right
    is_upright: bool
    is_gutter: bool = False


def order_by_panels(grey: np.ndarray, boxes: Sequence[Box], leftward: bool) -> list[int]:
    """The boxes' indices, panel after panel. A spread is read page by page, and 4-koma strip by strip."""
    if len(boxes) < 2 or grey.shape[0] > _STRIP_SHAPE * grey.shape[1]:
        return reading_order(boxes, leftward)
    scale = min(1.0, _WORKING_SIDE / min(grey.shape), _LONGEST_SIDE / max(grey.shape))
    small = cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    scaled = [Box(*(scale * side for side in box)) for box in boxes]
    edges, cost = _edges(small), _cost_of_crossing(small, scaled)
    across, down = (_borders(edges, small, cost, is_upright) for is_upright in (False, True))
    centres = np.array([(*box.centre, 1) for box in scaled])
    height, width = small.shape

    order = []
    waiting = [_Part(_within_margins(edges, width, height), list(range(len(boxes))))]
    fold = _fold(edges, width, height)
    has_gutters = False
    while waiting:
        part = waiting.pop()
        cut, fold = fold, None
        if cut is None and len(part.members) > 1:
            cut = _beside_a_strip(across, down, part, height) if leftward else None
            cut = cut or _best_cut((across, down), part, has_gutters)
        if cut is None:
            order += [part.members[index] for index in order_in_panel([boxes[i] for i in part.members], leftward)]
            continue
        has_gutters |= cut.is_gutter
        is_past = centres @ cut.side > 0
        before = _Part([*part.sides, -cut.side], [index for index in part.members if not is_past[index]])
        after = _Part([*part.sides, cut.side], [index for index in part.members if is_past[index]])
        waiting += [before, after] if cut.is_upright and leftward else [after, before]
    return order


def _edges(grey: np.ndarray) -> np.ndarray:
    """Straight stretches of edge, as rows of x, y, x, y."""
    found = cv2.createLineSegmentDetector(cv2.LSD_REFINE_NONE).detect(grey)[0]
    edges = np.zeros((0, 4)) if found is None else found.reshape(-1, 4).astype(float)
    return np.asarray(edges[np.hypot(*(edges[:, 2:] - edges[:, :2]).T) >= _SHORTEST_EDGE])


def _within_margins(edges: np.ndarray, width: int, height: int) -> list[np.ndarray]:
    """The sides of the page without its side margins, which would count against every border between tiers."""
    xs = edges[:, ::2]
    left = max(xs.min(initial=width) - _FRAME_SLACK, 0)
    right = min(xs.max(initial=0) + _FRAME_SLACK, width - 1)
    return list(np.array([(1, 0, -left), (0, 1, 0), (-1, 0, right), (0, -1, height - 1)], dtype=float))


def _cost_of_crossing(grey: np.ndarray, boxes: Sequence[Box]) -> np.ndarray:
    """How much each pixel tells against a border that runs through it unseen. Bubbles often cover one."""
    variation = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8))
    cost = np.where(variation < _FLAT, _BLANK_COST, 1).astype(np.float32)
    for box in boxes:
        left, top, right, bottom = (round(side) for side in np.add(box, (-15, -15, 15, 15)).clip(0))
        cost[top:bottom, left:right] = _BUBBLE_COST
    return cost


def _borders(edges: np.ndarray, grey: np.ndarray, cost: np.ndarray, is_upright: bool) -> _Borders:
    """Each long edge, drawn on across the page through the edges that are in line with it."""
    if is_upright:
        edges, grey, cost = edges[:, [1, 0, 3, 2]], grey.T, cost.T
    edges = edges[np.abs(edges[:, 3] - edges[:, 1]) <= _STEEPEST * np.abs(edges[:, 2] - edges[:, 0])]
    xs, ys = edges[:, ::2], edges[:, 1::2]
    lengths = np.ptp(xs, axis=1)
    along = np.arange(0, cost.shape[1], _STEP)
    lines, marks = [], []
    is_used = lengths < _SHORTEST_SEED
    for seed in np.argsort(-lengths)[:_MOST_BORDERS]:
        if is_used[seed]:
            continue
        in_line = np.arange(len(edges)) == seed
        for _ in range(2):  # the second fit is through all that the first met
            line = _fitted(xs[in_line], ys[in_line], lengths[in_line, None] ** 2)
            in_line |= np.maximum(*np.abs(line[0] * xs + line[1] - ys).T) <= _ON_THE_LINE
        is_used |= in_line
        lines.append(line[0] * along + line[1])
        marks.append(((xs[in_line].min(axis=1)[:, None] <= along) & (along <= xs[in_line].max(axis=1)[:, None])).any(0))
    y = np.array(lines).reshape(-1, len(along))
    x = np.broadcast_to(along, y.shape)
    is_edge = np.array(marks, dtype=bool).reshape(y.shape)
    costs = cost[np.rint(y).astype(int).clip(0, len(cost) - 1), x] * ~is_edge
    slopes = np.abs(y[:, -1] - y[:, 0]) / cost.shape[1]
    page_x, page_y = (y, x) if is_upright else (x, y)
    return _Borders(is_upright, page_x, page_y, is_edge, costs, _gutters(grey, along, y, is_edge), slopes)


def _gutters(grey: np.ndarray, along: np.ndarray, y: np.ndarray, is_edge: np.ndarray) -> np.ndarray:
    """Where each line has blank paper beside it, for each of its two sides."""
    rows = np.rint(y + np.multiply.outer([-1, 1], _GUTTER_SAMPLES)[..., None, None]).astype(int)
    return np.asarray((grey[rows.clip(0, len(grey) - 1), along] > 255 - _FLAT).all(axis=1) & is_edge)


def _fitted(xs: np.ndarray, ys: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """The slope and the offset of the line through these edges' ends, by least squares."""
    total = 2 * weights.sum()
    x, y = (weights * xs).sum() / total, (weights * ys).sum() / total
    slope = (weights * (xs - x) * (ys - y)).sum() / (weights * (xs - x) ** 2).sum()
    return slope, y - slope * x


def _best_cut(all_borders: Sequence[_Borders], part: _Part, has_gutters: bool) -> _Cut | None:
    cuts = []
    for borders in all_borders:
        clarity, gutter = _clarity(borders, part)
        cuts.append(_clearest(borders, clarity - has_gutters * _BARE_COST * (1 - gutter), gutter))
    return max(filter(None, cuts), key=lambda cut: cut.clarity - _TIERS_FIRST * cut.is_upright, default=None)


def _beside_a_strip(level: _Borders, upright: _Borders, part: _Part, page_height: int) -> _Cut | None:
    """A border that runs down all of four equal tiers. Manga is laid out so only as 4-koma, which is read downwards."""
    lines = np.sort(level.y[_clarity(level, part, thinnest=0)[0] >= _KOMA_CLARITY].mean(axis=1))
    tiers = [(top, bottom) for top, bottom in itertools.pairwise(lines) if bottom - top > _LOWEST_KOMA * page_height]
    heights = [bottom - top for top, bottom in tiers]
    if len(tiers) != 4 or max(heights) > _KOMA_RATIO * min(heights):
        return None
    clarity, gutter = _clarity(upright, part)
    for top, bottom in tiers:
        clarity[
            (upright.is_edge & (top < upright.y) & (upright.y < bottom)).sum(axis=1) < (bottom - top) / _STEP / 2
        ] = 0
    return _clearest(upright, clarity, gutter)


def _clarity(borders: _Borders, part: _Part, thinnest: float = _THINNEST_PANEL) -> tuple[np.ndarray, np.ndarray]:
    """How surely each line divides the part, and the share of what is drawn of it that lies along blank paper."""
    depths = np.array([a * borders.x + b * borders.y + c for a, b, c in part.sides])
    depth = depths.min(axis=0)
    inside = depth > 0
    seen = (borders.is_edge & inside).sum(axis=1)
    clarity = seen / (seen + (borders.cost * inside).sum(axis=1) + _SHORTEST_EDGE / _STEP)
    clarity -= np.interp(borders.slopes, *_SLANT_COST)
    steps = _STEP * inside.cumsum(axis=1)
    ends = (steps <= _END, steps > steps[:, -1:] - _END)
    clarity += _BOTH_ENDS * np.all([(borders.is_edge & inside & end).sum(axis=1) > _END / _STEP / 2 for end in ends], 0)
    clarity[depth.max(axis=1) < thinnest] = 0  # it is this part's own border
    is_between_ends = depths[[(abs(b) > abs(a)) == borders.is_upright for a, b, _ in part.sides]].min(axis=0) > 0
    clarity[(is_between_ends & ~inside).any(axis=1)] = 0  # it only cuts off a corner, as a roof does
    return clarity, (borders.has_gutter & inside).sum(axis=2).max(axis=0) / np.maximum(seen, 1)


def _clearest(borders: _Borders, clarity: np.ndarray, gutter: np.ndarray) -> _Cut | None:
    if clarity.max(initial=0) < _LEAST_CLARITY:
        return None
    best = int(clarity.argmax())
    start, end = ((borders.x[best, at], borders.y[best, at], 1) for at in (0, -1))
    side = np.cross(end, start) if borders.is_upright else np.cross(start, end)
    return _Cut(clarity[best], side / np.hypot(*side[:2]), borders.is_upright, gutter[best] > _GUTTER_SHARE)


def _fold(edges: np.ndarray, width: int, height: int) -> _Cut | None:
    """The middle of an image that is shaped like two pages, unless a panel's border runs across it."""
    if not _SPREAD_SHAPES[0] < width / height < _SPREAD_SHAPES[1]:
        return None
    xs = np.sort(edges[:, ::2], axis=1) / width
    is_inner = (edges[:, 1] > 0.1 * height) & (edges[:, 1] < 0.9 * height)
    if (is_inner & (xs[:, 0] < 0.45) & (xs[:, 1] > 0.55)).any():
        return None
    return _Cut(1, np.array([1, 0, -width / 2]), is_upright=True)

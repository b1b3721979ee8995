"""The routing of a mixture of experts. A token and one of its experts make a pair, and pairs are sorted by expert."""

import numpy as np

from . import maths
from .code import Array, Code
from .compiler import Kernel
from .dot import TILE
from .matmul import GROUP_COLUMNS, GROUP_FIRST_ROW, GROUP_MATRIX, GROUP_ROWS, ROWS_IN_GROUP, Rows
from .values import FLOAT, INT32, INT64, Value


class Routing:
    """One layer's choices, for `rows` tokens at most. Layers take turns with it."""

    def __init__(self, rows: int, experts: int, top_k: int) -> None:
        self.sorted = Rows(rows * top_k, experts)
        self.token_of_sorted = np.zeros(rows * top_k, np.int64)
        # These have `top_k` numbers for each token, best first.
        self.experts = np.zeros(rows * top_k, np.int64)
        self.shares = np.zeros(rows * top_k, np.float32)
        self.places = np.zeros(rows * top_k, np.int64)  # among the sorted


@Kernel
def choose_experts(
    code: Code,
    row: Value,
    /,
    logits: Array,
    stride: Value,
    scales: Array,
    experts: Array,
    shares: Array,
    *,
    count: int,
    top_k: int,
    renormalise: bool,
) -> None:
    """The `top_k` largest of a row's softmax. Positive floats are compared as integers, so a NaN leads nowhere."""
    odds, own = code.scratch(FLOAT, count + TILE), logits.at(row * stride)
    lanes = code.constant(INT32, range(TILE))
    highest, all_odds = code.variable(own.load(0).spread(TILE)), code.variable(code.zeros(TILE))
    with code.range(0, count, TILE) as first:
        highest.value = (
            own.load(first, TILE).at_least(highest.value).where(lanes + first.to(INT32) < count, highest.value)
        )
    running_max = maths.largest(highest.value)
    with code.range(0, count, TILE) as first:
        odds.store(first, maths.exp(own.load(first, TILE) - running_max).where(lanes + first.to(INT32) < count, 0.0))
        all_odds.value += odds.load(first, TILE)

    chosen_odds = code.variable(code.zeros(1))
    with code.range(row * top_k, (row + 1) * top_k) as pair:
        best, places = code.variable(code.zeros(TILE, INT32)), code.variable(code.zeros(TILE, INT32))
        with code.range(0, count, TILE) as first:
            bits = odds.view(INT32).load(first, TILE)
            places.value = (lanes + first.to(INT32)).where(bits > best.value, places.value)
            best.value = bits.at_least(best.value)
        is_best = best.value.equals(maths.largest(best.value))
        expert = (maths.largest((places.value * -1).where(is_best, -count)) * -1).to(INT64)  # the first of equals
        experts.store(pair, expert)
        shares.store(pair, odds.load(expert) * scales.load(expert))
        chosen_odds.value += odds.load(expert)
        odds.store(expert, code.zeros(1))
    denominator = chosen_odds.value if renormalise else maths.total(all_odds.value)
    with code.range(row * top_k, (row + 1) * top_k) as pair:
        shares.store(pair, shares.load(pair) / denominator)


@Kernel
def sort_pairs(
    code: Code,
    _chunk: Value,
    /,
    tokens: Array,
    experts: Array,
    places: Array,
    token_of_sorted: Array,
    sorted_count: Array,
    groups: Array,
    group_count: Array,
    *,
    count: int,
    top_k: int,
) -> None:
    """A counting sort, which also cuts each expert's pairs into groups of rows."""
    pairs, next_place = tokens.load(0) * top_k, code.scratch(INT64, count)
    with code.range(0, count) as expert:
        next_place.store(expert, code.index(0))
    with code.range(0, pairs) as pair:
        next_place.store(experts.load(pair), next_place.load(experts.load(pair)) + 1)
    start, made = code.variable(code.index(0)), code.variable(code.index(0))
    with code.range(0, count) as expert:
        end = start.value + next_place.load(expert)
        next_place.store(expert, start.value)
        with code.range(start.value, end, ROWS_IN_GROUP) as first:
            group = groups.at(made.value * GROUP_COLUMNS)
            group.store(GROUP_MATRIX, expert)
            group.store(GROUP_FIRST_ROW, first)
            group.store(GROUP_ROWS, (end - first).at_most(ROWS_IN_GROUP))
            made.value += 1
        start.value = end
    with code.range(0, pairs) as pair:
        place = next_place.load(experts.load(pair))
        next_place.store(experts.load(pair), place + 1)
        places.store(pair, place)
        token_of_sorted.store(place, pair // top_k)
    sorted_count.store(0, pairs)
    group_count.store(0, made.value)


@Kernel
def combine_experts(
    code: Code,
    row: Value,
    /,
    results: Array,
    places: Array,
    shares: Array,
    outputs: Array,
    width: Value,
    top_k: Value,
    *,
    accumulates: bool,
) -> None:
    """A token's results, summed by their shares."""
    with code.range(0, width, TILE) as start:
        target = outputs.at(row * width + start)
        total = code.variable(target.load(0, TILE) if accumulates else code.zeros(TILE))
        with code.range(row * top_k, (row + 1) * top_k) as pair:
            total.value += results.load(places.load(pair) * width + start, TILE) * shares.load(pair)
        target.store(0, total.value)

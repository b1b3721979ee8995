"""Rotary embedding and attention over a paged KV cache of float16 numbers.

A page holds 32 positions of every layer. Within it, a layer's KV head has its keys as (dimension, position), so that
one vector is one dimension at every position, and then its values as (position, dimension).

Each row of a pass has a position, and the address of its slot's page table, which lists the pages' addresses.
"""

from dataclasses import dataclass

from . import maths
from .code import Array, Code
from .kernels import Kernel
from .pointwise import inverse_rms
from .values import FLOAT, INT16, INT32, INT64, Value

PAGE = 32
ROWS_IN_CHUNK = 8
_CHAINS = 4  # sums kept apart, so that one addition need not wait for the last
_HIDDEN = -1e30


@dataclass(frozen=True)
class Heads:
    """What is the same in every layer's attention."""

    queries: int
    kv: int
    size: int
    rotated: int  # the leading dimensions that the rotary embedding turns
    scaling: float
    softcap: float | None
    norm_epsilon: float | None  # for models that normalise each query and key

    @property
    def page_size(self) -> int:
        """How many numbers one layer takes in a page."""
        return self.kv * 2 * self.size * PAGE


def _page(code: Code, table: Array, number: Value, layer: Value, kv_head: Value, heads: Heads) -> Array:
    return code.array_at(table.load(number), INT16).at((layer * heads.kv + kv_head) * (2 * heads.size * PAGE))


@Kernel
def rotate_and_store(
    code: Code,
    kv_head: Value,
    queries: Array,
    keys: Array,
    values: Array,
    query_stride: Value,
    kv_stride: Value,
    norms: Array,
    rotations: Array,
    positions: Array,
    tables: Array,
    rows: Value,
    layer: Value,
    *,
    heads: Heads,
) -> None:
    """For one KV head: turn its queries in place, and put its turned keys and its values in the cache.

    `norms` has the weights for a query and then for a key. `rotations` has each position's cosines and then its sines.
    """
    sharing = heads.queries // heads.kv
    with code.range(0, rows) as row:
        position = positions.load(row)
        rotation = rotations.at(position * heads.rotated)
        with code.range(kv_head * sharing, (kv_head + 1) * sharing) as head:
            _rotate(code, queries.at(row * query_stride + head * heads.size), norms, rotation, heads)
        start = row * kv_stride + kv_head * heads.size
        key = keys.at(start)
        _rotate(code, key, norms.at(heads.size), rotation, heads)

        page = _page(code, code.array_at(tables.load(row), INT64), position // PAGE, layer, kv_head, heads)
        place = position % PAGE
        key_bits = maths.to_halves(code, key.load(0, heads.size))
        for dimension in range(heads.size):
            page.store(place + dimension * PAGE, key_bits.lane(dimension))
        page.store((place + PAGE) * heads.size, maths.to_halves(code, values.load(start, heads.size)))


def _rotate(code: Code, head: Array, norm: Array, rotation: Array, heads: Heads) -> None:
    if heads.norm_epsilon is not None:
        whole = head.load(0, heads.size)
        factor = inverse_rms(code, whole * whole, heads.size, heads.norm_epsilon)
        head.store(0, whole * factor * norm.load(0, heads.size))
    half = heads.rotated // 2
    cosines, sines = rotation.load(0, half), rotation.load(half, half)
    low, high = head.load(0, half), head.load(half, half)
    head.store(0, low * cosines - high * sines)
    head.store(half, high * cosines + low * sines)


@Kernel
def attend(
    code: Code,
    chunk: Value,
    queries: Array,
    query_stride: Value,
    outputs: Array,
    positions: Array,
    tables: Array,
    rows: Value,
    layer: Value,
    window: Value,
    *,
    heads: Heads,
) -> None:
    """One head's attention for some rows. A row sees `window` positions, its own included.

    The softmax is taken a page at a time: when a larger score comes, what has been summed so far is scaled down.
    """
    pieces = (rows + (ROWS_IN_CHUNK - 1)) // ROWS_IN_CHUNK
    head, first_row = chunk // pieces, chunk % pieces * ROWS_IN_CHUNK
    kv_head = head // (heads.queries // heads.kv)
    with code.range(first_row, (first_row + ROWS_IN_CHUNK).at_most(rows)) as row:
        query = queries.at(row * query_stride + head * heads.size)
        table = code.array_at(tables.load(row), INT64)
        last = positions.load(row)
        first = (last + 1 - window).at_least(0)
        peak = code.variable(code.constant(FLOAT, [_HIDDEN]))
        mass = code.variable(code.constant(FLOAT, [0] * PAGE))
        mixed = code.variable(code.constant(FLOAT, [0] * heads.size))
        shares = code.variable(mass.value)
        with code.range(first // PAGE, last // PAGE + 1) as number:
            page = _page(code, table, number, layer, kv_head, heads)
            following = _page(code, table, (number + 1).at_most(last // PAGE), layer, kv_head, heads)
            places = code.constant(INT32, range(PAGE)) + (number * PAGE).to(INT32)
            seen = (places >= first.to(INT32)) & (places < (last + 1).to(INT32))
            scores = _scores(code, query, page, following, heads).where(seen, _HIDDEN)

            new_peak = maths.largest(scores).at_least(peak.value)
            fading = maths.exp(peak.value - new_peak)
            peak.value = new_peak
            shares.value = maths.exp(scores - new_peak).where(seen, 0.0)
            mass.value = mass.value * fading + shares.value
            mixed.value *= fading
            with code.range(0, (last + 1 - number * PAGE).at_most(PAGE)) as place:
                start = (place + PAGE) * heads.size
                for line in range(0, heads.size, PAGE):
                    following.prefetch(start + line)
                value = maths.from_halves(code, page.load(start, heads.size))
                mixed.value += value * shares.as_array().load(place)
        outputs.store((row * heads.queries + head) * heads.size, mixed.value / maths.total(mass.value))


def _scores(code: Code, query: Array, page: Array, following: Array, heads: Heads) -> Value:
    """The query against each key of a page."""
    chains = [code.variable(code.constant(FLOAT, [0] * PAGE)) for _ in range(_CHAINS)]
    with code.range(0, heads.size, _CHAINS) as start:
        for offset, chain in enumerate(chains):
            dimension = start + offset
            following.prefetch(dimension * PAGE)
            chain.value += maths.from_halves(code, page.load(dimension * PAGE, PAGE)) * query.load(dimension)
    scores = sum((chain.value for chain in chains[1:]), chains[0].value) * heads.scaling
    if heads.softcap:
        return maths.tanh(scores * (1 / heads.softcap)) * heads.softcap
    return scores

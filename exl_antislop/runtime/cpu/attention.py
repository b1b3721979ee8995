"""Attention over the paged KV cache. A page is read once for all the queries that share its KV head.

The queries of a pass lie as (KV head, row, head within the group), so those of a run of one sequence's rows are
together. A layer's cache is (page, KV head, the bytes of a `KvFormat`).
"""

from dataclasses import dataclass

from ..kv_cache import PAGE
from . import maths
from .code import PREFETCH_BYTES, Array, Code
from .compiler import Kernel
from .dot import TILE
from .kv_formats import KvFormat
from .values import FLOAT, INT32, INT64, Value

ROWS_IN_RUN = 32
QUERIES_AT_ONCE = 32
RUN_FIRST_ROW, RUN_ROWS, RUN_SLOT, RUN_COLUMNS = range(4)
_PAGES_AT_ONCE = 4  # the softmax is rescaled once for so many
_HIDDEN = -1e30


@dataclass(frozen=True)
class Heads:
    """The shape of a layer's attention."""

    kv: int
    group: int  # query heads for each KV head
    dim: int
    rotated: int  # the leading dimensions that RoPE turns
    format: KvFormat
    output_gate: bool

    @property
    def query_stride(self) -> int:
        """From one head's query to the next, as the projection gives them."""
        return self.dim * (2 if self.output_gate else 1)


def _page(cache: Array, table: Array, number: Value, kv_head: Value, heads: Heads) -> Array:
    return cache.at((table.load(number).to(INT64) * heads.kv + kv_head) * heads.format.page_bytes)


@Kernel
def rotate_and_store(
    code: Code,
    chunk: Value,
    /,
    runs: Array,
    run_count: Array,
    positions: Array,
    tables: Array,
    table_stride: Value,
    cache: Array,
    prepared: Array,
    prepared_rows: Value,
    query_scales: Array,
    queries: Array,
    query_stride: Value,
    keys: Array,
    values: Array,
    kv_stride: Value,
    norms: Array,
    epsilon: Value,
    rotations: Array,
    scale: Value,
    largest: Array,
    *,
    heads: Heads,
    normalised: tuple[bool, bool, bool],
    stores: bool,
) -> None:
    """For one KV head and run: normalise and turn the queries into `prepared`, and put keys and values in the cache.

    `norms` has the weights for a query, a key and a value, and `normalised` says which apply. `rotations` is a table
    of `Rope`'s. `largest` gets a number beyond float16's range if there is one.
    """
    kv_head, run = chunk // run_count.load(0), runs.at(chunk % run_count.load(0) * RUN_COLUMNS)
    key, value = code.scratch(FLOAT, heads.format.dim), code.scratch(FLOAT, heads.format.dim)
    table = tables.at(run.load(RUN_SLOT) * table_stride)

    def copy_head(kind: int, source: Array, target: Array, rotation: Array | None, limit: float) -> None:
        floats = source.load(0, heads.dim)
        if normalised[kind]:
            floats *= maths.inverse_rms(code, floats * floats, float(heads.dim), epsilon)
            floats *= norms.load(kind * heads.dim, heads.dim)
        target.store(heads.format.dim - TILE, code.zeros(TILE))
        target.store(0, floats)
        if rotation and heads.rotated:
            half = heads.rotated // 2
            cosines, sines = rotation.load(0, half), rotation.load(half, half)
            low, high = target.load(0, half), target.load(half, half)
            target.store(0, low * cosines - high * sines)
            target.store(half, high * cosines + low * sines)
        size = maths.largest_magnitude(target.load(0, heads.format.dim))
        with code.when(size.view(INT32) > size.like(limit).view(INT32)):
            largest.store(0, size)

    with code.range(run.load(RUN_FIRST_ROW), run.load(RUN_FIRST_ROW) + run.load(RUN_ROWS)) as row:
        rotation = rotations.at(positions.load(row) * (heads.rotated + 1))
        with code.range(0, heads.group) as head:
            index = (kv_head * prepared_rows + row) * heads.group + head
            query = prepared.at(index * heads.format.dim)
            source = queries.at(row * query_stride + (kv_head * heads.group + head) * heads.query_stride)
            copy_head(0, source, query, rotation, limit=1e30)
            factor = scale * rotation.load(heads.rotated) if heads.rotated else scale
            query_scales.store(index, heads.format.prepare_query(query) * factor)
        if stores:
            start, position = row * kv_stride + kv_head * heads.dim, positions.load(row)
            copy_head(1, keys.at(start), key, rotation, maths.LARGEST_HALF)
            copy_head(2, values.at(start), value, None, maths.LARGEST_HALF)
            heads.format.store(code, _page(cache, table, position // PAGE, kv_head, heads), position % PAGE, key, value)


@Kernel
def attend(
    code: Code,
    chunk: Value,
    /,
    runs: Array,
    run_count: Array,
    positions: Array,
    tables: Array,
    table_stride: Value,
    cache: Array,
    prepared: Array,
    prepared_rows: Value,
    query_scales: Array,
    queries: Array,
    query_stride: Value,
    outputs: Array,
    output_stride: Value,
    window: Value,
    pieces: Value,
    least_pieces: Value,
    *,
    heads: Heads,
    softcap: float | None,
) -> None:
    """A piece of the queries of one KV head and run. A row sees `window` positions, its own included.

    The pages are taken in segments that start at fixed positions, and a hidden position adds an exact zero. So a
    query's result is the same whichever others come with it.
    """
    format, dim = heads.format, heads.format.dim
    kv_head, run = chunk // pieces // run_count.load(0), runs.at(chunk // pieces % run_count.load(0) * RUN_COLUMNS)
    total = run.load(RUN_ROWS) * heads.group
    size = ((total + least_pieces - 1) // least_pieces).at_most(QUERIES_AT_ONCE)
    start = chunk % pieces * size
    count = (total - start).at_most(size)
    with code.when(count > 0):
        first_query = run.load(RUN_FIRST_ROW) * heads.group + start
        index = kv_head * prepared_rows * heads.group + first_query
        table = tables.at(run.load(RUN_SLOT) * table_stride)
        softmax = _Softmax(code, count, dim)

        def position_of(query: Value) -> Value:
            return positions.load((first_query + query) // heads.group)

        first_page = (position_of(code.index(0)) + 1 - window).at_least(0) // PAGE
        end_page = position_of(count - 1) // PAGE + 1

        def page_at(number: Value) -> Array:
            return _page(cache, table, number.at_most(end_page - 1), kv_head, heads)

        ahead = -(-2 * PREFETCH_BYTES // format.page_bytes)  # keys and values are each half of a page
        with code.range(first_page, first_page + ahead) as number, code.range(0, format.page_bytes, 64) as line:
            page_at(number).at(line).prefetch(1)
        with code.range(first_page // _PAGES_AT_ONCE * _PAGES_AT_ONCE, end_page, _PAGES_AT_ONCE) as segment:
            pages = segment.at_least(first_page), (segment + _PAGES_AT_ONCE).at_most(end_page)
            with code.range(*pages) as number:
                with code.range(0, count) as query:
                    softmax.scores_of(number).store(query * TILE, code.zeros(TILE))
                own = prepared.at(index * dim)
                format.add_scores(code, page_at(number), page_at(number + ahead), count, own, softmax.scores_of(number))
            with code.range(0, count) as query:
                seen = position_of(query) + 1 - window, position_of(query) + 1
                softmax.take_in(query, pages, seen, query_scales.load(index + query), softcap)
                with code.range(*pages) as number:
                    record = softmax.scores_of(number).at(query * TILE)
                    format.prepare_probabilities(code, page_at(number), record.load(0, TILE), record)
            with code.range(*pages) as number:
                records = softmax.scores_of(number)
                format.add_values(code, page_at(number), page_at(number + ahead), count, records, softmax.sums)

        with code.range(0, count) as query:
            row, head = (
                (first_query + query) // heads.group,
                kv_head * heads.group + (first_query + query) % heads.group,
            )
            result = softmax.result(query, heads.dim)
            if heads.output_gate:
                result *= maths.sigmoid(
                    queries.load(row * query_stride + head * heads.query_stride + heads.dim, heads.dim)
                )
            outputs.store(row * output_stride + head * heads.dim, result)


class _Softmax:
    """An online softmax for each of some queries, with the sums of the values that it weighs."""

    def __init__(self, code: Code, count: Value, dim: int) -> None:
        self._code, self._dim = code, dim
        self.sums = code.scratch(FLOAT, QUERIES_AT_ONCE * dim)
        self._scores = code.scratch(FLOAT, _PAGES_AT_ONCE * QUERIES_AT_ONCE * TILE)
        self._denominators = code.scratch(FLOAT, QUERIES_AT_ONCE * code.processor.lanes)
        self._running_max = code.scratch(FLOAT, QUERIES_AT_ONCE)
        with code.range(0, count) as query:
            self.sums.store(query * dim, code.zeros(dim))
            self._denominators.store(query * code.processor.lanes, code.zeros(code.processor.lanes))
            self._running_max.store(query, code.constant(FLOAT, [_HIDDEN]))

    def scores_of(self, page: Value) -> Array:
        """TILE for each query."""
        return self._scores.at(page % _PAGES_AT_ONCE * (QUERIES_AT_ONCE * TILE))

    def take_in(
        self, query: Value, pages: tuple[Value, Value], seen: tuple[Value, Value], scale: Value, softcap: float | None
    ) -> None:
        """Turn a query's scores for some pages into probabilities, and rescale what it has summed so far to match."""
        code, lanes = self._code, self._code.processor.lanes
        earlier = self._running_max.load(query)
        highest = code.variable(earlier.spread(lanes))
        with code.range(*pages) as number:
            own = self.scores_of(number).at(query * TILE)
            first, end = ((position - number * PAGE).at_least(0).at_most(PAGE).to(INT32) for position in seen)
            scores = own.load(0, TILE) * scale
            if softcap:
                scores = maths.tanh(scores * (1 / softcap)) * softcap
            own.store(0, scores)
            with code.when(end - first < PAGE):
                places = code.constant(INT32, range(PAGE))
                own.store(0, scores.where((places >= first) & (places < end), _HIDDEN))
            for start in range(0, TILE, lanes):
                highest.value = own.load(start, lanes).at_least(highest.value)
        running_max = maths.largest(highest.value)
        self._running_max.store(query, running_max)
        denominator = code.variable(self._denominators.load(query * lanes, lanes))
        with code.when(running_max > earlier):
            rescale = maths.exp(earlier - running_max)
            denominator.value *= rescale
            self.sums.store(query * self._dim, self.sums.load(query * self._dim, self._dim) * rescale)
        floor = running_max.at_least(_HIDDEN / 2)  # so that a hidden position is far below it, also when all are
        with code.range(*pages) as number:
            own = self.scores_of(number).at(query * TILE)
            for start in range(0, TILE, lanes):
                probabilities = maths.exp_or_zero(own.load(start, lanes) - floor)
                own.store(start, probabilities)
                denominator.value += probabilities
        self._denominators.store(query * lanes, denominator.value)

    def result(self, query: Value, dim: int) -> Value:
        """The weighted mean of the values."""
        lanes = self._code.processor.lanes
        return self.sums.load(query * self._dim, dim) * (
            1.0 / maths.total(self._denominators.load(query * lanes, lanes))
        )

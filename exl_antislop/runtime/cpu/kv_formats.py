"""How one KV head's page lies in memory, in each cache mode, and its two products.

Keys are a tile whose columns are the page's positions. Values are a tile for each 32 dimensions, with those as its
columns. So both products are the inner loop of `dot.py`, with queries, and then their probabilities, as the rows.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from ..kv_cache import PAGE, CacheMode
from . import maths
from .code import Array, Code
from .dot import LARGEST_BYTE, TILE, WORDS, Product, accumulate_block, dot_shorts
from .formats.plain import decode_floats
from .values import FLOAT, INT8, INT16, INT32, Value

_LARGEST_SHORT = 32_000


@dataclass(frozen=True)
class KvFormat(ABC):
    """For heads of `dim` numbers, which is a multiple of 32. A `page` is one head's part of it, as bytes."""

    dim: int

    @property
    @abstractmethod
    def page_bytes(self) -> int: ...

    @abstractmethod
    def store(self, code: Code, page: Array, place: Value, key: Array, value: Array) -> None:
        """Write a token's key and value."""

    @abstractmethod
    def prepare_query(self, query: Array) -> Value:
        """Make a query, in place, what `add_scores` takes. Returns what its scores must be multiplied by."""

    @abstractmethod
    def add_scores(self, code: Code, page: Array, following: Array, rows: Value, queries: Array, scores: Array) -> None:
        """Queries are `dim` words apart, and scores TILE. A `following` page is fetched meanwhile."""

    @abstractmethod
    def prepare_probabilities(self, code: Code, page: Array, probabilities: Value, record: Array) -> None:
        """Write a query's probabilities for one page as `add_values` takes them, in at most TILE words."""

    @abstractmethod
    def add_values(self, code: Code, page: Array, following: Array, rows: Value, records: Array, sums: Array) -> None:
        """Records are TILE words apart, and sums `dim`."""


class Float16Format(KvFormat):
    """Keys are (dimension, position), and values (tile, position, dimension)."""

    @property
    def page_bytes(self) -> int:
        return 4 * self.dim * PAGE

    def store(self, code: Code, page: Array, place: Value, key: Array, value: Array) -> None:
        keys, values = page.view(INT16), page.view(INT16).at(self.dim * PAGE)
        with code.range(0, self.dim, TILE) as first:
            halves = maths.to_halves(code, key.load(first, TILE))
            for lane in range(TILE):
                keys.store((first + lane) * PAGE + place, halves.lane(lane))
            values.store(first * PAGE + place * TILE, maths.to_halves(code, value.load(first, TILE)))

    def prepare_query(self, query: Array) -> Value:
        return query.load(0).like(1.0)

    def add_scores(self, code: Code, page: Array, following: Array, rows: Value, queries: Array, scores: Array) -> None:
        with code.range(0, self.dim, WORDS) as first:
            following.view(INT16).at(first * PAGE).prefetch(WORDS * PAGE)
            decode = partial(decode_floats, code, page.view(INT16).at(first * PAGE), False)
            accumulate_block(code, decode, rows, queries.at(first), self.dim, scores)

    def prepare_probabilities(self, code: Code, page: Array, probabilities: Value, record: Array) -> None:
        record.store(0, probabilities)

    def add_values(self, code: Code, page: Array, following: Array, rows: Value, records: Array, sums: Array) -> None:
        with code.range(0, self.dim, TILE) as first, code.range(0, PAGE, WORDS) as place:
            start = (first + self.dim) * PAGE + place * TILE
            following.view(INT16).at(start).prefetch(WORDS * TILE)
            decode = partial(decode_floats, code, page.view(INT16).at(start), False)
            accumulate_block(code, decode, rows, records.at(place), TILE, sums.at(first), self.dim)


class Int8Format(KvFormat):
    """Bytes, with a bfloat16 scale for each 32 numbers of a key, and for each value. The products are of 16-bit pairs.

    Keys are (pair of dimensions, position, 2), and values (tile, pair of positions, dimension, 2). The scales follow.
    """

    _PROBABILITY_SCALE = PAGE // 2  # the word of a record that follows the probabilities

    @property
    def page_bytes(self) -> int:
        return 2 * self.dim * PAGE + 2 * (self.dim // TILE + 1) * PAGE

    def store(self, code: Code, page: Array, place: Value, key: Array, value: Array) -> None:
        value_scale = self._store_scale(self._scales(page, self.dim).at(place), value.load(0, self.dim))
        with code.range(0, self.dim, TILE) as first:
            key_scale = self._store_scale(self._scales(page, first).at(place), key.load(first, TILE))
            pairs = maths.nearest_integer(key.load(first, TILE) / key_scale).to(INT8).view(INT16)
            for pair in range(TILE // 2):
                page.view(INT16).store((first // 2 + pair) * PAGE + place, pairs.lane(pair))
            levels = maths.nearest_integer(value.load(first, TILE) / value_scale).to(INT8)
            target = page.at((first + self.dim) * PAGE + place // 2 * (2 * TILE) + place % 2)
            for lane in range(TILE):
                target.store(2 * lane, levels.lane(lane))

    def prepare_query(self, query: Array) -> Value:
        floats = query.load(0, self.dim)
        scale = maths.largest_magnitude(floats) * (1 / _LARGEST_SHORT)
        query.view(INT16).store(0, maths.nearest_integer(floats / scale).to(INT16))
        return scale

    def add_scores(self, code: Code, page: Array, following: Array, rows: Value, queries: Array, scores: Array) -> None:
        self._scales(following, 0).prefetch((self.dim // TILE + 1) * PAGE)
        with code.range(0, self.dim, 2 * WORDS) as first:

            def decode(column: int) -> Product:
                scales = maths.from_bfloats(self._scales(page, first).load(column, code.processor.lanes))
                return self._product(code, page.at(first * PAGE), column, lambda _: scales)

            following.at(first * PAGE).prefetch(2 * WORDS * PAGE)
            accumulate_block(code, decode, rows, queries.view(INT32).at(first // 2), self.dim, scores)

    def prepare_probabilities(self, code: Code, page: Array, probabilities: Value, record: Array) -> None:
        weighted = probabilities * maths.from_bfloats(self._scales(page, self.dim).load(0, PAGE))
        scale = maths.largest_magnitude(weighted) * (1 / _LARGEST_SHORT)
        record.view(INT16).store(0, maths.nearest_integer(weighted * (1.0 / scale)).to(INT16))
        record.store(self._PROBABILITY_SCALE, scale)

    def add_values(self, code: Code, page: Array, following: Array, rows: Value, records: Array, sums: Array) -> None:
        with code.range(0, self.dim, TILE) as first:
            for word in range(0, PAGE // 2, WORDS):
                start = (first + self.dim) * PAGE + 2 * word * TILE
                following.at(start).prefetch(2 * WORDS * TILE)
                scale_of = partial(_float_at, self._PROBABILITY_SCALE - word)
                decode = partial(self._product, code, page.at(start), scale_of=scale_of)
                accumulate_block(code, decode, rows, records.view(INT32).at(word), TILE, sums.at(first), self.dim)

    def _scales(self, page: Array, dimension: Value | int) -> Array:
        """Each position's scale for a key's `dimension`. Those of the values come as if after the last."""
        return page.at(2 * self.dim * PAGE).view(INT16).at(dimension // TILE * PAGE)

    @staticmethod
    def _store_scale(target: Array, floats: Value) -> Value:
        """It is rounded up, so that no level is too large."""
        exact = maths.largest_magnitude(floats).at_most(maths.LARGEST_HALF) * (1 / LARGEST_BYTE)
        bits = ((exact.view(INT32) >> 16) + 1).to(INT16)
        target.store(0, bits)
        return maths.from_bfloats(bits)

    @staticmethod
    def _product(code: Code, block: Array, column: int, scale_of: Callable[[Array], Value]) -> Product:
        lanes = code.processor.lanes
        weights = [block.load(2 * (word * TILE + column), 2 * lanes).to(INT16) for word in range(WORDS)]

        def product(record: Array, inputs: Sequence[Value]) -> Value:
            return dot_shorts(code, weights, inputs, code.zeros(lanes, INT32)).to(FLOAT) * scale_of(record)

        return product


def _float_at(index: int, record: Array) -> Value:
    return record.view(FLOAT).load(index)


KV_FORMATS: dict[CacheMode, Callable[[int], KvFormat]] = {"fp16": Float16Format, "q8": Int8Format}

"""Products of activations and matrices of any format, for dense layers and for experts alike.

A format lays a matrix out as sections, each with two kernels. One turns a row of activations into records, and the
other adds their products to the sums of some tiles. The two kernels here call those, for groups of rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..checkpoint import Floats
from ..executor import Integers
from .code import Array, Code
from .compiler import Call, Kernel, address_of
from .dot import TILE
from .memory import aligned_zeros
from .plan import Count, Step
from .processors import Processor
from .values import FLOAT, INT32, INT64, Value

ROWS_IN_GROUP = 64  # their sums stay in the first cache, and their records in the second
MAX_TILES_IN_CHUNK = 4
GROUP_MATRIX, GROUP_FIRST_ROW, GROUP_ROWS, GROUP_COLUMNS = range(4)
_MIN_BYTES_IN_CHUNK = 2**16
_BIAS, _SECTIONS, _FIRST_SECTION = range(3)
_PREPARE, _PREPARE_ARGUMENTS, _MULTIPLY, _MULTIPLY_ARGUMENTS, _WORDS_BEFORE, _SECTION_COLUMNS = range(6)


class Section(NamedTuple):
    """Some of a matrix's inputs, which are multiplied in one way. Records lie block by block, and then row by row.

    `prepare` takes the addresses of a row and of the records, which of how many rows it is, and which of how many
    pieces of the blocks to do. `multiply` takes the first tile, how many, the address of the records, and the rows.
    """

    prepare: Call
    multiply: Call
    record_words: int  # for each row
    tile_bytes: int
    tiles_together: int = 1


def tile_sums(code: Code, tile: Value | int) -> Array:
    """Where the sums of a chunk's nth tile are: TILE of them for each row. Ask before any other scratch memory."""
    return code.scratch(FLOAT, MAX_TILES_IN_CHUNK * ROWS_IN_GROUP * TILE).at(code.index(tile) * (ROWS_IN_GROUP * TILE))


def piece_of(count: Value, piece: Value, pieces: Value) -> tuple[Value, Value]:
    """The start and the end of one of several even parts of a range."""
    return count * piece // pieces, count * (piece + 1) // pieces


class CpuMatrix:
    """A matrix in the kernels' layout. `width` is its outputs, padded to whole tiles."""

    def __init__(self, sections: Sequence[Section], outputs: int, bias: Floats | None = None) -> None:
        self.sections, self.width = sections, outputs + -outputs % TILE
        self._bias = None if bias is None else np.pad(bias, (0, self.width - outputs))
        words = [0 if self._bias is None else address_of(self._bias), len(sections)]
        self.record_words = 0
        for section in sections:
            words += [*section.prepare.addresses, *section.multiply.addresses, self.record_words]
            self.record_words += section.record_words
        self.description = np.array(words, np.int64)


class Rows:
    """Up to `capacity` rows, in groups that each meet one matrix. Python or a kernel fills it before it is used."""

    def __init__(self, capacity: int, matrices: int = 1) -> None:
        self.capacity = capacity
        self.count: Count = np.zeros(1, np.int64)
        self.group_count: Count = np.zeros(1, np.int64)
        self.groups = np.zeros((capacity // ROWS_IN_GROUP + matrices, GROUP_COLUMNS), np.int64)
        self.in_order = np.arange(capacity, dtype=np.int64)

    def resize(self, count: int) -> None:
        """Have that many, all for the first matrix."""
        self.count[0], self.group_count[0] = count, -(-count // ROWS_IN_GROUP)
        for group, first in enumerate(range(0, count, ROWS_IN_GROUP)):
            self.groups[group] = (0, first, min(ROWS_IN_GROUP, count - first))


@dataclass(frozen=True)
class Tensor:
    """`width` floats for each of `rows`, `stride` apart. Kernels may read a little past a row, so there is slack."""

    memory: Floats
    width: int
    stride: int
    rows: Rows
    lease: object = None  # while it lives, the memory is not given out again

    SLACK = 128

    @classmethod
    def new(cls, rows: Rows, width: int) -> "Tensor":
        """One with memory of its own."""
        stride = width + -width % TILE
        return cls(aligned_zeros(rows.capacity * stride + cls.SLACK, np.float32), width, stride, rows)

    def numbers(self, count: int) -> Floats:
        """A view of its first rows."""
        return self.memory[: count * self.stride].reshape(count, self.stride)[:, : self.width]


class Product:
    """One matrix, or one for each expert, with the steps that multiply by it. They repeat for each group of rows."""

    def __init__(self, matrices: Sequence[CpuMatrix], processor: Processor, threads: int) -> None:
        self._matrices, self._processor, self._pieces = matrices, processor, min(threads, 8)
        self._table = np.array([address_of(matrix.description) for matrix in matrices], np.int64)
        self.width = matrices[0].width
        self.record_words = max(matrix.record_words for matrix in matrices)
        together = max(section.tiles_together for matrix in matrices for section in matrix.sections)
        worthwhile = _MIN_BYTES_IN_CHUNK // sum(section.tile_bytes for section in matrices[0].sections)
        most = min(MAX_TILES_IN_CHUNK, self.width // TILE // (2 * threads))
        self._tiles_in_chunk = max(together, min(worthwhile, most))

    def prepare(self, x: Tensor, sources: Integers, rows: Rows, records: Floats) -> Step:
        """Write the records of `rows`, each from the row of `x` that `sources` names."""
        shared = (self._table, rows.groups, records, self.record_words)
        return Step(_prepare.bind(self._processor, *shared, x.memory, x.stride, sources, self._pieces), self._pieces)

    def multiply(self, records: Floats, result: Tensor, accumulate: bool) -> Step:
        """Write the products to `result`, or add them to it."""
        chunks = -(-self.width // TILE // self._tiles_in_chunk)
        shared = (self._table, result.rows.groups, records, self.record_words)
        sizes = (result.stride, self.width // TILE, self._tiles_in_chunk, chunks, int(accumulate))
        return Step(_multiply.bind(self._processor, *shared, result.memory, *sizes), chunks)


class _Group:
    """What a kernel needs to know of one group of rows."""

    def __init__(self, code: Code, number: Value, matrices: Array, groups: Array, records: Array, words: Value) -> None:
        group = groups.at(number * GROUP_COLUMNS)
        self.first_row, self.rows = group.load(GROUP_FIRST_ROW), group.load(GROUP_ROWS)
        self.matrix = code.array_at(matrices.load(group.load(GROUP_MATRIX)), INT64)
        self._records = records.view(INT32).at(self.first_row * words)

    def section(self, number: Value) -> tuple[Array, Value]:
        """A section's description, and the address of its records."""
        section = self.matrix.at(number * _SECTION_COLUMNS + _FIRST_SECTION)
        return section, self._records.at(section.load(_WORDS_BEFORE) * self.rows).address


@Kernel
def _prepare(
    code: Code,
    chunk: Value,
    /,
    matrices: Array,
    groups: Array,
    records: Array,
    record_words: Value,
    inputs: Array,
    stride: Value,
    sources: Array,
    pieces: Value,
) -> None:
    group = _Group(code, chunk // pieces, matrices, groups, records, record_words)
    with code.range(0, group.rows) as row, code.range(0, group.matrix.load(_SECTIONS)) as number:
        source = inputs.at(sources.load(group.first_row + row) * stride)
        section, address = group.section(number)
        call = section.load(_PREPARE), section.load(_PREPARE_ARGUMENTS)
        code.invoke(*call, source.address, address, row, group.rows, chunk % pieces, pieces)


@Kernel
def _multiply(
    code: Code,
    chunk: Value,
    /,
    matrices: Array,
    groups: Array,
    records: Array,
    record_words: Value,
    outputs: Array,
    stride: Value,
    all_tiles: Value,
    tiles_in_chunk: Value,
    chunks: Value,
    accumulates: Value,
) -> None:
    sums = tile_sums(code, 0)
    group = _Group(code, chunk // chunks, matrices, groups, records, record_words)
    first_tile = chunk % chunks * tiles_in_chunk
    tiles = (all_tiles - first_tile).at_most(tiles_in_chunk)
    with code.range(0, tiles_in_chunk) as tile, code.range(0, group.rows) as row:
        sums.store((tile * ROWS_IN_GROUP + row) * TILE, code.zeros(TILE))
    with code.range(0, group.matrix.load(_SECTIONS)) as number:
        section, address = group.section(number)
        code.invoke(section.load(_MULTIPLY), section.load(_MULTIPLY_ARGUMENTS), first_tile, tiles, address, group.rows)

    bias = group.matrix.load(_BIAS)
    with code.range(0, group.rows) as row, code.range(0, tiles) as tile:
        column = (first_tile + tile) * TILE
        place = outputs.at((group.first_row + row) * stride + column)
        result = code.variable(sums.load((tile * ROWS_IN_GROUP + row) * TILE, TILE))
        with code.when(bias > 0):
            result.value += code.array_at(bias, FLOAT).load(column, TILE)
        with code.when(accumulates > 0):
            result.value += place.load(0, TILE)
        place.store(0, result.value)

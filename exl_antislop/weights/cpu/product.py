"""The product of activations and packed weights.

Activations are first rounded to bytes, with a scale for each block of 32, so that the inner loop multiplies integers.
A row's result does not depend on which other rows are in the pass.
"""

from dataclasses import dataclass

from ..matrix import ZERO_POINT_SHIFT, Format
from . import maths
from .byte_sums import ByteSums
from .code import Array, Code
from .kernels import Kernel
from .tiles import BLOCK, QUADS, unpack_quad
from .values import FLOAT, INT8, INT32, INT64, Value

# A rounded block is a record of 32-bit words: eight quads, their scale, and what the weights' midpoint adds to a sum.
# The records of `tile_rows` rows lie together, block by block, in the order in which the product reads them.
_SCALE, _OFFSET, RECORD = range(QUADS, QUADS + 3)
BLOCKS_ROUNDED_AT_ONCE = 32
_LINE = 16  # words in a cache line
_PREFETCH_WORDS = 512


@Kernel
def round_activations(
    code: Code,
    chunk: Value,
    inputs: Array,
    order: Array,
    rounded: Array,
    rows: Value,
    row_length: Value,
    blocks: Value,
    bits: Value,
) -> None:
    """Round some blocks of some rows. `order` has the input for each of the matrix's rows, and -1 for padding."""
    together = code.processor.tile_rows
    pieces = (blocks + (BLOCKS_ROUNDED_AT_ONCE - 1)) // BLOCKS_ROUNDED_AT_ONCE
    first_row = chunk // pieces * together
    first_block = chunk % pieces * BLOCKS_ROUNDED_AT_ONCE
    with (
        code.range(first_row, (first_row + together).at_most(rows)) as row,
        code.range(first_block, (first_block + BLOCKS_ROUNDED_AT_ONCE).at_most(blocks)) as block,
    ):
        values = inputs.at(row * row_length).gather(order.load(block * BLOCK, BLOCK))
        scale = maths.largest(maths.magnitude(values)).at_least(1e-20) * (1 / 127)
        levels = maths.nearest_integer(values * (1.0 / scale))
        record = _records(code, rounded, row, blocks).at(block * (together * RECORD))
        record.store(0, levels.to(INT8).view(INT32))
        record.store(_SCALE, scale.view(INT32))
        record.store(_OFFSET, (maths.total(levels) * -1) << (bits - 1).to(INT32))


def _records(code: Code, rounded: Array, row: Value, blocks: Value) -> Array:
    """Where a row's first record is."""
    together = code.processor.tile_rows
    return rounded.at((row // together * blocks * together + row % together) * RECORD)


@dataclass(frozen=True)
class _Tile:
    """The arrays of `multiply`, each from where one tile's part starts."""

    weights: Array
    nibbles: Array
    scales: Array
    group_of_block: Array
    blocks: Value
    bits: int
    format: Format


@Kernel
def multiply(
    code: Code,
    chunk: Value,
    weights: Array,
    nibbles: Array,
    scales: Array,
    group_of_block: Array,
    bias: Array,
    rounded: Array,
    outputs: Array,
    rows: Value,
    width: Value,
    blocks: Value,
    groups: Value,
    tiles_in_chunk: Value,
    accumulates: Value,
    *,
    bits: int,
    format: Format,
) -> None:
    """Compute some tiles' columns for every row, and write them to `outputs` or add them to it.

    `nibbles` and `scales` are those of `StoredMatrix`, tile by tile.
    """
    columns = code.processor.tile_columns
    first_tile = chunk * tiles_in_chunk
    with code.range(first_tile, (first_tile + tiles_in_chunk).at_most(width // columns)) as index:
        tile = _Tile(
            weights.at(index * blocks * (bits * columns)),
            nibbles.at(index * groups * (columns // 8)),
            scales if format == "exl2" else scales.at(index * groups * columns),
            group_of_block,
            blocks,
            bits,
            format,
        )
        next_row = code.variable(code.index(0))
        for count in range(code.processor.tile_rows, 0, -1):  # a loop for each remainder reads the weights only once
            with code.repeat() as loop:
                row = next_row.value
                loop.leave_if(row + count > rows)
                results = _multiply_rows(code, tile, _records(code, rounded, row, blocks), count)
                for offset, result in enumerate(results):
                    place = outputs.at((row + offset) * width + index * columns)
                    earlier = place.load(0, columns).where(accumulates > 0, 0.0)
                    place.store(0, result + bias.load(index * columns, columns) + earlier)
                next_row.value = row + count


def _multiply_rows(code: Code, tile: _Tile, records: Array, count: int) -> list[Value]:
    columns, together = code.processor.tile_columns, code.processor.tile_rows
    results = [code.variable(code.constant(FLOAT, [0] * columns)) for _ in range(count)]
    with code.range(0, tile.blocks) as block:
        weights = tile.weights.at(block * (tile.bits * columns))
        for line in range(0, tile.bits * columns, _LINE):
            weights.prefetch(_PREFETCH_WORDS + line)
        row_records = [records.at(block * (together * RECORD) + row * RECORD) for row in range(count)]
        sums = _block_sums(code, weights, tile.bits, row_records)

        group = tile.group_of_block.load(block).to(INT64)
        nibbles = _nibbles(code, tile.nibbles.at(group * (columns // 8)), columns)
        if tile.format != "exl2":
            scales = maths.from_halves(code, tile.scales.load(group * columns, columns))
            # The sums took 8 as the zero point. This is how much more of that offset each column needs.
            more_offset = (nibbles.to(FLOAT) + (ZERO_POINT_SHIFT[tile.format] - 8)) * (1 / 8)
        else:
            codes = nibbles.to(FLOAT) + 1.0
            scales = codes * codes * tile.scales.load(group)
        for result, row_sums, record in zip(results, sums, row_records, strict=True):
            products = row_sums.to(FLOAT)
            if tile.format != "exl2":
                products += more_offset * record.load(_OFFSET).to(FLOAT)
            result.value += products * (scales * record.load(_SCALE).view(FLOAT))
    return [result.value for result in results]


def _block_sums(code: Code, weights: Array, bits: int, records: list[Array]) -> list[Value]:
    """For each row and column, the sum over a block of activation × (weight − midpoint)."""
    lanes, columns = code.processor.lanes, code.processor.tile_columns
    sums = []
    for record in records:
        offset = record.load(_OFFSET).spread(lanes)
        sums.append([ByteSums(code, offset, bits) for _ in range(columns // lanes)])
    for quad in range(QUADS):
        registers = maths.split(unpack_quad(weights, bits, quad, columns), lanes)
        for record, row_sums in zip(records, sums, strict=True):
            activations = record.load(quad).spread(lanes)
            for register, register_sums in zip(registers, row_sums, strict=True):
                register_sums.add(register, activations)
    return [maths.join([register_sums.result() for register_sums in row_sums]) for row_sums in sums]


def _nibbles(code: Code, words: Array, count: int) -> Value:
    """`count` 4-bit numbers, which lie eight to a word, lowest first."""
    repeated = words.load(0, count // 8).pick([index // 8 for index in range(count)])
    return (repeated >> code.constant(INT32, [4 * (index % 8) for index in range(count)])) & 15

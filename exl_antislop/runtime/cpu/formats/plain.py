"""Weights of float16, bfloat16 or float32, which are multiplied in float32. They lie as (tile, input, column)."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...checkpoint import BFLOAT16
from ...formats.plain import PlainMatrix
from .. import maths
from ..code import Array, Code
from ..compiler import Kernel
from ..dot import TILE, WORDS, Product, accumulate_block, float_product
from ..matmul import Section, piece_of, tile_sums
from ..memory import Machine
from ..plan import ONCE, Plan, Stage, Step
from ..values import FLOAT, INT32, Value


def lay_out(matrix: PlainMatrix, inputs: int, machine: Machine) -> list[Section]:
    """As one section."""
    return [section_of(as_tiles(matrix, machine), inputs, machine)]


def as_tiles(matrix: PlainMatrix, machine: Machine) -> NDArray[Any]:
    """A (tile, input, column) copy, padded with zeros to whole tiles and blocks."""
    weight = np.ascontiguousarray(matrix.weight)
    tiles = machine.arena.zeros(
        (-(-matrix.outputs // TILE), matrix.inputs + -matrix.inputs % WORDS, TILE), weight.dtype
    )
    call = _transpose.bind(machine.processor, weight, tiles, matrix.outputs, matrix.inputs, tiles.shape[1])
    Plan(machine.processor, machine.threads, [Stage(ONCE, [Step(call, len(tiles))])]).run()
    return tiles


def section_of(tiles: NDArray[Any], inputs: int, machine: Machine) -> Section:
    """For what `as_tiles` gave."""
    blocks = -(-inputs // WORDS)
    prepare = _prepare_floats.bind(machine.processor, blocks, inputs)
    multiply = _multiply_floats.bind(machine.processor, tiles, tiles[0].size, blocks, bfloat=tiles.dtype == BFLOAT16)
    return Section(prepare, multiply, blocks * WORDS, tiles[0].nbytes)


@Kernel
def _transpose(
    code: Code, tile: Value, /, weight: Array, tiles: Array, outputs: Value, inputs: Value, height: Value
) -> None:
    columns, source = (outputs - tile * TILE).at_most(TILE), weight.at(tile * TILE * inputs)
    with (
        code.range(0, inputs, TILE) as first,
        code.range(0, columns) as column,
        code.range(first, (first + TILE).at_most(inputs)) as row,
    ):
        tiles.store((tile * height + row) * TILE + column, source.load(column * inputs + row))


@Kernel
def _prepare_floats(
    code: Code,
    source: Value,
    records: Value,
    row: Value,
    rows: Value,
    piece: Value,
    pieces: Value,
    /,
    blocks: Value,
    inputs: Value,
) -> None:
    with code.range(*piece_of(blocks, piece, pieces)) as block:
        floats = load_inputs(code, code.array_at(source, FLOAT), block * WORDS, WORDS, inputs)
        code.array_at(records, FLOAT).store((block * rows + row) * WORDS, floats)


def load_inputs(code: Code, row: Array, first: Value, count: int, inputs: Value) -> Value:
    """`count` numbers of a row, with zeros in the place of those after its `inputs`."""
    is_inside = code.constant(INT32, range(count)) < (inputs - first).to(INT32)
    return row.load(first, count).where(is_inside, 0.0)


@Kernel
def _multiply_floats(
    code: Code,
    first_tile: Value,
    tiles: Value,
    records: Value,
    rows: Value,
    /,
    weights: Array,
    tile_size: Value,
    blocks: Value,
    *,
    bfloat: bool,
) -> None:
    with code.range(0, tiles) as tile, code.range(0, blocks) as block:
        own = weights.at((first_tile + tile) * tile_size + block * (WORDS * TILE))
        own.prefetch_ahead(WORDS * TILE)
        inputs = code.array_at(records, FLOAT).at(block * rows * WORDS)
        accumulate_block(code, partial(decode_floats, code, own, bfloat), rows, inputs, WORDS, tile_sums(code, tile))


def decode_floats(code: Code, block: Array, bfloat: bool, column: int) -> Product:
    """A register of the columns of a block of floats, or of 16-bit ones' bits."""
    weights = [block.load(word * TILE + column, code.processor.lanes) for word in range(WORDS)]
    if block.kind == FLOAT:
        return float_product(weights)
    return float_product([maths.from_bfloats(bits) if bfloat else maths.from_halves(code, bits) for bits in weights])

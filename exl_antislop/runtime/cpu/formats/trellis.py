"""EXL3 weights, which are hashed from their bits in 16-bit lanes, and multiplied as 16-bit integers.

A ring's 256 steps fall into eight strands of 32, and a strand gives two columns of its 16 × 16 tile. Four such tiles
make a block of 32 inputs and 32 columns. Its strands lie side by side, a 16-bit word at a time, in the order
(tile of columns, strand, tile of inputs). So neighbouring lanes hold one column's weights for inputs 16 apart.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ...formats import exl3
from ...formats.exl3 import HADAMARD, ByteSum, Codebook, HalfSum, TrellisMatrix, place_of_step
from .. import maths
from ..code import Array, Code
from ..compiler import Kernel
from ..dot import (
    OFFSET,
    RECORD,
    SCALE,
    TILE,
    WORDS,
    Product,
    accumulate_block,
    byte_pair_sums,
    dot_shorts,
    store_record,
)
from ..matmul import ROWS_IN_GROUP, Section, piece_of, tile_sums
from ..memory import Machine
from ..plan import ONCE, Plan, Stage, Step
from ..values import FLOAT, INT8, INT16, INT32, Value
from .plain import load_inputs

_BLOCK = 2 * exl3.TILE
_STRANDS = 8
_LARGEST_INPUT = 4095  # sixteen products with the largest weights still fit 32 bits
_HALF_SUM_UNIT = 2.0**-13
# For each half of a block and each of a strand's two columns, the steps that give its weights.
_STEPS = [
    [[16 * half + 8 * (word // 4) + 4 * side + word % 4 for word in range(WORDS)] for side in (0, 1)] for half in (0, 1)
]
# Sums lie in the order (a strand's column, tile of columns, strand). This has the place of each column among them.
_PLACE_OF_COLUMN = [16 * (column // 8 % 2) + 8 * (column // 16) + column % 8 for column in range(TILE)]


def lay_out(matrix: TrellisMatrix, inputs: int, machine: Machine) -> list[Section]:
    """As one section, which must be the matrix's only one, since it rotates the sums."""
    tiles, blocks, words = matrix.outputs // TILE, matrix.inputs // _BLOCK, int(2 * matrix.bits)
    weights = machine.arena.zeros((tiles, blocks, words, _BLOCK), np.int16)
    # A ring's 32-bit words are read from the top, so their halves change places.
    within_tile = (np.arange(_STRANDS) * words + np.arange(words)[:, None]) ^ 1
    tile_size = _STRANDS * words
    starts = np.arange(2)[:, None, None] * tile_size + np.arange(2) * (2 * tiles * tile_size)
    order = (within_tile[:, None, :, None] + starts).astype(np.int32)
    rings = np.ascontiguousarray(matrix.rings).view(np.int16)
    move = _move_tile.bind(machine.processor, rings, order, weights, tiles, blocks, words)
    Plan(machine.processor, machine.threads, [Stage(ONCE, [Step(move, tiles)])]).run()

    codebook = matrix.codebook
    zero_point, unit = 0.0, _HALF_SUM_UNIT
    if isinstance(codebook, ByteSum):
        zero_point, unit = -codebook.lowest / codebook.unit, codebook.unit
    arguments = (matrix.input_scales, matrix.inputs // HADAMARD, inputs, zero_point, unit / HADAMARD)
    prepare = _prepare_rotated.bind(machine.processor, *arguments)
    constants = {"bits": matrix.bits, "codebook": codebook}
    multiply = _multiply_trellis.bind(machine.processor, weights, matrix.output_scales, blocks, **constants)
    return [Section(prepare, multiply, 2 * blocks * RECORD, weights[0].nbytes, tiles_together=HADAMARD // TILE)]


@Kernel
def _move_tile(
    code: Code, tile: Value, /, rings: Array, order: Array, weights: Array, tiles: Value, blocks: Value, words: Value
) -> None:
    size = words * _BLOCK
    with code.range(0, blocks) as block, code.range(0, size, 8) as first:
        source = rings.at(block * tiles * size + tile * size // 2)
        weights.store((tile * blocks + block) * size + first, source.gather(order.at(first), 8))


def _hadamard(code: Code, floats: Value) -> Value:
    """Not normalised."""
    for power in range(HADAMARD.bit_length() - 1):
        signs = code.constant(FLOAT, [-1 if lane >> power & 1 else 1 for lane in range(HADAMARD)])
        floats = floats.pick([lane ^ 1 << power for lane in range(HADAMARD)]) + floats * signs
    return floats


@Kernel
def _prepare_rotated(
    code: Code,
    source: Value,
    records: Value,
    row: Value,
    rows: Value,
    piece: Value,
    pieces: Value,
    /,
    scales: Array,
    rotations: Value,
    inputs: Value,
    zero_point: Value,
    unit: Value,
) -> None:
    """A record is for half a block."""
    rotated = code.scratch(FLOAT, HADAMARD)
    with code.range(*piece_of(rotations, piece, pieces)) as rotation:
        first = rotation * HADAMARD
        floats = load_inputs(code, code.array_at(source, FLOAT), first, HADAMARD, inputs)
        rotated.store(0, _hadamard(code, floats * scales.load(first, HADAMARD)))
        with code.range(0, HADAMARD, _BLOCK) as start:
            for half, (steps, _) in enumerate(_STEPS):
                order = [place_of_step(step)[0] + exl3.TILE * tile for step in steps for tile in (0, 1)]
                number = (first + start) // exl3.TILE + half
                record = code.array_at(records, INT32).at((number * rows + row) * RECORD)
                store_record(record, rotated.load(start, _BLOCK).pick(order), _LARGEST_INPUT, zero_point, unit)


@Kernel
def _multiply_trellis(
    code: Code,
    first_tile: Value,
    _tiles: Value,
    records: Value,
    rows: Value,
    /,
    weights: Array,
    scales: Array,
    blocks: Value,
    *,
    bits: float,
    codebook: Codebook,
) -> None:
    sums, size, tiles = tile_sums(code, 0), int(2 * bits) * _BLOCK, HADAMARD // TILE
    with code.range(0, tiles) as tile, code.range(0, blocks) as block:
        own = weights.at(((first_tile + tile) * blocks + block) * size)
        own.prefetch_ahead(size)
        for half in (0, 1):
            inputs = code.array_at(records, INT32).at((block * 2 + half) * rows * RECORD)
            decode = partial(_decode, code, own, bits, codebook, half)
            accumulate_block(code, decode, rows, inputs, RECORD, sums.at(tile * (ROWS_IN_GROUP * TILE)))
    with code.range(0, rows) as row:
        places = [sums.at((row + tile * ROWS_IN_GROUP) * TILE) for tile in range(tiles)]
        rotated = _hadamard(code, maths.join([place.load(0, TILE).pick(_PLACE_OF_COLUMN) for place in places]))
        results = maths.split(rotated * scales.load(first_tile * TILE, HADAMARD), TILE)
        for place, result in zip(places, results, strict=True):
            place.store(0, result)


def _decode(code: Code, block: Array, bits: float, codebook: Codebook, half: int, column: int) -> Product:
    side, first_lane = divmod(2 * column, _BLOCK)
    states = [_states(code, block, bits, step, first_lane) for step in _STEPS[half][side]]
    hashes = [_hash(state, codebook) for state in states]
    if isinstance(codebook, ByteSum):
        ones = states[0].like(0x0101)
        weights = [byte_pair_sums(code, low, ones) + byte_pair_sums(code, high, ones) for low, high in hashes]
    else:
        weights = [_fixed_point(code, low, codebook) + _fixed_point(code, high, codebook) for low, high in hashes]

    def product(record: Array, inputs: Sequence[Value]) -> Value:
        offset = record.load(OFFSET) if isinstance(codebook, ByteSum) else 0
        return dot_shorts(code, weights, inputs, inputs[0].like(offset)).to(FLOAT) * record.view(FLOAT).load(SCALE)

    return product


def _states(code: Code, block: Array, bits: float, step: int, first_lane: int) -> Value:
    """For a register of strands, the 16 bits that end with this step's."""
    lanes = 2 * code.processor.lanes
    word, last_bit = divmod(int((step + 1) * bits) - 1, 16)
    ending = block.load(word * _BLOCK + first_lane, lanes)
    if last_bit == 15:
        return ending
    if word:
        before = block.load((word - 1) * _BLOCK + first_lane, lanes)
    else:  # the last word of the strand before, round the ring
        ring = 2 * _STRANDS
        order = [lane - lane % ring + (lane - 2) % ring for lane in range(first_lane, first_lane + lanes)]
        before = block.load((int(2 * bits) - 1) * _BLOCK, _BLOCK).pick(order)
    return (before << last_bit + 1) | (ending >> 15 - last_bit)


def _hash(states: Value, codebook: Codebook) -> tuple[Value, Value]:
    """The low and the high half of state × multiplier + increment."""
    high_factor, low_factor = divmod(codebook.multiplier, 2**16)
    high_addend, low_addend = divmod(codebook.increment, 2**16)
    low = states * low_factor
    high = (states.to(INT32, unsigned=True) * low_factor >> 16).to(INT16) + states * high_factor
    if codebook.increment:
        carries = (low ^ 0x8000) > (0xFFFF - low_addend) - 0x8000
        low, high = low + low_addend, high + high_addend - carries.to(INT16)
    return low, high


def _fixed_point(code: Code, halves: Value, codebook: HalfSum) -> Value:
    """The float16 numbers that the codebook makes of these bits, in units of 2⁻¹³. Their exponent has only two bits."""
    mantissas = (halves & 0x3FF) ^ (codebook.flip & 0x3FF | 0x400)
    flipped_exponent = codebook.flip >> 10 & 3
    if not code.processor.is_x86 or code.processor.lanes == 16:
        sizes = mantissas << ((halves >> 10 ^ flipped_exponent) & 3)
        return sizes.where(halves >= 0, sizes * -1)
    # AVX2 cannot shift 16-bit lanes by different distances, so it looks up a factor. Entry 0 is for the high bytes.
    never_zero = halves | 0x1000
    factors = code.constant(INT8, [index and 1 << (index ^ flipped_exponent) % 4 for index in range(16)] * 2)
    chosen = code.call("llvm.x86.avx2.pshuf.b", factors.type, factors, (never_zero >> 10).view(INT8))
    return code.call("llvm.x86.avx2.psign.w", halves.type, mantissas * chosen.view(INT16), never_zero)

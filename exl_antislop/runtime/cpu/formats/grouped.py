"""EXL2 and GPTQ weights, which are multiplied as bytes. Activations are rounded to bytes too, 32 to a scale.

A block is 32 inputs of one group: eight quads, each a word of four weights for every column. It is laid out for a shift
and a mask to bring a quad out: the weights' bits are split into planes of 8, 4, 2 or 1, and each byte of a plane holds
the bits of several quads. So a block takes `bits` words a column, as it does in the file.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...formats.grouped import GroupedMatrix, SquaredCodes, place_in_group
from .. import maths
from ..code import Array, Code
from ..compiler import Kernel
from ..dot import LARGEST_BYTE, OFFSET, RECORD, SCALE, TILE, WORDS, Product, accumulate_block, dot_bytes, store_record
from ..matmul import Section, piece_of, tile_sums
from ..memory import Machine
from ..plan import ONCE, Plan, Stage, Step
from ..values import FLOAT, INT32, INT64, Value

BLOCK = 4 * WORDS
_PLANE_WIDTHS = {8: (8,), 6: (4, 2), 5: (4, 1), 4: (4,), 3: (2, 1), 2: (2,)}
_EACH_BYTE = 0x01010101
_NIBBLE_WORDS = TILE // 8


def lay_out(matrix: GroupedMatrix, inputs: int, machine: Machine) -> list[Section]:
    """A section for each width: its groups one after another, each padded to whole blocks.

    A tile's sections lie together, so that a thread reads one stream of memory however many widths there are.
    """
    processor, arena, scaling = machine.processor, machine.arena, matrix.scaling
    tiles, groups = -(-matrix.outputs // TILE), len(matrix.bits_of_group)
    words = _padded(matrix.words, tiles * TILE)
    if isinstance(scaling, SquaredCodes):  # a group's step is the same in every column, so it goes with the activations
        steps, stored_nibbles, scales = scaling.steps.astype(np.float32), scaling.codes, np.empty(0, np.float16)
    else:
        steps, stored_nibbles = np.ones(groups, np.float32), scaling.zeros
        scales = arena.copy(_by_tile(scaling.scales, tiles, TILE))
    nibbles = arena.copy(_by_tile(stored_nibbles, tiles, _NIBBLE_WORDS))

    blocks_in_group = -(-np.bincount(matrix.group_of_input, minlength=groups) // BLOCK)
    tile_words = int(blocks_in_group @ matrix.bits_of_group) * TILE
    weights = arena.zeros((tiles * tile_words,), np.int32)

    in_order = np.argsort(matrix.group_of_input << 32 | matrix.first_bit_of_input)
    widths = matrix.bits_of_group[matrix.group_of_input[in_order]]
    sections, moves = [], []
    for bits in sorted(set(matrix.bits_of_group.tolist()), reverse=True):
        own = in_order[widths == bits]
        group_of_block, places = _blocks_of(matrix.group_of_input[own])
        blocks = len(group_of_block)
        # Padding repeats the block's first input and some weight, and its activation is set to zero.
        input_of_place = np.full(blocks * BLOCK, -1, np.int32)
        first_bits = np.zeros(blocks * BLOCK, np.int64)
        input_of_place[places], first_bits[places] = own, matrix.first_bit_of_input[own]
        sizes = (input_of_place.reshape(blocks, BLOCK) >= 0).sum(1, dtype=np.int32)
        move = _move_block.bind(processor, words, first_bits, weights, tile_words, tiles, len(words), bits=bits)
        moves.append(Step(move, blocks))
        order = arena.copy(input_of_place.clip(0))
        prepare = _prepare_bytes.bind(processor, order, sizes, steps[group_of_block], blocks, 2.0 ** (bits - 1))
        arguments = (weights, tile_words, nibbles, scales, group_of_block, blocks, groups)
        multiply = _multiply_bytes.bind(processor, *arguments, bits=bits, has_zeros=bool(scales.size))
        section_words = blocks * bits * TILE
        sections.append(Section(prepare, multiply, blocks * RECORD, section_words * weights.itemsize))
        weights = weights[section_words:]
    Plan(processor, machine.threads, [Stage(ONCE, moves)]).run()
    return sections


def _blocks_of(sorted_groups: NDArray[np.int64]) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    """Each block's group, and each input's place among the blocks."""
    blocks_in_group = -(-np.bincount(sorted_groups) // BLOCK)
    first_block = np.cumsum(blocks_in_group) - blocks_in_group
    group_of_block = np.repeat(np.arange(len(blocks_in_group), dtype=np.int32), blocks_in_group)
    return group_of_block, BLOCK * first_block[sorted_groups] + place_in_group(sorted_groups)


def _padded(array: NDArray[Any], columns: int) -> NDArray[Any]:
    if array.shape[1] == columns:
        return np.ascontiguousarray(array)
    return np.pad(array, ((0, 0), (0, columns - array.shape[1])))


def _by_tile(array: NDArray[Any], tiles: int, columns: int) -> NDArray[Any]:
    """A view in which each tile's columns, for every group, lie together."""
    return _padded(array, tiles * columns).reshape(len(array), tiles, columns).transpose(1, 0, 2)


class _Field(NamedTuple):
    """`width` bits of a quad's weights, from their bit `weight_bit` up, lie in each byte of a word from `byte_bit`."""

    word: int
    byte_bit: int
    weight_bit: int
    width: int


def _fields(bits: int, quad: int) -> list[_Field]:
    fields, earlier = [], 0
    for width in _PLANE_WIDTHS[bits]:
        word, byte_bit = divmod(quad * width, 8)
        fields.append(_Field(earlier + word, byte_bit, earlier, width))
        earlier += width
    return fields


@Kernel
def _move_block(
    code: Code,
    block: Value,
    /,
    stored: Array,
    first_bits: Array,
    weights: Array,
    tile_words: Value,
    tiles: Value,
    height: Value,
    *,
    bits: int,
) -> None:
    """Move one block of every tile from the file's layout, which is a stream of bits down each column.

    `stored` has `height` rows, and `first_bits` says where in the stream each input's weight starts.
    """
    lanes, width = code.processor.lanes, tiles * TILE
    with code.range(0, width, lanes) as column:
        words = [code.zeros(lanes, INT32)] * bits
        for row in range(BLOCK):
            first_bit = first_bits.load(block * BLOCK + row)
            shift = (first_bit & 31).to(INT32)
            weight = stored.load((first_bit >> 5) * width + column, lanes) >> shift
            if 32 % bits:  # it may go on in the next word
                high = stored.load(((first_bit >> 5) + 1).at_most(height - 1) * width + column, lanes)
                weight = weight | ((high << 1) << (shift.like(31) - shift))
            quad, byte = divmod(row, 4)
            for field in _fields(bits, quad):
                part = (weight >> field.weight_bit) & (2**field.width - 1)
                words[field.word] |= part << (8 * byte + field.byte_bit)
        for index, word in enumerate(words):
            weights.store(column // TILE * tile_words + (block * bits + index) * TILE + column % TILE, word)


@Kernel
def _prepare_bytes(
    code: Code,
    source: Value,
    records: Value,
    row: Value,
    rows: Value,
    piece: Value,
    pieces: Value,
    /,
    order: Array,
    sizes: Array,
    steps: Array,
    blocks: Value,
    midpoint: Value,
) -> None:
    with code.range(*piece_of(blocks, piece, pieces)) as block:
        floats = code.array_at(source, FLOAT).gather(order.at(block * BLOCK), BLOCK)
        floats = floats.where(code.constant(INT32, range(BLOCK)) < sizes.load(block), 0.0)
        record = code.array_at(records, INT32).at((block * rows + row) * RECORD)
        store_record(record, floats, LARGEST_BYTE, midpoint, unit=steps.load(block))


@Kernel
def _multiply_bytes(
    code: Code,
    first_tile: Value,
    tiles: Value,
    records: Value,
    rows: Value,
    /,
    weights: Array,
    tile_words: Value,
    nibbles: Array,
    scales: Array,
    group_of_block: Array,
    blocks: Value,
    groups: Value,
    *,
    bits: int,
    has_zeros: bool,
) -> None:
    """`nibbles` are zero points if it `has_zeros`, and else the codes of the scales."""
    with code.range(0, tiles) as tile, code.range(0, blocks) as block:
        own = weights.at((first_tile + tile) * tile_words + block * (bits * TILE))
        own.prefetch_ahead(bits * TILE)
        group = (first_tile + tile) * groups + group_of_block.load(block).to(INT64)
        own_nibbles, own_scales = nibbles.at(group * _NIBBLE_WORDS), scales.at(group * TILE) if has_zeros else None
        own_nibbles.at(16 * _NIBBLE_WORDS).prefetch(1)
        decode = partial(_decode, code, own, bits, own_nibbles, own_scales)
        inputs = code.array_at(records, INT32).at(block * rows * RECORD)
        accumulate_block(code, decode, rows, inputs, RECORD, tile_sums(code, tile))


def _decode(code: Code, block: Array, bits: int, nibbles: Array, scales: Array | None, column: int) -> Product:
    lanes = code.processor.lanes
    sums_of = dot_bytes(code, [_quad(block.at(column), bits, quad, lanes) for quad in range(WORDS)], bits)
    codes = _nibbles(code, nibbles, column).to(FLOAT)
    if scales is None:
        column_scales = (codes + 1.0) * (codes + 1.0)
    else:
        column_scales = maths.from_halves(code, scales.load(column, lanes))
        more_offset = codes * 2.0 ** (1 - bits) - 1.0  # the sums take the midpoint as the zero point

    def product(record: Array, inputs: Sequence[Value]) -> Value:
        sums = sums_of(record, inputs).to(FLOAT)
        if scales is not None:
            sums += more_offset * record.load(OFFSET).spread(lanes).to(FLOAT)
        return sums * (column_scales * record.view(FLOAT).load(SCALE))

    return product


def _quad(block: Array, bits: int, quad: int, lanes: int) -> Value:
    """For each column, a word with one weight of the quad in each byte."""
    parts: list[Value] = []
    for field in _fields(bits, quad):
        words = block.load(field.word * TILE, lanes)
        distance = field.byte_bit - field.weight_bit
        moved = words >> distance if distance >= 0 else words << -distance
        parts.append(moved & (((2**field.width - 1) << field.weight_bit) * _EACH_BYTE))
    return parts[0] if len(parts) == 1 else parts[0] | parts[1]


def _nibbles(code: Code, words: Array, first: int) -> Value:
    """A register of 4-bit numbers, which lie eight to a word, lowest first."""
    lanes = code.processor.lanes
    repeated = words.load(first // 8, -(-lanes // 8)).pick([lane // 8 for lane in range(lanes)])
    return (repeated >> code.constant(INT32, [4 * ((first + lane) % 8) for lane in range(lanes)])) & 15

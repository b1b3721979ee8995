"""How each format's weights lie on a GPU, and the loop that decodes and multiplies them.

A matrix takes its inputs in an order of its own, as blocks of 32 places. A loop takes a chunk of four blocks at a time.
What a kernel must know of a matrix is in its entry, a row of integers.
"""

# mypy: allow-untyped-decorators

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import singledispatch
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from numpy.typing import NDArray
from triton.language import tensor as Tensor

from ..checkpoint import Floats, as_float32
from ..formats.base import Matrix
from ..formats.exl3 import HADAMARD, ByteSum, HalfSum, TrellisMatrix
from ..formats.grouped import EXL2_WIDTHS, GroupedMatrix, Indexes, SquaredCodes, place_in_group, unpack_nibbles
from ..formats.plain import PlainMatrix
from .device import Gpu

BLOCK, CHUNK, STRIP = tl.constexpr(32), tl.constexpr(128), tl.constexpr(128)  # outputs are padded to whole strips
ALIGNMENT = tl.constexpr(16)  # words; an entry gives an array's start in these

# The fields of an entry. Those of the second line are arrays, and the rest are for the formats.
OUTPUTS, STRIPS, FIRST_STRIP, BLOCKS, CHUNKS = map(tl.constexpr, range(5))
INPUT_OF_PLACE, PLACE_OF_INPUT, INPUT_SCALES, OUTPUT_SCALES, BIASES = map(tl.constexpr, range(5, 10))
_WEIGHTS, _NIBBLES, _SCALES, _SCALE_SHIFT, _HALF_BITS, _MULTIPLIER, _INCREMENT, _SECTIONS = map(
    tl.constexpr, range(10, 18)
)
# A section is the groups of one width. Its fields start at _SECTIONS + _SECTION_FIELDS × that width.
_WORDS, _FIRST_CHUNK, _FIRST_BLOCK, _SECTION_BLOCKS, _SECTION_FIELDS = map(tl.constexpr, range(5))
FIELDS = tl.constexpr(_SECTIONS.value + _SECTION_FIELDS.value * (max(EXL2_WIDTHS) + 1))

_WEIGHTS_AT_ONCE = 2**22  # while a matrix is laid out
_UNIT, _LOWEST = tl.constexpr(ByteSum.unit), tl.constexpr(ByteSum.lowest)
_MASK, _FLIP = tl.constexpr(HalfSum.mask), tl.constexpr(HalfSum.flip)


@dataclass(frozen=True)
class Packed:
    """A matrix in RAM, as the kernels will read it. `input_of_place` is -1 for padding."""

    loop: Any
    input_of_place: Indexes
    chunks: int
    arrays: dict[int, NDArray[Any]]  # by field
    numbers: dict[int, int] = field(default_factory=dict)
    rotation: tuple[Floats, Floats] | None = None  # the scales before the inputs' rotation, and after the outputs'


def padded(size: int, multiple: tl.constexpr) -> int:
    """The size, rounded up."""
    return int(size + -size % multiple.value)


@triton.jit
def array_of(data: Tensor, field: Tensor, dtype: tl.constexpr) -> Tensor:
    """The array that a field of an entry names."""
    return (data + tl.load(field) * ALIGNMENT).to(tl.pointer_type(dtype))


@triton.jit
def number_in(field: Tensor) -> Tensor:
    """The number in a field of an entry."""
    return tl.load(field).to(tl.int32)


@triton.jit
def _add_chunk(sums: Tensor, weights: Tensor, x: Tensor, live: Tensor, first: Tensor, end: Tensor) -> Tensor:
    """Add a chunk's product to the (columns, rows) sums. It starts at block `first`, and is padding from `end` on."""
    place = first * BLOCK + tl.arange(0, CHUNK)[:, None]
    inputs = tl.load(x + place, live & (place < end * BLOCK), 0.0)
    if len(sums.shape) == 2:
        sums = tl.dot(weights, inputs, sums)
    else:  # with no matrix units, each place has a sum of its own until the end
        sums = tl.fma(weights.to(tl.float32)[:, :, None], inputs.to(tl.float32)[None, :, :], sums)
    return sums


@singledispatch
def lay_out(matrix: Matrix, gpu: Gpu) -> Packed:
    """Arrange a matrix for its loop.

    A loop adds the chunks from `first` to `end` of some `columns` to `sums`. `x` points to each row of the prepared
    inputs, of which the `live` ones exist.
    """
    raise NotImplementedError(f"there is no GPU kernel for a {type(matrix).__name__}")


def _slices(outputs: int, inputs: int) -> Iterator[slice]:
    step = max(1, _WEIGHTS_AT_ONCE // inputs)
    return (slice(first, min(first + step, outputs)) for first in range(0, outputs, step))


@lay_out.register
def _lay_out_plain(matrix: PlainMatrix, gpu: Gpu) -> Packed:
    """As (outputs, inputs) float16, which every GPU has."""
    weights = np.zeros((padded(matrix.outputs, STRIP), padded(matrix.inputs, CHUNK)), np.float16)
    for part in _slices(matrix.outputs, matrix.inputs):
        torch.from_numpy(weights[part, : matrix.inputs]).copy_(torch.tensor(as_float32(matrix.weight[part])))
    order = np.pad(np.arange(matrix.inputs), (0, -matrix.inputs % BLOCK.value), constant_values=-1)
    return Packed(_plain_loop, order, weights.shape[1] // CHUNK.value, {_WEIGHTS.value: weights})


@triton.jit
def _plain_loop(
    sums: Tensor, data: Tensor, entry: Tensor, columns: Tensor, x: Tensor, live: Tensor, first: Tensor, end: Tensor
) -> Tensor:
    weights = array_of(data, entry + _WEIGHTS, tl.float16) + columns[:, None] * (tl.load(entry + CHUNKS) * CHUNK)
    blocks = number_in(entry + BLOCKS)
    for chunk in range(first, end):
        sums = _add_chunk(sums, tl.load(weights + chunk * CHUNK + tl.arange(0, CHUNK)), x, live, 4 * chunk, blocks)
    return sums


@lay_out.register
def _lay_out_grouped(matrix: GroupedMatrix, gpu: Gpu) -> Packed:
    """Groups are padded to whole blocks, and sections to whole chunks. A column's nibbles are 16 bits a chunk."""
    bits_of_input = matrix.bits_of_group[matrix.group_of_input]
    arrays: dict[int, NDArray[Any]] = {}
    numbers: dict[int, int] = {}
    orders: list[Indexes] = []
    groups: list[Indexes] = []
    words = gpu.send(np.array(matrix.words))
    for bits in np.unique(bits_of_input).tolist():
        order = _in_blocks(np.flatnonzero(bits_of_input == bits), matrix.group_of_input)
        whole = np.pad(order, (0, -len(order) % CHUNK.value), "edge")
        section = _SECTIONS.value + _SECTION_FIELDS.value * bits
        arrays[section + _WORDS.value] = _as_planes(words, gpu.send(matrix.first_bit_of_input[whole]), bits)
        numbers[section + _FIRST_CHUNK.value] = sum(map(len, groups)) // 4
        numbers[section + _FIRST_BLOCK.value] = sum(map(len, orders)) // BLOCK.value
        numbers[section + _SECTION_BLOCKS.value] = len(order) // BLOCK.value
        orders.append(order)
        of_blocks = matrix.group_of_input[order[:: BLOCK.value]]
        groups.append(np.pad(of_blocks, (0, -len(of_blocks) % 4), "edge"))

    group_of_block, scaling = np.concatenate(groups).reshape(-1, 4), matrix.scaling
    more_columns = ((0, 0), (0, -matrix.outputs % STRIP.value))
    if isinstance(scaling, SquaredCodes):
        loop, nibbles, scales = _exl2_loop, scaling.codes, scaling.steps[group_of_block]
    else:
        shift = numbers[_SCALE_SHIFT.value] = 2 if (group_of_block == group_of_block[:, :1]).all() else 0
        loop, nibbles = _gptq_loop, scaling.zeros
        scales = np.pad(scaling.scales[group_of_block.ravel()[:: 2**shift]], more_columns)
    nibbles = np.pad(unpack_nibbles(nibbles).astype(np.uint16), more_columns)
    arrays[_NIBBLES.value] = np.bitwise_or.reduce([nibbles[group_of_block[:, n]] << 4 * n for n in range(4)])
    return Packed(loop, np.concatenate(orders), len(group_of_block), arrays | {_SCALES.value: scales}, numbers)


def _in_blocks(inputs: Indexes, group_of_input: Indexes) -> Indexes:
    """Some inputs, sorted by group, with -1 up to the end of each group's last block."""
    inputs = inputs[np.argsort(group_of_input[inputs], kind="stable")]
    places = place_in_group(group_of_input[inputs]) % BLOCK.value
    blocks = np.cumsum(places == 0) - 1
    order = np.full((blocks[-1] + 1, BLOCK.value), -1)
    order[blocks, places] = inputs
    return order.ravel()


def _as_planes(words: torch.Tensor, first_bits: torch.Tensor, bits: int) -> NDArray[np.int32]:
    """A section's levels. Each chunk is a plane of (columns, words) for the low 8, 4 or 2 bits, and one for any others.

    Of two neighbouring places, each half of a word has one, so that one operation decodes both.
    """
    chunks, low = len(first_bits) // CHUNK.value, 1 << bits.bit_length() - 1
    widths = [width for width in (low, bits - low) if width]
    planes = [np.zeros((chunks, padded(words.shape[1], STRIP), 4 * width), np.int32) for width in widths]
    word, shift = first_bits // 32, first_bits[:, None] % 32
    following = (word + 1).clamp(max=len(words) - 1)
    for part in _slices(words.shape[1], len(first_bits)):
        levels = (words[word, part].long() & 0xFFFFFFFF | words[following, part].long() << 32) >> shift
        for plane, width in zip(planes, widths, strict=True):
            shifts = torch.arange(0, 32, width, device=words.device).view(2, -1).T.reshape(-1, 1)
            fields = (levels & 2**width - 1).view(chunks, 4 * width, len(shifts), -1)
            plane[:, part] = (fields << shifts).sum(2).int().transpose(1, 2).cpu().numpy()
            levels = levels >> width
    return np.hstack([plane.reshape(chunks, -1) for plane in planes])


@triton.jit
def _read_plane(plane: Tensor, columns: Tensor, BITS: tl.constexpr) -> Tensor:
    """A word for each column and pair of places, with a level in each half."""
    words = tl.load(plane + columns[:, None] * (4 * BITS) + tl.arange(0, 4 * BITS))
    for halving in tl.static_range(4):
        if 8 >> halving >= BITS:
            words = tl.interleave(words, words >> (8 >> halving))
    return words & ((1 << BITS) - 1) * 0x10001


@triton.jit
def _grouped_section(
    sums: Tensor,
    data: Tensor,
    entry: Tensor,
    columns: Tensor,
    x: Tensor,
    live: Tensor,
    first: Tensor,
    end: Tensor,
    LOW: tl.constexpr,
    HIGH: tl.constexpr,
    HAS_ZEROS: tl.constexpr,
) -> Tensor:
    """The weights of LOW + HIGH bits. They have the same float16 values as `GroupedMatrix.decode` gives."""
    section = entry + (_SECTIONS + _SECTION_FIELDS * (LOW + HIGH))
    first_chunk, blocks = number_in(section + _FIRST_CHUNK), number_in(section + _SECTION_BLOCKS)
    first, end = tl.maximum(first, first_chunk), tl.minimum(end, first_chunk + (blocks + 3) // 4)
    if first < end:
        first_block, width = number_in(section + _FIRST_BLOCK), number_in(entry + STRIPS) * STRIP
        words, nibbles = array_of(data, section + _WORDS, tl.int32), array_of(data, entry + _NIBBLES, tl.int16)
        scales, scale_shift = array_of(data, entry + _SCALES, tl.float16), number_in(entry + _SCALE_SHIFT)
        block = tl.arange(0, 4)[None, :]
        for chunk in range(first, end):
            planes = words + (chunk - first_chunk) * (4 * (LOW + HIGH)) * width
            pairs = _read_plane(planes, columns, LOW)
            if HIGH > 0:
                pairs |= _read_plane(planes + 4 * LOW * width, columns, HIGH) << LOW
            pairs |= 0x64006400  # each half is now the float16 1024 + level, with no conversion
            levels = tl.interleave(pairs.to(tl.int16), (pairs >> 16).to(tl.int16)).to(tl.float16, bitcast=True)
            levels = tl.reshape(levels, (columns.shape[0], 4, BLOCK))
            nibble = tl.load(nibbles + chunk * width + columns[:, None]).to(tl.int32) >> 4 * block & 15
            if HAS_ZEROS:
                scale = tl.load(scales + (4 * chunk + block >> scale_shift) * width + columns[:, None])
                levels -= (1024 + nibble).to(tl.float16)[:, :, None]
            else:
                scale = ((nibble + 1) * (nibble + 1)).to(tl.float16) * tl.load(scales + 4 * chunk + block)
                levels -= tl.full((), 1024 + (1 << (LOW + HIGH - 1)), tl.float16)
            weights = tl.reshape(levels * scale[:, :, None], (columns.shape[0], CHUNK))
            sums = _add_chunk(sums, weights, x, live, first_block + 4 * (chunk - first_chunk), first_block + blocks)
    return sums


@triton.jit
def _exl2_loop(
    sums: Tensor, data: Tensor, entry: Tensor, columns: Tensor, x: Tensor, live: Tensor, first: Tensor, end: Tensor
) -> Tensor:
    """Each width has a loop of its own, so that one compiled kernel serves every layer."""
    sums = _grouped_section(sums, data, entry, columns, x, live, first, end, 2, 0, False)
    sums = _grouped_section(sums, data, entry, columns, x, live, first, end, 2, 1, False)
    for high in tl.static_range(3):
        sums = _grouped_section(sums, data, entry, columns, x, live, first, end, 4, high, False)
    return _grouped_section(sums, data, entry, columns, x, live, first, end, 8, 0, False)


@triton.jit
def _gptq_loop(
    sums: Tensor, data: Tensor, entry: Tensor, columns: Tensor, x: Tensor, live: Tensor, first: Tensor, end: Tensor
) -> Tensor:
    return _grouped_section(sums, data, entry, columns, x, live, first, end, 4, 0, True)


@lay_out.register
def _lay_out_trellis(matrix: TrellisMatrix, gpu: Gpu) -> Packed:
    """The rings stay as they are. Their steps take a tile's inputs with the bits of their numbers in another order.

    The inputs are put in that order before their rotation, which commutes with it.
    """
    order = np.arange(matrix.inputs).reshape(-1, 2, 4, 2).transpose(0, 2, 1, 3).ravel()
    codebook = matrix.codebook
    numbers = {_MULTIPLIER.value: codebook.multiplier, _INCREMENT.value: codebook.increment}
    numbers[_HALF_BITS.value] = int(2 * matrix.bits)
    size = np.float32(np.sqrt(np.mean(np.square(matrix.input_scales))) or 1)  # keeps the inputs in float16's range
    root = np.float32(HADAMARD**0.5)
    rotation = (matrix.input_scales[order] / (size * root), matrix.output_scales * (size / root))
    loop = _byte_sum_loop if isinstance(codebook, ByteSum) else _half_sum_loop
    return Packed(loop, order, matrix.inputs // CHUNK.value, {_WEIGHTS.value: matrix.rings}, numbers, rotation)


@triton.jit
def _trellis_loop(
    sums: Tensor,
    data: Tensor,
    entry: Tensor,
    columns: Tensor,
    x: Tensor,
    live: Tensor,
    first: Tensor,
    end: Tensor,
    SUMS_BYTES: tl.constexpr,
) -> Tensor:
    """A run is four steps of one column, whose states lie in the 64 bits that end with it."""
    half_bits, blocks = number_in(entry + _HALF_BITS), number_in(entry + BLOCKS)
    multiplier, increment = tl.load(entry + _MULTIPLIER).to(tl.uint32), tl.load(entry + _INCREMENT).to(tl.uint32)
    ring_words, tiles = 4 * half_bits, number_in(entry + STRIPS) * (STRIP // 16)
    column, run = columns[:, None], tl.arange(0, CHUNK // 4)[None, :]
    last_bit = ((column % 8 * 4 + run % 4) * 2 + column // 8 % 2 + 1) * 2 * half_bits - 1
    word, unused = last_bit // 32, (31 - last_bit % 32).to(tl.uint32)
    ring = (run // 4 * tiles + column // 16) * ring_words
    last, before = ring + word, ring + tl.where(word == 0, ring_words, word) - 1
    one_step, two_steps = ((half_bits + 1) // 2).to(tl.uint32), half_bits.to(tl.uint32)
    rings = array_of(data, entry + _WEIGHTS, tl.uint32)
    for chunk in tl.range(first, end, num_stages=1):  # loading ahead would keep each word in shared memory many times
        words = rings + chunk * (CHUNK // 16) * tiles * ring_words
        window = (tl.load(words + before).to(tl.uint64) << 32 | tl.load(words + last)) >> unused
        if half_bits == 14:  # only at 7 bits can a run reach into a third word, and then by one bit
            third = tl.load(words + (before + tl.where(word == 1, ring_words - 1, -1)), unused == 28, 0)
            window |= (third & 1).to(tl.uint64) << 36
        pairs = tl.interleave((window >> two_steps).to(tl.uint32), window.to(tl.uint32))
        hashes = (tl.interleave(pairs >> one_step, pairs) & 0xFFFF) * multiplier + increment
        if SUMS_BYTES:
            halves = (hashes & 0xFF00FF) + (hashes >> 8 & 0xFF00FF)
            total = (halves * 0x10001 >> 16 | 0x4B000000).to(tl.float32, bitcast=True) - 2.0**23  # with no conversion
            weights = tl.fma(total, _UNIT, _LOWEST).to(tl.float16)
        else:
            hashes = hashes & _MASK * 0x10001 ^ _FLIP * 0x10001
            low, high = hashes.to(tl.uint16), (hashes >> 16).to(tl.uint16)
            weights = low.to(tl.float16, bitcast=True) + high.to(tl.float16, bitcast=True)
        sums = _add_chunk(sums, weights, x, live, 4 * chunk, blocks)
    return sums


@triton.jit
def _byte_sum_loop(
    sums: Tensor, data: Tensor, entry: Tensor, columns: Tensor, x: Tensor, live: Tensor, first: Tensor, end: Tensor
) -> Tensor:
    return _trellis_loop(sums, data, entry, columns, x, live, first, end, True)


@triton.jit
def _half_sum_loop(
    sums: Tensor, data: Tensor, entry: Tensor, columns: Tensor, x: Tensor, live: Tensor, first: Tensor, end: Tensor
) -> Tensor:
    return _trellis_loop(sums, data, entry, columns, x, live, first, end, False)

"""The Triton kernels. They use no matrix instructions, so they are the same on every card.

A block's width is read at run time, so one compiled kernel serves every layer of a model. In both kernels a thread
takes one block of a few columns, and works down it RUN weights at a time: that many fit a word at any width.
"""

# mypy: allow-untyped-decorators

import triton
import triton.language as tl

from . import blocks as layout

BLOCK = tl.constexpr(layout.BLOCK)
RUN = tl.constexpr(4)
# A small whole number in the low bits of the float 2²³ is added to it. That is quicker than converting the number.
TWO_TO_THE_23 = tl.constexpr(2.0**23)
BITS_OF_TWO_TO_THE_23 = tl.constexpr(0x4B000000)


@triton.jit
def _read_table(table: tl.tensor, block: tl.tensor, blocks: tl.tensor) -> tuple[tl.tensor, ...]:
    """Each block's first bit, width, group and number of inputs. A block past the end has no inputs."""
    entry = table + tl.minimum(block, blocks - 1)
    size = tl.where(block < blocks, tl.load(entry + 3 * blocks), 0)
    return tl.load(entry), tl.load(entry + blocks), tl.load(entry + 2 * blocks), size


@triton.jit
def _read_group(
    nibbles: tl.tensor,
    scales: tl.tensor,
    group: tl.tensor,
    bits: tl.tensor,
    column: tl.tensor,
    width: tl.tensor,
    ZERO_POINT_SHIFT: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """The float16 scales, and the zero points plus 2²³."""
    inside = column < width
    nibble = tl.load(nibbles + (group >> 3) * width + column, inside) >> (group & 7) * 4 & 15
    if ZERO_POINT_SHIFT is None:
        scale = ((nibble + 1) * (nibble + 1)).to(tl.float16) * tl.load(scales + group)
        zero_point = 1 << (bits - 1)
    else:
        scale = tl.load(scales + group * width + column, inside)
        zero_point = nibble + ZERO_POINT_SHIFT
    return scale, zero_point.to(tl.float32) + TWO_TO_THE_23


@triton.jit
def _read_run(
    words: tl.tensor, first_bit: tl.tensor, bits: tl.tensor, width: tl.tensor, wanted: tl.tensor
) -> tl.tensor:
    """A word that starts with the run's first weight. `words` points at the top of each column."""
    shift = (first_bit & 31).to(tl.uint32)
    word = words + (first_bit >> 5) * width
    low = tl.load(word, wanted).to(tl.uint32)
    high = tl.load(word + width, wanted & (shift + RUN * bits > 32)).to(tl.uint32)
    return ((high.to(tl.uint64) << 32 | low) >> shift).to(tl.uint32)


@triton.jit
def _level(run: tl.tensor, index: tl.constexpr, bits: tl.tensor, zero_point: tl.tensor) -> tl.tensor:
    """One weight of a run, less its zero point and not yet scaled."""
    value = run >> (index * bits).to(tl.uint32) & ((1 << bits) - 1).to(tl.uint32)
    return (value | BITS_OF_TWO_TO_THE_23).to(tl.float32, bitcast=True) - zero_point


@triton.jit(do_not_specialize=["rows", "blocks"])
def multiply(
    gathered: tl.tensor,
    results: tl.tensor,
    words: tl.tensor,
    nibbles: tl.tensor,
    scales: tl.tensor,
    table: tl.tensor,
    rows: tl.tensor,
    blocks: tl.tensor,
    width: tl.tensor,
    ZERO_POINT_SHIFT: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCKS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """`results` (rows, width) is the product of `gathered`, the float32 activations as (rows, blocks, BLOCK).

    One program sums all of a result, in a fixed order, so a row's result is the same whatever rows come with it.
    """
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None, None]
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, None, :]
    totals = tl.zeros((ROWS, BLOCKS, COLUMNS), tl.float32)
    for first_block in range(0, blocks, BLOCKS):
        block = first_block + tl.arange(0, BLOCKS)[None, :, None]
        first_bit, bits, group, size = _read_table(table, block, blocks)
        scale, zero_point = _read_group(nibbles, scales, group, bits, column, width, ZERO_POINT_SHIFT)
        activations = gathered + (tl.minimum(row, rows - 1) * blocks + block) * BLOCK
        sums = tl.zeros_like(totals)
        for start in tl.static_range(0, BLOCK, RUN):
            run = _read_run(words + column, first_bit + start * bits, bits, width, (start < size) & (column < width))
            for index in tl.static_range(RUN):
                activation = tl.load(activations + (start + index), start + index < size, 0.0)
                sums += _level(run, index, bits, zero_point) * activation
        totals += sums * scale.to(tl.float32)
    tl.store(results + row * width + column, tl.sum(totals, 1, keep_dims=True), (row < rows) & (column < width))


@triton.jit(do_not_specialize=["blocks"])
def decode(
    weights: tl.tensor,
    words: tl.tensor,
    nibbles: tl.tensor,
    scales: tl.tensor,
    table: tl.tensor,
    input_of_place: tl.tensor,
    blocks: tl.tensor,
    width: tl.tensor,
    first_column: tl.tensor,
    columns: tl.tensor,
    ZERO_POINT_SHIFT: tl.constexpr,
    BLOCKS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Fill `weights` (inputs, columns) with the float16 weights of the columns from `first_column` on."""
    offset = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    block = tl.program_id(1) * BLOCKS + tl.arange(0, BLOCKS)[:, None]
    column, inside = first_column + offset, offset < columns
    first_bit, bits, group, size = _read_table(table, block, blocks)
    scale, zero_point = _read_group(nibbles, scales, group, bits, column, width, ZERO_POINT_SHIFT)
    for start in tl.static_range(0, BLOCK, RUN):
        run = _read_run(words + column, first_bit + start * bits, bits, width, (start < size) & inside)
        for index in tl.static_range(RUN):
            is_input = start + index < size
            row = tl.load(input_of_place + block * BLOCK + (start + index), is_input)
            weight = _level(run, index, bits, zero_point).to(tl.float16) * scale
            tl.store(weights + row * columns + offset, weight, is_input & inside)

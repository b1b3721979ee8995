"""How packed weights lie in memory, and the kernel that puts them so.

A matrix is cut into tiles of a few columns, and a tile into blocks of 32 rows, which follow each other in memory.
The product multiplies bytes, four rows to a 32-bit lane. So a block is eight such quads, and it is laid out for a
shift and a mask to bring one out: the weights' bits are split into planes of 8, 4, 2 or 1, and each byte of a plane
holds the bits of several quads. A block takes `bits` words a column, as it does in the file.
"""

from typing import NamedTuple

from .code import Array, Code
from .kernels import Kernel
from .values import INT32, Value

BLOCK = 32
QUADS = BLOCK // 4
_PLANE_WIDTHS = {8: (8,), 6: (4, 2), 5: (4, 1), 4: (4,), 3: (2, 1), 2: (2,)}
_EACH_BYTE = 0x01010101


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


def unpack_quad(block: Array, bits: int, quad: int, columns: int) -> Value:
    """For each column of a block, a lane with one weight of the quad in each byte."""
    parts: list[Value] = []
    for field in _fields(bits, quad):
        words = block.load(field.word * columns, columns)
        distance = field.byte_bit - field.weight_bit
        moved = words >> distance if distance >= 0 else words << -distance
        parts.append(moved & (((2**field.width - 1) << field.weight_bit) * _EACH_BYTE))
    return parts[0] if len(parts) == 1 else parts[0] | parts[1]


@Kernel
def lay_out(
    code: Code,
    block: Value,
    stored: Array,
    first_bits: Array,
    tiles: Array,
    blocks: Value,
    width: Value,
    height: Value,
    *,
    bits: int,
) -> None:
    """Move one block of every tile from the file's layout, which is a stream of bits down each column.

    `stored` has `height` rows of `width` words, and `first_bits` says where in the stream each row's weight starts.
    """
    columns = code.processor.tile_columns
    with code.range(0, width // columns) as tile:
        words = [code.constant(INT32, [0] * columns) for _ in range(bits)]
        for row in range(BLOCK):
            first_bit = first_bits.load(block * BLOCK + row)
            low = stored.load((first_bit >> 5) * width + tile * columns, columns)
            shift = (first_bit & 31).to(INT32)
            weight = low >> shift
            if 32 % bits:  # it may go on in the next word
                high = stored.load(((first_bit >> 5) + 1).at_most(height - 1) * width + tile * columns, columns)
                weight = weight | ((high << 1) << (shift.like(31) - shift))
            quad, byte = divmod(row, 4)
            for field in _fields(bits, quad):
                part = (weight >> field.weight_bit) & (2**field.width - 1)
                words[field.word] |= part << (8 * byte + field.byte_bit)
        for index, word in enumerate(words):
            tiles.store(((tile * blocks + block) * bits + index) * columns, word)

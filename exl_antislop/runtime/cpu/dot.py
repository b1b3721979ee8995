"""The inner loop of every matrix product, and each processor's instructions for it.

Weights come a block at a time: 32 columns, and eight 32-bit words down each. A word holds one float, two 16-bit
integers or four bytes. A block is decoded into registers once, and then every row of inputs passes by it. So each
result is summed in the same order however many rows there are.
"""

from collections.abc import Callable, Sequence

from . import maths
from .code import Array, Code
from .values import FLOAT, INT8, INT16, INT32, Operand, Type, Value

TILE = 32  # columns
WORDS = 8
# Rounded inputs come as a record for each block: the words, their scale, and what the weights' zero point adds.
SCALE, OFFSET, RECORD = range(WORDS, WORDS + 3)
LARGEST_BYTE = 127
_LARGEST_INT16 = 2**15 - 1

# From a row's record, and its words in every lane, to what a register of that row's sums gains.
Product = Callable[[Array, Sequence[Value]], Value]


def accumulate_block(
    code: Code,
    decode: Callable[[int], Product],
    rows: Operand,
    records: Array,
    record_stride: Operand,
    sums: Array,
    sum_stride: int = TILE,
) -> None:
    """Add a block's products to TILE sums of each row. `decode` unpacks a register of columns, given the first."""
    lanes = code.processor.lanes
    at_once = lanes * code.processor.registers // (2 * WORDS)
    for first in range(0, TILE, at_once):
        products = {column: decode(column) for column in range(first, first + at_once, lanes)}
        with code.range(0, rows) as row:
            record, own = records.at(row * record_stride), sums.at(row * sum_stride)
            words = [record.load(word).spread(lanes) for word in range(WORDS)]
            for column, product in products.items():
                own.store(column, own.load(column, lanes) + product(record, words))


def float_product(weights: Sequence[Value]) -> Product:
    """For inputs that are floats as they stand."""

    def product(_record: Array, inputs: Sequence[Value]) -> Value:
        terms = [weight * word for weight, word in zip(weights, inputs, strict=True)]
        return sum(terms[1:], terms[0])

    return product


def store_record(record: Array, floats: Value, largest: int, zero_point: Operand = 0, unit: Operand = 1.0) -> None:
    """Round a block of inputs to integers of up to `largest`, for weights that are (level − `zero_point`) × `unit`."""
    scale = maths.largest_magnitude(floats) * (1 / largest)
    levels = maths.nearest_integer(floats * (1.0 / scale))
    record.store(0, levels.to(INT8 if largest == LARGEST_BYTE else INT16).view(INT32))
    record.store(SCALE, (scale * unit).view(INT32))
    record.store(OFFSET, maths.nearest_whole(maths.total(levels).to(FLOAT) * zero_point * -1.0))


def dot_bytes(code: Code, weights: Sequence[Value], bits: int) -> Product:
    """The integer sums of (weight − midpoint) × input, for unsigned weights of `bits` bits, one in each byte."""
    words, instruction = weights[0].type, code.processor.dot_product
    is_centred = instruction == "sdot" and bits == 8  # its weights are signed
    planes = {1: [weight ^ 0x80808080 for weight in weights] if is_centred else weights}
    if instruction in ("vpmaddubsw", "plain") and bits == 8:  # two such products overflow 16 bits
        planes, bits = {factor: [each // factor & 0x0F0F0F0F for each in weights] for factor in (1, 16)}, 4
    pairs_in_16_bits = _LARGEST_INT16 // (2 * (2**bits - 1) * LARGEST_BYTE)

    def product(record: Array, inputs: Sequence[Value]) -> Value:
        sums = weights[0].like(0 if is_centred else record.load(OFFSET))
        for factor, plane in planes.items():
            operands = list(zip(plane, inputs, strict=True))
            if instruction == "vpdpbusd":
                for weight, word in operands:
                    sums = code.call(f"llvm.x86.avx512.vpdpbusd.{32 * words.lanes}", words, sums, weight, word)
            elif instruction == "sdot":
                for weight, word in operands:
                    sums = code.call(
                        "llvm.aarch64.neon.sdot.v4i32.v16i8", words, sums, weight.view(INT8), word.view(INT8)
                    )
            else:
                for first in range(0, WORDS, pairs_in_16_bits):
                    pairs = [byte_pair_sums(code, *each) for each in operands[first : first + pairs_in_16_bits]]
                    sums += _short_pair_sums(code, sum(pairs[1:], pairs[0]), pairs[0].like(factor))
        return sums

    return product


def dot_shorts(code: Code, weights: Sequence[Value], inputs: Sequence[Value], sums: Value) -> Value:
    """`sums` plus the products of signed 16-bit weights and the halves of the inputs' words."""
    for weight, word in zip(weights, inputs, strict=True):
        if code.processor.dot_product == "vpdpbusd":
            intrinsic = f"llvm.x86.avx512.vpdpwssd.{32 * sums.type.lanes}"
            sums = code.call(intrinsic, sums.type, sums, weight.view(INT32), word)
        else:
            sums += _short_pair_sums(code, weight, word.view(INT16))
    return sums


def byte_pair_sums(code: Code, unsigned: Value, signed: Value) -> Value:
    """Products of bytes, with neighbours added into 16-bit lanes."""
    unsigned, signed = unsigned.view(INT16), signed.view(INT16)
    if code.processor.is_x86:
        name = "avx512.pmaddubs.w.512" if code.processor.lanes == 16 else "avx2.pmadd.ub.sw"
        return code.call(f"llvm.x86.{name}", unsigned.type, unsigned.view(INT8), signed.view(INT8))
    return (unsigned & 0xFF) * (signed << 8).signed_shift(8) + (unsigned >> 8) * signed.signed_shift(8)


def _short_pair_sums(code: Code, left: Value, right: Value) -> Value:
    """Products of 16-bit numbers, with neighbours added into 32-bit lanes."""
    count = left.type.lanes
    if code.processor.is_x86:
        return code.call("llvm.x86.avx2.pmadd.wd", Type(INT32, count // 2), left, right)
    products = left.to(INT32) * right.to(INT32)
    return products.pick(range(0, count, 2)) + products.pick(range(1, count, 2))

"""Functions of vectors, for kernels. None of them calls the C library."""

import math
from collections.abc import Callable, Sequence
from functools import reduce

from .code import Code
from .values import FLOAT, HALF, INT16, INT32, Operand, Value

# A float near this one has no bits after the point, so adding it rounds to a whole number, held in the low bits.
_ROUNDER = 1.5 * 2**23
_ROUNDER_BITS = 0x4B400000
_BITS_OF_A_TINY_FLOAT = 0x1E000000  # about 7e-21
LARGEST_HALF = 65504.0
_HALF_TO_FLOAT_EXPONENT = 2.0**112


def total(vector: Value) -> Value:
    """The sum of the lanes."""
    return _fold(vector, lambda left, right: left + right)


def largest(vector: Value) -> Value:
    """The largest lane."""
    return _fold(vector, Value.at_least)


def _fold(vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
    while vector.type.lanes > 2 and vector.type.lanes % 2 == 0:
        vector = combine(*split(vector, vector.type.lanes // 2))
    return reduce(combine, map(vector.lane, range(vector.type.lanes)))


def split(vector: Value, lanes: int) -> list[Value]:
    """A vector as several of `lanes` lanes."""
    return [vector.pick(range(start, start + lanes)) for start in range(0, vector.type.lanes, lanes)]


def join(vectors: Sequence[Value]) -> Value:
    """One, two, four or eight vectors of one size, end to end."""
    if len(vectors) == 1:
        return vectors[0]
    left, right = join(vectors[: len(vectors) // 2]), join(vectors[len(vectors) // 2 :])
    return left.pick(range(2 * left.type.lanes), then=right)


def magnitude(floats: Value) -> Value:
    """Without the sign."""
    return (floats.view(INT32) & 0x7FFFFFFF).view(FLOAT)


def largest_magnitude(floats: Value) -> Value:
    """Of all lanes, and never 0. It is a NaN if any lane is, since their bits are compared as integers."""
    return largest(magnitude(floats).view(INT32)).at_least(_BITS_OF_A_TINY_FLOAT).view(FLOAT)


def nearest_integer(floats: Value) -> Value:
    """For numbers within four million of zero."""
    return (floats + _ROUNDER).view(INT32) - _ROUNDER_BITS


def nearest_whole(floats: Value) -> Value:
    """For any numbers that fit 32 bits."""
    return (floats + floats.like(0.5).where(floats > 0.0, -0.5)).to(INT32)


def square_root(code: Code, floats: Value) -> Value:
    """Of each lane."""
    return code.call(f"llvm.sqrt.{floats.type.suffix}", floats.type, floats)


def exp(floats: Value) -> Value:
    """To about seven digits. The argument is held between -80 and 80, so the result is never 0 or infinite."""
    return _exp(floats.at_least(-80.0).at_most(80.0))


def exp_or_zero(floats: Value) -> Value:
    """For arguments of at most 0. A result so small that its products could be subnormal, and slow, is exactly 0."""
    return _exp(floats).where(floats > -40.0, 0.0)


def _exp(floats: Value) -> Value:
    doublings = nearest_integer(floats * math.log2(math.e))
    rest = floats - doublings.to(FLOAT) * math.log(2)
    series = rest.like(1 / math.factorial(6))
    for power in reversed(range(6)):
        series = series * rest + 1 / math.factorial(power)
    return (series.view(INT32) + (doublings << 23)).view(FLOAT)


def sigmoid(floats: Value) -> Value:
    """1 / (1 + exp(-x))."""
    return 1.0 / (exp(floats * -1.0) + 1.0)


def softplus(floats: Value) -> Value:
    """log(1 + exp(x)), by the series for the inverse hyperbolic tangent."""
    small = exp(magnitude(floats) * -1.0)
    ratio = small / (small + 2.0)
    series = ratio.like(0)
    for power in range(13, 0, -2):
        series = series * ratio * ratio + 2 / power
    return floats.at_least(0.0) + series * ratio


def inverse_rms(code: Code, squares: Value, count: Operand, epsilon: Operand) -> Value:
    """What normalises `count` numbers, whose squares add up to the sum of the lanes of `squares`."""
    return 1.0 / square_root(code, total(squares) / count + epsilon)


def tanh(floats: Value) -> Value:
    """The hyperbolic tangent."""
    return sigmoid(floats * 2.0) * 2.0 - 1.0


def from_halves(code: Code, bits: Value) -> Value:
    """Floats from the bits of finite float16 numbers."""
    if code.processor.converts_halves:
        return bits.view(HALF).to(FLOAT)
    wide = bits.to(INT32)
    return (((wide & 0x8000) << 16) | ((wide & 0x7FFF) << 13)).view(FLOAT) * _HALF_TO_FLOAT_EXPONENT


def to_halves(code: Code, floats: Value) -> Value:
    """The bits of the nearest finite float16 numbers."""
    floats = floats.at_least(-LARGEST_HALF).at_most(LARGEST_HALF)
    if code.processor.converts_halves:
        return floats.to(HALF).view(INT16)
    size = (magnitude(floats) * (1 / _HALF_TO_FLOAT_EXPONENT)).view(INT32)
    return (((floats.view(INT32) >> 16) & 0x8000) | ((size + 0x1000) >> 13)).to(INT16)


def from_bfloats(bits: Value) -> Value:
    """Floats from the bits of bfloat16 numbers."""
    return (bits.to(INT32) << 16).view(FLOAT)

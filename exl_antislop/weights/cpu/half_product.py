"""The product with 16-bit weights, for the layers that a quantised folder leaves plain, such as GPTQ's head."""

from . import maths
from .code import Array, Code
from .kernels import Kernel
from .pointwise import LANES
from .values import FLOAT, Value

OUTPUTS_IN_CHUNK = 32
_PREFETCH = 2048


@Kernel
def multiply_halves(
    code: Code,
    chunk: Value,
    weights: Array,
    inputs: Array,
    outputs: Array,
    rows: Value,
    length: Value,
    width: Value,
    *,
    bfloat: bool,
) -> None:
    """`weights` has a row of `length` numbers for each of `width` outputs."""
    first = chunk * OUTPUTS_IN_CHUNK
    with code.range(first, (first + OUTPUTS_IN_CHUNK).at_most(width)) as column, code.range(0, rows) as row:
        own = weights.at(column * length)
        sums = code.variable(code.constant(FLOAT, [0] * LANES))
        with code.range(0, length, LANES) as start:
            own.prefetch(start + _PREFETCH)
            bits = own.load(start, LANES)
            floats = maths.from_bfloats(bits) if bfloat else maths.from_halves(code, bits)
            sums.value += floats * inputs.load(row * length + start, LANES)
        outputs.store(row * width + column, maths.total(sums.value))

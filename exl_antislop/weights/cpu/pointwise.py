"""The kernels between a decoder's products: its norms and its gated activation. A chunk is one row, or part of one."""

import math
from typing import Literal

from . import maths
from .code import Array, Code
from .kernels import Kernel
from .values import FLOAT, Value

Activation = Literal["silu", "gelu_pytorch_tanh"]

LANES = 32  # a row's length is a multiple of this
GATED_AT_ONCE = 2048


@Kernel
def rms_norm(
    code: Code,
    row: Value,
    inputs: Array,
    source_rows: Array,
    weights: Array,
    outputs: Array,
    *,
    width: int,
    epsilon: float,
    accumulates: bool,
) -> None:
    """Normalise the input row `source_rows[row]`, and write it to `outputs` or add it there."""
    source, target = inputs.at(source_rows.load(row) * width), outputs.at(row * width)
    squares = code.variable(code.constant(FLOAT, [0] * LANES))
    with code.range(0, width, LANES) as start:
        values = source.load(start, LANES)
        squares.value += values * values
    factor = inverse_rms(code, squares.value, width, epsilon)
    with code.range(0, width, LANES) as start:
        normalised = source.load(start, LANES) * factor * weights.load(start, LANES)
        if accumulates:
            normalised += target.load(start, LANES)
        target.store(start, normalised)


def inverse_rms(code: Code, squares: Value, count: int, epsilon: float) -> Value:
    """What normalises `count` numbers, whose squares add up to the sum of the lanes of `squares`."""
    return 1.0 / maths.square_root(code, maths.total(squares) * (1 / count) + epsilon)


@Kernel
def gate(
    code: Code,
    chunk: Value,
    gates: Array,
    ups: Array,
    outputs: Array,
    stride: Value,
    *,
    width: int,
    activation: Activation,
) -> None:
    """activation(gate) × up. The rows of both inputs are `stride` apart."""
    pieces = -(-width // GATED_AT_ONCE)
    row, first = chunk // pieces, chunk % pieces * GATED_AT_ONCE
    with code.range(first, (first + GATED_AT_ONCE).at_most(width), LANES) as start:
        values = gates.load(row * stride + start, LANES)
        if activation == "silu":
            openness = maths.sigmoid(values)
        else:
            openness = maths.sigmoid((values + values * values * values * 0.044715) * (2 * math.sqrt(2 / math.pi)))
        outputs.store(row * width + start, values * openness * ups.load(row * stride + start, LANES))

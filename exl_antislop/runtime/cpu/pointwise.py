"""The kernels between a decoder's products. A chunk is one row, or part of one. Rows are padded to whole tiles."""

import math

from ..spec import Activation
from . import maths
from .code import Array, Code
from .compiler import Kernel
from .dot import TILE
from .values import FLOAT, Value

GATED_AT_ONCE = 1024


@Kernel
def rms_norm(
    code: Code,
    row: Value,
    /,
    inputs: Array,
    input_stride: Value,
    outputs: Array,
    output_stride: Value,
    row_width: Value,
    weights: Array,
    width: Value,
    epsilon: Value,
    *,
    accumulates: bool,
) -> None:
    """Normalise each run of `width` numbers, and write it to `outputs` or add it there."""
    with code.range(0, row_width // width) as run:
        source, target = inputs.at(row * input_stride + run * width), outputs.at(row * output_stride + run * width)
        squares = code.variable(code.zeros(TILE))
        with code.range(0, width, TILE) as start:
            values = source.load(start, TILE)
            squares.value += values * values
        factor = maths.inverse_rms(code, squares.value, width.to(FLOAT), epsilon)
        with code.range(0, width, TILE) as start:
            normalised = source.load(start, TILE) * factor * weights.load(start, TILE)
            target.store(start, normalised + target.load(start, TILE) if accumulates else normalised)


def activate(values: Value, activation: Activation) -> Value:
    """Each lane's activation."""
    if activation == "silu":
        return values * maths.sigmoid(values)
    return values * maths.sigmoid((values + values * values * values * 0.044715) * (2 * math.sqrt(2 / math.pi)))


@Kernel
def gate(
    code: Code,
    chunk: Value,
    /,
    gates: Array,
    gate_stride: Value,
    inputs: Array,
    input_stride: Value,
    outputs: Array,
    width: Value,
    pieces: Value,
    *,
    activation: Activation,
) -> None:
    """activation(gate) × input."""
    row, first = chunk // pieces, chunk % pieces * GATED_AT_ONCE
    with code.range(first, (first + GATED_AT_ONCE).at_most(width), TILE) as start:
        opened = activate(gates.load(row * gate_stride + start, TILE), activation)
        outputs.store(row * width + start, opened * inputs.load(row * input_stride + start, TILE))


@Kernel
def add_share(
    code: Code, row: Value, /, outputs: Array, inputs: Array, width: Value, logits: Array, logit_stride: Value
) -> None:
    """Add sigmoid(the row's logit) × input."""
    share = maths.sigmoid(logits.load(row * logit_stride))
    with code.range(row * width, (row + 1) * width, TILE) as start:
        outputs.store(start, outputs.load(start, TILE) + inputs.load(start, TILE) * share)


@Kernel
def copy_rows(
    code: Code,
    row: Value,
    /,
    inputs: Array,
    input_stride: Value,
    sources: Array,
    outputs: Array,
    width: Value,
    factor: Value,
) -> None:
    """Each row of `outputs` is the row of `inputs` that `sources` names, times `factor`."""
    source = inputs.at(sources.load(row) * input_stride)
    with code.range(0, width, TILE) as start:
        outputs.store(row * width + start, source.load(start, TILE) * factor)

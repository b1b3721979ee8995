"""The kernels between the products, and the preparing of a product's inputs. Activations are float32."""

# mypy: allow-untyped-decorators

import math
from typing import get_args

import torch
import triton
import triton.language as tl
from triton.language import tensor as Tensor

from ..spec import Activation
from .device import Gpu
from .formats import BLOCK, BLOCKS, FIELDS, INPUT_OF_PLACE, INPUT_SCALES, array_of, number_in

# A product's inputs are float16. They are divided by this first, since Gemma's pass float16's largest number.
HEADROOM = tl.constexpr(16.0)
PIECE = tl.constexpr(512)  # places
ACTIVATIONS = {name: number + 1 for number, name in enumerate(get_args(Activation))}  # 0 is none
_GELU, _GELU_FACTOR = tl.constexpr(ACTIVATIONS["gelu_tanh"]), tl.constexpr(2 * math.sqrt(2 / math.pi))
_NUMBERS_IN_PROGRAM = 2048


def rows_at_once(width: int) -> int:
    """How many rows a program takes. It is the same in every forward pass, so that sums are made in the same order."""
    return max(1, _NUMBERS_IN_PROGRAM // int(triton.next_power_of_2(width)))


@triton.jit
def sigmoid(x: Tensor) -> Tensor:
    """It overflows nowhere."""
    return 1 / (1 + tl.exp(tl.minimum(-x, 80.0)))


@triton.jit
def activate(x: Tensor, activation: Tensor) -> Tensor:
    """One of ACTIVATIONS."""
    return x * sigmoid(tl.where(activation == _GELU, (x + x * x * x * 0.044715) * _GELU_FACTOR, x))


@triton.jit
def inverse_rms(x: Tensor, width: Tensor, epsilon: Tensor) -> Tensor:
    """For each row, which may be padded with zeros."""
    return tl.rsqrt(tl.sum(x * x, 1, keep_dims=True) / width + epsilon)


@triton.jit
def rotate(x: Tensor) -> Tensor:
    """Multiply each run of 128 numbers by the Hadamard matrix of ±1."""
    RUNS: tl.constexpr = x.shape[0] * x.shape[1] // 128
    runs = tl.reshape(x, (RUNS, 128))
    for _ in tl.static_range(7):
        even, odd = tl.split(tl.reshape(runs, (RUNS, 64, 2)))
        runs = tl.reshape(tl.permute(tl.join(even + odd, even - odd), (0, 2, 1)), (RUNS, 128))
    return tl.reshape(runs, (x.shape[0], x.shape[1]))


@triton.jit
def is_last_to_arrive(count: Tensor, expected: Tensor) -> Tensor:
    """Whether all the other programs have stored their part. Their parts must then be loaded past the L1 cache."""
    tl.debug_barrier()
    is_last = tl.atomic_add(count, 1, sem="acq_rel") == expected - 1
    tl.store(count, 0, is_last)
    tl.debug_barrier()
    return is_last


@triton.jit(do_not_specialize=["rows", "top_k", "rows_of_source", "activation"])
def prepare(
    prepared: Tensor,
    stride: Tensor,
    data: Tensor,
    table: Tensor,
    experts: Tensor,
    top_k: Tensor,
    rows: Tensor,
    x: Tensor,
    x_stride: Tensor,
    width: Tensor,
    rows_of_source: Tensor,
    factors: Tensor,
    factor_stride: Tensor,
    epsilon: Tensor,
    activation: Tensor,
    NORM_WIDTH: tl.constexpr,
    ROTATED: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """Fill `prepared` (parts, rows, places) with each matrix's inputs, in its own order.

    With a NORM_WIDTH, `factors` are a norm's weights. With an activation, they are gates. With `top_k`, each row is
    for one of the `experts`.
    """
    part = tl.program_id(1)
    wanted = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    row = tl.minimum(wanted, rows - 1).to(tl.int64)
    entry = table + (tl.load(experts + row, row < top_k * rows, 0) * tl.num_programs(1) + part) * FIELDS
    source = row // rows_of_source
    x += source * x_stride
    if NORM_WIDTH:
        column = tl.arange(0, NORM_WIDTH)[None, :]
        normaliser = inverse_rms(tl.load(x + column, column < width, 0.0), width, epsilon)
    order, places = array_of(data, entry + INPUT_OF_PLACE, tl.int32), number_in(entry + BLOCKS) * BLOCK
    PLACES: tl.constexpr = PIECE if ROWS < 8 else 128
    for first in range(tl.program_id(2) * PLACES, stride, tl.num_programs(2) * PLACES):
        place = first + tl.arange(0, PLACES)[None, :]
        index = tl.load(order + place, place < places, -1)
        values = tl.load(x + index, index >= 0, 0.0)
        if NORM_WIDTH:
            values = values * normaliser * tl.load(factors + index, index >= 0, 0.0)
        elif activation > 0:
            values = activate(tl.load(factors + source * factor_stride + index, index >= 0, 0.0), activation) * values
        if ROTATED:
            values = rotate(
                values * tl.load(array_of(data, entry + INPUT_SCALES, tl.float32) + place, place < places, 0.0)
            )
        target = prepared + (part * rows + row) * stride + place
        tl.store(target, values * (1 / HEADROOM), (wanted < rows) & (place < places))


@triton.jit(do_not_specialize=["count", "adds"])
def _rms_norm(
    result: Tensor,
    x: Tensor,
    x_stride: Tensor,
    add_to: Tensor,
    add_stride: Tensor,
    adds: Tensor,
    weights: Tensor,
    count: Tensor,
    runs: Tensor,
    width: Tensor,
    epsilon: Tensor,
    WIDTH: tl.constexpr,
    RUNS: tl.constexpr,
) -> None:
    run, column = tl.program_id(0) * RUNS + tl.arange(0, RUNS)[:, None], tl.arange(0, WIDTH)[None, :]
    row, place, inside = run // runs, run % runs * width + column, (run < count) & (column < width)
    values = tl.load(x + row * x_stride + place, inside, 0.0)
    values = values * inverse_rms(values, width, epsilon) * tl.load(weights + column, column < width, 0.0)
    if adds > 0:
        values += tl.load(add_to + row * add_stride + place, inside, 0.0)
    tl.store(result + run * width + column, values, inside)


def rms_norm(
    gpu: Gpu, x: torch.Tensor, weights: torch.Tensor, epsilon: float, add_to: torch.Tensor | None = None
) -> torch.Tensor:
    """Normalise each run of as many numbers as there are `weights`."""
    result, width, added = gpu.empty(*x.shape), len(weights), x if add_to is None else add_to
    count, at_once = x.numel() // width, rows_at_once(width)
    tensors = (result, x, x.stride(0), added, added.stride(0), int(add_to is not None), weights)
    sizes = (count, x.shape[1] // width, width, float(epsilon), triton.next_power_of_2(width), at_once)
    gpu.launch(_rms_norm, (triton.cdiv(count, at_once),), *tensors, *sizes)
    return result

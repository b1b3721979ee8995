"""Gated DeltaNet. A slot's state lies as it does on the CPU (`cpu/gated_delta.py`), and is changed in place."""

# mypy: allow-untyped-decorators

import torch
import triton
import triton.language as tl
from triton.language import tensor as Tensor

from ..spec import GatedDelta
from .attention import SPAN_FIELDS, SPAN_FIRST_ROW, SPAN_ROWS, SPAN_SLOT
from .device import Gpu
from .pointwise import sigmoid

_CHANNELS, _ROWS, _TILE = tl.constexpr(128), tl.constexpr(16), tl.constexpr(32)
_L2_EPSILON = tl.constexpr(1e-6)


def convolve(
    gpu: Gpu, spans: torch.Tensor, states: torch.Tensor, x: torch.Tensor, weights: torch.Tensor
) -> torch.Tensor:
    """Each channel's causal convolution, and then SiLU. `weights` is (tap, channel), and `states` has a row a slot."""
    result, (taps, channels) = gpu.empty(*x.shape), weights.shape
    tensors = (result, x, x.stride(0), weights, spans, states, states.stride(0))
    gpu.launch(
        _convolve, (len(spans), -(-channels // _CHANNELS.value)), *tensors, channels, taps, triton.next_power_of_2(taps)
    )
    return result


def delta_rule(
    gpu: Gpu,
    spec: GatedDelta,
    spans: torch.Tensor,
    states: torch.Tensor,
    qkv: torch.Tensor,
    beta: torch.Tensor,
    decay: torch.Tensor,
    rates_and_biases: torch.Tensor,
) -> torch.Tensor:
    """Token after token: decay the state, correct it toward the value, and read it."""
    result = gpu.empty(len(qkv), spec.value_heads * spec.value_dim)
    gpu.launch(
        _delta_rule,
        (len(spans), result.shape[1] // _TILE.value),
        *(result, qkv, beta, beta.stride(0), decay, decay.stride(0), rates_and_biases, spans, states, states.stride(0)),
        *(spec.key_heads, spec.value_heads, spec.key_dim, spec.value_dim, triton.next_power_of_2(spec.key_dim)),
    )
    return result


@triton.jit
def _own_span(spans: Tensor, states: Tensor, stride: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    span = spans + tl.program_id(0) * SPAN_FIELDS
    return (
        tl.load(span + SPAN_FIRST_ROW),
        tl.load(span + SPAN_ROWS),
        states + tl.load(span + SPAN_SLOT).to(tl.int64) * stride,
    )


@triton.jit
def _input_at(row: Tensor, x: Tensor, stride: Tensor, history: Tensor, channels: Tensor, mask: Tensor) -> Tensor:
    """The rows before the span's first are the last of the state."""
    return tl.where(
        row < 0,
        tl.load(history + row * channels, mask & (row < 0), 0.0),
        tl.load(x + row * stride, mask & (row >= 0), 0.0),
    )


@triton.jit
def _convolve(
    result: Tensor,
    x: Tensor,
    stride: Tensor,
    weights: Tensor,
    spans: Tensor,
    states: Tensor,
    state_stride: Tensor,
    channels: Tensor,
    TAPS: tl.constexpr,
    KEPT: tl.constexpr,
) -> None:
    first_row, rows, state = _own_span(spans, states, state_stride)
    channel = tl.program_id(1) * _CHANNELS + tl.arange(0, _CHANNELS)[None, :]
    x, history = x + first_row * stride + channel, state + (TAPS - 1) * channels + channel
    for first in range(0, rows, _ROWS):
        row = first + tl.arange(0, _ROWS)[:, None]
        inside, total = (row < rows) & (channel < channels), tl.zeros((_ROWS, _CHANNELS), tl.float32)
        for tap in tl.static_range(TAPS):
            weight = tl.load(weights + tap * channels + channel, channel < channels, 0.0)
            total += _input_at(row + (tap + 1 - TAPS), x, stride, history, channels, inside) * weight
        tl.store(result + (first_row + row) * channels + channel, total * sigmoid(total), inside)
    back = -1 - tl.arange(0, KEPT)[:, None]
    is_kept = (back > -TAPS) & (channel < channels)
    last = _input_at(rows + back, x, stride, history, channels, is_kept)
    tl.debug_barrier()
    tl.store(history + back * channels, last, is_kept)


@triton.jit
def _unit_vector(source: Tensor, inside: Tensor) -> Tensor:
    vector = tl.load(source, inside, 0.0)
    return vector * tl.rsqrt(tl.sum(vector * vector, 0, keep_dims=True) + _L2_EPSILON)


@triton.jit
def _delta_rule(
    result: Tensor,
    qkv: Tensor,
    betas: Tensor,
    beta_stride: Tensor,
    decays: Tensor,
    decay_stride: Tensor,
    rates_and_biases: Tensor,
    spans: Tensor,
    states: Tensor,
    state_stride: Tensor,
    KEY_HEADS: tl.constexpr,
    VALUE_HEADS: tl.constexpr,
    KEY_DIM: tl.constexpr,
    VALUE_DIM: tl.constexpr,
    DIM: tl.constexpr,
) -> None:
    """A program takes one tile of one value head."""
    first_row, rows, stored = _own_span(spans, states, state_stride)
    dim, column = tl.arange(0, DIM)[:, None], tl.program_id(1) * _TILE + tl.arange(0, _TILE)[None, :]
    head, inside = tl.program_id(1) // (VALUE_DIM // _TILE), dim < KEY_DIM
    stored += (tl.program_id(1) * KEY_DIM + dim) * _TILE + tl.arange(0, _TILE)[None, :]
    state, own = tl.load(stored, inside, 0.0), head // (VALUE_HEADS // KEY_HEADS) * KEY_DIM + dim
    rate, bias = tl.load(rates_and_biases + head), tl.load(rates_and_biases + VALUE_HEADS + head)
    for row in range(first_row, first_row + rows):
        source = qkv + row * (2 * KEY_HEADS * KEY_DIM + VALUE_HEADS * VALUE_DIM)
        query, key = _unit_vector(source + own, inside), _unit_vector(source + KEY_HEADS * KEY_DIM + own, inside)
        step = tl.load(decays + row * decay_stride + head) + bias
        state *= tl.exp((tl.maximum(step, 0.0) + tl.log(1 + tl.exp(-tl.abs(step)))) * rate)
        missing = tl.load(source + 2 * KEY_HEADS * KEY_DIM + column) - tl.sum(state * key, 0, keep_dims=True)
        state += key * (missing * sigmoid(tl.load(betas + row * beta_stride + head)))
        tl.store(
            result + row * (VALUE_HEADS * VALUE_DIM) + column, tl.sum(state * query, 0, keep_dims=True) * KEY_DIM**-0.5
        )
    tl.store(stored, state, inside)

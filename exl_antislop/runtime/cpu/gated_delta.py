"""Gated DeltaNet. A span's state is read from one address and written to another, which may be the same.

A layer's state is the convolution's last inputs as (tap, channel), and then the recurrent state as
(value head, tile of value dimensions, key dimension, value dimension).
"""

from . import maths
from .code import Array, Code
from .compiler import Kernel
from .dot import TILE
from .pointwise import activate
from .values import FLOAT, Value

SPAN_FIRST_ROW, SPAN_ROWS, SPAN_OLD_STATE, SPAN_NEW_STATE, SPAN_COLUMNS = range(5)
CHANNELS_AT_ONCE = 512
_CHAINS = 2  # sums kept apart, so that one addition need not wait for the last
_L2_EPSILON = 1e-6


def _span(code: Code, spans: Array, number: Value, state_offset: Value) -> tuple[Value, Value, Array, Array]:
    span = spans.at(number * SPAN_COLUMNS)
    old, new = (code.array_at(span.load(column), FLOAT).at(state_offset) for column in (SPAN_OLD_STATE, SPAN_NEW_STATE))
    return span.load(SPAN_FIRST_ROW), span.load(SPAN_FIRST_ROW) + span.load(SPAN_ROWS), old, new


@Kernel
def convolve(
    code: Code,
    chunk: Value,
    /,
    spans: Array,
    state_offset: Value,
    inputs: Array,
    outputs: Array,
    weights: Array,
    channels: Value,
    pieces: Value,
    *,
    taps: int,
) -> None:
    """Each channel's causal convolution, and then SiLU. `weights` is (tap, channel)."""
    first_row, end_row, old, new = _span(code, spans, chunk // pieces, state_offset)
    first, lanes = chunk % pieces * CHANNELS_AT_ONCE, code.processor.lanes
    with code.range(first, (first + CHANNELS_AT_ONCE).at_most(channels), lanes) as channel:
        history = [code.variable(old.load(channels * tap + channel, lanes)) for tap in range(taps - 1)]
        with code.range(first_row, end_row) as row:
            window = [*(each.value for each in history), inputs.load(row * channels + channel, lanes)]
            terms = [value * weights.load(channels * tap + channel, lanes) for tap, value in enumerate(window)]
            outputs.store(row * channels + channel, activate(sum(terms[1:], terms[0]), "silu"))
            for each, value in zip(history, window[1:], strict=True):
                each.value = value
        for tap, each in enumerate(history):
            new.store(channels * tap + channel, each.value)


@Kernel
def delta_rule(
    code: Code,
    chunk: Value,
    /,
    spans: Array,
    state_offset: Value,
    qkv: Array,
    betas: Array,
    decays: Array,
    decay_rates: Array,
    decay_biases: Array,
    outputs: Array,
    *,
    key_heads: int,
    value_heads: int,
    key_dim: int,
    value_dim: int,
) -> None:
    """One tile of one value head, token after token: decay the state, correct it toward the value, and read it."""
    tiles = value_heads * value_dim // TILE
    tile = chunk % tiles
    head = tile // (value_dim // TILE)
    first_row, end_row, old, new = _span(code, spans, chunk // tiles, state_offset + tile * (key_dim * TILE))
    with code.range(first_row, end_row) as row:
        own = qkv.at(row * (2 * key_heads * key_dim + value_heads * value_dim))
        query = own.at(head // (value_heads // key_heads) * key_dim)
        key, value = query.at(key_heads * key_dim), own.load(tile * TILE + 2 * key_heads * key_dim, TILE)
        query_factor, key_factor = (_l2_factor(code, vector.load(0, key_dim)) for vector in (query, key))
        place = row * (value_heads + -value_heads % TILE) + head
        decay = maths.exp(maths.softplus(decays.load(place) + decay_biases.load(head)) * decay_rates.load(head))
        state = code.array_at(old.address.where(row.equals(first_row), new.address), FLOAT)

        recalled = [code.variable(code.zeros(TILE)) for _ in range(_CHAINS)]
        with code.range(0, key_dim, _CHAINS) as first:
            state.at(first * TILE).prefetch_ahead(_CHAINS * TILE)
            for offset, chain in enumerate(recalled):
                chain.value += state.load((first + offset) * TILE, TILE) * key.load(first + offset)
        remembered = sum((chain.value for chain in recalled[1:]), recalled[0].value) * (decay * key_factor)
        correction = (value - remembered) * (maths.sigmoid(betas.load(place)) * key_factor)

        read = [code.variable(code.zeros(TILE)) for _ in range(_CHAINS)]
        with code.range(0, key_dim, _CHAINS) as first:
            for offset, chain in enumerate(read):
                updated = state.load((first + offset) * TILE, TILE) * decay + correction * key.load(first + offset)
                new.store((first + offset) * TILE, updated)
                chain.value += updated * query.load(first + offset)
        result = sum((chain.value for chain in read[1:]), read[0].value) * (query_factor * key_dim**-0.5)
        outputs.store((row * tiles + tile) * TILE, result)


def _l2_factor(code: Code, vector: Value) -> Value:
    return maths.inverse_rms(code, vector * vector, 1.0, _L2_EPSILON)

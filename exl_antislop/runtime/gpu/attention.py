"""Attention over the paged KV cache. A page lies as it does on the CPU (`cpu/kv_formats.py`), so the two can share it.

The context is dealt out to LANES by page. Each lane has a softmax of its own, and the lanes are merged in order.
"""

# mypy: allow-untyped-decorators

from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from triton.language import tensor as Tensor

from .. import kv_cache
from ..rope import Rope
from ..spec import Attention
from .device import Gpu
from .matmul import Input, Product, scatter
from .pointwise import inverse_rms, is_last_to_arrive, rows_at_once, sigmoid

SPAN_SLOT, SPAN_FIRST_ROW, SPAN_ROWS, SPAN_FIELDS = map(tl.constexpr, range(4))  # as in a `Span`
_PAGE, _LANES = tl.constexpr(kv_cache.PAGE), tl.constexpr(16)
_HIDDEN, _LARGEST_HALF = tl.constexpr(-1e30), tl.constexpr(65504.0)
_NO_WINDOW = 2**30
_MIN_QUERIES, _SUMS_IN_PROGRAM = 16, 8192


@dataclass(frozen=True)
class PassInputs:
    """A `Batch`, on the GPU."""

    spans: torch.Tensor
    longest_span: int
    tables: torch.Tensor  # each span's pages
    positions: torch.Tensor
    pages: torch.Tensor  # the one that each row is stored in
    scored: torch.Tensor
    rotations: dict[Rope, torch.Tensor]


@dataclass(frozen=True)
class AttentionLayer:
    """`cache` has a row of 16-bit words for each page. `out_of_range` gets any number that is no finite float16."""

    gpu: Gpu
    spec: Attention
    cache: torch.Tensor
    is_8_bit: bool
    inputs: PassInputs
    out_of_range: torch.Tensor

    def rotate_and_store(
        self, q: torch.Tensor, k: torch.Tensor | None, v: torch.Tensor | None, norm_weights: torch.Tensor
    ) -> torch.Tensor:
        """The queries, as (rows, heads, padded width) float16. The weights are a query's, a key's and a value's."""
        spec, inputs, sizes = self.spec, self.inputs, self._sizes()
        queries, at_once = (
            self.gpu.empty(len(q), spec.heads, sizes["DIM"], dtype=torch.float16),
            rows_at_once(2 * sizes["DIM"]),
        )
        norms, keys, values = (spec.q_norm, spec.k_norm, spec.v_norm), q if k is None else k, q if v is None else v
        self.gpu.launch(
            _rotate_and_store,
            (-(-len(q) * spec.heads // at_once), 1 if k is None else 2),
            *(queries, q, q.stride(0), keys, keys.stride(0), values, values.stride(0), len(q)),
            *(norm_weights, float(max(norm.eps if norm else 0 for norm in norms))),
            *(inputs.rotations[spec.rope] if spec.rope else q, inputs.positions, inputs.pages),
            *(self.cache, self.cache.stride(0), self.out_of_range),
            **sizes,
            **{f"NORMS_{name}": norm is not None for name, norm in zip("QKV", norms, strict=True)},
            ROTATED=spec.rope.width if spec.rope else 0,
            ITEMS=at_once,
        )
        return queries

    def attend(self, queries: torch.Tensor, q: torch.Tensor, is_step: bool, following: Product | None) -> Input:
        """`q` has any gates. The results go straight to a `following` product, if there is one."""
        gpu, spec, inputs, sizes = self.gpu, self.spec, self.inputs, self._sizes()
        rows, dim = len(queries), sizes["DIM"]
        at_once = _MIN_QUERIES if is_step or not gpu.has_mma else min(max(_MIN_QUERIES, _SUMS_IN_PROGRAM // dim), 64)
        tiles = -(-inputs.longest_span * spec.heads // spec.kv_heads // at_once)
        result: Input
        if following:
            result = following.empty_input(rows)
            target = following.scatter_arguments(result)
        else:
            result = gpu.empty(rows, spec.heads * spec.head_dim)
            target = (result, result.stride(0), result, result)
        gpu.launch(
            _attend,
            (len(inputs.spans) * tiles, spec.kv_heads, _LANES.value if is_step else 1),
            *target,
            *(queries, q, q.stride(0), inputs.spans, tiles, inputs.positions, inputs.tables, inputs.tables.stride(0)),
            *(self.cache, self.cache.stride(0), spec.window or _NO_WINDOW, float(spec.scale)),
            *(
                gpu.empty(rows, spec.heads, _LANES.value, dim + 16) if is_step else q,
                gpu.counts(len(inputs.spans) * tiles * spec.kv_heads),
            ),
            **sizes,
            SOFTCAP=float(spec.softcap or 0),
            SCATTERS=following is not None,
            SPREAD=is_step,
            QUERIES=at_once,
            DIMS=dim if gpu.has_mma and dim <= 256 else 32,  # of a key at a time, as the registers allow
            num_warps=4 if dim <= 128 else 8,
            num_stages=2 if dim <= 128 and gpu.has_mma else 1,
        )
        return result

    def _sizes(self) -> dict[str, int]:
        spec = self.spec
        stored = spec.head_dim + -spec.head_dim % 32
        sizes = {"HEADS": spec.heads, "KV_HEADS": spec.kv_heads, "HEAD_DIM": spec.head_dim, "STORED": stored}
        return sizes | {"DIM": triton.next_power_of_2(stored), "GATED": spec.output_gate, "BYTES": self.is_8_bit}


@triton.jit
def _page_of(
    cache: Tensor, stride: Tensor, page: Tensor, head: Tensor, STORED: tl.constexpr, BYTES: tl.constexpr
) -> Tensor:
    return cache + page.to(tl.int64) * stride + head * (_PAGE * (STORED + STORED // 32 + 1 if BYTES else 2 * STORED))


@triton.jit
def _read_heads(
    source: Tensor,
    live: Tensor,
    weights: Tensor,
    epsilon: Tensor,
    rotation: Tensor,
    out_of_range: Tensor,
    HEAD_DIM: tl.constexpr,
    DIM: tl.constexpr,
    NORMS: tl.constexpr,
    ROTATED: tl.constexpr,
) -> Tensor:
    """Normalised and rotated. What float16 cannot hold is reported, and becomes 0."""
    dim = tl.arange(0, DIM)[None, :]
    values = tl.load(source + dim, live & (dim < HEAD_DIM), 0.0)
    if NORMS:
        normaliser = inverse_rms(values, HEAD_DIM, epsilon)
        values = values * normaliser * tl.load(weights + dim, dim < HEAD_DIM, 0.0)
    if ROTATED:
        HALF: tl.constexpr = ROTATED // 2
        turns, other = live & (dim < ROTATED), (dim + HALF) % ROTATED
        partners = tl.load(source + other, turns, 0.0)
        if NORMS:
            partners = partners * normaliser * tl.load(weights + other)
        cosines, sines = tl.load(rotation + dim % HALF, turns, 1.0), tl.load(rotation + HALF + dim % HALF, turns, 0.0)
        values = values * cosines + tl.where(dim < HALF, -partners, partners) * sines
    fits = tl.abs(values) <= _LARGEST_HALF
    tl.store(out_of_range + tl.zeros(values.shape, tl.int32), tl.abs(values), ~fits)
    return tl.where(fits, values, 0.0)


@triton.jit
def _as_bytes(values: Tensor, largest: Tensor) -> tuple[Tensor, Tensor]:
    """The levels, and the bits of their bfloat16 scale. That is rounded up, so that no level is too large."""
    bits = ((largest * (1 / 127)).to(tl.int32, bitcast=True) >> 16) + 1
    scale = tl.maximum((bits << 16).to(tl.float32, bitcast=True), 1e-30)
    return tl.floor(values / scale + 0.5).to(tl.int8), bits.to(tl.int16)


@triton.jit(do_not_specialize=["rows"])
def _rotate_and_store(
    queries: Tensor,
    q: Tensor,
    q_stride: Tensor,
    k: Tensor,
    k_stride: Tensor,
    v: Tensor,
    v_stride: Tensor,
    rows: Tensor,
    weights: Tensor,
    epsilon: Tensor,
    rotations: Tensor,
    positions: Tensor,
    pages: Tensor,
    cache: Tensor,
    page_stride: Tensor,
    out_of_range: Tensor,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    STORED: tl.constexpr,
    DIM: tl.constexpr,
    GATED: tl.constexpr,
    BYTES: tl.constexpr,
    NORMS_Q: tl.constexpr,
    NORMS_K: tl.constexpr,
    NORMS_V: tl.constexpr,
    ROTATED: tl.constexpr,
    ITEMS: tl.constexpr,
) -> None:
    """An item is one head of one row. The second axis is for queries, and then for keys and values."""
    item, dim = tl.program_id(0) * ITEMS + tl.arange(0, ITEMS)[:, None], tl.arange(0, DIM)[None, :]
    heads = tl.where(tl.program_id(1) == 0, HEADS, KV_HEADS)
    row, head = item // heads, item % heads
    live, rotation = row < rows, rotations + row * (ROTATED + 1)
    if tl.program_id(1) == 0:
        source = q + row * q_stride + head * (2 * HEAD_DIM if GATED else HEAD_DIM)
        query = _read_heads(source, live, weights, epsilon, rotation, out_of_range, HEAD_DIM, DIM, NORMS_Q, ROTATED)
        if ROTATED:
            query *= tl.load(rotation + ROTATED, live, 0.0)
        tl.store(queries + item * DIM + dim, query, live)
    elif tl.program_id(0) * ITEMS < rows * KV_HEADS:
        source, weights = k + row * k_stride + head * HEAD_DIM, weights + HEAD_DIM
        key = _read_heads(source, live, weights, epsilon, rotation, out_of_range, HEAD_DIM, DIM, NORMS_K, ROTATED)
        source, weights = v + row * v_stride + head * HEAD_DIM, weights + HEAD_DIM
        value = _read_heads(source, live, weights, epsilon, rotation, out_of_range, HEAD_DIM, DIM, NORMS_V, 0)
        page = _page_of(cache, page_stride, tl.load(pages + row, live, 0), head, STORED, BYTES)
        place, inside = tl.load(positions + row, live, 0) % _PAGE, live & (dim < STORED)
        value_tile = (STORED + dim // 32 * 32) * _PAGE
        if BYTES:
            key = tl.reshape(key, (ITEMS, DIM // 32, 32))
            key, key_scales = _as_bytes(key, tl.max(tl.abs(key), 2, keep_dims=True))
            value, value_scale = _as_bytes(value, tl.max(tl.abs(value), 1, keep_dims=True))
            levels, scales, group = page.to(tl.pointer_type(tl.int8)), page + STORED * _PAGE, tl.arange(0, DIM // 32)
            tl.store(levels + (dim // 2 * _PAGE + place) * 2 + dim % 2, tl.reshape(key, (ITEMS, DIM)), inside)
            tl.store(levels + value_tile + (place // 2 * 32 + dim % 32) * 2 + place % 2, value, inside)
            key_scales = tl.reshape(key_scales, (ITEMS, DIM // 32))
            tl.store(scales + group[None, :] * _PAGE + place, key_scales, live & (group[None, :] < STORED // 32))
            tl.store(scales + STORED // 32 * _PAGE + place, value_scale, live)
        else:
            halves = page.to(tl.pointer_type(tl.float16))
            tl.store(halves + dim * _PAGE + place, key, inside)
            tl.store(halves + value_tile + place * 32 + dim % 32, value, inside)


@triton.jit
def _unpair(words: Tensor) -> Tensor:
    """Each row of 16-bit words is two rows of bytes."""
    pairs = tl.permute(tl.join(words << 8 >> 8, words >> 8), (0, 2, 1))
    return tl.reshape(pairs, (2 * words.shape[0], words.shape[1])).to(tl.float16)


@triton.jit
def _from_bfloat(bits: Tensor) -> Tensor:
    """Float16 holds a scale exactly, unless it is so small that its numbers hardly count."""
    return (bits.to(tl.int32) << 16).to(tl.float32, bitcast=True).to(tl.float16)


@triton.jit
def _read_keys(page: Tensor, first: Tensor, DIMS: tl.constexpr, STORED: tl.constexpr, BYTES: tl.constexpr) -> Tensor:
    """As (dimension, position), for DIMS dimensions from the `first`."""
    dim, place = first + tl.arange(0, DIMS)[:, None], tl.arange(0, _PAGE)[None, :]
    if BYTES:
        pair, group = first // 2 + tl.arange(0, DIMS // 2)[:, None], first // 32 + tl.arange(0, DIMS // 32)[:, None]
        levels = tl.reshape(
            _unpair(tl.load(page + pair * _PAGE + place, pair < STORED // 2, 0)), (DIMS // 32, 32, _PAGE)
        )
        scales = _from_bfloat(tl.load(page + (STORED + group) * _PAGE + place, group < STORED // 32, 0))
        keys = tl.reshape(levels * scales[:, None, :], (DIMS, _PAGE))
    else:
        keys = tl.load(page.to(tl.pointer_type(tl.float16)) + dim * _PAGE + place, dim < STORED, 0.0)
    return keys


@triton.jit
def _read_values(page: Tensor, DIM: tl.constexpr, STORED: tl.constexpr, BYTES: tl.constexpr) -> Tensor:
    """As (position, dimension)."""
    dim, place = tl.arange(0, DIM)[None, :], tl.arange(0, _PAGE)[:, None]
    if BYTES:
        tiles = page + (STORED + dim // 32 * 32) * (_PAGE // 2) + dim % 32
        levels = _unpair(tl.load(tiles + tl.arange(0, _PAGE // 2)[:, None] * 32, dim < STORED, 0))
        values = levels * _from_bfloat(tl.load(page + (STORED + STORED // 32) * _PAGE + place))
    else:
        tiles = page.to(tl.pointer_type(tl.float16)) + (STORED + dim // 32 * 32) * _PAGE + dim % 32
        values = tl.load(tiles + place * 32, dim < STORED, 0.0)
    return values


@triton.jit
def _no_keys(QUERIES: tl.constexpr, DIM: tl.constexpr) -> tuple[Tensor, Tensor, Tensor]:
    """A softmax's running maximum, denominator and weighted sum, before any key."""
    zeros = tl.zeros((QUERIES,), tl.float32)
    return zeros + _HIDDEN, zeros, tl.zeros((QUERIES, DIM), tl.float32)


@triton.jit
def _attend_in_lane(
    lane: Tensor,
    queries: Tensor,
    position: Tensor,
    first_page: Tensor,
    end_page: Tensor,
    table: Tensor,
    cache: Tensor,
    page_stride: Tensor,
    window: Tensor,
    scale: Tensor,
    SOFTCAP: tl.constexpr,
    STORED: tl.constexpr,
    DIM: tl.constexpr,
    DIMS: tl.constexpr,
    BYTES: tl.constexpr,
) -> tuple[Tensor, Tensor, Tensor]:
    """A page that a query cannot see leaves its numbers exactly as they were."""
    running_max, denominator, sums = _no_keys(queries.shape[0], DIM)
    if DIMS == DIM:
        whole = tl.load(queries)
    for number in range(first_page + (lane - first_page & _LANES - 1), end_page, _LANES):
        page = _page_of(cache, page_stride, tl.load(table + number), tl.program_id(1), STORED, BYTES)
        if DIMS == DIM:
            scores = tl.dot(whole, _read_keys(page, 0, DIMS, STORED, BYTES))
        else:
            scores = tl.zeros((queries.shape[0], _PAGE), tl.float32)
            for first in range(0, STORED, DIMS):
                scores = tl.dot(tl.load(queries + first), _read_keys(page, first, DIMS, STORED, BYTES), scores)
        scores *= scale
        if SOFTCAP > 0:
            scores = (2 * sigmoid(scores * (2 / SOFTCAP)) - 1) * SOFTCAP
        distance = position[:, None] - (number * _PAGE + tl.arange(0, _PAGE)[None, :])
        is_seen = (distance >= 0) & (distance < window)
        scores = tl.where(is_seen, scores, _HIDDEN)
        new_max = tl.maximum(running_max, tl.max(scores, 1))
        odds, rescale = (
            tl.where(is_seen, tl.exp(scores - new_max[:, None]), 0.0).to(tl.float16),
            tl.exp(running_max - new_max),
        )
        # A float16 is a whole multiple of 2⁻²⁴, so this sum is exact in any order.
        denominator = denominator * rescale + tl.sum((odds.to(tl.float32) * 2.0**24).to(tl.int32), 1) * 2.0**-24
        running_max, sums = new_max, tl.dot(odds, _read_values(page, DIM, STORED, BYTES), sums * rescale[:, None])
    return running_max, denominator, sums


@triton.jit
def _merge(
    running_max: Tensor,
    denominator: Tensor,
    sums: Tensor,
    lane_max: Tensor,
    lane_denominator: Tensor,
    lane_sums: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    new_max = tl.maximum(running_max, lane_max)
    old, new = tl.exp(running_max - new_max), tl.exp(lane_max - new_max)
    return new_max, denominator * old + lane_denominator * new, sums * old[:, None] + lane_sums * new[:, None]


@triton.jit(do_not_specialize=["tiles", "table_stride", "window"])
def _attend(
    result: Tensor,
    result_stride: Tensor,
    next_data: Tensor,
    next_table: Tensor,
    queries: Tensor,
    q: Tensor,
    q_stride: Tensor,
    spans: Tensor,
    tiles: Tensor,
    positions: Tensor,
    tables: Tensor,
    table_stride: Tensor,
    cache: Tensor,
    page_stride: Tensor,
    window: Tensor,
    scale: Tensor,
    partials: Tensor,
    arrivals: Tensor,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    STORED: tl.constexpr,
    DIM: tl.constexpr,
    GATED: tl.constexpr,
    BYTES: tl.constexpr,
    SOFTCAP: tl.constexpr,
    SCATTERS: tl.constexpr,
    SPREAD: tl.constexpr,
    QUERIES: tl.constexpr,
    DIMS: tl.constexpr,
) -> None:
    """A program takes a tile of one span's queries that share a KV head."""
    GROUP: tl.constexpr = HEADS // KV_HEADS
    span, first = tl.program_id(0) // tiles, tl.program_id(0) % tiles * QUERIES
    first_row, count = (
        tl.load(spans + span * SPAN_FIELDS + SPAN_FIRST_ROW),
        tl.load(spans + span * SPAN_FIELDS + SPAN_ROWS) * GROUP,
    )
    start = tl.load(positions + first_row)
    first_page = tl.maximum(start + first // GROUP - window + 1, 0) // _PAGE
    end_page = (start + (tl.minimum(first + QUERIES, count) - 1) // GROUP) // _PAGE + 1
    lanes = tl.minimum(end_page, _LANES)
    if (first >= count) | (tl.program_id(2) >= lanes):
        return
    live = first + tl.arange(0, QUERIES) < count
    index, dim = tl.minimum(first + tl.arange(0, QUERIES), count - 1), tl.arange(0, DIM)[None, :]
    row, head, position = first_row + index // GROUP, tl.program_id(1) * GROUP + index % GROUP, start + index // GROUP
    query, table = (
        queries + (row * HEADS + head)[:, None] * DIM + tl.arange(0, DIMS)[None, :],
        tables + span * table_stride,
    )

    running_max, denominator, sums = _no_keys(QUERIES, DIM)
    if SPREAD:
        lane_max, lane_denominator, lane_sums = _attend_in_lane(
            tl.program_id(2),
            query,
            position,
            first_page,
            end_page,
            table,
            cache,
            page_stride,
            window,
            scale,
            SOFTCAP,
            STORED,
            DIM,
            DIMS,
            BYTES,
        )
        records = partials + (row * HEADS + head) * (_LANES * (DIM + 16))
        own = records + tl.program_id(2) * (DIM + 16)
        tl.store(own[:, None] + dim, lane_sums, live[:, None])
        tl.store(own + DIM, lane_max, live)
        tl.store(own + DIM + 1, lane_denominator, live)
        if not is_last_to_arrive(arrivals + tl.program_id(0) * KV_HEADS + tl.program_id(1), lanes):
            return
        for lane in tl.range(lanes, loop_unroll_factor=4 if DIMS == DIM and DIM <= 128 else 1):
            record = records + lane * (DIM + 16)
            lane_max = tl.load(record + DIM, live, 0.0, cache_modifier=".cg")
            lane_denominator = tl.load(record + DIM + 1, live, 1.0, cache_modifier=".cg")
            lane_sums = tl.load(record[:, None] + dim, live[:, None], 0.0, cache_modifier=".cg")
            running_max, denominator, sums = _merge(
                running_max, denominator, sums, lane_max, lane_denominator, lane_sums
            )
    else:
        for lane in range(lanes):
            lane_max, lane_denominator, lane_sums = _attend_in_lane(
                lane,
                query,
                position,
                first_page,
                end_page,
                table,
                cache,
                page_stride,
                window,
                scale,
                SOFTCAP,
                STORED,
                DIM,
                DIMS,
                BYTES,
            )
            running_max, denominator, sums = _merge(
                running_max, denominator, sums, lane_max, lane_denominator, lane_sums
            )

    values, row, head = sums * (1 / denominator)[:, None], row[:, None], head[:, None]
    inside = live[:, None] & (dim < HEAD_DIM)
    if GATED:
        values *= sigmoid(tl.load(q + row * q_stride + (2 * head + 1) * HEAD_DIM + dim, inside, 0.0))
    if SCATTERS:
        scatter(result, result_stride, next_data, next_table, row, head * HEAD_DIM + dim, values, inside)
    else:
        tl.store(result + row * result_stride + head * HEAD_DIM + dim, values, inside)

"""The routing of a mixture of experts, with no word from the CPU. A token and one of its experts make a pair."""

# mypy: allow-untyped-decorators

from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from triton.language import tensor as Tensor

from ..spec import MoE
from .device import Gpu
from .pointwise import PIECE, rows_at_once

_PAIRS_AT_ONCE = tl.constexpr(64)


@dataclass(frozen=True)
class Routing:
    """A tile is some pairs of one expert. One that is not needed has the expert -1."""

    experts: torch.Tensor  # (tokens, top_k), best first
    shares: torch.Tensor
    expert_of_tile: torch.Tensor
    pairs_of_tile: torch.Tensor  # padded with the number of pairs


def route(gpu: Gpu, spec: MoE, logits: torch.Tensor, scales: torch.Tensor, tile_rows: int) -> Routing:
    """Choose each token's experts, and cut each expert's pairs into tiles."""
    tokens, count, pairs = len(logits), len(spec.experts), len(logits) * spec.top_k
    tiles, width, at_once = min(pairs, pairs // tile_rows + count), triton.next_power_of_2(count), rows_at_once(count)
    experts, shares = gpu.empty(tokens, spec.top_k, dtype=torch.int32), gpu.empty(tokens, spec.top_k)
    routing = Routing(experts, shares, *(gpu.empty(size, dtype=torch.int32) for size in (tiles, tiles * tile_rows)))
    sizes = (tokens, count, spec.top_k, triton.next_power_of_2(spec.top_k), spec.renormalise, width, at_once)
    gpu.launch(_choose, (-(-tokens // at_once),), experts, shares, logits, logits.stride(0), scales, *sizes)
    gpu.launch(_fill_tile, (tiles,), routing.expert_of_tile, routing.pairs_of_tile, experts, pairs, width, tile_rows)
    return routing


def combine(gpu: Gpu, routing: Routing, results: torch.Tensor, add_to: torch.Tensor | None) -> torch.Tensor:
    """Each token's results, summed by their shares."""
    (tokens, top_k), width = routing.shares.shape, results.shape[1]
    total = gpu.empty(tokens, width)
    added, at_once = total if add_to is None else add_to, rows_at_once(width)
    tensors = (total, results, results.stride(0), routing.shares, added, added.stride(0))
    grid = (-(-tokens // at_once), -(-width // PIECE.value))
    gpu.launch(_combine, grid, *tensors, tokens, width, add_to is not None, top_k, at_once)
    return total


@triton.jit(do_not_specialize=["tokens"])
def _choose(
    experts: Tensor,
    shares: Tensor,
    logits: Tensor,
    stride: Tensor,
    scales: Tensor,
    tokens: Tensor,
    count: Tensor,
    TOP_K: tl.constexpr,
    RANKS: tl.constexpr,
    RENORMALISE: tl.constexpr,
    EXPERTS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """The largest of each row's softmax. A NaN counts as 0, so that it cannot name an expert that does not exist."""
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    expert, rank = tl.arange(0, EXPERTS)[None, :], tl.arange(0, RANKS)[None, :]
    scores = tl.load(logits + tl.minimum(row, tokens - 1) * stride + expert, expert < count, -1e30)
    odds = tl.exp(scores - tl.max(scores, 1, keep_dims=True))
    denominator = tl.sum(odds, 1, keep_dims=True)
    odds = tl.where(expert < count, tl.where(odds > 0, odds, 0.0), -1.0)
    chosen, chosen_odds = tl.zeros((ROWS, RANKS), tl.int32), tl.zeros((ROWS, RANKS), tl.float32)
    for number in range(TOP_K):
        best = tl.max(odds, 1, keep_dims=True)
        first = tl.min(tl.where(odds == best, expert, EXPERTS), 1, keep_dims=True)
        chosen, chosen_odds = tl.where(rank == number, first, chosen), tl.where(rank == number, best, chosen_odds)
        odds = tl.where(expert == first, -1.0, odds)
    if RENORMALISE:
        denominator = tl.sum(chosen_odds, 1, keep_dims=True)
    inside = (row < tokens) & (rank < TOP_K)
    tl.store(experts + row * TOP_K + rank, chosen, inside)
    tl.store(shares + row * TOP_K + rank, chosen_odds * tl.load(scales + chosen) / denominator, inside)


@triton.jit(do_not_specialize=["pairs"])
def _fill_tile(
    expert_of_tile: Tensor,
    pairs_of_tile: Tensor,
    experts: Tensor,
    pairs: Tensor,
    EXPERTS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """Each program counts all the pairs, to learn whose tile its own is, and then collects that tile's pairs."""
    tile, every = tl.program_id(0), tl.arange(0, EXPERTS)
    counts = tl.zeros((EXPERTS,), tl.int32)
    for first in range(0, pairs, _PAIRS_AT_ONCE):
        pair = first + tl.arange(0, _PAIRS_AT_ONCE)
        counts += tl.sum((tl.load(experts + pair, pair < pairs, -1)[:, None] == every[None, :]).to(tl.int32), 0)
    tiles = (counts + ROWS - 1) // ROWS
    is_earlier = tl.cumsum(tiles, 0) <= tile
    expert = tl.sum(is_earlier.to(tl.int32), 0)
    tl.store(expert_of_tile + tile, tl.where(expert < EXPERTS, expert, -1))
    if expert < EXPERTS:
        seen = (tl.sum(tl.where(is_earlier, tiles, 0), 0) - tile) * ROWS
        own = pairs_of_tile + tile * ROWS
        for first in range(0, pairs, _PAIRS_AT_ONCE):
            pair = first + tl.arange(0, _PAIRS_AT_ONCE)
            is_ours = tl.load(experts + pair, pair < pairs, -1) == expert
            place = seen + tl.cumsum(is_ours.to(tl.int32), 0) - 1
            tl.store(own + place, pair, is_ours & (place >= 0) & (place < ROWS))
            seen += tl.sum(is_ours.to(tl.int32), 0)
        tl.store(own + tl.arange(0, ROWS), pairs, tl.arange(0, ROWS) >= seen)


@triton.jit(do_not_specialize=["tokens"])
def _combine(
    total: Tensor,
    results: Tensor,
    stride: Tensor,
    shares: Tensor,
    add_to: Tensor,
    add_stride: Tensor,
    tokens: Tensor,
    width: Tensor,
    ADDS: tl.constexpr,
    TOP_K: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.program_id(1) * PIECE + tl.arange(0, PIECE)[None, :]
    inside = (row < tokens) & (column < width)
    values = tl.load(add_to + row * add_stride + column, inside, 0.0) if ADDS else tl.zeros((ROWS, PIECE), tl.float32)
    for rank in tl.static_range(TOP_K):
        pair = row.to(tl.int64) * TOP_K + rank
        values += tl.load(results + pair * stride + column, inside, 0.0) * tl.load(shares + pair, row < tokens, 0.0)
    tl.store(total + row * width + column, values, inside)

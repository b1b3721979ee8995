"""The operations of a forward pass, as stages of a plan. They are recorded once, for any number of rows."""

import weakref
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..checkpoint import Floats
from ..executor import CacheLayout, Integers
from ..formats.plain import PlainMatrix
from ..kv_cache import PAGE
from ..loader import Projection, Weights
from ..lora import padded_halves
from ..rope import Rope
from ..spec import Activation, Attention, GatedDelta, Linear, MoE, Norm, Parameter
from . import attention, experts, gated_delta, pointwise
from .compiler import Kernel
from .dot import TILE
from .formats import lay_out
from .kv_formats import KV_FORMATS
from .matmul import CpuMatrix, Product, Rows, Tensor
from .memory import Machine, aligned_zeros
from .plan import ONCE, Count, Stage, Step

_NO_WINDOW = 2**30


class PassInputs:
    """What the executor fills in before each pass, apart from the hidden states."""

    def __init__(self, rows: int, slots: int) -> None:
        self.rows, self.scored = Rows(rows), Rows(rows)
        self.scored_rows = np.zeros(rows, np.int64)
        self.positions = np.zeros(rows, np.int64)
        self.run_count: Count = np.zeros(1, np.int64)
        self.runs = np.zeros((rows // attention.ROWS_IN_RUN + slots, attention.RUN_COLUMNS), np.int64)
        self.span_count: Count = np.zeros(1, np.int64)
        self.spans = np.zeros((slots, gated_delta.SPAN_COLUMNS), np.int64)
        self.rotations: dict[Rope, Floats] = {}  # a row for each position


class _Layer(NamedTuple):
    """A projection, or the same one of every expert. An adapter adds up(down(x))."""

    base: Product
    outputs: int
    down: Product | None = None
    up: Product | None = None


class _Lease:
    """Tensors hold one for as long as they need its memory."""


class CpuOps:
    """Implements `forward.Ops`. Each operation loads the weights that it needs, and adds to `stages`."""

    def __init__(self, weights: Weights, layout: CacheLayout, machine: Machine) -> None:
        self._weights, self._layout, self._machine = weights, layout, machine
        self.inputs = PassInputs(layout.max_rows, len(layout.pool.tables))
        self.stages: list[Stage] = []
        self.caches: dict[int, NDArray[np.uint8]] = {}  # by layer, with a row for each page
        self.state_size = 0  # floats, for each slot
        self.out_of_range = np.zeros(1, np.float32)
        self._free: defaultdict[int, list[Floats]] = defaultdict(list)
        self._products: list[Product] = []  # the plan has only their addresses
        self._routing = cache(experts.Routing)

    def norm(self, x: Tensor, norm: Norm, add_to: Tensor | None = None) -> Tensor:
        result = add_to or self._tensor(x.rows, x.width)
        tensors = (x.memory, x.stride, result.memory, result.stride, x.width)
        arguments = (*tensors, self._weights.norm(norm), norm.width, float(norm.eps))
        self._run(x.rows.count, pointwise.rms_norm, 1, *arguments, accumulates=add_to is not None)
        return result

    def project(self, x: Tensor, *linears: Linear) -> list[Tensor]:
        return self._multiply(x, x.rows, x.rows.in_order, [self._layer([linear]) for linear in linears])

    def linear(self, x: Tensor, linear: Linear, add_to: Tensor | None = None) -> Tensor:
        return self._multiply(x, x.rows, x.rows.in_order, [self._layer([linear])], add_to)[0]

    def head(self, x: Tensor, linear: Linear, matrix: CpuMatrix | None) -> Tensor:
        """`linear`, with a `matrix` that is already laid out, if there is one."""
        layer = self._layer([linear], [matrix] if matrix else None)
        return self._multiply(x, x.rows, x.rows.in_order, [layer])[0]

    def gate(self, gate: Tensor, x: Tensor, activation: Activation) -> Tensor:
        result = self._tensor(x.rows, x.width)
        pieces = -(-result.stride // pointwise.GATED_AT_ONCE)
        arguments = (gate.memory, gate.stride, x.memory, x.stride, result.memory, result.stride, pieces)
        self._run(x.rows.count, pointwise.gate, pieces, *arguments, activation=activation)
        return result

    def attention(self, spec: Attention, q: Tensor, k: Tensor | None, v: Tensor | None) -> Tensor:
        inputs, pool, rows = self.inputs, self._layout.pool, q.rows.capacity
        format = KV_FORMATS[self._layout.mode](spec.head_dim + -spec.head_dim % TILE)
        rotated = spec.rope.width if spec.rope else 0
        heads = attention.Heads(
            spec.kv_heads, spec.heads // spec.kv_heads, spec.head_dim, rotated, format, spec.output_gate
        )
        if k is not None:
            page_bytes = spec.kv_heads * format.page_bytes
            self.caches[spec.cache_layer] = aligned_zeros(pool.pages * page_bytes, np.uint8).reshape(pool.pages, -1)
        if spec.rope and spec.rope not in inputs.rotations:
            inputs.rotations[spec.rope] = np.zeros((pool.tables.shape[1] * PAGE, rotated + 1), np.float32)
        prepared, query_scales = self._tensor(q.rows, spec.heads * format.dim), self._tensor(q.rows, spec.heads)
        shared: tuple[Any, ...] = (inputs.runs, inputs.run_count, inputs.positions, pool.tables, pool.tables.shape[1])
        shared += (self.caches[spec.cache_layer], prepared.memory, rows, query_scales.memory, q.memory, q.stride)

        norms = (spec.q_norm, spec.k_norm, spec.v_norm)
        self._run(
            inputs.run_count,
            attention.rotate_and_store,
            spec.kv_heads,
            *shared,
            keys=(k or q).memory,
            values=(v or q).memory,
            kv_stride=(k or q).stride,
            norms=np.array([self._weights.norm(norm or Norm(None, spec.head_dim, 0)) for norm in norms]),
            epsilon=float(max(norm.eps if norm else 0 for norm in norms)),
            rotations=inputs.rotations[spec.rope] if spec.rope else q.memory,
            scale=float(spec.scale),
            largest=self.out_of_range,
            heads=heads,
            normalised=tuple(norm is not None for norm in norms),
            stores=k is not None,
        )
        result = self._tensor(q.rows, spec.heads * spec.head_dim)
        least_pieces = -(-self._machine.threads // spec.kv_heads)
        pieces = max(least_pieces, -(-attention.ROWS_IN_RUN * heads.group // attention.QUERIES_AT_ONCE))
        arguments = (*shared, result.memory, result.stride, spec.window or _NO_WINDOW, pieces, least_pieces)
        self._run(
            inputs.run_count, attention.attend, spec.kv_heads * pieces, *arguments, heads=heads, softcap=spec.softcap
        )
        return result

    def gated_delta(self, spec: GatedDelta, qkv: Tensor, beta: Tensor, decay: Tensor) -> Tensor:
        inputs, (channels, _, taps) = self.inputs, spec.conv.shape
        conv_offset, self.state_size = self.state_size, self.state_size + spec.state_size
        convolved, pieces = self._tensor(qkv.rows, channels), -(-channels // gated_delta.CHANNELS_AT_ONCE)
        weights = self._weights.parameter(spec.conv)[:, 0].T.copy()
        arguments = (inputs.spans, conv_offset, qkv.memory, convolved.memory, weights, channels, pieces)
        self._run(inputs.span_count, gated_delta.convolve, pieces, *arguments, taps=taps)
        result = self._tensor(qkv.rows, spec.value_heads * spec.value_dim)
        self._run(
            inputs.span_count,
            gated_delta.delta_rule,
            result.width // TILE,
            spans=inputs.spans,
            state_offset=conv_offset + channels * (taps - 1),
            qkv=convolved.memory,
            betas=beta.memory,
            decays=decay.memory,
            decay_rates=-np.exp(self._weights.parameter(spec.log_decay_rate)),
            decay_biases=self._weights.parameter(spec.decay_bias),
            outputs=result.memory,
            key_heads=spec.key_heads,
            value_heads=spec.value_heads,
            key_dim=spec.key_dim,
            value_dim=spec.value_dim,
        )
        return result

    def experts(self, spec: MoE, x: Tensor, router_logits: Tensor, add_to: Tensor | None = None) -> Tensor:
        count, tokens = len(spec.experts), x.rows
        routing = self._routing(tokens.capacity, count, spec.top_k)
        pairs, sizes = routing.sorted, {"count": count, "top_k": spec.top_k}
        scales = self._weights.parameter(spec.expert_scales) if spec.expert_scales else np.ones(count, np.float32)
        choosing = (router_logits.memory, router_logits.stride, scales, routing.experts, routing.shares)
        self._run(tokens.count, experts.choose_experts, 1, *choosing, **sizes, renormalise=spec.renormalise)
        sorting = (tokens.count, routing.experts, routing.places, routing.token_of_sorted)
        self._run(ONCE, experts.sort_pairs, 1, *sorting, pairs.count, pairs.groups, pairs.group_count, **sizes)

        gates, ups, downs = (
            self._layer([getattr(expert, name) for expert in spec.experts])
            for name in ("gate_proj", "up_proj", "down_proj")
        )
        gate, up = self._multiply(x, pairs, routing.token_of_sorted, [gates, ups])
        [results] = self._multiply(self.gate(gate, up, spec.experts[0].activation), pairs, pairs.in_order, [downs])
        total = add_to or self._tensor(tokens, results.width)
        combining = (results.memory, routing.places, routing.shares, total.memory, total.stride, spec.top_k)
        self._run(tokens.count, experts.combine_experts, 1, *combining, accumulates=add_to is not None)
        return total

    def add_share(self, add_to: Tensor, x: Tensor, share_logit: Tensor) -> Tensor:
        arguments = (add_to.memory, x.memory, x.stride, share_logit.memory, share_logit.stride)
        self._run(x.rows.count, pointwise.add_share, 1, *arguments)
        return add_to

    def scale(self, x: Tensor, factor: Parameter) -> Tensor:
        return self._copy_rows(x, x.rows.in_order, x, float(self._weights.parameter(factor)[0]))

    def columns(self, x: Tensor, first: int, count: int) -> Tensor:
        return replace(x, memory=x.memory[first:], width=count)

    def scored(self, x: Tensor) -> Tensor:
        return self._copy_rows(x, self.inputs.scored_rows, self._tensor(self.inputs.scored, x.width), 1.0)

    def _copy_rows(self, x: Tensor, sources: Integers, result: Tensor, factor: float) -> Tensor:
        arguments = (x.memory, x.stride, sources, result.memory, result.stride, factor)
        self._run(result.rows.count, pointwise.copy_rows, 1, *arguments)
        return result

    def _multiply(
        self, x: Tensor, rows: Rows, sources: Integers, layers: Sequence[_Layer], add_to: Tensor | None = None
    ) -> list[Tensor]:
        """Projections of one input share their stages, so that the threads meet less often."""
        results = [add_to or self._tensor(rows, layer.outputs) for layer in layers]
        first = [
            (layer.base, x, sources, result, add_to is not None) for layer, result in zip(layers, results, strict=True)
        ]
        second = []
        for layer, result in zip(layers, results, strict=True):
            if layer.down and layer.up:
                low_rank = self._tensor(rows, layer.down.width)
                first.append((layer.down, x, sources, low_rank, False))
                second.append((layer.up, low_rank, rows.in_order, result, True))
        for products in filter(None, (first, second)):
            self._add_products(rows, products)
        return results

    def _add_products(self, rows: Rows, products: Iterable[tuple[Product, Tensor, Integers, Tensor, bool]]) -> None:
        preparing, multiplying, leased = [], [], []
        for product, x, sources, result, accumulate in products:
            records = self._tensor(rows, product.record_words)
            preparing.append(product.prepare(x, sources, rows, records.memory))
            multiplying.append(product.multiply(records.memory, result, accumulate))
            leased.append(records)
        self.stages += [Stage(rows.group_count, preparing), Stage(rows.group_count, multiplying)]

    def _layer(self, linears: Sequence[Linear], matrices: list[CpuMatrix] | None = None) -> _Layer:
        inputs, outputs = linears[0].inputs, linears[0].outputs
        bases, adapters = [], []
        for linear in linears:
            projection = self._weights.projection(linear)
            adapters.append(projection.adapter)
            bases.append(matrices.pop() if matrices else self._matrix(projection, inputs, outputs))
        if not any(adapters):
            return _Layer(self._product(bases), outputs)
        rank = max(len(adapter.down) for adapter in adapters if adapter)
        pairs = [padded_halves(adapter, rank, inputs, outputs) for adapter in adapters]
        downs = [self._matrix(Projection(PlainMatrix(pair.down)), inputs, rank) for pair in pairs]
        ups = [self._matrix(Projection(PlainMatrix(pair.up)), rank, outputs) for pair in pairs]
        return _Layer(self._product(bases), outputs, self._product(downs), self._product(ups))

    def _matrix(self, projection: Projection, inputs: int, outputs: int) -> CpuMatrix:
        return CpuMatrix(lay_out(projection.matrix, inputs, self._machine), outputs, projection.bias)

    def _product(self, matrices: Sequence[CpuMatrix]) -> Product:
        self._products.append(Product(matrices, self._machine.processor, self._machine.threads))
        return self._products[-1]

    def _run(self, count: Count, kernel: Kernel, chunks: int, /, *arguments: Any, **named: Any) -> None:
        self.stages.append(Stage(count, [Step(kernel.bind(self._machine.processor, *arguments, **named), chunks)]))

    def _tensor(self, rows: Rows, width: int) -> Tensor:
        """Stages run in the order of their making, so a tensor that nothing refers to can give up its memory."""
        stride = width + -width % TILE
        size = 1 << (rows.capacity * stride - 1).bit_length()
        free = self._free[size]
        memory, lease = free.pop() if free else aligned_zeros(size + Tensor.SLACK, np.float32), _Lease()
        weakref.finalize(lease, free.append, memory)
        return Tensor(memory, width, stride, rows, lease)

"""The operations of a forward pass, as launches. Norms and gates wait, to be fused into the product that follows.

A dense layer takes eight: prepare, QKV; RoPE and the cache write, attention; output and residual; prepare, gate and up
with the activation; down and residual. EXL3 takes ten, since every product's inputs must be rotated.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from ..checkpoint import Floats
from ..formats.plain import PlainMatrix
from ..loader import Weights
from ..lora import padded_halves
from ..spec import Activation, Attention, Dense, GatedDelta, LayerSpec, Linear, MoE, Norm, Parameter, parts
from . import experts, gated_delta
from .attention import AttentionLayer, PassInputs
from .cache import KvCache
from .device import Gpu
from .experts import Routing
from .formats import lay_out
from .matmul import Gated, Input, Normed, Part, Product
from .pointwise import rms_norm

Linears = Sequence[Sequence[Linear]]  # those of each expert that share an input. A dense layer is one expert.


class _Hidden(NamedTuple):
    """The inside of a gated network, which waits for the network's last product."""

    x: Input
    linears: Linears
    activation: Activation = "silu"


Value = Input | _Hidden


class _Projections:
    """Those in the same format share a launch. An adapter adds up(down(x))."""

    def __init__(self, gpu: Gpu, weights: Weights, linears: Linears, top_k: int, in_ram: bool) -> None:
        def product(of_experts: Sequence[Sequence[Part]]) -> Product:
            return Product(gpu, of_experts, top_k, in_ram)

        def plain(weight: Floats) -> list[Part]:
            return [Part(lay_out(PlainMatrix(weight), gpu), weight.shape[1], len(weight))]

        by_loop: defaultdict[Any, dict[int, list[Part]]] = defaultdict(dict)
        self._adapters: dict[int, tuple[Product, Product]] = {}
        for number, alike in enumerate(zip(*linears, strict=True)):
            inputs, outputs, found = alike[0].inputs, alike[0].outputs, [weights.projection(each) for each in alike]
            laid_out = [Part(lay_out(each.matrix, gpu), inputs, outputs, each.bias) for each in found]
            by_loop[laid_out[0].packed.loop][number] = laid_out
            if rank := max(len(each.adapter.down) if each.adapter else 0 for each in found):
                downs, ups = zip(*(padded_halves(each.adapter, rank, inputs, outputs) for each in found), strict=True)
                self._adapters[number] = product([*map(plain, downs)]), product([*map(plain, ups)])
        self._products = [(list(group), product([*zip(*group.values(), strict=True)])) for group in by_loop.values()]
        self.whole = self._products[0][1] if len(self._products) == 1 and not self._adapters else None

    def __call__(
        self, x: Input, is_step: bool, add_to: torch.Tensor | None = None, routing: Routing | None = None
    ) -> list[torch.Tensor]:
        results: dict[int, torch.Tensor] = {}
        for numbers, product in self._products:
            results.update(zip(numbers, product(x, is_step, add_to, routing), strict=True))
        for number, (down, up) in self._adapters.items():
            [results[number]] = up(down(x, is_step, None, routing)[0], is_step, results[number], routing)
        return [results[number] for number in range(len(results))]


class GpuOps:
    """Implements `forward.Ops`, with nothing done in place. The first forward pass loads the weights.

    The projections named `in_ram` stay there, and the GPU reads them over the bus.
    """

    inputs: PassInputs
    is_step: bool

    def __init__(
        self,
        gpu: Gpu,
        weights: Weights,
        layers: tuple[LayerSpec, ...],
        cache: KvCache,
        slots: int,
        in_ram: Collection[str],
    ) -> None:
        self._gpu, self._weights, self._cache, self._in_ram = gpu, weights, cache, in_ram
        self._gates = {dense.gate_proj.name for dense in parts(layers, Dense)}
        self._projections: dict[tuple[str, ...], _Projections] = {}
        self._tensors: dict[Hashable, torch.Tensor] = {}
        sizes = {mixer.cache_layer: mixer.state_size for mixer in parts(layers, GatedDelta)}
        self.states = torch.zeros((slots, sum(sizes.values())), device=gpu.device)
        self._states = dict(zip(sizes, self.states.split(list(sizes.values()), 1), strict=True))
        self.out_of_range = torch.zeros(1, device=gpu.device)

    def computed(self, x: Value) -> torch.Tensor:
        """For an operation that cannot fuse a norm."""
        if isinstance(x, Normed):
            return rms_norm(self._gpu, x.x, x.weights, x.epsilon)
        assert isinstance(x, torch.Tensor), "only a product follows a gate or attention"
        return x

    def norm(self, x: Value, norm: Norm, add_to: Value | None = None) -> Value:
        x, weights = self.computed(x), self._tensor(norm, lambda: self._weights.norm(norm))
        if add_to is None and x.shape[1] == norm.width:
            return Normed(x, weights, norm.eps)
        return rms_norm(self._gpu, x, weights, norm.eps, self._optional(add_to))

    def project(self, x: Value, *linears: Linear) -> list[Value]:
        if linears[0].name in self._gates:
            return [_Hidden(self._input(x), [linears])] * 2
        return [*self._projections_of([linears])(self._input(x), self.is_step)]

    def linear(self, x: Value, linear: Linear, add_to: Value | None = None) -> Value:
        return self._linear(x, [[linear]], self._optional(add_to))

    def gate(self, gate: Value, x: Value, activation: Activation) -> Value:
        if isinstance(gate, _Hidden):
            return gate._replace(activation=activation)
        return Gated(self.computed(x), self.computed(gate), activation)

    def attention(self, spec: Attention, q: Value, k: Value | None, v: Value | None) -> Value:
        norms = tuple(norm or Norm(None, spec.head_dim, 0) for norm in (spec.q_norm, spec.k_norm, spec.v_norm))
        weights = self._tensor(norms, lambda: np.array([self._weights.norm(norm) for norm in norms]))
        q, following = self.computed(q), self._projections_of([[spec.o_proj]]).whole
        with self._cache.open(spec) as pages:
            layer = AttentionLayer(self._gpu, spec, pages, self._cache.mode == "q8", self.inputs, self.out_of_range)
            queries = layer.rotate_and_store(q, self._optional(k), self._optional(v), weights)
            return layer.attend(
                queries, q, self.is_step, following if following and following.takes_scattered else None
            )

    def gated_delta(self, spec: GatedDelta, qkv: Value, beta: Value, decay: Value) -> Value:
        def read_rates() -> Floats:
            return np.stack(
                [-np.exp(self._weights.parameter(spec.log_decay_rate)), self._weights.parameter(spec.decay_bias)]
            )

        weights = self._tensor(spec.conv, lambda: self._weights.parameter(spec.conv)[:, 0].T)
        states, spans, history = self._states[spec.cache_layer], self.inputs.spans, weights.numel() - weights.shape[1]
        convolved = gated_delta.convolve(self._gpu, spans, states, self.computed(qkv), weights)
        gates = (self.computed(beta), self.computed(decay), self._tensor(spec.log_decay_rate, read_rates))
        return gated_delta.delta_rule(self._gpu, spec, spans, states[:, history:], convolved, *gates)

    def experts(self, spec: MoE, x: Value, router_logits: Value, add_to: Value | None = None) -> Value:
        def read_scales() -> Floats:
            return (
                self._weights.parameter(spec.expert_scales)
                if spec.expert_scales
                else np.ones(len(spec.experts), np.float32)
            )

        scales, tile = self._tensor(spec.router, read_scales), self._gpu.tiles[self.is_step]
        routing = experts.route(self._gpu, spec, self.computed(router_logits), scales, tile.rows)
        inside = _Hidden(
            self._input(x), [(each.gate_proj, each.up_proj) for each in spec.experts], spec.experts[0].activation
        )
        results = self._linear(inside, [[expert.down_proj] for expert in spec.experts], None, routing)
        return experts.combine(self._gpu, routing, results, self._optional(add_to))

    def add_share(self, add_to: Value, x: Value, share_logit: Value) -> Value:
        return self.computed(add_to) + self.computed(x) * self.computed(share_logit).sigmoid()

    def scale(self, x: Value, factor: Parameter) -> Value:
        return self.computed(x) * self._tensor(factor, lambda: self._weights.parameter(factor))

    def columns(self, x: Value, first: int, count: int) -> Value:
        return self.computed(x)[:, first : first + count]

    def scored(self, x: Value) -> Value:
        return self.computed(x).index_select(0, self.inputs.scored)

    def _linear(
        self, x: Value, linears: Linears, add_to: torch.Tensor | None, routing: Routing | None = None
    ) -> torch.Tensor:
        last = self._projections_of(linears, routing)
        if isinstance(x, _Hidden):
            first = self._projections_of(x.linears, routing)
            if first.whole and last.whole:
                x = first.whole.gated(x.x, self.is_step, x.activation, last.whole, routing)
            else:
                gate, up = first(x.x, self.is_step, None, routing)
                x = Gated(up, gate, x.activation)
        return last(x, self.is_step, add_to, routing)[0]

    def _input(self, x: Value) -> Input:
        assert not isinstance(x, _Hidden), "only its last product follows the inside of a network"
        return x

    def _optional(self, x: Value | None) -> torch.Tensor | None:
        return None if x is None else self.computed(x)

    def _projections_of(self, linears: Linears, routing: Routing | None = None) -> _Projections:
        names = tuple(linear.name for linear in linears[0])
        if names not in self._projections:
            top_k = routing.experts.shape[1] if routing else 1
            self._projections[names] = _Projections(self._gpu, self._weights, linears, top_k, names[0] in self._in_ram)
        return self._projections[names]

    def _tensor(self, key: Hashable, read: Callable[[], Floats]) -> torch.Tensor:
        if key not in self._tensors:
            self._tensors[key] = self._gpu.send(np.array(read(), order="C"))
        return self._tensors[key]

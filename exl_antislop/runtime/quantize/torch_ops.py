"""The operations of a forward pass in plain torch, over whole sequences with no cache. They can be differentiated."""

import platform
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import llvmlite.binding as llvm
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ..checkpoint import BFLOAT16, Floats
from ..embedding import Embeddings
from ..formats.plain import PlainMatrix
from ..forward import Inputs
from ..loader import Weights
from ..spec import Activation, Attention, GatedDelta, Linear, MoE, Norm, Parameter

_ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "silu": functional.silu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
}
_DELTA_CHUNK = 64  # tokens whose recurrence is solved as one triangular system


def fast_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware multiplies it, which is several times quicker, and else float32."""
    if device.type == "cuda":
        is_fast = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_fast = platform.machine() in ("x86_64", "AMD64") and llvm.get_host_cpu_features().get("avx512bf16", False)
    return torch.bfloat16 if is_fast else torch.float32


def as_tensor(stored: NDArray[Any]) -> Tensor:
    """A view of a file's floats, which must not be written to."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        numbers = torch.from_numpy(stored)
    return numbers.view(torch.bfloat16) if stored.dtype == BFLOAT16 else numbers


def plain_weight(weights: Weights, linear: Linear) -> Tensor:
    """A projection's (outputs, inputs) weights, as they are stored."""
    matrix = weights.projection(linear).matrix
    assert isinstance(matrix, PlainMatrix)
    return as_tensor(matrix.weight)


class TorchOps:
    """Implements `forward.Ops` for plain weights, which are read as they are needed.

    A tensor is (sequences, positions, width). Products are in `dtype`, and the residual stream in float32.
    """

    def __init__(self, weights: Weights, device: torch.device, dtype: torch.dtype) -> None:
        self.weights, self.device, self.dtype = weights, device, dtype
        self._cache: dict[int, tuple[Tensor, Tensor]] = {}
        self._shared = {layer.mixer.cache_layer for layer in weights.spec.layers if _reads_cache(layer.mixer)}

    def embed(self, tokens: Tensor) -> Inputs[Tensor]:
        """What the first layer starts from, for (sequences, positions) token ids."""
        found = Embeddings(self.weights, copy=False).look_up(tokens.flatten().tolist())
        return Inputs(*(self._tensor(rows).view(*tokens.shape, -1) for rows in found if rows is not None))

    def norm(self, x: Tensor, norm: Norm, add_to: Tensor | None = None) -> Tensor:
        runs = x.float().unflatten(-1, (-1, norm.width))
        normalised = functional.rms_norm(runs, [norm.width], self._tensor(self.weights.norm(norm)), norm.eps)
        return _added(normalised.flatten(-2), add_to)

    def project(self, x: Tensor, *linears: Linear) -> list[Tensor]:
        x = x.to(self.dtype)
        return [self.multiply(x, linear, plain_weight(self.weights, linear)) for linear in linears]

    def multiply(self, x: Tensor, linear: Linear, weight: Tensor) -> Tensor:
        """The projection, with these (outputs, inputs) weights."""
        bias = self.weights.projection(linear).bias
        return functional.linear(x, weight.to(x), None if bias is None else self._tensor(bias).to(x))

    def linear(self, x: Tensor, linear: Linear, add_to: Tensor | None = None) -> Tensor:
        return _added(self.project(x, linear)[0], add_to)

    def gate(self, gate: Tensor, x: Tensor, activation: Activation) -> Tensor:
        return _ACTIVATIONS[activation](gate) * x

    def attention(self, spec: Attention, q: Tensor, k: Tensor | None, v: Tensor | None) -> Tensor:
        length, half = q.shape[1], spec.rope.width // 2 if spec.rope else 0
        table = self._tensor(spec.rope.table(np.arange(length))) if spec.rope else q.new_ones(length, 1)

        def heads(x: Tensor, norm: Norm | None, rotates: bool) -> Tensor:
            x = (self.norm(x, norm) if norm else x).unflatten(-1, (-1, spec.head_dim)).transpose(1, 2)
            if rotates and half:
                low, high, rest = x.tensor_split([half, 2 * half], -1)
                cosines, sines, _ = table.to(x).tensor_split([half, 2 * half], -1)
                x = torch.cat((low * cosines - high * sines, high * cosines + low * sines, rest), -1)
            return x.to(self.dtype)

        gates = None
        if spec.output_gate:
            q, gates = (part.flatten(-2) for part in q.unflatten(-1, (spec.heads, 2, -1)).unbind(-2))
        queries = heads(q, spec.q_norm, True) * table[:, -1:].to(self.dtype)
        if k is None or v is None:
            keys, values = self._cache[spec.cache_layer]
        else:
            keys, values = heads(k, spec.k_norm, True), heads(v, spec.v_norm, False)
            if spec.cache_layer in self._shared:
                self._cache[spec.cache_layer] = keys, values
        mixed = _attend(spec, queries, keys, values).transpose(1, 2).flatten(-2)
        return mixed if gates is None else mixed * gates.sigmoid()

    def gated_delta(self, spec: GatedDelta, qkv: Tensor, beta: Tensor, decay: Tensor) -> Tensor:
        channels, _, taps = spec.conv.shape
        padded = functional.pad(qkv.float().mT, (taps - 1, 0))
        convolved = functional.silu(functional.conv1d(padded, self._parameter(spec.conv), groups=channels)).mT
        q, k, v = convolved.tensor_split([spec.key_heads * spec.key_dim, 2 * spec.key_heads * spec.key_dim], -1)

        def unit_heads(x: Tensor) -> Tensor:
            x = x.unflatten(-1, (spec.key_heads, -1)).repeat_interleave(spec.value_heads // spec.key_heads, -2)
            return x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt()

        rates = self._parameter(spec.log_decay_rate).exp()
        log_decays = -rates * functional.softplus(decay + self._parameter(spec.decay_bias))
        parts = (unit_heads(q) * spec.key_dim**-0.5, unit_heads(k), v.unflatten(-1, (spec.value_heads, -1)))
        factors = (beta.float().sigmoid()[..., None], log_decays[..., None])
        return _delta_rule(*(part.transpose(1, 2) for part in (*parts, *factors))).transpose(1, 2).flatten(-2)

    def experts(self, spec: MoE, x: Tensor, router_logits: Tensor, add_to: Tensor | None = None) -> Tensor:
        shares, chosen = router_logits.flatten(0, 1).float().softmax(-1).topk(spec.top_k)
        if spec.renormalise:
            shares = shares / shares.sum(-1, keepdim=True)
        if spec.expert_scales:
            shares = shares * self._parameter(spec.expert_scales)[chosen]
        rows = x.flatten(0, 1)
        total = torch.zeros_like(rows, dtype=torch.float32)
        for number, expert in enumerate(spec.experts):
            tokens, ranks = torch.where(chosen == number)
            gate, up = self.project(rows[tokens], expert.gate_proj, expert.up_proj)
            results = self.linear(self.gate(gate, up, expert.activation), expert.down_proj)
            total.index_add_(0, tokens, results * shares[tokens, ranks, None])
        return _added(total.view(x.shape), add_to)

    def add_share(self, add_to: Tensor, x: Tensor, share_logit: Tensor) -> Tensor:
        return add_to + x * share_logit.sigmoid()

    def scale(self, x: Tensor, factor: Parameter) -> Tensor:
        return x * self._parameter(factor)

    def columns(self, x: Tensor, first: int, count: int) -> Tensor:
        return x[..., first : first + count]

    def scored(self, x: Tensor) -> Tensor:
        return x

    def logits(self, hidden: Tensor) -> Tensor:
        """From the final hidden states."""
        logits, cap = self.linear(hidden, self.weights.spec.head).float(), self.weights.spec.logit_softcap
        return (logits / cap).tanh() * cap if cap else logits

    def _parameter(self, parameter: Parameter) -> Tensor:
        return self._tensor(self.weights.parameter(parameter))

    def _tensor(self, numbers: Floats) -> Tensor:
        return torch.from_numpy(numbers).to(self.device)


def _reads_cache(mixer: Attention | GatedDelta) -> bool:
    return isinstance(mixer, Attention) and mixer.k_proj is None


def _added(x: Tensor, add_to: Tensor | None) -> Tensor:
    return x if add_to is None else add_to + x


def _attend(spec: Attention, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    length = queries.shape[2]
    keys, values = (x.repeat_interleave(spec.heads // spec.kv_heads, 1) for x in (keys, values))
    seen = queries.new_ones(length, length, dtype=torch.bool).tril().triu(1 - (spec.window or length))
    if not (cap := spec.softcap):
        return functional.scaled_dot_product_attention(queries, keys, values, seen, scale=spec.scale)

    def one_sequence(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        scores = ((q @ k.mT).float() * (spec.scale / cap)).tanh() * cap
        return scores.masked_fill(~seen, -torch.inf).softmax(-1).to(v) @ v

    return torch.stack(list(map(one_sequence, queries, keys, values)))


def _delta_rule(*sequences: Tensor) -> Tensor:
    """For (sequences, heads, positions, width) queries, keys, values, betas and logarithms of decays.

    Token t writes key × correction to the state, where correction = beta × (value − what the decayed state recalls).
    """
    reads, state = [], sequences[1].new_zeros(*sequences[1].shape[:2], sequences[1].shape[3], sequences[2].shape[3])
    for q, k, v, beta, log_decays in zip(*(x.split(_DELTA_CHUNK, 2) for x in sequences), strict=True):
        since_start = log_decays.cumsum(2)
        between = (since_start - since_start.mT).tril().exp().tril()
        unexplained = beta * (v - since_start.exp() * (k @ state))
        system = beta * between * (k @ k.mT)
        corrections = torch.linalg.solve_triangular(system, unexplained, upper=False, unitriangular=True)
        reads.append(since_start.exp() * (q @ state) + (between * (q @ k.mT)) @ corrections)
        state = since_start[:, :, -1:].exp() * state + (k * between[:, :, -1:].mT).mT @ corrections
    return torch.cat(reads, 2)

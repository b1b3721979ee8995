"""The description of a decoder: its layers, their sizes, and the names of their tensors.

Names are those of a text-only folder, such as `model.layers.0.mlp.up_proj`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields, is_dataclass
from typing import Literal, TypeVar

import numpy as np

from .checkpoint import Floats
from .rope import Rope

Activation = Literal["silu", "gelu_tanh"]
Part = TypeVar("Part")


@dataclass(frozen=True)
class Parameter:
    """A small tensor that is never quantised."""

    name: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Norm:
    """An RMS norm over each run of `width` numbers, times (weight + offset) × scale. With no weight, that is 1."""

    weight: Parameter | None
    width: int
    eps: float
    offset: float = 0.0
    scale: float = 1.0


@dataclass(frozen=True)
class Fused:
    """Where a projection lies in a tensor of `outputs` that holds several. Experts are stacked, `stack` of them."""

    name: str
    first_output: int
    outputs: int
    expert: int | None = None
    stack: int = 0


@dataclass(frozen=True)
class Linear:
    """A projection. A folder has it under its own name or, failing that, as part of `fused`."""

    name: str
    inputs: int
    outputs: int
    bias: bool = False
    fused: Fused | None = None


@dataclass(frozen=True)
class Embedding:
    """A table with a row for each token, which is multiplied by `scale`."""

    name: str
    tokens: int
    width: int
    scale: float = 1.0


@dataclass(frozen=True)
class Attention:
    """Causal grouped-query attention."""

    q_proj: Linear
    k_proj: Linear | None  # None in a layer that reads an earlier one's cache
    v_proj: Linear | None  # also None where the values are the keys before their norm
    o_proj: Linear
    heads: int
    kv_heads: int
    head_dim: int
    scale: float
    cache_layer: int
    rope: Rope | None
    window: int | None = None  # how many positions a token sees, its own included
    softcap: float | None = None
    q_norm: Norm | None = None
    k_norm: Norm | None = None
    v_norm: Norm | None = None
    output_gate: bool = False  # q_proj then gives each head's query and, after it, a gate for its output


@dataclass(frozen=True)
class GatedDelta:
    """Gated DeltaNet: a short convolution, and then a recurrent state for each value head."""

    qkv_proj: Linear
    gate_proj: Linear
    beta_proj: Linear
    decay_proj: Linear
    out_proj: Linear
    conv: Parameter  # (channels, 1, taps)
    log_decay_rate: Parameter
    decay_bias: Parameter
    norm: Norm
    key_heads: int
    value_heads: int
    key_dim: int
    value_dim: int
    cache_layer: int

    @property
    def state_size(self) -> int:
        """How many numbers it remembers of a sequence: the convolution's last inputs, and the recurrent state."""
        channels, _, taps = self.conv.shape
        return channels * (taps - 1) + self.value_heads * self.key_dim * self.value_dim


@dataclass(frozen=True)
class Dense:
    """down(activation(gate(x)) × up(x))."""

    gate_proj: Linear
    up_proj: Linear
    down_proj: Linear
    activation: Activation


@dataclass(frozen=True)
class MoE:
    """A mixture of experts. A token goes through the `top_k` that have most of the router's softmax."""

    router: Linear
    experts: tuple[Dense, ...]
    top_k: int
    renormalise: bool  # whether the chosen experts' shares are made to add up to 1
    expert_scales: Parameter | None = None
    shared_expert: Dense | None = None
    shared_expert_gate: Linear | None = None  # its sigmoid is the shared expert's share


@dataclass(frozen=True)
class ParallelMoE:
    """Experts that run beside a layer's dense network. They have norms of their own, and the two results are added."""

    moe: MoE
    router_norm: Norm
    input_norm: Norm
    output_norm: Norm
    dense_output_norm: Norm


@dataclass(frozen=True)
class PerLayerInput:
    """A third block of a layer, in which the layer's own embedding of the token is the `up` of a gated network."""

    gate_proj: Linear
    down_proj: Linear
    output_norm: Norm
    activation: Activation


@dataclass(frozen=True)
class LayerSpec:
    """Two residual blocks: a mixer of tokens, and a feed-forward network. Each may have a norm on either side."""

    mixer: Attention | GatedDelta
    ffn: Dense | MoE
    mixer_norm: Norm | None
    ffn_norm: Norm | None
    mixer_output_norm: Norm | None = None
    ffn_output_norm: Norm | None = None
    parallel_moe: ParallelMoE | None = None
    per_layer_input: PerLayerInput | None = None
    output_scale: Parameter | None = None  # one number, which multiplies the whole hidden state


@dataclass(frozen=True)
class PerLayerEmbedding:
    """Every layer's own embedding of a token, side by side: table + norm(projection(the main embedding))."""

    table: Embedding
    projection: Linear
    norm: Norm


@dataclass(frozen=True)
class DecoderSpec:
    """A whole model."""

    embedding: Embedding
    layers: tuple[LayerSpec, ...]
    final_norm: Norm
    head: Linear
    tied_head: bool  # whether the embedding is the head, where a folder stores none
    trained_context: int
    logit_softcap: float | None = None
    per_layer_embedding: PerLayerEmbedding | None = None
    unused_tensors: tuple[str, ...] = ()  # the starts of names that folders have, and the model does not read

    def capped(self, logits: Floats) -> Floats:
        """The head's results, as the model's logits."""
        return np.tanh(logits / self.logit_softcap) * self.logit_softcap if self.logit_softcap else logits


def indivisible_runs(spec: DecoderSpec) -> list[range]:
    """The layers, cut wherever no later one reads an earlier one's cache."""
    runs: list[range] = []
    for index, layer in enumerate(spec.layers):
        runs = [run for run in runs if run.stop <= layer.mixer.cache_layer]
        runs.append(range(runs[-1].stop if runs else 0, index + 1))
    return runs


def parts(spec: object, kind: type[Part]) -> Iterator[Part]:
    """Every part of this kind within a spec, in order."""
    if isinstance(spec, kind):
        yield spec
    elif isinstance(spec, tuple):
        for item in spec:
            yield from parts(item, kind)
    elif is_dataclass(spec) and not isinstance(spec, (Linear, Parameter, Rope)):
        for field in fields(spec):
            yield from parts(getattr(spec, field.name), kind)

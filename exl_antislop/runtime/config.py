"""A model's config.json, checked, and the pieces of a spec that most families build from it in the same way."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, create_model

from ..errors import LoadError, shown
from ..fields import Number, Whole, build
from .errors import Unsupported
from .rope import Rope, RopeScaling, read_rope
from .spec import Activation, Attention, Dense, Fused, GatedDelta, LayerSpec, Linear, MoE, Norm, Parameter

Size = Annotated[Whole, Field(ge=1, le=2**24)]
Count = Annotated[Whole, Field(ge=0, le=2**24)]
Positive = Annotated[Number, Field(gt=0, le=1e9)]

_ACTIVATIONS: dict[str, Activation] = {"silu": "silu", "swish": "silu", "gelu_pytorch_tanh": "gelu_tanh"}
_MAX_EXPERTS = 4096
FULL, SLIDING, RECURRENT = "full_attention", "sliding_attention", "linear_attention"


class Config(BaseModel):
    """The keys that the families read, under transformers' names. A size that a family needs is read by `size`."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    vocab_size: Size
    hidden_size: Size
    num_hidden_layers: Whole = Field(ge=1, le=1024)
    num_attention_heads: Whole = Field(ge=1, le=1024)
    num_key_value_heads: Size | None = None
    head_dim: Size | None = None
    intermediate_size: Size | None = None
    max_position_embeddings: Whole = Field(default=2048, ge=2)
    original_max_position_embeddings: Size | None = None
    rms_norm_eps: Number = Field(default=1e-6, gt=0, le=1)
    hidden_act: str = "silu"
    hidden_activation: str | None = None
    tie_word_embeddings: bool = False
    attention_bias: bool = False
    mlp_bias: bool = False
    layer_types: tuple[str, ...] | None = None
    sliding_window: Whole | None = None
    use_sliding_window: bool = True
    use_bidirectional_attention: bool | str = False
    final_logit_softcapping: Positive | None = None
    # RoPE, as transformers 5 and 4 write it
    rope_parameters: dict[str, Any] | None = None
    rope_scaling: dict[str, Any] | None = None
    rope_theta: Number = 10_000.0
    partial_rotary_factor: Number = 1.0
    # Experts
    num_experts: Count | None = None
    num_local_experts: Count | None = None
    num_experts_per_tok: Size | None = None
    moe_intermediate_size: Size | None = None
    # Every other key, for the families that have their own
    others: dict[str, Any] = {}

    def get(self, key: str, kind: Any, default: object = None) -> Any:
        """A key that must be there, unless it has a default, checked as a field of the type `kind` would be."""
        value = getattr(self, key) if key in Config.model_fields else self.others.get(key)
        if value is None and default is not None:
            return default
        return getattr(build(_one_field(key, kind), {key: value}), key)

    def size(self, key: str, default: int | None = None) -> int:
        """A positive whole number."""
        return int(self.get(key, Size, default))


@cache
def _one_field(key: str, kind: Any) -> type[BaseModel]:
    fields: dict[str, Any] = {key: (kind, ...)}
    return create_model("Key", **fields)


def read_config(values: Mapping[str, object]) -> Config:
    """Check the keys that all families share."""
    shared = {key: value for key, value in values.items() if key in Config.model_fields}
    config = build(Config, shared | {"others": dict(values)})
    if config.use_bidirectional_attention not in (False, "vision"):
        raise Unsupported("its attention is not causal")
    for kind in (FULL, SLIDING):
        if not isinstance((config.rope_parameters or {}).get(kind) or {}, dict):
            raise LoadError(f"the rope_parameters of {kind} must be a JSON object")
    if config.layer_types is not None and len(config.layer_types) < config.num_hidden_layers:
        raise LoadError(f"layer_types has fewer than the model's {config.num_hidden_layers} layers")
    return config


@dataclass(frozen=True)
class LayerBuilder:
    """Makes the parts of layer `index` as Llama has them. A family changes what differs, with `replace`."""

    config: Config
    index: int
    kind: str  # FULL, SLIDING or RECURRENT
    norm_offset: float
    context: int
    rope_scaling: RopeScaling | None

    @property
    def head_dim(self) -> int:
        """The size of an attention head."""
        return self.config.head_dim or self.config.hidden_size // self.config.num_attention_heads

    @property
    def activation(self) -> Activation:
        """That of the feed-forward network."""
        name = self.config.hidden_activation or self.config.hidden_act
        if name not in _ACTIVATIONS:
            raise Unsupported(f"it has no activation {shown(name)}")
        return _ACTIVATIONS[name]

    def name(self, name: str) -> str:
        """The whole name of one of the layer's tensors."""
        return f"model.layers.{self.index}.{name}"

    def parameter(self, name: str, *shape: int) -> Parameter:
        """A small tensor of the layer."""
        return Parameter(self.name(name), shape)

    def linear(self, name: str, inputs: int, outputs: int, bias: bool = False) -> Linear:
        """A projection of the layer."""
        return Linear(self.name(name), inputs, outputs, bias)

    def fused(self, name: str, *linears: Linear, expert: int | None = None, stack: int = 0) -> list[Linear]:
        """The same projections, which a folder may also store end to end in one tensor."""
        total, first, parts = sum(linear.outputs for linear in linears), 0, []
        for linear in linears:
            parts.append(replace(linear, fused=Fused(self.name(name), first, total, expert, stack)))
            first += linear.outputs
        return parts

    def norm(self, name: str | None, width: int | None = None) -> Norm:
        """An RMS norm, of the hidden state unless `width` is given. One without a name has no weight."""
        width = width or self.config.hidden_size
        weight = self.parameter(f"{name}.weight", width) if name else None
        return Norm(weight, width, self.config.rms_norm_eps, self.norm_offset)

    def rope(self, head_dim: int) -> Rope:
        """Sliding layers that have a RoPE of their own keep it unscaled, since their reach does not grow."""
        config, scaling = self.config, self.rope_scaling
        given = config.rope_scaling or config.rope_parameters or {}
        if config.rope_parameters and FULL in config.rope_parameters:
            given = dict(config.rope_parameters.get(self.kind) or {})
            if self.kind == FULL:
                given |= config.rope_scaling or {}
            else:
                scaling = None
        parameters = {"rope_theta": config.rope_theta, "partial_rotary_factor": config.partial_rotary_factor, **given}
        parameters["max_position_embeddings"] = config.max_position_embeddings
        if config.original_max_position_embeddings:
            parameters["original_max_position_embeddings"] = config.original_max_position_embeddings
        rope = read_rope(parameters, head_dim)
        if scaling:
            scaling.check_applies_to(rope.kind)
        return replace(rope, context=self.context, scaling=scaling)

    def attention(
        self, qk_norm: bool = False, qkv_bias: bool = False, head_dim: int | None = None, kv_heads: int | None = None
    ) -> Attention:
        """`self_attn`. It slides in a layer of that kind. With `qkv_bias`, those three have a bias, and o_proj none."""
        config, hidden, heads = self.config, self.config.hidden_size, self.config.num_attention_heads
        head_dim, kv_heads = head_dim or self.head_dim, kv_heads or config.num_key_value_heads or heads
        if heads % kv_heads:
            raise LoadError(f"{heads} attention heads cannot share {kv_heads} key and value heads")
        bias = qkv_bias or config.attention_bias
        return Attention(
            q_proj=self.linear("self_attn.q_proj", hidden, heads * head_dim, bias),
            k_proj=self.linear("self_attn.k_proj", hidden, kv_heads * head_dim, bias),
            v_proj=self.linear("self_attn.v_proj", hidden, kv_heads * head_dim, bias),
            o_proj=self.linear("self_attn.o_proj", heads * head_dim, hidden, config.attention_bias and not qkv_bias),
            heads=heads,
            kv_heads=kv_heads,
            head_dim=head_dim,
            scale=head_dim**-0.5,
            cache_layer=self.index,
            rope=self.rope(head_dim),
            window=config.size("sliding_window") if self.kind == SLIDING else None,
            q_norm=self.norm("self_attn.q_norm", head_dim) if qk_norm else None,
            k_norm=self.norm("self_attn.k_norm", head_dim) if qk_norm else None,
        )

    def dense(
        self,
        name: str = "mlp",
        width: int | None = None,
        parts: tuple[str, ...] = ("gate_proj", "up_proj", "down_proj"),
    ) -> Dense:
        """A gated feed-forward network."""
        hidden, width = self.config.hidden_size, width or self.config.size("intermediate_size")
        gate, up, down = (f"{name}.{part}" for part in parts)
        bias = self.config.mlp_bias
        return Dense(
            self.linear(gate, hidden, width, bias),
            self.linear(up, hidden, width, bias),
            self.linear(down, width, hidden, bias),
            self.activation,
        )

    def moe(
        self,
        router: str = "mlp.gate",
        experts: str = "mlp.experts",
        width: str = "moe_intermediate_size",
        top_k: str = "num_experts_per_tok",
        parts: tuple[str, ...] = ("gate_proj", "up_proj", "down_proj"),
    ) -> MoE:
        """Experts that are stored one by one, or stacked. `width` and `top_k` are keys of the config."""
        count, chosen = self.config.num_local_experts or self.config.size("num_experts"), self.config.size(top_k)
        if not chosen <= count <= _MAX_EXPERTS:
            raise LoadError(f"{top_k} is {chosen}, and the model has {count} experts, of at most {_MAX_EXPERTS}")
        networks, inner = [], self.config.size(width)
        for number in range(count):
            own = self.dense(f"{experts}.{number}", inner, parts)
            gate, up = self.fused(f"{experts}.gate_up_proj", own.gate_proj, own.up_proj, expert=number, stack=count)
            [down] = self.fused(f"{experts}.down_proj", own.down_proj, expert=number, stack=count)
            networks.append(Dense(gate, up, down, own.activation))
        return MoE(self.linear(router, self.config.hidden_size, count), tuple(networks), chosen, renormalise=True)

    def layer(self, mixer: Attention | GatedDelta, ffn: Dense | MoE) -> LayerSpec:
        """A norm before each block."""
        return LayerSpec(mixer, ffn, self.norm("input_layernorm"), self.norm("post_attention_layernorm"))

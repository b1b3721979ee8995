"""A decoder's forward pass, written once, in operations that each executor implements."""

from typing import Generic, NamedTuple, Protocol, TypeVar

from .spec import Activation, Attention, DecoderSpec, Dense, GatedDelta, LayerSpec, Linear, MoE, Norm, Parameter

T = TypeVar("T")  # an executor's own handle for a row of numbers for each token


class Ops(Protocol[T]):
    """An operation may compute its result, or only record how to.

    Where `add_to` is given, the result is added to it and the sum is returned. That may be done in place.
    """

    def norm(self, x: T, norm: Norm, add_to: T | None = None) -> T: ...

    def project(self, x: T, *linears: Linear) -> list[T]:
        """Several projections of one input."""

    def linear(self, x: T, linear: Linear, add_to: T | None = None) -> T: ...

    def gate(self, gate: T, x: T, activation: Activation) -> T:
        """activation(gate) × x."""

    def attention(self, spec: Attention, q: T, k: T | None, v: T | None) -> T:
        """All between the projections: norms, RoPE, storing any keys and values, attending, and the output's gate."""

    def gated_delta(self, spec: GatedDelta, qkv: T, beta: T, decay: T) -> T:
        """The convolution and the recurrence, from the projections' results."""

    def experts(self, spec: MoE, x: T, router_logits: T, add_to: T | None = None) -> T:
        """The chosen experts' results, summed by their shares."""

    def add_share(self, add_to: T, x: T, share_logit: T) -> T:
        """Add sigmoid(share_logit) × x, where the logit is one number for each token."""

    def scale(self, x: T, factor: Parameter) -> T:
        """Multiply by one number. It may be done in place."""

    def columns(self, x: T, first: int, count: int) -> T: ...

    def scored(self, x: T) -> T:
        """Only the rows of the tokens that need logits."""


class Inputs(NamedTuple, Generic[T]):
    """What a run of layers starts from. The last two are for a model with a per-layer embedding."""

    hidden: T
    embeddings: T | None = None
    per_layer_embeddings: T | None = None


def run_layers(ops: Ops[T], spec: DecoderSpec, layers: range, inputs: Inputs[T]) -> T:
    """The hidden states after some layers. After the model's last, they are normalised, and only the scored ones."""
    hidden, per_layer = inputs.hidden, None
    if spec.per_layer_embedding and inputs.embeddings is not None:
        projected = ops.linear(inputs.embeddings, spec.per_layer_embedding.projection)
        per_layer = ops.norm(projected, spec.per_layer_embedding.norm, add_to=inputs.per_layer_embeddings)
    for index in layers:
        layer, is_last = spec.layers[index], index == len(spec.layers) - 1
        hidden = _mixer_block(ops, layer, hidden)
        if is_last:  # no other token depends on what follows
            hidden = ops.scored(hidden)
        hidden = _ffn_block(ops, layer, hidden)
        if (block := layer.per_layer_input) and per_layer is not None:
            own = ops.columns(per_layer, index * block.gate_proj.outputs, block.gate_proj.outputs)
            gated = ops.gate(ops.linear(hidden, block.gate_proj), ops.scored(own) if is_last else own, block.activation)
            hidden = ops.norm(ops.linear(gated, block.down_proj), block.output_norm, add_to=hidden)
        if layer.output_scale:
            hidden = ops.scale(hidden, layer.output_scale)
        if is_last:
            hidden = ops.norm(hidden, spec.final_norm)
    return hidden


def _mixer_block(ops: Ops[T], layer: LayerSpec, hidden: T) -> T:
    x, mixer = ops.norm(hidden, layer.mixer_norm) if layer.mixer_norm else hidden, layer.mixer
    if isinstance(mixer, Attention):
        q, *kv = ops.project(x, *filter(None, (mixer.q_proj, mixer.k_proj, mixer.v_proj)))
        k, v = (kv[0], kv[-1]) if kv else (None, None)
        mixed, out_proj = ops.attention(mixer, q, k, v), mixer.o_proj
    else:
        qkv, gate, beta, decay = ops.project(x, mixer.qkv_proj, mixer.gate_proj, mixer.beta_proj, mixer.decay_proj)
        read = ops.norm(ops.gated_delta(mixer, qkv, beta, decay), mixer.norm)
        mixed, out_proj = ops.gate(gate, read, "silu"), mixer.out_proj
    if layer.mixer_output_norm:
        return ops.norm(ops.linear(mixed, out_proj), layer.mixer_output_norm, add_to=hidden)
    return ops.linear(mixed, out_proj, add_to=hidden)


def _ffn_block(ops: Ops[T], layer: LayerSpec, hidden: T) -> T:
    x = ops.norm(hidden, layer.ffn_norm) if layer.ffn_norm else hidden
    if layer.ffn_output_norm is None:
        return _ffn(ops, layer.ffn, x, add_to=hidden)
    result = _ffn(ops, layer.ffn, x)
    if beside := layer.parallel_moe:
        logits = ops.linear(ops.norm(hidden, beside.router_norm), beside.moe.router)
        mixture = ops.experts(beside.moe, ops.norm(hidden, beside.input_norm), logits)
        result = ops.norm(mixture, beside.output_norm, add_to=ops.norm(result, beside.dense_output_norm))
    return ops.norm(result, layer.ffn_output_norm, add_to=hidden)


def _ffn(ops: Ops[T], ffn: Dense | MoE, x: T, add_to: T | None = None) -> T:
    if isinstance(ffn, Dense):
        gate, up = ops.project(x, ffn.gate_proj, ffn.up_proj)
        return ops.linear(ops.gate(gate, up, ffn.activation), ffn.down_proj, add_to)
    if ffn.shared_expert is None or ffn.shared_expert_gate is None:
        return ops.experts(ffn, x, ops.linear(x, ffn.router), add_to)
    logits, share_logit = ops.project(x, ffn.router, ffn.shared_expert_gate)
    shared = _ffn(ops, ffn.shared_expert, x)
    return ops.add_share(ops.experts(ffn, x, logits, add_to), shared, share_logit)

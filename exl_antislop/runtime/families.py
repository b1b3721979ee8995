"""The one list of the families that the runtime knows: how each turns its config.json into a `DecoderSpec`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from ..errors import InvalidRequest, LoadError, shown
from .config import FULL, RECURRENT, SLIDING, Config, Count, LayerBuilder, Positive, Size, read_config
from .errors import Unsupported
from .rope import RopeScaling
from .spec import (
    Attention,
    DecoderSpec,
    Dense,
    Embedding,
    GatedDelta,
    LayerSpec,
    Linear,
    MoE,
    Norm,
    ParallelMoE,
    Parameter,
    PerLayerEmbedding,
    PerLayerInput,
    parts,
)

LayerKind = Callable[[Config, int], str]
_LARGEST_HEAD = 1024


def _never_slides(config: Config, index: int) -> str:
    return FULL


def _always_slides(config: Config, index: int) -> str:
    return SLIDING if config.use_sliding_window and config.sliding_window is not None else FULL


def _listed_or(rule: LayerKind) -> LayerKind:
    """The config's `layer_types`, or the rule by which transformers fills them in."""
    return lambda config, index: config.layer_types[index] if config.layer_types else rule(config, index)


def _full_every(key: str, usual: int, others: str = SLIDING) -> LayerKind:
    return _listed_or(lambda config, index: others if (index + 1) % config.size(key, usual) else FULL)


@dataclass(frozen=True)
class Family:
    """What sets a kind of model apart from Llama."""

    layer: Callable[[LayerBuilder], LayerSpec]
    layer_kind: LayerKind = _never_slides  # FULL, SLIDING or RECURRENT, for each layer
    defaults: Mapping[str, object] = field(default_factory=dict)  # transformers' values for the keys that are left out
    norm_offset: float = 0.0  # what is added to each norm's weight
    rewrite_config: Callable[[Config], Config] = lambda config: config
    finish: Callable[[DecoderSpec, Config], DecoderSpec] = lambda spec, _: spec  # for what lies outside the layers


def _llama(build: LayerBuilder) -> LayerSpec:
    return build.layer(build.attention(), build.dense())


def _mixtral(build: LayerBuilder) -> LayerSpec:
    moe = build.moe("block_sparse_moe.gate", "block_sparse_moe.experts", "intermediate_size", parts=("w1", "w3", "w2"))
    return build.layer(build.attention(), moe)


def _phi3(build: LayerBuilder) -> LayerSpec:
    attention, dense = build.attention(), build.dense()
    q, k, v = build.fused("self_attn.qkv_proj", *list(parts(attention, Linear))[:3])
    gate, up = build.fused("mlp.gate_up_proj", dense.gate_proj, dense.up_proj)
    return build.layer(replace(attention, q_proj=q, k_proj=k, v_proj=v), replace(dense, gate_proj=gate, up_proj=up))


def _phi3_config(config: Config) -> Config:
    """Phi-3's first configs call LongRoPE "yarn"."""
    if config.rope_scaling and "long_factor" in config.rope_scaling:
        return config.model_copy(update={"rope_scaling": config.rope_scaling | {"rope_type": "longrope"}})
    return config


def _smollm3_rotates(config: Config, index: int) -> bool:
    if listed := config.get("no_rope_layers", tuple[bool, ...], ())[index : index + 1]:
        return bool(listed[0])  # despite the name, 1 is a layer with RoPE
    return bool((index + 1) % config.size("no_rope_layer_interval", 4))


def _smollm3_kind(config: Config, index: int) -> str:
    return FULL if _smollm3_rotates(config, index) else _always_slides(config, index)


def _smollm3(build: LayerBuilder) -> LayerSpec:
    attention = build.attention()
    rope = attention.rope if _smollm3_rotates(build.config, build.index) else None
    return build.layer(replace(attention, rope=rope), build.dense())


def _seed_oss(build: LayerBuilder) -> LayerSpec:
    attention = build.attention()
    o_proj = replace(attention.o_proj, bias=build.config.get("attention_out_bias", bool, False))
    return build.layer(replace(attention, o_proj=o_proj), build.dense())


def _exaone4_kind(config: Config, index: int) -> str:
    return FULL if config.sliding_window is None else _full_every("sliding_window_pattern", 4)(config, index)


def _exaone4(build: LayerBuilder) -> LayerSpec:
    """Norms come only after the blocks. In a model with a window, only the sliding layers have RoPE."""
    attention = build.attention(qk_norm=True)
    rotates = build.kind == SLIDING or build.config.sliding_window is None
    return LayerSpec(
        attention if rotates else replace(attention, rope=None),
        build.dense(),
        mixer_norm=None,
        ffn_norm=None,
        mixer_output_norm=build.norm("post_attention_layernorm"),
        ffn_output_norm=build.norm("post_feedforward_layernorm"),
    )


# Qwen


def _qwen_kind(config: Config, index: int) -> str:
    return _always_slides(config, index) if index >= config.get("max_window_layers", Count, 28) else FULL


def _qwen2(build: LayerBuilder) -> LayerSpec:
    return build.layer(build.attention(qkv_bias=True), build.dense())


def _qwen3(build: LayerBuilder) -> LayerSpec:
    return build.layer(build.attention(qk_norm=True), build.dense())


def _qwen3_moe(build: LayerBuilder) -> LayerSpec:
    config, index = build.config, build.index
    if index in config.get("mlp_only_layers", tuple[int, ...], ()) or (index + 1) % config.size(
        "decoder_sparse_step", 1
    ):
        return _qwen3(build)
    moe = replace(build.moe(), renormalise=config.get("norm_topk_prob", bool, False))
    return build.layer(build.attention(qk_norm=True), moe)


def _qwen3_5_mixer(build: LayerBuilder) -> Attention | GatedDelta:
    if build.kind != RECURRENT:
        attention = build.attention(qk_norm=True)
        q_proj = replace(attention.q_proj, outputs=2 * attention.q_proj.outputs)
        return replace(attention, q_proj=q_proj, output_gate=True)
    config, hidden = build.config, build.config.hidden_size
    key_heads, value_heads = config.size("linear_num_key_heads"), config.size("linear_num_value_heads")
    key_dim, value_dim = config.size("linear_key_head_dim"), config.size("linear_value_head_dim")
    if value_heads % key_heads:
        raise LoadError(f"{value_heads} linear value heads cannot share {key_heads} linear key heads")
    channels = 2 * key_heads * key_dim + value_heads * value_dim
    taps = config.get("linear_conv_kernel_dim", Literal[1, 2, 3, 4, 5, 6, 7, 8], 4)
    return GatedDelta(
        qkv_proj=build.linear("linear_attn.in_proj_qkv", hidden, channels),
        gate_proj=build.linear("linear_attn.in_proj_z", hidden, value_heads * value_dim),
        beta_proj=build.linear("linear_attn.in_proj_b", hidden, value_heads),
        decay_proj=build.linear("linear_attn.in_proj_a", hidden, value_heads),
        out_proj=build.linear("linear_attn.out_proj", value_heads * value_dim, hidden),
        conv=build.parameter("linear_attn.conv1d.weight", channels, 1, taps),
        log_decay_rate=build.parameter("linear_attn.A_log", value_heads),
        decay_bias=build.parameter("linear_attn.dt_bias", value_heads),
        norm=replace(build.norm("linear_attn.norm", value_dim), offset=0.0),
        key_heads=key_heads,
        value_heads=value_heads,
        key_dim=key_dim,
        value_dim=value_dim,
        cache_layer=build.index,
    )


def _qwen3_5(build: LayerBuilder) -> LayerSpec:
    return build.layer(_qwen3_5_mixer(build), build.dense())


def _qwen3_5_moe(build: LayerBuilder) -> LayerSpec:
    shared = build.dense("mlp.shared_expert", build.config.size("shared_expert_intermediate_size"))
    gate = build.linear("mlp.shared_expert_gate", build.config.hidden_size, 1)
    return build.layer(_qwen3_5_mixer(build), replace(build.moe(), shared_expert=shared, shared_expert_gate=gate))


# Gemma


def _scale_embedding(spec: DecoderSpec, config: Config) -> DecoderSpec:
    embedding = replace(spec.embedding, scale=config.hidden_size**0.5)
    return replace(spec, embedding=embedding, logit_softcap=config.final_logit_softcapping)


def _between_norms(build: LayerBuilder, attention: Attention, ffn: Dense | MoE) -> LayerSpec:
    return LayerSpec(
        attention,
        ffn,
        mixer_norm=build.norm("input_layernorm"),
        mixer_output_norm=build.norm("post_attention_layernorm"),
        ffn_norm=build.norm("pre_feedforward_layernorm"),
        ffn_output_norm=build.norm("post_feedforward_layernorm"),
    )


def _gemma2(build: LayerBuilder) -> LayerSpec:
    scale = build.config.get("query_pre_attn_scalar", Positive, 256) ** -0.5
    softcap = build.config.get("attn_logit_softcapping", Positive, 0.0) or None
    return _between_norms(build, replace(build.attention(), scale=scale, softcap=softcap), build.dense())


def _gemma3(build: LayerBuilder) -> LayerSpec:
    scale = build.config.get("query_pre_attn_scalar", Positive, 256) ** -0.5
    return _between_norms(build, replace(build.attention(qk_norm=True), scale=scale), build.dense())


def _gemma3_config(config: Config) -> Config:
    """transformers 4 has the two RoPEs' bases under keys of their own."""
    bases = {FULL: config.rope_theta, SLIDING: config.get("rope_local_base_freq", Positive, 1e4)}
    given = config.rope_parameters or {}
    ropes = {kind: {"rope_theta": base, **(given.get(kind) or {})} for kind, base in bases.items()}
    return config.model_copy(update={"rope_parameters": ropes})


def _gemma4_kind(config: Config, index: int) -> str:
    return FULL if index == config.num_hidden_layers - 1 else _full_every("sliding_window_pattern", 6)(config, index)


def _gemma4_first_sharing_layer(config: Config) -> int:
    return config.num_hidden_layers - int(config.get("num_kv_shared_layers", Count, 0))


def _gemma4_attention(build: LayerBuilder) -> Attention:
    config = build.config
    keys_are_values = build.kind == FULL and config.get("attention_k_eq_v", bool, False)
    own = {}
    if "per_layer_config" in config.others:
        own = config.get("per_layer_config", dict[int, dict[str, Size]], {}).get(build.index, {})
    elif build.kind == FULL:
        own["head_dim"] = config.size("global_head_dim", 512)
        if keys_are_values:
            own["num_key_value_heads"] = config.size("num_global_key_value_heads", config.num_key_value_heads)
    if unknown := own.keys() - {"head_dim", "num_key_value_heads"}:
        raise Unsupported(f"its layers differ in {min(unknown)}")
    attention = build.attention(qk_norm=True, head_dim=own.get("head_dim"), kv_heads=own.get("num_key_value_heads"))
    attention = replace(attention, scale=1.0)
    storing = range(_gemma4_first_sharing_layer(config))
    if build.index in storing:
        v_proj = None if keys_are_values else attention.v_proj
        return replace(attention, v_proj=v_proj, v_norm=build.norm(None, attention.head_dim))
    sources = [index for index in storing if _gemma4_kind(config, index) == build.kind]
    if not sources:
        raise LoadError(f"num_kv_shared_layers leaves layer {build.index} with no keys to share")
    return replace(attention, k_proj=None, v_proj=None, k_norm=None, cache_layer=sources[-1])


def _gemma4(build: LayerBuilder) -> LayerSpec:
    config, hidden = build.config, build.config.hidden_size
    attention = _gemma4_attention(build)
    is_double = attention.k_proj is None and config.get("use_double_wide_mlp", bool, False)
    layer = _between_norms(build, attention, build.dense(width=config.size("intermediate_size") * (1 + is_double)))
    if config.get("enable_moe_block", bool, False):
        moe = build.moe("router.proj", "experts", top_k="top_k_experts")
        beside = ParallelMoE(
            replace(moe, expert_scales=build.parameter("router.per_expert_scale", len(moe.experts))),
            router_norm=Norm(build.parameter("router.scale", hidden), hidden, config.rms_norm_eps, scale=hidden**-0.5),
            input_norm=build.norm("pre_feedforward_layernorm_2"),
            output_norm=build.norm("post_feedforward_layernorm_2"),
            dense_output_norm=build.norm("post_feedforward_layernorm_1"),
        )
        layer = replace(layer, parallel_moe=beside)
    if width := config.get("hidden_size_per_layer_input", Count, 0):
        gate, down = (
            build.linear("per_layer_input_gate", hidden, width),
            build.linear("per_layer_projection", width, hidden),
        )
        third = PerLayerInput(gate, down, build.norm("post_per_layer_input_norm"), build.activation)
        layer = replace(layer, per_layer_input=third)
    return replace(layer, output_scale=build.parameter("layer_scalar", 1))


def _finish_gemma4(spec: DecoderSpec, config: Config) -> DecoderSpec:
    sharing = range(_gemma4_first_sharing_layer(config), config.num_hidden_layers)
    unused = tuple(f"model.layers.{index}.self_attn.{part}_" for index in sharing for part in "kv")
    spec = replace(_scale_embedding(spec, config), unused_tensors=unused)
    width, hidden = config.get("hidden_size_per_layer_input", Count, 0), config.hidden_size
    if not width:
        return spec
    tokens, total, half = config.size("vocab_size_per_layer_input", 2**18), width * config.num_hidden_layers, 0.5**0.5
    if tokens < config.vocab_size:
        raise Unsupported("some of its tokens have no per-layer embedding")
    # The projection is divided by √hidden before its norm, which is the same as a norm with a larger epsilon.
    norm = Norm(Parameter("model.per_layer_projection_norm.weight", (width,)), width, config.rms_norm_eps * hidden)
    table = Embedding("model.embed_tokens_per_layer", tokens, total, scale=width**0.5 * half)
    projection = Linear("model.per_layer_model_projection", hidden, total)
    return replace(spec, per_layer_embedding=PerLayerEmbedding(table, projection, replace(norm, scale=half)))


def _defaults(context: int, kv_heads: int | None = None, **others: object) -> dict[str, object]:
    return {"max_position_embeddings": context, "num_key_value_heads": kv_heads, **others}


_MINISTRAL_ROPE = {"rope_type": "yarn", "rope_theta": 1e6, "factor": 16, "original_max_position_embeddings": 16_384}
_MINISTRAL_ROPE |= {"mscale": 1, "mscale_all_dim": 1, "llama_4_scaling_beta": 0.1}
_GEMMA4_ROPES = {SLIDING: {}, FULL: {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}}
_QWEN = {"use_sliding_window": False, "sliding_window": 4096}
_QWEN3_5 = {"head_dim": 256, "partial_rotary_factor": 0.25}
_QWEN3_5_KIND = _full_every("full_attention_interval", 4, RECURRENT)
_GEMMA = {"head_dim": 256, "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": True}

# By the text model's `model_type`.
FAMILIES = {
    "llama": Family(_llama),
    "mistral": Family(_llama, _listed_or(_always_slides), _defaults(131_072, 8, sliding_window=4096)),
    "ministral3": Family(
        _llama, _always_slides, _defaults(262_144, 8, head_dim=128, rms_norm_eps=1e-5, rope_parameters=_MINISTRAL_ROPE)
    ),
    "mixtral": Family(_mixtral, _always_slides, _defaults(131_072, 8, rms_norm_eps=1e-5, rope_theta=1e6)),
    "phi3": Family(_phi3, _always_slides, _defaults(4096, rms_norm_eps=1e-5), rewrite_config=_phi3_config),
    "smollm3": Family(
        _smollm3,
        _listed_or(_smollm3_kind),
        _defaults(32_768, 4, use_sliding_window=False, rope_theta=2e6, tie_word_embeddings=True),
    ),
    "seed_oss": Family(_seed_oss, defaults=_defaults(524_288, 8, head_dim=128, attention_bias=True)),
    "exaone4": Family(_exaone4, _listed_or(_exaone4_kind), _defaults(2048, 32, sliding_window=4096, rms_norm_eps=1e-5)),
    "qwen2": Family(_qwen2, _listed_or(_qwen_kind), _defaults(32_768, 32) | _QWEN),
    "qwen3": Family(_qwen3, _listed_or(_qwen_kind), _defaults(32_768, 32, head_dim=128) | _QWEN),
    "qwen3_moe": Family(_qwen3_moe, _always_slides, _defaults(32_768, 4) | _QWEN),
    "qwen3_5_text": Family(_qwen3_5, _QWEN3_5_KIND, _defaults(32_768, 4) | _QWEN3_5, norm_offset=1),
    "qwen3_5_moe_text": Family(_qwen3_5_moe, _QWEN3_5_KIND, _defaults(32_768, 2) | _QWEN3_5, norm_offset=1),
    "gemma": Family(_llama, defaults=_defaults(8192, 16) | _GEMMA, norm_offset=1, finish=_scale_embedding),
    "gemma2": Family(
        _gemma2,
        _full_every("sliding_window_pattern", 2),
        _defaults(8192, 4, sliding_window=4096, attn_logit_softcapping=50, final_logit_softcapping=30) | _GEMMA,
        norm_offset=1,
        finish=_scale_embedding,
    ),
    "gemma3_text": Family(
        _gemma3,
        _full_every("sliding_window_pattern", 6),
        _defaults(131_072, 4, vocab_size=262_208, num_attention_heads=8, sliding_window=4096, rope_theta=1e6) | _GEMMA,
        norm_offset=1,
        rewrite_config=_gemma3_config,
        finish=_scale_embedding,
    ),
    "gemma4_text": Family(
        _gemma4,
        _gemma4_kind,
        _defaults(131_072, 4, sliding_window=512, rope_parameters=_GEMMA4_ROPES, hidden_size_per_layer_input=256)
        | _GEMMA,
        finish=_finish_gemma4,
    ),
}
# Models with a vision tower, and the type of their text model where `text_config` names none.
_TEXT_MODELS = {
    "gemma3": "gemma3_text",
    "gemma4": "gemma4_text",
    "mistral3": "mistral",
    "qwen3_5": "qwen3_5_text",
    "qwen3_5_moe": "qwen3_5_moe_text",
}


def read_spec(stored: Mapping[str, Any], context: int = 0, rope_scaling: RopeScaling | None = None) -> DecoderSpec:
    """The model that a config.json describes, set up for a cache of `context` tokens.

    Raises Unsupported if the runtime cannot run it, and another LoadError if nothing could.
    """
    values = _text_config(stored)
    family = FAMILIES.get(str(values.get("model_type")))
    if family is None:
        raise Unsupported(f"it does not know the model type {shown(values.get('model_type'))}")
    try:
        config = family.rewrite_config(read_config({**family.defaults, **values}))
        spec = family.finish(_decoder(family, config, context, rope_scaling), config)
    except InvalidRequest as error:
        raise LoadError(f"in config.json, {error}") from None
    _check_sizes_suit_kernels(spec)
    return spec


def _check_sizes_suit_kernels(spec: DecoderSpec) -> None:
    sizes = [
        spec.embedding.width,
        *(block.gate_proj.outputs for block in (layer.per_layer_input for layer in spec.layers) if block),
    ]
    for mixer in (layer.mixer for layer in spec.layers):
        if isinstance(mixer, GatedDelta):
            sizes += [mixer.key_dim, mixer.value_dim]
        if (mixer.key_dim if isinstance(mixer, GatedDelta) else mixer.head_dim) > _LARGEST_HEAD:
            raise Unsupported(f"it takes heads of at most {_LARGEST_HEAD} numbers")
    if odd := [size for size in sizes if size % 32]:
        raise Unsupported(f"it needs widths that are multiples of 32, and this model has {odd[0]}")


def _text_config(stored: Mapping[str, Any]) -> dict[str, Any]:
    text_type, text = _TEXT_MODELS.get(str(stored.get("model_type"))), stored.get("text_config")
    if text_type is None or not isinstance(text, dict):
        return dict(stored)
    is_tied = stored.get("tie_word_embeddings", stored["model_type"] == "mistral3")
    return {"model_type": text_type, **text, **({"tie_word_embeddings": True} if is_tied else {})}


def _decoder(family: Family, config: Config, context: int, rope_scaling: RopeScaling | None) -> DecoderSpec:
    layers = []
    for index in range(config.num_hidden_layers):
        kind = family.layer_kind(config, index)
        layer = family.layer(LayerBuilder(config, index, kind, family.norm_offset, context, rope_scaling))
        if kind not in (FULL, SLIDING) and not isinstance(layer.mixer, GatedDelta):
            raise Unsupported(f"it has no layer of the type {shown(kind)}")
        layers.append(layer)
    hidden = config.hidden_size
    drafting_layers = range(len(layers), len(layers) + config.get("num_nextn_predict_layers", Count, 0))
    return DecoderSpec(
        embedding=Embedding("model.embed_tokens", config.vocab_size, hidden),
        layers=tuple(layers),
        final_norm=Norm(Parameter("model.norm.weight", (hidden,)), hidden, config.rms_norm_eps, family.norm_offset),
        head=Linear("lm_head", hidden, config.vocab_size),
        tied_head=config.tie_word_embeddings,
        trained_context=config.max_position_embeddings,
        unused_tensors=tuple(f"model.layers.{index}." for index in drafting_layers[:8]),
    )

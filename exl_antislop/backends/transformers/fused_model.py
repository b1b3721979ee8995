"""Reads from a transformers model with packed layers what the fused pass needs to know of it."""

import inspect
from dataclasses import dataclass
from typing import cast, get_args

import numpy as np
import torch
from transformers import PreTrainedModel

from ...weights.cpu.attention import Heads
from ...weights.cpu.memory import Floats
from ...weights.cpu.packed_matrix import PackedMatrix
from ...weights.cpu.pointwise import LANES, Activation
from ...weights.layers import HalfLinear, JoinedLinear, PackedLinear
from .limits import has_fixed_rope

# Each of these is tested against the stock model.
ARCHITECTURES = ("llama", "mistral", "qwen2", "qwen3", "gemma2", "gemma3_text", "phi3")
_GEMMA = ("gemma2", "gemma3_text")
_ONE_WINDOW_FOR_ALL_LAYERS = ("mistral", "phi3")


@dataclass(frozen=True)
class Block:
    """Half of a layer: a norm, products that run side by side, and a last product that is added to the residual."""

    norm: Floats
    first: list[PackedMatrix]  # query, key and value, or gate and up. A fused layer is one matrix for them all.
    last: PackedMatrix
    norm_after: Floats | None


@dataclass(frozen=True)
class Layer:
    """One decoder layer."""

    attention: Block
    mlp: Block
    head_norms: Floats  # the query's weights and then the key's
    rotations: Floats  # for each position, the cosines and then the sines
    window: int


@dataclass(frozen=True)
class FusedModel:
    """A dense decoder."""

    embedding: torch.Tensor
    embedding_scale: float
    layers: list[Layer]
    final_norm: Floats
    head: PackedLinear | HalfLinear
    heads: Heads
    activation: Activation
    norm_epsilon: float
    logit_softcap: float | None


def can_fuse(model: PreTrainedModel, max_seq_len: int) -> bool:
    """Whether the kernels cover all that this model does."""
    config = model.config
    if config.model_type not in ARCHITECTURES or getattr(config, "use_bidirectional_attention", False):
        return False
    head = model.get_submodule("lm_head")
    if not (isinstance(head, PackedLinear) or (isinstance(head, HalfLinear) and head.has_kernel)):
        return False
    projections = [module for name, module in model.named_modules() if name.endswith("_proj")]
    return (
        all(map(_is_packed_without_padding, projections))
        and _head_size(model) % 8 == 0
        and _activation(model) in get_args(Activation)
        and has_fixed_rope(config, max_seq_len)
    )


@torch.inference_mode()
def describe(model: PreTrainedModel, max_seq_len: int) -> FusedModel:
    """For a model that `can_fuse`."""
    config = model.config
    is_gemma = config.model_type in _GEMMA
    kinds = getattr(config, "layer_types", None) or ["full_attention"] * config.num_hidden_layers
    rotations = {kind: _rotations(model, kind, max_seq_len) for kind in set(kinds)}
    layers = []
    for index, kind in enumerate(kinds):
        module = model.get_submodule(f"model.layers.{index}")
        layers.append(_layer(module, is_gemma, rotations[kind], _window(model, module) or max_seq_len))

    attention = model.get_submodule("model.layers.0.self_attn")
    heads = Heads(
        queries=config.num_attention_heads,
        kv=config.num_key_value_heads,
        size=_head_size(model),
        rotated=layers[0].rotations.shape[1],
        scaling=cast(float, attention.scaling),
        # Gemma 3's config has the key too, but its model ignores it.
        softcap=config.attn_logit_softcapping if config.model_type == "gemma2" else None,
        norm_epsilon=config.rms_norm_eps if hasattr(attention, "q_norm") else None,
    )
    return FusedModel(
        embedding=model.get_parameter("model.embed_tokens.weight"),
        embedding_scale=config.hidden_size**0.5 if is_gemma else 1.0,
        layers=layers,
        final_norm=_norm(model, "model.norm", is_gemma),
        head=model.get_submodule("lm_head"),
        heads=heads,
        activation=cast(Activation, _activation(model)),
        norm_epsilon=config.rms_norm_eps,
        logit_softcap=config.final_logit_softcapping if is_gemma else None,
    )


def _layer(module: torch.nn.Module, is_gemma: bool, rotations: Floats, window: int) -> Layer:
    def norm(name: str) -> Floats:
        return _norm(module, name, is_gemma)

    attention, mlp = module.get_submodule("self_attn"), module.get_submodule("mlp")
    qkv = _matrices(attention, "qkv_proj", "q_proj", "k_proj", "v_proj")
    gate_and_up = _matrices(mlp, "gate_up_proj", "gate_proj", "up_proj")
    [output], [down] = _matrices(attention, "o_proj"), _matrices(mlp, "down_proj")
    if is_gemma:
        first = Block(norm("input_layernorm"), qkv, output, norm("post_attention_layernorm"))
        second = Block(norm("pre_feedforward_layernorm"), gate_and_up, down, norm("post_feedforward_layernorm"))
    else:
        first = Block(norm("input_layernorm"), qkv, output, None)
        second = Block(norm("post_attention_layernorm"), gate_and_up, down, None)

    head_norms = np.empty(0, np.float32)
    if hasattr(attention, "q_norm"):
        head_norms = np.concatenate((norm("self_attn.q_norm"), norm("self_attn.k_norm")))
    return Layer(first, second, head_norms, rotations, window)


def _matrices(parent: torch.nn.Module, *names: str) -> list[PackedMatrix]:
    """The matrices of those of these layers that `parent` has."""
    layers = [parent.get_submodule(name) for name in names if hasattr(parent, name)]
    return [part.matrix for layer in layers for part in _packed_parts(layer)]


def _packed_parts(layer: torch.nn.Module) -> tuple[PackedLinear, ...]:
    if isinstance(layer, JoinedLinear):
        return tuple(part for part in layer.parts if isinstance(part, PackedLinear))
    return (layer,) if isinstance(layer, PackedLinear) else ()


def _is_packed_without_padding(layer: torch.nn.Module) -> bool:
    parts = _packed_parts(layer)
    return bool(parts) and all(part.in_features % LANES == 0 and part.out_features % LANES == 0 for part in parts)


def _norm(parent: torch.nn.Module, name: str, is_gemma: bool) -> Floats:
    weights: Floats = parent.get_parameter(f"{name}.weight").numpy()
    return weights + 1 if is_gemma else weights


def _rotations(model: PreTrainedModel, layer_type: str, max_seq_len: int) -> Floats:
    """The model's own rotary embedding, worked out for every position."""
    decoder = model.get_submodule("model")
    rotary = decoder.rotary_emb
    if layer_type == "sliding_attention":
        rotary = getattr(decoder, "rotary_emb_local", rotary)  # Gemma 3 in transformers 4
    arguments = [torch.empty(0), torch.arange(max_seq_len)[None]]
    takes_type = "layer_type" in inspect.signature(rotary.forward).parameters and model.config.model_type in _GEMMA
    cosines, sines = rotary(*arguments, layer_type=layer_type) if takes_type else rotary(*arguments)
    half = cosines.shape[-1] // 2  # each angle is there twice
    table: Floats = torch.cat((cosines[0, :, :half], sines[0, :, :half]), -1).numpy()
    return table


def _window(model: PreTrainedModel, layer: torch.nn.Module) -> int | None:
    if model.config.model_type in _ONE_WINDOW_FOR_ALL_LAYERS:
        return getattr(model.config, "sliding_window", None)
    return getattr(layer.self_attn, "sliding_window", None)


def _head_size(model: PreTrainedModel) -> int:
    return int(model.get_submodule("model.layers.0.self_attn").head_dim)


def _activation(model: PreTrainedModel) -> str:
    return str(model.config.hidden_activation if model.config.model_type in _GEMMA else model.config.hidden_act)

"""Fills the RoPE tables that ExLlamaV2's kernels read with the runtime's values.

ExLlamaV2 ignores the `rope_parameters` that transformers 5 writes, and its YaRN and LongRoPE change with the size of
the cache.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ...errors import LoadError
from ...runtime.rope import Rope, RopeScaling, read_rope
from . import upstream

_ROTATES_NEIGHBOURS, _ROTATES_HALVES = 1, 2  # ExLlamaV2's RopeStyle


def read_ropes(settings: dict[str, Any]) -> list[Rope]:
    """A model's RoPE, in the form of transformers 4 or 5. Gemma 3 has a second one, for its sliding layers."""
    parameters = settings.get("rope_parameters")
    if parameters and "full_attention" in parameters:
        described = [parameters["full_attention"], parameters["sliding_attention"]]
    elif parameters:
        described = [parameters]
    else:
        described = [{"rope_theta": settings.get("rope_theta", 10_000), **(settings.get("rope_scaling") or {})}]
        if "rope_local_base_freq" in settings:
            described.append({"rope_theta": settings["rope_local_base_freq"]})
    return [_read_rope(parameters, settings) for parameters in described]


def _read_rope(parameters: dict[str, Any], settings: dict[str, Any]) -> Rope:
    given = {"partial_rotary_factor": settings.get("partial_rotary_factor"), **parameters}
    given["max_position_embeddings"] = settings.get("max_position_embeddings", 2048)
    if original := settings.get("original_max_position_embeddings"):  # Phi-3 keeps it here
        given["original_max_position_embeddings"] = original
    width, heads = (
        settings.get(key) or settings[of_gpt2]
        for key, of_gpt2 in (("hidden_size", "n_embd"), ("num_attention_heads", "n_head"))
    )
    rope = read_rope(given, settings.get("head_dim") or width // heads)
    if rope.kind == "proportional":
        raise LoadError(f"it has no RoPE of the type {rope.kind!r}")
    if rope.parameters.llama_4_scaling_beta:
        raise LoadError("it does not scale queries by their position, as llama_4_scaling_beta asks")
    return rope


def stretched_context(rope: Rope, context: int) -> int:
    """The context that scaling reaches. Some folders state the one before scaling, and some the one after."""
    factor = rope.parameters.factor or 1
    if rope.kind == "linear":
        return int(context * factor)
    if rope.kind == "yarn":
        return max(context, int(rope.parameters.original_max_position_embeddings * factor))
    return context


def scale_ropes(ropes: list[Rope], scaling: RopeScaling, config: upstream.Config) -> list[Rope]:
    """Apply --rope-scale and --rope-alpha. A RoPE that only sliding layers use stays."""
    own, *of_sliding_layers = ropes
    rotates = config.arch.lm.rope_style in (_ROTATES_NEIGHBOURS, _ROTATES_HALVES)
    scaling.check_applies_to(own.kind if rotates else None)
    return [replace(own, scaling=scaling), *of_sliding_layers]


@torch.inference_mode()
def fill_rope_tables(model: upstream.Model, ropes: list[Rope]) -> None:
    """Overwrite a loaded model's tables. It is done in place, since CUDA graphs may hold their addresses."""
    style = model.config.arch.lm.rope_style
    if style not in (_ROTATES_NEIGHBOURS, _ROTATES_HALVES):
        return
    for gpu in {layer.device_idx for layer in upstream.attention_layers(model)}:
        context = model.get_device_context(gpu, scratch=False)
        torch.cuda.synchronize(gpu)  # ExLlamaV2 works on streams of its own
        for rope, cos, sin in zip(ropes, context.cos, context.sin, strict=True):
            length, width = cos.shape[-2:]
            if width != rope.width:
                fraction = rope.parameters.partial_rotary_factor
                raise LoadError(f"it must be loaded with config.partial_rotary_factor = {fraction}")
            rotations = replace(rope, context=length).table(np.arange(length))[:, :width]
            for table, pairs in zip((cos, sin), np.hsplit(rotations, 2), strict=True):
                table.copy_(torch.from_numpy(pairs.repeat(2, 1) if style == _ROTATES_NEIGHBOURS else np.tile(pairs, 2)))
        torch.cuda.synchronize(gpu)

"""Rotary position embeddings (RoPE).

ExLlamaV2 ignores the `rope_parameters` that transformers 5 writes, and its YaRN and LongRoPE change with the size of
the cache. So the tables that its kernels read are filled with transformers' values.
"""

from dataclasses import dataclass, replace
from typing import Any

import torch

from ...errors import LoadError
from ...runtime.rope import RopeScaling
from . import upstream

_SCALED_KINDS = ("linear", "llama3", "yarn", "longrope")
_SAME_AS = {
    "su": "longrope",
    "dynamic": "default",  # it scales only beyond the trained context
    "mrope": "default",  # it differs only for images
}
_NOT_SCALING = ("type", "rope_type", "rope_theta", "partial_rotary_factor")
_ROTATES_NEIGHBOURS, _ROTATES_HALVES = 1, 2  # ExLlamaV2's RopeStyle


@dataclass(frozen=True)
class Rope:
    """`fraction` is how much of each head is rotated. `scaling` holds the parameters of a scaled `kind`."""

    kind: str
    theta: float
    fraction: float
    max_positions: int
    scaling: dict[str, Any]

    def stretch(self, context: int) -> int:
        """The context that scaling reaches. Some folders state the one before scaling, and some the one after."""
        factor = self.scaling.get("factor") or 1
        if self.kind == "linear":
            return int(context * factor)
        if self.kind == "yarn":
            return max(context, int(self.scaling.get("original_max_position_embeddings", context) * factor))
        return context

    def tables(self, length: int, width: int) -> tuple[torch.Tensor, torch.Tensor]:
        """The cosines and sines for `length` positions, each of shape (length, width)."""
        from transformers import LlamaConfig
        from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

        arguments: dict[str, Any] = {"rope_theta": self.theta, "max_position_embeddings": self.max_positions}
        if self.kind != "default":
            arguments["rope_scaling"] = {"rope_type": self.kind, **self.scaling}
        if self.kind == "longrope":  # transformers 4 looks for it here
            arguments["original_max_position_embeddings"] = self.scaling["original_max_position_embeddings"]
        config = LlamaConfig(hidden_size=width, head_dim=width, num_attention_heads=1, **arguments)
        cos, sin = LlamaRotaryEmbedding(config)(torch.empty(0, dtype=torch.float32), torch.arange(length)[None])
        return cos[0], sin[0]


def read_ropes(settings: dict[str, Any]) -> list[Rope]:
    """A model's RoPE, in the form of transformers 4 or 5. Gemma 3 has a second one, for its sliding layers."""
    parameters = settings.get("rope_parameters")
    if parameters and "full_attention" in parameters:
        described = [parameters["full_attention"], parameters["sliding_attention"]]
    elif parameters:
        described = [parameters]
    else:
        theta = (settings.get("attn_config") or settings).get("rope_theta", 10_000)  # DBRX nests it
        described = [{"rope_theta": theta, **(settings.get("rope_scaling") or {})}]
        if "rope_local_base_freq" in settings:
            described.append({"rope_theta": settings["rope_local_base_freq"]})
    return [_read_rope(parameters, settings) for parameters in described]


def _read_rope(parameters: dict[str, Any], settings: dict[str, Any]) -> Rope:
    kind = parameters.get("rope_type") or parameters.get("type") or "default"
    kind = _SAME_AS.get(kind, kind)
    if kind != "default" and kind not in _SCALED_KINDS:
        raise LoadError(f"it has no RoPE of the type {kind!r}")
    scaling = {key: value for key, value in parameters.items() if key not in _NOT_SCALING}
    if kind == "longrope" and "original_max_position_embeddings" in settings:
        scaling["original_max_position_embeddings"] = settings["original_max_position_embeddings"]
    fraction = parameters.get("partial_rotary_factor") or settings.get("partial_rotary_factor") or 1.0
    return Rope(kind, parameters["rope_theta"], fraction, settings.get("max_position_embeddings", 2048), scaling)


def scale_ropes(ropes: list[Rope], scaling: RopeScaling, config: upstream.Config) -> list[Rope]:
    """Apply --rope-scale and --rope-alpha. A RoPE that only sliding layers use stays."""
    own, *of_sliding_layers = ropes
    rotates = config.arch.lm.rope_style in (_ROTATES_NEIGHBOURS, _ROTATES_HALVES)
    scaling.check_applies_to(own.kind if rotates else None)
    theta = own.theta * scaling.theta_factor(int(config.head_dim * own.fraction))
    return [replace(own, kind="linear", theta=theta, scaling={"factor": float(scaling.linear)}), *of_sliding_layers]


@torch.inference_mode()
def fill_rope_tables(model: upstream.Model, ropes: list[Rope]) -> None:
    """Overwrite a loaded model's tables. It is done in place, since CUDA graphs may hold their addresses."""
    style = model.config.arch.lm.rope_style
    if style not in (_ROTATES_NEIGHBOURS, _ROTATES_HALVES):
        return
    width = int(model.config.head_dim * ropes[0].fraction)
    for card in {layer.device_idx for layer in upstream.attention_layers(model)}:
        context = model.get_device_context(card, scratch=False)
        torch.cuda.synchronize(card)  # ExLlamaV2 works on streams of its own
        for rope, cos, sin in zip(ropes, context.cos, context.sin, strict=True):
            if cos.shape[-1] != width:
                raise LoadError(f"it must be loaded with config.partial_rotary_factor = {rope.fraction}")
            for table, values in zip((cos, sin), rope.tables(cos.shape[-2], width), strict=True):
                if style == _ROTATES_NEIGHBOURS:
                    values = values[:, : width // 2].repeat_interleave(2, dim=-1)
                table.copy_(values)
        torch.cuda.synchronize(card)

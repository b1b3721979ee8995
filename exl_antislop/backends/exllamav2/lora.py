"""Hands a LoRA adapter to ExLlamaV2's layers.

Its own loader is not used: that ignores alpha_pattern, and the new order that an EXL2 MLP's channels get at load.
"""

import re
from collections.abc import Mapping
from typing import cast

import torch

from ...errors import LoadError
from ...runtime.checkpoint import Checkpoint
from ...runtime.lora import LowRank
from . import upstream

# In others, its kernels add the adapter after a norm or a scale that should cover it, or leave it out.
_ARCHITECTURES = ("LlamaForCausalLM", "MistralForCausalLM", "Qwen2ForCausalLM", "Qwen3ForCausalLM")
_PROJECTION = re.compile(r"model\.layers\.\d+\.(self_attn\.[qkvo]|mlp\.(gate|up|down))_proj")


class Lora:
    """Stands for the adapter in a forward pass. The layers hold its tensors, under this key."""

    embed_tokens = None  # ExLlamaV2 asks an adapter whether it replaces these
    lm_head = None


def check_adapter(changes: Mapping[str, LowRank], model: upstream.Model, architecture: str) -> None:
    """Raise a LoadError, whose "it" is ExLlamaV2, unless all of the adapter would be rightly applied."""
    if architecture not in _ARCHITECTURES:
        raise LoadError(f"it does not apply an adapter rightly to {architecture}")
    for name, change in changes.items():
        if not _PROJECTION.fullmatch(name) or name not in model.modules_dict:
            raise LoadError(f"it has no layer {name} that takes an adapter")
        layer = cast(upstream.Linear, model.modules_dict[name])
        change.check_fits(name, layer.out_features, layer.in_features)


@torch.inference_mode()
def attach_adapter(changes: Mapping[str, LowRank], model: upstream.Model, checkpoint: Checkpoint) -> Lora:
    """Put a checked adapter on the GPUs, beside the layers of a loaded model."""
    lora = Lora()
    for name, change in changes.items():
        layer = cast(upstream.Linear, model.modules_dict[name])
        down, up = _in_loaded_order(name, change, checkpoint)
        layer.lora_a_tensors[lora] = torch.from_numpy(down).T.contiguous().half().to(layer.device())
        layer.lora_b_tensors[lora] = torch.from_numpy(up).T.contiguous().half().to(layer.device())
    model.update_loras()
    return lora


def _in_loaded_order(name: str, change: LowRank, checkpoint: Checkpoint) -> LowRank:
    """An EXL2 down_proj stores its inputs in an order of its own, and gate_proj and up_proj are changed to match."""
    block, _, projection = name.rpartition(".")
    permutation = f"{block}.down_proj.q_invperm"
    if permutation not in checkpoint:
        return change
    order = checkpoint[permutation].view().argsort()
    if projection == "down_proj":
        return LowRank(change.down[:, order], change.up)
    return LowRank(change.down, change.up[order])

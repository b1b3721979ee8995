"""Corrects the places where an ExLlamaV2 model would give other logits than the model's own code."""

import sys
from functools import partial

import torch

from . import cuda, upstream
from .architecture import Architecture
from .attention import TorchAttention

_RMS_HEAD_NORMS = ("Qwen3ForCausalLM", "Qwen3MoeForCausalLM")
_EXPERTS_ROUTED_BY_FIRST_ROW = 128


def is_mended(model: upstream.Model) -> bool:
    """Whether `mend_layers` has been here."""
    return isinstance(next(upstream.attention_layers(model))._attn_torch, TorchAttention)


def mend_layers(model: upstream.Model, architecture: Architecture, gpu_split: cuda.GpuSplit = None) -> None:
    """Mend a model once, before or after its weights are loaded. Its RoPE tables are filled apart, after loading."""
    _mend_head_norms(model, architecture)
    for layer in upstream.attention_layers(model):
        # ExLlamaV2 leaves out most families' windows, and makes the others one token too wide.
        window = architecture.window(layer.layer_idx)
        layer.sliding_window = window - 1 if window and window < model.config.max_seq_len else 0
        layer.rope_index = len(architecture.ropes) - 1 if window else 0
        layer._attn_torch = TorchAttention(layer)
    _choose_attention(model, gpu_split)
    if model.config.num_experts == _EXPERTS_ROUTED_BY_FIRST_ROW:
        for experts in upstream.expert_layers(model):
            experts.forward = partial(_route_each_row, experts)


def supports_paging(config: upstream.Config) -> bool:
    """Whether several sequences can share a pass."""
    return not config.no_flash_attn and sys.modules["exllamav2.attn"].has_flash_attn_with_paged


def _mend_head_norms(model: upstream.Model, architecture: Architecture) -> None:
    """ExLlamaV2 puts Qwen 3's queries and keys through LayerNorm, where the model has RMSNorm."""
    language = model.config.arch.lm
    if architecture.name in _RMS_HEAD_NORMS and language.headnorm != "rmsnorm":
        language.headnorm = "rmsnorm"
        for layer in upstream.attention_layers(model):
            if layer.q_handle is not None:  # a quantised layer hands the choice to its kernel when it is loaded
                layer.reload()


def _choose_attention(model: upstream.Model, gpu_split: cuda.GpuSplit) -> None:
    """Leave flash-attn on only where it runs, and has what the model needs."""
    config = model.config
    has_windows = any(layer.sliding_window for layer in upstream.attention_layers(model))
    if has_windows and not sys.modules["exllamav2.attn"].has_flash_attn_with_window:
        config.no_flash_attn = True
    if not config.no_flash_attn and cuda.flash_attention_problem(gpu_split):
        config.no_flash_attn = True
    config.no_xformers = True
    config.no_sdpa = True  # what TorchAttention hands back must not take the branch with no mask
    config.arch_compat_overrides(quiet=True)


def _route_each_row(experts: upstream.MoEMLP, states: torch.Tensor, *args: object, **kwargs: object) -> torch.Tensor:
    """The kernel for 128 experts runs only those that the first row chose, so it gets no pass of several rows."""
    if states.shape[0] * states.shape[1] > 1:
        return experts.forward_torch(states, *args, **kwargs)
    return type(experts).forward(experts, states, *args, **kwargs)

"""Patches the places where an ExLlamaV2 model would give other logits than the model's own code.

The largest is attention without flash-attn. ExLlamaV2's own has two branches. One passes no causal mask, the other
multiplies queries by keys in FP16 before scaling, which overflows in Qwen 2, and both cut one sliding window for all
the rows of a forward pass.
"""

import sys
from functools import partial
from weakref import WeakKeyDictionary

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from . import cuda, upstream
from .config import Architecture

_RMS_HEAD_NORMS = ("Qwen3ForCausalLM", "Qwen3MoeForCausalLM")
_EXPERTS_ROUTED_BY_FIRST_ROW = 128

# cuDNN's kernel is left out: it is compiled again for each length, and the length grows with every token.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_MASK_ALIGNMENT = 16  # torch copies a mask whose rows are not aligned, in every layer
_MAX_SCORES = 2**23  # held at once by softcapped attention, so that it fits the memory that autosplit leaves free

# The masks of the passes under way, by GPU and window. They go when a forward pass's `Params` do.
_masks: WeakKeyDictionary[upstream.Params, dict[tuple[torch.device, int], torch.Tensor]] = WeakKeyDictionary()


def is_patched(model: upstream.Model) -> bool:
    """Whether `patch_layers` has been here."""
    return isinstance(next(upstream.attention_layers(model))._attn_torch, TorchAttention)


def patch_layers(model: upstream.Model, architecture: Architecture, gpu_split: cuda.GpuSplit = None) -> None:
    """Patch a model once, before or after its weights are loaded. Its RoPE tables are filled apart, after loading."""
    _patch_head_norms(model, architecture)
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
    """Whether several sequences can share a forward pass."""
    return not config.no_flash_attn and sys.modules["exllamav2.attn"].has_flash_attn_with_paged


def _patch_head_norms(model: upstream.Model, architecture: Architecture) -> None:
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


class TorchAttention:
    """Takes the place of one layer's `_attn_torch`, and so has its arguments."""

    def __init__(self, layer: upstream.Attention) -> None:
        self._layer = layer
        self._replaced = layer._attn_torch

    def __call__(
        self,
        batch_size: int,
        rows: int,
        queries: torch.Tensor,
        keys: torch.Tensor,
        values: torch.Tensor,
        params: upstream.Params,
        config: upstream.Config,
        causal: bool = True,
    ) -> torch.Tensor:
        """The tensors are (batch, tokens, heads, width). The keys and values end with those of the `rows` queries."""
        if not (causal and params.is_causal()):  # a padded batch, from a caller who owns the model
            return self._replaced(batch_size, rows, queries, keys, values, params, config, causal)
        window = self._layer.sliding_window
        if window:
            keys, values = keys[:, -(window + rows) :], values[:, -(window + rows) :]
        mask = _mask(params, rows, keys.shape[1], window, queries.device) if rows > 1 else None

        # Each key head becomes an item of the batch, with its group of query heads. So no key is copied.
        key_heads = keys.shape[2]
        queries, keys, values = (_by_key_head(tensor, key_heads) for tensor in (queries, keys, values))
        softcap = config.attn_logit_softcapping
        if softcap:
            attended = _softcapped_attention(queries * self._layer.scaling, keys, values, mask, softcap)
        else:
            keys, values = (tensor.expand(-1, queries.shape[1], -1, -1) for tensor in (keys, values))
            with sdpa_kernel(_KERNELS):
                attended = torch.nn.functional.scaled_dot_product_attention(
                    queries, keys, values, mask, scale=self._layer.scaling
                )
        by_token = torch.unflatten(attended, 0, (batch_size, key_heads)).permute(0, 3, 1, 2, 4)
        return by_token.contiguous().view(batch_size, rows, -1)


def _by_key_head(tensor: torch.Tensor, key_heads: int) -> torch.Tensor:
    """From (batch, tokens, heads, width) to (batch × key heads, heads in a group, tokens, width)."""
    return torch.unflatten(tensor, 2, (key_heads, -1)).permute(0, 2, 3, 1, 4).flatten(0, 1)


def _mask(params: upstream.Params, rows: int, columns: int, window: int, device: torch.device) -> torch.Tensor:
    """What to add to the scores: minus infinity for later tokens, and for those more than `window` back."""
    made = _masks.setdefault(params, {})
    if (device, window) not in made:
        padded = columns + -columns % _MASK_ALIGNMENT
        query_positions = torch.arange(columns - rows, columns, device=device)[:, None]
        key_positions = torch.arange(padded, device=device)
        hidden = key_positions > query_positions
        if window:
            hidden |= key_positions < query_positions - window
        mask = torch.zeros(hidden.shape, dtype=torch.float16, device=device).masked_fill_(hidden, float("-inf"))
        made[device, window] = mask[:, :columns]
    return made[device, window]


def _softcapped_attention(
    queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, mask: torch.Tensor | None, softcap: float
) -> torch.Tensor:
    """Gemma 2 squeezes its scores through tanh, which torch's fused kernels cannot. The queries come scaled."""
    _, group, rows, _ = queries.shape
    step = max(1, _MAX_SCORES // (group * rows * keys.shape[2]))
    parts = []
    for first in range(0, len(queries), step):
        heads = slice(first, first + step)
        scores = (queries[heads].flatten(1, 2) @ keys[heads, 0].mT).float().unflatten(1, (group, rows))
        scores.div_(softcap).tanh_().mul_(softcap)
        if mask is not None:
            scores += mask
        weights = scores.softmax(-1).to(values.dtype).flatten(1, 2)
        parts.append((weights @ values[heads, 0]).unflatten(1, (group, rows)))
    return torch.cat(parts)

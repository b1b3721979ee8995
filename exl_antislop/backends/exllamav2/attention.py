"""Attention where flash-attn does not run.

ExLlamaV2's own has two branches. One passes no causal mask, the other multiplies queries by keys in FP16 before
scaling, which overflows in Qwen 2, and both cut one sliding window for all the rows of a pass.
"""

from weakref import WeakKeyDictionary

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from . import upstream

# cuDNN's kernel is left out: it is compiled again for each length, and the length grows with every token.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_MASK_ALIGNMENT = 16  # torch copies a mask whose rows are not aligned, in every layer
_MOST_SCORES = 2**23  # held at once by softcapped attention, so that it fits the memory that autosplit leaves free

# The masks of the passes under way, by GPU and window. They go when a pass's `Params` do.
_masks: WeakKeyDictionary[upstream.Params, dict[tuple[torch.device, int], torch.Tensor]] = WeakKeyDictionary()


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
        if not (causal and params.is_causal()):  # a padded batch, from a caller who lent us the model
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
    step = max(1, _MOST_SCORES // (group * rows * keys.shape[2]))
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

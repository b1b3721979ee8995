"""Continuous batching for transformers: every slot's tokens in one run of rows, with no padding.

The model runs without its own cache or mask. Its attention function is replaced by one that knows
which tokens belong to which slot, and keeps each slot's keys and values in a buffer of its own.
A rewind is then only a smaller length.
"""

import gc
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, PretrainedConfig, PreTrainedModel

from ...tokenizers.base import Tokenizer
from ..base import Backend, CacheShape, Feed, Slot
from ..device_logits import rows_of
from ..logits import Logits
from .limits import has_fixed_rope
from .rows import lay_end_to_end

# Each of these is tested against the stock model, past its sliding window where it has one.
ARCHITECTURES = ("llama", "mistral", "mixtral", "qwen2", "qwen3", "gemma", "gemma3_text", "phi3")
_ATTENTION = "exl_antislop_batched"
_GROWTH = 256  # positions by which a buffer grows

# For each layer, a tensor of (key or value, 1, heads, positions, head size).
_Buffers = dict[int, torch.Tensor]


class AttentionCall(NamedTuple):
    """What one layer asks of attention. Tensors are (1, heads, rows, head size)."""

    layer: int
    query: torch.Tensor
    new: torch.Tensor  # the keys and the values, stacked
    scaling: float | None
    window: int | None


# One pass's attention. It gives (1, rows, heads, head size).
Attend = Callable[[AttentionCall], torch.Tensor]


def can_batch(config: PretrainedConfig, max_seq_len: int) -> bool:
    """Whether this model's attention can be replaced."""
    is_causal = not getattr(config, "use_bidirectional_attention", False)
    return config.model_type in ARCHITECTURES and is_causal and has_fixed_rope(config, max_seq_len)


@dataclass
class _Span:
    """One slot's rows. It is no tuple, since accelerate copies those between devices."""

    first: int
    size: int
    cached: int
    buffers: _Buffers
    masks: dict[tuple[int | None, torch.device], torch.Tensor] = field(default_factory=dict)  # by window and device


class BatchedBackend(Backend):
    """All slots in one pass. Layers on a card keep their cache as `card_cache_type`, if that is given."""

    name = "transformers"

    def __init__(
        self,
        model: PreTrainedModel,
        name: str,
        tokenizer: Tokenizer,
        shape: CacheShape,
        card_cache_type: torch.dtype | None = None,
    ) -> None:
        super().__init__(name, tokenizer, shape)
        AttentionInterface.register(_ATTENTION, _attention_function)
        model.set_attn_implementation(_ATTENTION)
        self.model, self._card_cache_type = model, card_cache_type
        self._buffers: dict[Slot, _Buffers] = {}

    def unload(self) -> None:
        del self.model, self._buffers
        gc.collect()
        torch.cuda.empty_cache()

    @torch.inference_mode()
    def _forward(self, feeds: Sequence[Feed]) -> list[Logits]:
        rows = lay_end_to_end(feeds)
        spans, first = [], 0
        for feed in feeds:
            buffers = self._buffers.setdefault(feed.slot, {})
            spans.append(_Span(first, len(feed.tokens), len(feed.slot.tokens), buffers))
            first += len(feed.tokens)
        device = self.model.device
        output = self.model(
            torch.tensor([rows.tokens], device=device),
            position_ids=torch.tensor([rows.positions], device=device),
            use_cache=False,
            logits_to_keep=torch.tensor(rows.scored or [0]),
            attend=partial(_attend, spans),
            card_cache_type=self._card_cache_type,
        )
        if not rows.scored:
            return []
        return rows_of(output.logits[0], self.tokenizer.size)

    def _truncate(self, slot: Slot) -> None:
        if not slot.tokens:
            self._buffers.pop(slot, None)

    @torch.inference_mode()
    def _copy(self, source: Slot, target: Slot, length: int) -> None:
        self._buffers[target] = {layer: kept[..., :length, :].clone() for layer, kept in self._buffers[source].items()}


def _attention_function(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: object,
    *,
    attend: Attend,
    card_cache_type: torch.dtype | None,
    scaling: float | None = None,
    sliding_window: int | None = None,
    **unused: object,
) -> tuple[torch.Tensor, None]:
    """An attention function as transformers calls it."""
    dtype = card_cache_type if card_cache_type and query.is_cuda else query.dtype
    layer = int(module.layer_idx)  # type: ignore[arg-type]
    call = AttentionCall(layer, query.to(dtype), torch.stack((key, value)).to(dtype), scaling, sliding_window)
    return attend(call).to(query.dtype), None


def _attend(spans: list[_Span], call: AttentionCall) -> torch.Tensor:
    layer, query, new, scaling, sliding_window = call
    outputs = []
    for span in spans:
        buffer = _buffer_with_room(span, layer, new)
        buffer.narrow(3, span.cached, span.size).copy_(new.narrow(3, span.first, span.size))
        start = max(0, span.cached + 1 - sliding_window) if sliding_window else 0
        keys, values = buffer.narrow(3, start, span.cached + span.size - start).unbind()
        queries = query.narrow(2, span.first, span.size)
        if span.size == 1:
            outputs.append(_attend_one_row(queries, keys, values, scaling))
        else:
            mask = _mask(span, start, sliding_window, query.device)
            outputs.append(_attend_rows(queries, keys, values, scaling, mask))
    if len(outputs) == 1:
        return outputs[0]
    return torch.cat(outputs, 1)


def _attend_one_row(
    queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, scaling: float | None
) -> torch.Tensor:
    """The heads that share a KV head become its rows, so that no key is repeated."""
    _, heads, _, size = queries.shape
    rows = queries.reshape(1, keys.shape[1], -1, size)
    return scaled_dot_product_attention(rows, keys, values, scale=scaling).reshape(1, 1, heads, size)


def _attend_rows(
    queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, scaling: float | None, mask: torch.Tensor
) -> torch.Tensor:
    if queries.is_cuda:  # CUDA's fast kernels take a mask or shared KV heads, but not both
        sharing = queries.shape[1] // keys.shape[1]
        keys, values = keys.repeat_interleave(sharing, 1), values.repeat_interleave(sharing, 1)
    shared = keys.shape[1] < queries.shape[1]
    return scaled_dot_product_attention(queries, keys, values, mask, scale=scaling, enable_gqa=shared).transpose(1, 2)


def _buffer_with_room(span: _Span, layer: int, like: torch.Tensor) -> torch.Tensor:
    """The slot's buffer for a layer, grown if the span would not fit."""
    old = span.buffers.get(layer)
    needed = span.cached + span.size
    if old is not None and old.shape[3] >= needed:
        return old
    capacity = -(-needed // _GROWTH) * _GROWTH
    buffer = span.buffers[layer] = like.new_empty((*like.shape[:3], capacity, like.shape[4]))
    if old is not None:
        buffer[..., : span.cached, :] = old[..., : span.cached, :]
    return buffer


def _mask(span: _Span, start: int, window: int | None, device: torch.device) -> torch.Tensor:
    """Which of the positions from `start` on each of the span's rows may see."""
    if (window, device) not in span.masks:
        end = span.cached + span.size
        distance = torch.arange(span.cached, end, device=device)[:, None] - torch.arange(start, end, device=device)
        span.masks[window, device] = (distance >= 0) & (distance < (window or end))
    return span.masks[window, device]

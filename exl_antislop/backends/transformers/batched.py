"""Continuous batching for transformers: every slot's tokens in one row, with no padding.

The model runs without its own cache or mask. Its attention function is replaced by one that knows
which tokens belong to which slot, and keeps each slot's keys and values in a buffer of its own.
A rewind is then only a smaller length.
"""

import gc
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch.nn.functional import scaled_dot_product_attention

from ...tokenizers.base import Tokenizer
from ..base import Backend, CacheShape, Feed, Slot
from ..device_logits import rows_of
from ..logits import Logits

# Each of these is tested against the stock model, past its sliding window where it has one.
ARCHITECTURES = ("llama", "mistral", "qwen2", "qwen3", "gemma", "gemma3_text", "phi3")
_ATTENTION = "exl_antislop_packed"
_GROWTH = 256


def supports(model: Any) -> bool:
    """Whether the model can be packed. A rotary embedding that changes with the length would mix slots up."""
    config = model.config
    rope = str(getattr(config, "rope_parameters", None) or getattr(config, "rope_scaling", None))
    plain = not getattr(config, "use_bidirectional_attention", False)
    return config.model_type in ARCHITECTURES and plain and "dynamic" not in rope and "longrope" not in rope


@dataclass
class _Span:
    """One slot's part of the packed row. It is no tuple, since accelerate copies those between devices."""

    first: int
    size: int
    cached: int
    buffers: dict[int, torch.Tensor]  # by layer: (key or value, 1, heads, capacity, width)
    masks: dict[object, torch.Tensor]


class BatchedBackend(Backend):
    """All slots in one pass."""

    name = "transformers"

    def __init__(self, model: Any, name: str, tokenizer: Tokenizer, shape: CacheShape) -> None:
        super().__init__(name, tokenizer, shape)
        transformers.AttentionInterface.register(_ATTENTION, _attend)
        model.set_attn_implementation(_ATTENTION)
        self.model = model
        self._buffers: dict[Slot, dict[int, torch.Tensor]] = {}

    def unload(self) -> None:
        self.model, self._buffers = None, {}
        gc.collect()
        torch.cuda.empty_cache()

    @torch.inference_mode()
    def _forward(self, feeds: Sequence[Feed]) -> list[Logits]:
        tokens: list[int] = []
        positions: list[int] = []
        scored: list[int] = []
        spans = []
        for feed in feeds:
            cached, count = len(feed.slot.tokens), len(feed.tokens)
            spans.append(_Span(len(tokens), count, cached, self._buffers.setdefault(feed.slot, {}), {}))
            tokens += feed.tokens
            positions += range(cached, cached + count)
            scored += range(len(tokens) - feed.scored, len(tokens))
        device = self.model.device
        output = self.model(
            torch.tensor([tokens], device=device),
            position_ids=torch.tensor([positions], device=device),
            use_cache=False,
            logits_to_keep=torch.tensor(scored or [0]),
            slot_spans=spans,
        )
        return rows_of(output.logits[0], self.tokenizer.size) if scored else []

    def _truncate(self, slot: Slot) -> None:
        if not slot.tokens:
            self._buffers.pop(slot, None)

    @torch.inference_mode()
    def _copy(self, source: Slot, target: Slot, length: int) -> None:
        self._buffers[target] = {layer: kept[..., :length, :].clone() for layer, kept in self._buffers[source].items()}


def _attend(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: object,
    *,
    slot_spans: list[_Span],
    scaling: float | None = None,
    sliding_window: int | None = None,
    **unused: object,
) -> tuple[torch.Tensor, None]:
    new = torch.stack((key, value))
    _, heads, _, width = query.shape
    outputs = []
    for span in slot_spans:
        end = span.cached + span.size
        start = max(0, span.cached + 1 - sliding_window) if sliding_window else 0
        buffer = _room(span, module.layer_idx, new)
        buffer.narrow(3, span.cached, span.size).copy_(new.narrow(3, span.first, span.size))
        keys, values = buffer.narrow(3, start, end - start).unbind()
        queries = query.narrow(2, span.first, span.size)
        if span.size == 1:  # the heads that share a key head become its rows, so that no key is repeated
            rows = queries.reshape(1, key.shape[1], -1, width)
            outputs.append(scaled_dot_product_attention(rows, keys, values, scale=scaling).reshape(1, 1, heads, width))
        else:
            mask = _mask(span, start, sliding_window, query.device)
            result = scaled_dot_product_attention(queries, keys, values, mask, scale=scaling, enable_gqa=True)
            outputs.append(result.transpose(1, 2))
    return torch.cat(outputs, 1) if len(outputs) > 1 else outputs[0], None


def _room(span: _Span, layer: int, like: torch.Tensor) -> torch.Tensor:
    """The slot's buffer for a layer, grown if the span would not fit."""
    old, needed = span.buffers.get(layer), span.cached + span.size
    if old is not None and old.shape[3] >= needed:
        return old
    buffer = span.buffers[layer] = like.new_empty((*like.shape[:3], -(-needed // _GROWTH) * _GROWTH, like.shape[4]))
    if old is not None:
        buffer[..., : span.cached, :] = old[..., : span.cached, :]
    return buffer


def _mask(span: _Span, start: int, window: int | None, device: torch.device) -> torch.Tensor:
    if (window, device) not in span.masks:
        end = span.cached + span.size
        distance = torch.arange(span.cached, end, device=device)[:, None] - torch.arange(start, end, device=device)
        span.masks[window, device] = (distance >= 0) & (distance < (window or end))
    return span.masks[window, device]

"""What the ExLlamaV2 backends share: one KV cache, in which each slot owns a fixed stretch."""

import gc
import math

import torch

from ...tokenizers.base import Tokenizer
from ..base import Backend, CacheShape, Slot
from . import upstream

PAGE = 256  # tokens in a page of flash-attn's paged attention. It is also a whole number of a quantised cache's blocks.
CACHE_PARTS = ("key_states", "value_states", "key_scales", "value_scales")


def pages_for(tokens: int) -> int:
    """How many pages it takes to hold so many tokens."""
    return math.ceil(tokens / PAGE)


class ExLlamaV2Backend(Backend):
    """A loaded model and its cache."""

    name = "exllamav2"
    shares_passes = False  # even paged attention joins only feeds of one length
    memory_advice = (
        "Lower --max-seq-len, --slots or --chunk-size, use --cache-mode q4, or take a model with fewer bits a weight."
    )

    def __init__(
        self, model: upstream.Model, cache: upstream.Cache, name: str, tokenizer: Tokenizer, shape: CacheShape
    ) -> None:
        super().__init__(name, tokenizer, shape)
        self.model = model
        self.cache = cache
        self.loras: list[object] | None = None  # the adapters of every pass. ExLlamaV2 fails on an empty list.
        self._slot_length = cache.max_seq_len // shape.total_slots

    def unload(self) -> None:
        if hasattr(self, "model"):
            self.model.unload()
            del self.model, self.cache
        gc.collect()
        torch.cuda.empty_cache()

    @torch.inference_mode()
    def _copy(self, source: Slot, target: Slot, length: int) -> None:
        span = pages_for(length) * PAGE  # quantised caches pack several tokens into a block
        for part in CACHE_PARTS:
            for tensor in getattr(self.cache, part):
                self._stretch(tensor, target)[:, :span] = self._stretch(tensor, source)[:, :span]

    def _stretch(self, tensor: torch.Tensor, slot: Slot) -> torch.Tensor:
        """A slot's part of one of the cache's tensors."""
        return tensor.narrow(1, slot.index * self._slot_length, self._slot_length)

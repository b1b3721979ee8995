"""Runs any causal model through transformers' own cache, one slot at a time."""

import gc
import inspect
from collections.abc import Sequence

import torch
from transformers import DynamicCache, PreTrainedModel

from ...tokenizers.base import Tokenizer
from ..base import Backend, CacheShape, Feed, Slot
from ..device_logits import rows_of
from ..logits import Logits


class CachedBackend(Backend):
    """It does not change the model."""

    name = "transformers"

    def __init__(self, model: PreTrainedModel, name: str, tokenizer: Tokenizer, shape: CacheShape) -> None:
        super().__init__(name, tokenizer, shape)
        self.model = model
        self._caches: dict[Slot, DynamicCache] = {}
        parameters = inspect.signature(model.forward).parameters
        self._cache_argument = "cache" if "cache" in parameters else "past_key_values"
        self._trims_logits = "logits_to_keep" in parameters

    def unload(self) -> None:
        del self.model, self._caches
        gc.collect()
        torch.cuda.empty_cache()

    @torch.inference_mode()
    def _forward(self, feeds: Sequence[Feed]) -> list[Logits]:
        rows: list[Logits] = []
        for slot, tokens, scored in feeds:
            if slot not in self._caches:
                # Made without the config, the cache keeps every position even for sliding-window layers, so
                # it can be cut back anywhere. The model's own mask still applies the window.
                self._caches[slot] = DynamicCache()
            arguments = {self._cache_argument: self._caches[slot]}
            if self._trims_logits:
                arguments["logits_to_keep"] = max(scored, 1)
            output = self.model(torch.tensor([tokens], device=self.model.device), use_cache=True, **arguments)
            if scored:
                rows += rows_of(output.logits[0, -scored:], self.tokenizer.size)
        return rows

    def _truncate(self, slot: Slot) -> None:
        if not slot.tokens:
            self._caches.pop(slot, None)
        else:
            self._caches[slot].crop(len(slot.tokens) - self._caches[slot].get_seq_length())

    @torch.inference_mode()
    def _copy(self, source: Slot, target: Slot, length: int) -> None:
        cache = self._caches[target] = DynamicCache()
        for index, layer in enumerate(self._caches[source].layers):
            if layer.keys is not None:
                cache.update(layer.keys[..., :length, :], layer.values[..., :length, :], index)

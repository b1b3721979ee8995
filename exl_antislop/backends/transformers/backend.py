"""Runs any causal model through transformers' own cache, one slot at a time."""

import gc
import inspect
from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import DynamicCache, PreTrainedModel

from ...errors import LoadError
from ...logits import Logits
from ...tokenizers.base import Tokenizer
from ..base import Backend, CacheShape, Feed, Slot
from ..device_logits import rows_of
from .rope import one_long_rope

_CACHE_ARGUMENTS = ("cache", "cache_params")  # other names for past_key_values, by version and by model


class TransformersBackend(Backend):
    """`unload` leaves the model as it was."""

    name = "transformers"
    shares_passes = False

    def __init__(self, model: PreTrainedModel, name: str, tokenizer: Tokenizer, shape: CacheShape) -> None:
        super().__init__(name, tokenizer, shape)
        self.model = model
        self._changes = ExitStack()
        self._changes.enter_context(one_long_rope(model, shape.max_seq_len))
        self._caches: dict[Slot, DynamicCache] = {}
        self._parameters = inspect.signature(model.forward).parameters
        self._cache_argument = next((name for name in _CACHE_ARGUMENTS if name in self._parameters), "past_key_values")

    def unload(self) -> None:
        self._changes.close()
        del self.model, self._caches
        gc.collect()
        torch.cuda.empty_cache()

    def slot_bytes(self) -> int:
        """What a full slot takes. It is measured, since layers differ in size, and some share their keys."""
        layers = [layer for layer in self._trial_cache().layers if getattr(layer, "keys", None) is not None]
        return self.shape.max_seq_len * sum(layer.keys.nbytes + layer.values.nbytes for layer in layers)

    @torch.inference_mode()
    def _forward(self, feeds: Sequence[Feed]) -> list[Logits]:
        rows: list[Logits] = []
        for slot, tokens, scored in feeds:
            if slot not in self._caches:
                self._caches[slot] = self._new_cache()
            logits = self._extend(self._caches[slot], tokens, scored)
            if scored:
                rows += rows_of(logits, self.tokenizer.size)
        return rows

    def _hidden_states(self, slot: Slot, tokens: list[int]) -> NDArray[np.float32]:
        states: list[torch.Tensor] = []
        with self.model.get_decoder().register_forward_hook(lambda _, __, output: states.append(output[0][0])):
            self._forward([Feed(slot, tokens, 0)])
        return torch.cat(states).float().cpu().numpy()

    def _new_cache(self) -> DynamicCache:
        """Made without the config, it keeps every position even for sliding-window layers, so it can be cut back
        anywhere. The model's own mask still applies the window."""
        return DynamicCache()

    def _extend(self, cache: DynamicCache, tokens: list[int], scored: int) -> torch.Tensor:
        """Add tokens to a cache, and return the logits after the last `scored` of them, or after the last one."""
        return self._run_model(cache, tokens, scored)

    def _run_model(self, cache: DynamicCache, tokens: list[int], scored: int, **hints: object) -> torch.Tensor:
        """One forward pass. Each of the `hints` goes to a model that takes it."""
        rows = max(scored, 1)
        optional = {"logits_to_keep": rows, **hints}
        arguments = {name: value for name, value in optional.items() if name in self._parameters}
        arguments[self._cache_argument] = cache
        output = self.model(torch.tensor([tokens], device=self.model.device), use_cache=True, **arguments)
        if not cache.layers:
            raise LoadError(f"{self.model.config.model_type} models keep no cache, or one that cannot be rewound")
        logits: torch.Tensor = output.logits[0, -rows:]
        return logits

    @torch.inference_mode()
    def _trial_cache(self) -> DynamicCache:
        """A cache that holds one token."""
        cache = self._new_cache()
        self._run_model(cache, [0], 0)
        return cache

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

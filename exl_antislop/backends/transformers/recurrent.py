"""Recurrent and hybrid models on transformers' own cache. It needs a version with one cache class for them all."""

import copy
from collections import deque
from dataclasses import dataclass

import torch
from transformers import DynamicCache, PreTrainedModel
from transformers.cache_utils import DynamicLayer, LinearAttentionAndFullAttentionLayer, LinearAttentionLayer

from ...errors import LoadError
from ...tokenizers.base import Tokenizer
from ..base import CacheShape, Slot
from ..checkpoints import MAX_BOOKMARKS, CheckpointingBackend
from .backend import TransformersBackend

# What a layer of the cache calls its recurrent state, and its count of tokens.
_MEMORIES = ("conv_states", "recurrent_states")
_STATE = (*_MEMORIES, "cumulative_length_linear")


@dataclass(frozen=True)
class _State:
    """In the order of `_state_tensors`."""

    tensors: list[torch.Tensor]

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors)


class RecurrentTransformersBackend(CheckpointingBackend[_State], TransformersBackend):
    """`unload` leaves the model as it was."""

    def __init__(self, model: PreTrainedModel, name: str, tokenizer: Tokenizer, shape: CacheShape) -> None:
        super().__init__(model, name, tokenizer, shape)
        self._continues_in_chunks = self._reads_its_state(tokens=2)
        has_state = bool(_state_tensors(self._trial_cache(), _MEMORIES))  # RecurrentGemma keeps it in its layers
        if not has_state or not self._reads_its_state(tokens=1):
            raise LoadError(f"{model.config.model_type} models keep a state that cannot be rewound, outside the cache")

    def slot_bytes(self) -> int:
        state = sum(tensor.nbytes for tensor in _state_tensors(self._trial_cache()))
        return super().slot_bytes() + (1 + MAX_BOOKMARKS) * state

    def _new_cache(self) -> DynamicCache:
        cache = DynamicCache(config=self.model.config)
        for index, layer in enumerate(cache.layers):  # a sliding window that forgets cannot be cut back
            if not getattr(layer, "is_sliding", False):
                continue
            if isinstance(layer, LinearAttentionLayer):
                cache.layers[index] = LinearAttentionAndFullAttentionLayer(layer.number_of_states)
            else:
                cache.layers[index] = DynamicLayer()
        return cache

    def _extend(self, cache: DynamicCache, tokens: list[int], scored: int) -> torch.Tensor:
        if self._continues_in_chunks or not _state_tensors(cache, _MEMORIES):
            return self._run_at_the_end(cache, tokens, scored)
        rows = deque((self._run_at_the_end(cache, [token], 1) for token in tokens), maxlen=max(scored, 1))
        return torch.cat(list(rows))

    def _run_at_the_end(self, cache: DynamicCache, tokens: list[int], scored: int) -> torch.Tensor:
        """Unless it is told the positions, Bamba counts each forward pass from 0."""
        start = max((layer.get_seq_length() for layer in _kv_layers(cache)), default=0)
        positions = torch.arange(start, start + len(tokens), device=self.model.device)
        return self._run_model(cache, tokens, scored, position_ids=positions[None])

    @torch.inference_mode()
    def _reads_its_state(self, tokens: int) -> bool:
        """Whether a forward pass of this many tokens goes on from the cache: a NaN put there must change the logits.

        Mamba, for one, starts any pass of several tokens from an empty state, and says nothing. The NaN itself need not
        arrive, since the CPU kernel rounds activations to bytes.
        """
        unspoiled = self._run_model(self._trial_cache(), [0] * tokens, 1)
        for kind in _MEMORIES:
            cache = self._trial_cache()
            tensors = _state_tensors(cache, kinds=(kind,))
            for tensor in tensors:
                tensor.fill_(torch.nan)
            if tensors and torch.allclose(self._run_model(cache, [0] * tokens, 1), unspoiled, 1e-3, 1e-3):
                return False
        return True

    @torch.inference_mode()
    def _save(self, slot: Slot) -> _State:
        return _State([tensor.to("cpu", copy=True) for tensor in _state_tensors(self._caches[slot])])

    @torch.inference_mode()
    def _restore(self, slot: Slot, length: int, state: _State) -> None:
        cache = self._caches[slot]
        for tensor, saved in zip(_state_tensors(cache), state.tensors, strict=True):
            tensor.copy_(saved)
        for layer in _kv_layers(cache):
            layer.keys, layer.values = layer.keys[..., :length, :], layer.values[..., :length, :]

    def _clear(self, slot: Slot) -> None:
        self._caches.pop(slot, None)

    @torch.inference_mode()
    def _duplicate(self, source: Slot, target: Slot) -> None:
        self._caches[target] = copy.deepcopy(self._caches[source])


def _kv_layers(cache: DynamicCache) -> list[DynamicLayer]:
    return [layer for layer in cache.layers if isinstance(layer, DynamicLayer) and layer.get_seq_length()]


def _state_tensors(cache: DynamicCache, kinds: tuple[str, ...] = _STATE) -> list[torch.Tensor]:
    """The tensors that a forward pass overwrites. Memories are made by the first forward pass."""
    tensors = []
    for layer in cache.layers:
        for kind in kinds:
            held = getattr(layer, kind, None)
            parts = held.values() if isinstance(held, dict) else [held]
            tensors += [part for part in parts if part is not None]
    return tensors

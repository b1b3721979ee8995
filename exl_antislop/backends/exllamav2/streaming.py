"""Runs a model through ExLlamaV2's streaming generator, one slot at a time."""

import copy
import sys
from collections.abc import Sequence
from types import SimpleNamespace

import torch

from ...logits import Logits
from ...tokenizers.base import Tokenizer
from ..base import CacheShape, Feed, Slot
from ..device_logits import rows_of
from . import upstream
from .base import CACHE_PARTS, ExLlamaV2Backend


class StreamingBackend(ExLlamaV2Backend):
    """One ExLlamaV2StreamingGenerator a slot. The generator prefills; the engine samples from the model's logits.

    Between calls, a generator's `sequence_ids` are exactly the tokens in its cache.
    """

    def __init__(
        self, model: upstream.Model, cache: upstream.Cache, name: str, tokenizer: Tokenizer, shape: CacheShape
    ) -> None:
        super().__init__(model, cache, name, tokenizer, shape)
        classes = sys.modules["exllamav2.generator"]
        # The generator reads nothing else from its tokenizer, and ExLlamaV2's cannot load tokenizer.model alone.
        stand_in = SimpleNamespace(eos_token_id=min(tokenizer.eos_ids, default=0))
        self.generators: list[upstream.StreamingGenerator] = [
            classes.ExLlamaV2StreamingGenerator(model, self._view_of_cache(slot), stand_in) for slot in self.slots
        ]
        self._begun: set[Slot] = set()  # a generator cannot be fed before its first `begin_stream_ex`
        self._unused_settings = classes.ExLlamaV2Sampler.Settings()

    def _view_of_cache(self, slot: Slot) -> upstream.Cache:
        """A cache whose tensors are the slot's stretch of the whole one's."""
        if len(self.slots) == 1:
            return self.cache
        view = copy.copy(self.cache)
        view.max_seq_len = self._slot_length
        for part in CACHE_PARTS:
            setattr(view, part, [self._stretch(tensor, slot) for tensor in getattr(self.cache, part)])
        if hasattr(view, "temp_tensors"):
            view.temp_tensors = {
                gpu: tuple(self._stretch(tensor, slot) for tensor in tensors)
                for gpu, tensors in self.cache.temp_tensors.items()
            }
        return view

    def unload(self) -> None:
        self.generators = []
        super().unload()

    def _forward(self, feeds: Sequence[Feed]) -> list[Logits]:
        rows: list[Logits] = []
        for slot, tokens, scored in feeds:
            unscored = len(tokens) - scored
            if unscored:
                self._prefill(slot, tokens[:unscored])
            most_scored = self.model.config.max_output_len or self.max_scored
            for first in range(unscored, len(tokens), most_scored):
                rows += self._score(slot, tokens[first : first + most_scored])
        return rows

    def _prefill(self, slot: Slot, tokens: list[int]) -> None:
        generator = self.generators[slot.index]
        can_continue = slot in self._begun and generator.sequence_ids is not None
        # The generator keeps its cache one token behind, and so evaluates all but the last token of a
        # prompt. A placeholder takes that place.
        ids = _extended(generator, torch.tensor([[*tokens, 0]]))
        known = generator.cache.current_seq_len + 1
        generator.sequence_ids = ids[:, :known]
        if can_continue:  # `begin_stream_ex` would first compare the whole prefix again, a tensor element at a time
            generator._gen_feed_tokens(ids[:, known:], self._unused_settings)
        else:
            generator.begin_stream_ex(ids, self._unused_settings, loras=self.loras)
            self._begun.add(slot)
        generator.sequence_ids = ids[:, :-1]

    def _score(self, slot: Slot, tokens: list[int]) -> list[Logits]:
        generator = self.generators[slot.index]
        ids = torch.tensor([tokens])
        logits = self.model.forward(ids, generator.cache, loras=self.loras)
        generator.sequence_ids = _extended(generator, ids)
        return rows_of(logits[0], self.tokenizer.size)

    def _truncate(self, slot: Slot) -> None:
        generator = self.generators[slot.index]
        generator.cache.current_seq_len = len(slot.tokens)
        if slot.tokens and generator.sequence_ids is not None:
            generator.sequence_ids = generator.sequence_ids[:, : len(slot.tokens)]
        else:
            generator.sequence_ids = None

    def _copy(self, source: Slot, target: Slot, length: int) -> None:
        super()._copy(source, target, length)
        generator = self.generators[target.index]
        generator.cache.current_seq_len = length
        generator.sequence_ids = torch.tensor([source.tokens[:length]])


def _extended(generator: upstream.StreamingGenerator, ids: torch.Tensor) -> torch.Tensor:
    """The generator's tokens, followed by `ids`."""
    if generator.sequence_ids is None:
        return ids
    return torch.cat((generator.sequence_ids, ids), dim=1)

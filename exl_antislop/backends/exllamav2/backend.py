"""The ExLlamaV2 backends: on its streaming generator, on paged attention, and on a generator that the caller made.

All have one KV cache, in which each slot owns a fixed range.
"""

import copy
import gc
import math
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import torch

from ...errors import LoadError
from ...logits import Logits
from ...models.inspection import inspect_model
from ...runtime.rope import Rope
from ...tokenizers.base import Tokenizer
from ..base import Backend, CacheShape, Feed, Slot
from ..device_logits import rows_of
from . import upstream
from .config import read_architecture
from .patches import is_patched, patch_layers
from .rope import fill_rope_tables
from .validation import check_packing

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
        self.loras: list[object] | None = None  # the adapters of every forward pass. ExLlamaV2 fails on an empty list.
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
                self._slot_view(tensor, target)[:, :span] = self._slot_view(tensor, source)[:, :span]

    def _slot_view(self, tensor: torch.Tensor, slot: Slot) -> torch.Tensor:
        """A slot's part of one of the cache's tensors."""
        return tensor.narrow(1, slot.index * self._slot_length, self._slot_length)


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
        """A cache whose tensors are the slot's range of the whole one's."""
        if len(self.slots) == 1:
            return self.cache
        view = copy.copy(self.cache)
        view.max_seq_len = self._slot_length
        for part in CACHE_PARTS:
            setattr(view, part, [self._slot_view(tensor, slot) for tensor in getattr(self.cache, part)])
        if hasattr(view, "temp_tensors"):
            view.temp_tensors = {
                gpu: tuple(self._slot_view(tensor, slot) for tensor in tensors)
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
            max_scored = self.model.config.max_output_len or self.max_scored
            for first in range(unscored, len(tokens), max_scored):
                rows += self._score(slot, tokens[first : first + max_scored])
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


class _FeedShape(NamedTuple):
    length: int
    scored: int


class PagedBackend(ExLlamaV2Backend):
    """Batches slots through flash-attn's paged attention. A slot's pages are its own range of the cache, in order."""

    def _forward(self, feeds: Sequence[Feed]) -> list[Logits]:
        rows: dict[Slot, list[Logits]] = {}
        for batch in self._batches(feeds):
            rows |= self._run(batch)
        return [row for feed in feeds for row in rows[feed.slot]]

    def _batches(self, feeds: Sequence[Feed]) -> Iterator[list[Feed]]:
        """A forward pass is a rectangle, so feeds go together when they have the same shape. Next tokens always do."""
        groups: defaultdict[_FeedShape, list[Feed]] = defaultdict(list)
        for feed in feeds:
            groups[_FeedShape(len(feed.tokens), feed.scored)].append(feed)
        for shape, group in groups.items():
            size = max(1, self.model.config.max_input_len // shape.length)  # what the scratch buffers hold
            if shape.scored == 1 and shape.length > 1:
                size = 1  # the last positions of several feeds are strided, and the EXL2 kernel ignores strides
            for first in range(0, len(group), size):
                yield group[first : first + size]

    def _run(self, batch: list[Feed]) -> dict[Slot, list[Logits]]:
        scored = batch[0].scored
        self.cache.current_seq_len = 0
        result = self.model.forward_chunk(
            torch.tensor([feed.tokens for feed in batch]),
            cache=self.cache,
            attn_params=self._page_table(batch),
            preprocess_only=scored == 0,
            last_id_only=scored == 1,
            loras=self.loras,
        )
        if not scored:
            return {feed.slot: [] for feed in batch}
        return {
            feed.slot: rows_of(logits[-scored:], self.tokenizer.size)
            for feed, logits in zip(batch, result["logits"], strict=True)
        }

    def _page_table(self, batch: list[Feed]) -> upstream.Params:
        length = len(batch[0].tokens)
        cached = [len(feed.slot.tokens) for feed in batch]
        used = pages_for(max(cached) + length)
        owned = pages_for(self._slot_length)
        pages = [[feed.slot.index * owned + page for page in range(used)] for feed in batch]
        params: upstream.Params = sys.modules["exllamav2.attn"].ExLlamaV2Attention.PagedParams(
            batch_size=len(batch),
            block_index=torch.tensor(pages, dtype=torch.int32),
            cache_seqlens=torch.tensor(cached, dtype=torch.int32),
            max_cache_seqlen=max(cached),
            page_size=PAGE,
            q_len=length,
        )
        return params

    def _truncate(self, slot: Slot) -> None:
        """Each forward pass is told the slots' lengths, so there is nothing to cut."""


class UserGeneratorBackend(StreamingBackend):
    """Runs a streaming generator that the caller made. It patches the model, and leaves the generator usable."""

    def __init__(self, generator: upstream.StreamingGenerator, tokenizer: Tokenizer) -> None:
        config, cache = generator.model.config, generator.cache
        if not is_patched(generator.model):
            _patch(generator)
            generator.sequence_ids = None  # what is cached was read wrongly
        shape = CacheShape(min(config.max_seq_len, cache.max_seq_len), config.max_input_len)
        super().__init__(generator.model, cache, config.model_dir, tokenizer, shape)
        self.generators = [generator]
        self.loras = generator.active_loras or None
        if generator.sequence_ids is not None and len(generator.sequence_ids) == 1:
            self.slots[0].tokens = generator.sequence_ids[0, : cache.current_seq_len].tolist()
        self._truncate(self.slots[0])

    def unload(self) -> None:
        """The model is the caller's."""


def _patch(generator: upstream.StreamingGenerator) -> None:
    model = generator.model
    folder = inspect_model(Path(model.config.model_dir), model.config.model_dir)
    try:
        architecture = read_architecture(folder)
        check_packing(folder, model.config)
        if not _caller_scaled_positions(model.config, architecture.ropes[0]):
            fill_rope_tables(model, architecture.ropes)
    except LoadError as error:
        raise LoadError(f"{folder.name} cannot be run with exllamav2: {error}") from None
    patch_layers(model, architecture)
    if generator.active_loras:  # a layer that was reloaded has lost them
        model.update_loras()


def _caller_scaled_positions(config: upstream.Config, rope: Rope) -> bool:
    """Whether the caller stretched the context with ExLlamaV2's own settings. Their tables are then left alone."""
    from_the_folder = (1, rope.parameters.factor)
    return config.scale_alpha_value != 1 or config.scale_pos_emb not in from_the_folder

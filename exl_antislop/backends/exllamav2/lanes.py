"""Runs a loaded ExLlamaV2 model. Each slot owns a fixed stretch of one cache."""

import copy
import gc
import sys
from collections import defaultdict
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch

from ...tokenizers.base import Tokenizer
from ..base import Backend, CacheShape, Feed, Slot
from ..device_logits import rows_of
from ..logits import Logits
from . import cuda

PAGE = 256
_CACHE_PARTS = ("key_states", "value_states", "key_scales", "value_scales")


def mend_attention(config: Any, gpu_split: tuple[float, ...] | None = None) -> None:
    """Make a model's attention right on any card."""
    if not config.no_flash_attn and cuda.flash_attention_problem(gpu_split):
        config.no_flash_attn = True
    config.arch_compat_overrides(quiet=True)
    config.no_sdpa = True  # upstream gives SDPA no causal mask, so a prompt's tokens would see later ones


def _uses_flash(config: Any) -> bool:
    return bool(sys.modules["exllamav2.attn"].has_flash_attn and not config.no_flash_attn)


def supports_paging(config: Any) -> bool:
    """Whether several sequences can share a pass."""
    return _uses_flash(config) and sys.modules["exllamav2.attn"].has_flash_attn_with_paged


class _ExLlamaV2Backend(Backend):
    name = "exllamav2"
    memory_advice = (
        "Lower --max-seq-len, --slots or --chunk-size, use --cache-mode q4, or take a model with fewer bits a weight."
    )

    def __init__(self, model: Any, cache: Any, name: str, tokenizer: Tokenizer, shape: CacheShape) -> None:
        super().__init__(name, tokenizer, shape)
        self.model, self.cache = model, cache
        self._slot_length = cache.max_seq_len // len(self.slots)

    def unload(self) -> None:
        self.model.unload()
        self.model = self.cache = None
        gc.collect()
        torch.cuda.empty_cache()

    @torch.inference_mode()
    def _copy(self, source: Slot, target: Slot, length: int) -> None:
        span = -(-length // PAGE) * PAGE  # quantised caches pack several tokens into a block
        for part in _CACHE_PARTS:
            for tensor in getattr(self.cache, part):
                self._stretch(tensor, target)[:, :span] = self._stretch(tensor, source)[:, :span]

    def _stretch(self, tensor: torch.Tensor, slot: Slot) -> torch.Tensor:
        return tensor.narrow(1, slot.index * self._slot_length, self._slot_length)


class StreamingBackend(_ExLlamaV2Backend):
    """One ExLlamaV2StreamingGenerator a slot. The generator prefills; the engine samples from the model's logits.

    Between calls, a generator's `sequence_ids` are exactly the tokens in its cache.
    """

    def __init__(self, model: Any, cache: Any, name: str, tokenizer: Tokenizer, shape: CacheShape) -> None:
        super().__init__(model, cache, name, tokenizer, shape)
        classes = sys.modules["exllamav2.generator"]
        # The generator reads nothing else from its tokenizer, and upstream's cannot load tokenizer.model alone.
        ids = SimpleNamespace(eos_token_id=min(tokenizer.eos_ids, default=0))
        self.generators = [classes.ExLlamaV2StreamingGenerator(model, self._view(slot), ids) for slot in self.slots]
        self._begun: set[Any] = set()  # a generator cannot be fed before its first `begin_stream_ex`
        self._settings = classes.ExLlamaV2Sampler.Settings()
        # Without flash-attn, upstream cuts one window for all rows of a pass, which is right for one row only.
        windows = [getattr(getattr(module, "attn", module), "sliding_window", 0) for module in model.modules]
        self._window = 0 if _uses_flash(model.config) else min(filter(None, windows), default=0)

    def _view(self, slot: Slot) -> Any:
        if len(self.slots) == 1:
            return self.cache
        view = copy.copy(self.cache)
        view.max_seq_len = self._slot_length
        for part in _CACHE_PARTS:
            setattr(view, part, [self._stretch(tensor, slot) for tensor in getattr(self.cache, part)])
        if hasattr(view, "temp_tensors"):
            scratch = self.cache.temp_tensors.items()
            view.temp_tensors = {card: tuple(self._stretch(t, slot) for t in pair) for card, pair in scratch}
        return view

    def unload(self) -> None:
        self.generators, self._begun = [], set()
        super().unload()

    def _forward(self, feeds: Sequence[Feed]) -> list[Logits]:
        rows: list[Logits] = []
        for slot, tokens, scored in feeds:
            generator, unscored = self.generators[slot.index], len(tokens) - scored
            for piece in self._passes(tokens[:unscored], len(slot.tokens), len(tokens)):
                self._prefill(
                    generator, piece, continues=generator in self._begun and generator.sequence_ids is not None
                )
                self._begun.add(generator)
            most = self.model.config.max_output_len or scored
            for piece in self._passes(tokens[unscored:], len(slot.tokens) + unscored, most):
                ids = torch.tensor([piece])
                rows += rows_of(self.model.forward(ids, generator.cache)[0], self.tokenizer.size)
                generator.sequence_ids = self._joined(generator, ids)
        return rows

    def _passes(self, tokens: list[int], start: int, most: int) -> list[list[int]]:
        pieces, done = [], 0
        while done < len(tokens):
            size = max(1, min(most, self._window - start - done)) if self._window else most
            pieces.append(tokens[done : done + size])
            done += size
        return pieces

    def _prefill(self, generator: Any, tokens: list[int], continues: bool) -> None:
        # The generator keeps its cache one token behind, and so evaluates all but the last token of a
        # prompt. A placeholder takes that place.
        ids = self._joined(generator, torch.tensor([[*tokens, 0]]))
        behind = generator.cache.current_seq_len + 1
        generator.sequence_ids = ids[:, :behind]
        if continues:  # `begin_stream_ex` would first compare the whole prefix again, a tensor element at a time
            generator._gen_feed_tokens(ids[:, behind:], self._settings)
        else:
            generator.begin_stream_ex(ids, self._settings)
        generator.sequence_ids = generator.sequence_ids[:, :-1]

    @staticmethod
    def _joined(generator: Any, ids: torch.Tensor) -> torch.Tensor:
        return ids if generator.sequence_ids is None else torch.cat((generator.sequence_ids, ids), 1)

    def _truncate(self, slot: Slot) -> None:
        generator = self.generators[slot.index]
        generator.cache.current_seq_len = len(slot.tokens)
        generator.sequence_ids = generator.sequence_ids[:, : len(slot.tokens)] if slot.tokens else None

    def _copy(self, source: Slot, target: Slot, length: int) -> None:
        super()._copy(source, target, length)
        generator = self.generators[target.index]
        generator.cache.current_seq_len = length
        generator.sequence_ids = torch.tensor([source.tokens[:length]])


class PagedBackend(_ExLlamaV2Backend):
    """Several slots in one pass, through flash-attn's paged attention."""

    def _forward(self, feeds: Sequence[Feed]) -> list[Logits]:
        # A pass is a rectangle, so feeds go together when they have the same shape. Next tokens always do.
        groups: defaultdict[tuple[int, int], list[Feed]] = defaultdict(list)
        for feed in feeds:
            groups[len(feed.tokens), feed.scored].append(feed)
        rows: dict[Slot, list[Logits]] = {}
        for (length, scored), group in groups.items():
            height = max(1, self.model.config.max_input_len // length)  # what the scratch buffers hold
            if (
                scored == 1 < length
            ):  # the last positions of several rows are strided, and the EXL2 kernel ignores strides
                height = 1
            for first in range(0, len(group), height):
                batch = group[first : first + height]
                logits = self._pass(batch, length, scored)
                for index, feed in enumerate(batch):
                    rows[feed.slot] = rows_of(logits[index, -scored:], self.tokenizer.size) if scored else []
        return [row for feed in feeds for row in rows[feed.slot]]

    def _pass(self, batch: list[Feed], length: int, scored: int) -> Any:
        cached = [len(feed.slot.tokens) for feed in batch]
        used, owned = -(-(max(cached) + length) // PAGE), self._slot_length // PAGE
        pages = [[feed.slot.index * owned + page for page in range(used)] for feed in batch]
        params = sys.modules["exllamav2.attn"].ExLlamaV2Attention.PagedParams(
            len(batch),
            torch.tensor(pages, dtype=torch.int32),
            torch.tensor(cached, dtype=torch.int32),
            max(cached),
            PAGE,
            length,
        )
        self.cache.current_seq_len = 0
        result = self.model.forward_chunk(
            torch.tensor([feed.tokens for feed in batch]),
            cache=self.cache,
            attn_params=params,
            preprocess_only=not scored,
            last_id_only=scored == 1,
        )
        return result.get("logits")

    def _truncate(self, slot: Slot) -> None:
        """Each pass is told the slots' lengths, so there is nothing to cut."""


class BorrowedBackend(StreamingBackend):
    """Drives a streaming generator that the caller made, and leaves it usable."""

    def __init__(self, generator: Any, tokenizer: Tokenizer) -> None:
        config, cache = generator.model.config, generator.cache
        if not config.no_sdpa:
            generator.sequence_ids = None  # what is cached may have been read with the faulty attention
        mend_attention(config)
        context = min(config.max_seq_len, cache.max_seq_len)
        super().__init__(generator.model, cache, config.model_dir, tokenizer, CacheShape(context, config.max_input_len))
        self.generators = [generator]
        if generator.sequence_ids is not None and len(generator.sequence_ids) == 1:
            self.slots[0].tokens = generator.sequence_ids[0, : cache.current_seq_len].tolist()
        self._truncate(self.slots[0])

    def unload(self) -> None:
        """The model is the caller's."""

"""The backend over a `Decoder`. All slots share each forward pass, and one pool of pages."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...logits import HostLogits, Logits
from ...models.options import BRANCH_SLOTS
from ...runtime.decoder import Decoder, State, Tokens
from ...tokenizers.base import Tokenizer
from ..base import Backend, CacheShape, Feed, Slot
from ..checkpoints import CheckpointingBackend

BRANCH_PAGES = 2 * BRANCH_SLOTS  # a branch of draft tokens shares all but its last pages with the request's own slot


class NativeBackend(Backend):
    """The most recently used `active_slots` keep all their tokens. Others are emptied beyond `spare_pages` in all."""

    name = "native"

    def __init__(self, decoder: Decoder, name: str, tokenizer: Tokenizer, shape: CacheShape, spare_pages: int) -> None:
        super().__init__(name, tokenizer, shape)
        self._decoder, self._spare_pages = decoder, spare_pages
        self._by_last_use = dict.fromkeys(self.slots)

    def forward(self, feeds: Sequence[Feed]) -> list[list[Logits]]:
        self._make_room(feeds)
        return super().forward(feeds)

    def unload(self) -> None:
        del self._decoder

    def save_prefix(self, slot: Slot, length: int) -> dict[str, NDArray[Any]]:
        return self._decoder.read_pages(slot.index, length)

    def restore_prefix(self, slot: Slot, tokens: list[int], arrays: dict[str, NDArray[Any]]) -> None:
        self._make_room([Feed(slot, tokens, 0)])
        self._decoder.write_pages(slot.index, len(tokens), arrays)
        slot.tokens = list(tokens)

    def _forward(self, feeds: Sequence[Feed]) -> list[Logits]:
        return [HostLogits(row[: self.tokenizer.size]) for row in self._evaluate(feeds, wants_logits=True)]

    def _hidden_states(self, slot: Slot, tokens: list[int]) -> NDArray[np.float32]:
        feeds = [Feed(slot, tokens, len(tokens))]
        self._make_room(feeds)
        return np.stack(self._evaluate(feeds, wants_logits=False))

    def _truncate(self, slot: Slot) -> None:
        self._decoder.pool.truncate(slot.index, len(slot.tokens))

    def _copy(self, source: Slot, target: Slot, length: int) -> None:
        self._decoder.pool.share(source.index, target.index, length)
        self._mark_used(target)

    def _evaluate(self, feeds: Sequence[Feed], wants_logits: bool) -> list[NDArray[np.float32]]:
        appended = [Tokens(slot.index, len(slot.tokens), tokens, scored) for slot, tokens, scored in feeds]
        return self._decoder.forward(appended, wants_logits)

    def _mark_used(self, slot: Slot) -> None:
        self._by_last_use[slot] = self._by_last_use.pop(slot)

    def _make_room(self, feeds: Sequence[Feed]) -> None:
        """Empty idle slots, the least recently used first, until they keep no more pages than they may."""
        pool, takes_pages = self._decoder.pool, False
        for slot, tokens, _ in feeds:
            start, end = len(slot.tokens), len(slot.tokens) + len(tokens)
            if end > self.shape.max_seq_len:
                raise ValueError(f"a slot holds at most {self.shape.max_seq_len} tokens")
            takes_pages |= pool.needs_pages(slot.index, start, end)
            self._mark_used(slot)
        if not takes_pages:
            return
        fed = {feed.slot for feed in feeds}
        holding = [slot for slot in self._by_last_use if slot.tokens or slot in fed]
        recent = holding[-max(len(fed), self.shape.active_slots) :]
        # The pages that a feed is about to replace with copies may stay behind in an idle slot.
        allowed = pool.used_by([slot.index for slot in recent]) + self._spare_pages
        for slot in holding[: -len(recent)]:
            if pool.used + len(fed) <= allowed:
                break
            self.rewind(slot, 0)


@dataclass(frozen=True)
class _SavedState:
    parts: State

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self.parts)


class RecurrentNativeBackend(NativeBackend, CheckpointingBackend[_SavedState]):
    """For a model that has recurrent layers."""

    def save_prefix(self, slot: Slot, length: int) -> dict[str, NDArray[Any]]:
        state = self._save(slot) if length == len(slot.tokens) else self.checkpoints[slot].states[length]
        return super().save_prefix(slot, length) | {f"state.{number}": part for number, part in enumerate(state.parts)}

    def restore_prefix(self, slot: Slot, tokens: list[int], arrays: dict[str, NDArray[Any]]) -> None:
        state = _SavedState(tuple(arrays[f"state.{number}"] for number in range(len(self._save(slot).parts))))
        super().restore_prefix(slot, tokens, arrays)
        self._restore(slot, len(tokens), state)
        self.checkpoints[slot].add_bookmark(len(tokens), state)

    def _truncate(self, slot: Slot) -> None:
        CheckpointingBackend._truncate(self, slot)

    def _copy(self, source: Slot, target: Slot, length: int) -> None:
        CheckpointingBackend._copy(self, source, target, length)

    def _save(self, slot: Slot) -> _SavedState:
        return _SavedState(self._decoder.save_state(slot.index))

    def _restore(self, slot: Slot, length: int, state: _SavedState) -> None:
        self._decoder.pool.truncate(slot.index, length)
        self._decoder.restore_state(slot.index, state.parts)

    def _clear(self, slot: Slot) -> None:
        self._decoder.pool.truncate(slot.index, 0)
        self._decoder.restore_state(slot.index, None)

    def _duplicate(self, source: Slot, target: Slot) -> None:
        super()._copy(source, target, len(source.tokens))
        self._decoder.restore_state(target.index, self._decoder.save_state(source.index))

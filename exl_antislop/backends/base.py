"""The contract of a backend: a model, and slots of KV cache that can be extended, rewound and copied."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import InvalidRequest
from ..logits import Logits
from ..tokenizers.base import Tokenizer

_OUT_OF_MEMORY = ("out of memory", "outofmemory", "insufficient vram", "insufficient space", "allocate memory")


@dataclass(frozen=True)
class CacheShape:
    """The sizes of a KV cache, and of the passes that fill it."""

    max_seq_len: int  # tokens that one slot holds
    chunk_size: int  # prompt tokens that one forward pass takes
    active_slots: int = 1  # requests that run at once
    spare_slots: int = 0  # further slots, in which the prefix cache keeps idle conversations

    @property
    def total_slots(self) -> int:
        """How many sequences the cache must have room for."""
        return self.active_slots + self.spare_slots


@dataclass(eq=False)
class Slot:
    """Room in the KV cache for one sequence. `tokens` are those that it holds; only `Backend` changes them."""

    index: int
    tokens: list[int] = field(default_factory=list)


class Feed(NamedTuple):
    """Tokens to append to a slot. Logits are wanted after the last `scored` of them: none, one, or all."""

    slot: Slot
    tokens: list[int]
    scored: int


class Backend(ABC):
    """A model with a KV cache. Use it from one thread at a time.

    The engine calls `forward`, `rewind` and `copy`, which keep each slot's `tokens` in step with the
    cache. A subclass implements the abstract methods, which touch only the model and the cache.
    """

    name: ClassVar[str]
    memory_advice: ClassVar[str] = "Lower --max-seq-len, --slots, --chunk-size or --prefix-cache."
    shares_passes: ClassVar[bool] = True  # whether feeds of different lengths go through the model together
    max_scored: ClassVar[int] = 16  # the most rows of logits that one feed asks for
    fingerprint: str | None = None  # of all that a saved prefix depends on; None if none can be saved

    def __init__(self, model_name: str, tokenizer: Tokenizer, shape: CacheShape) -> None:
        self.model_name = model_name
        self.tokenizer = tokenizer
        self.shape = shape
        self.slots = [Slot(index) for index in range(shape.total_slots)]
        self.passes = 0
        self.evaluated_tokens = 0

    def forward(self, feeds: Sequence[Feed]) -> list[list[Logits]]:
        """Evaluate every feed, in one forward pass where the runtime can, and return the rows of logits of each."""
        rows = iter(self._forward(feeds))
        self._record(feeds)
        return [[next(rows) for _ in range(feed.scored)] for feed in feeds]

    def rewind(self, slot: Slot, length: int) -> int:
        """Cut a slot back to at most `length` tokens, and return the length reached. The caller feeds any gap again."""
        if length < len(slot.tokens):
            del slot.tokens[self.rewind_point(slot, length) :]
            self._truncate(slot)
        return len(slot.tokens)

    def copy(self, source: Slot, target: Slot, length: int) -> int:
        """Make `target` hold at most the first `length` tokens of `source`, and return the length reached."""
        self.rewind(target, 0)
        reached = self.rewind_point(source, length)
        if reached:
            self._copy(source, target, reached)
            target.tokens = source.tokens[:reached]
        return reached

    def rewind_point(self, slot: Slot, length: int) -> int:
        """The longest prefix, of at most `length` tokens, from which the slot can go on.

        A KV cache can be cut anywhere. A backend that can return only to checkpoints overrides this.
        """
        return length

    def settle(self, slot: Slot, length: int) -> None:  # noqa: B027
        """Learn that the slot's request will not rewind below `length`. It matters only to checkpoints."""

    def bookmark(self, slot: Slot, lengths: Sequence[int]) -> None:  # noqa: B027
        """Learn from which lengths, not yet passed, later prompts may go on. It matters only to checkpoints."""

    def hidden_states(self, slot: Slot, tokens: list[int]) -> NDArray[np.float32]:
        """Append tokens to a slot, as `forward` does, and return the final, normalised state of each."""
        states = self._hidden_states(slot, tokens)
        self._record([Feed(slot, tokens, 0)])
        return states

    def save_prefix(self, slot: Slot, length: int) -> dict[str, NDArray[Any]]:
        """A copy of what a slot remembers of its first `length` tokens, a rewind point. It needs a `fingerprint`."""
        raise NotImplementedError

    def restore_prefix(self, slot: Slot, tokens: list[int], arrays: dict[str, NDArray[Any]]) -> None:
        """Make an empty slot hold `tokens`, from what `save_prefix` gave under the same `fingerprint`."""
        raise NotImplementedError

    def reset(self) -> None:
        """After a fault: empty every slot, and raise if the model still cannot run."""
        for slot in self.slots:
            slot.tokens = []
        for slot in self.slots:
            self._truncate(slot)
        trial = self.slots[0]
        try:
            self.forward([Feed(trial, [0], 1)])
        finally:
            trial.tokens = []
            self._truncate(trial)

    @staticmethod
    def is_out_of_memory(error: BaseException) -> bool:
        """Whether `error` is one of the ways in which the runtimes say so."""
        description = repr(error).lower()
        return isinstance(error, MemoryError) or any(sign in description for sign in _OUT_OF_MEMORY)

    def _record(self, feeds: Sequence[Feed]) -> None:
        self.passes += 1
        for feed in feeds:
            feed.slot.tokens += feed.tokens
            self.evaluated_tokens += len(feed.tokens)

    def _hidden_states(self, slot: Slot, tokens: list[int]) -> NDArray[np.float32]:
        raise InvalidRequest(f"the {self.name} backend gives no embeddings. Name a model with --embedding-model")

    @abstractmethod
    def unload(self) -> None:
        """Free the model and the cache."""

    @abstractmethod
    def _forward(self, feeds: Sequence[Feed]) -> list[Logits]:
        """Append each feed after the `len(slot.tokens)` cached tokens, and return all scored rows in order."""

    @abstractmethod
    def _truncate(self, slot: Slot) -> None:
        """Cut the cache back to `len(slot.tokens)`."""

    @abstractmethod
    def _copy(self, source: Slot, target: Slot, length: int) -> None:
        """Fill the empty `target` with the first `length` tokens of `source`."""

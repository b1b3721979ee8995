"""What every backend offers, and the bookkeeping of cached prefixes that they share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from ..tokenizers.base import Tokenizer
from .logits import Logits

_WORTH_KEEPING = 32


@dataclass(eq=False)
class Lane:
    """Room in the cache for one sequence. `tokens` are those it holds; an idle lane keeps them for reuse."""

    index: int
    tokens: list[int] = field(default_factory=list)
    busy: bool = False
    last_used: int = 0


class Feed(NamedTuple):
    """Tokens to append to a lane. Logits are wanted after none, after the last, or after all (up to `max_scored`)."""

    lane: Lane
    tokens: list[int]
    scored: int


class Backend(ABC):
    """A model with a cache that can be cut back. Use it from one thread at a time.

    `open` a lane, `forward` and `rewind` it as often as needed, then `close` it. At most `slots` are open at once.
    """

    name: ClassVar[str]
    memory_advice: ClassVar[str] = "Lower --max-seq-len, --slots, --chunk-size or --prefix-cache."
    max_scored: ClassVar[int] = 16

    def __init__(
        self, model_name: str, tokenizer: Tokenizer, max_seq_len: int, chunk_size: int, slots: int = 1, spare: int = 0
    ) -> None:
        self.model_name, self.tokenizer = model_name, tokenizer
        self.max_seq_len, self.chunk_size, self.slots = max_seq_len, chunk_size, slots
        self.lanes = [Lane(index) for index in range(slots + spare)]
        self.passes = self.evaluated_tokens = self._closed_lanes = 0

    def open(self, prompt: Sequence[int], reuse: bool = True) -> Lane:
        """A lane that holds the longest cached prefix of `prompt`, short of its last token."""
        shared = {lane: _shared_length(lane.tokens, prompt[:-1]) if reuse else 0 for lane in self.lanes}
        source = max(self.lanes, key=lambda lane: (shared[lane], not lane.busy, -len(lane.tokens)))
        # Continue in place unless that would wipe out someone else's conversation.
        if not source.busy and len(source.tokens) - shared[source] <= max(_WORTH_KEEPING, shared[source] // 4):
            lane = source
        else:
            lane = min((lane for lane in self.lanes if not lane.busy), key=lambda lane: lane.last_used)
        lane.busy = True
        if shared[source] > shared[lane]:
            self.rewind(lane, 0)
            self._copy(source, lane, shared[source])
            lane.tokens = source.tokens[: shared[source]]
        else:
            self.rewind(lane, shared[lane])
        return lane

    def forward(self, feeds: Sequence[Feed]) -> list[list[Logits]]:
        """Evaluate every feed, in one pass where the runtime can, and return the rows of each."""
        rows = iter(self._forward(feeds))
        self.passes += 1
        for feed in feeds:
            feed.lane.tokens += feed.tokens
            self.evaluated_tokens += len(feed.tokens)
        return [[next(rows) for _ in range(feed.scored)] for feed in feeds]

    def rewind(self, lane: Lane, length: int) -> None:
        """Cut a lane back to at most `length` tokens."""
        if length < len(lane.tokens):
            del lane.tokens[length:]
            self._truncate(lane)

    def close(self, lane: Lane) -> None:
        """Give a lane back. Its tokens stay cached until the room is needed."""
        self._closed_lanes += 1
        lane.busy, lane.last_used = False, self._closed_lanes

    def reset(self) -> None:
        """After a fault: close and empty every lane, and raise if the model still cannot run."""
        for lane in self.lanes:
            lane.busy, lane.tokens = False, []
        for lane in self.lanes:
            self._truncate(lane)
        try:
            self.forward([Feed(self.lanes[0], [0], 1)])
        finally:
            self.lanes[0].tokens = []
            self._truncate(self.lanes[0])

    @staticmethod
    def is_out_of_memory(error: BaseException) -> bool:
        """Whether `error` is one of the ways in which the runtimes say so."""
        signs = ("out of memory", "outofmemory", "insufficient vram", "insufficient space", "allocate memory")
        return isinstance(error, MemoryError) or any(sign in repr(error).lower() for sign in signs)

    @abstractmethod
    def unload(self) -> None:
        """Free the model and the cache."""

    @abstractmethod
    def _forward(self, feeds: Sequence[Feed]) -> list[Logits]:
        """Append each feed after `len(lane.tokens)` cached tokens, and return all scored rows in order."""

    @abstractmethod
    def _truncate(self, lane: Lane) -> None:
        """Cut the cache back to `len(lane.tokens)`."""

    @abstractmethod
    def _copy(self, source: Lane, target: Lane, length: int) -> None:
        """Fill the empty `target` with the first `length` tokens of `source`."""


def _shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))

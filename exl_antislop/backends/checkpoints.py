"""Rewinds for recurrent and hybrid models, which fold their past into a state that cannot be cut back.

Copies of the state are kept as checkpoints. A rewind goes to the nearest one, and the caller feeds the gap again.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Generic, Protocol, TypeVar

from ..logits import Logits
from .base import Backend, Feed, Slot

MAX_BOOKMARKS = 3
REWIND_BYTES = 256 * 2**20  # for each running request, unless the fewest checkpoints take more
_FEWEST_FOR_REWINDS = 3


class SavedState(Protocol):
    """A copy of one slot's recurrent state, in main memory. It never changes."""

    @property
    def nbytes(self) -> int: ...


State = TypeVar("State", bound=SavedState)


@dataclass
class Checkpoints(Generic[State]):
    """One slot's saved states, each under the number of tokens that it has read."""

    for_rewinds: dict[int, State] = field(default_factory=dict)  # of the running request
    bookmarks: dict[int, State] = field(default_factory=dict)  # for later prompts
    wanted_bookmarks: list[int] = field(default_factory=list)
    settled: int = 0

    @property
    def states(self) -> dict[int, State]:
        """Both kinds together."""
        return self.bookmarks | self.for_rewinds

    def copy(self) -> "Checkpoints[State]":
        """The same states for another slot. They are shared, and so take no more memory."""
        return Checkpoints(self.for_rewinds.copy(), self.bookmarks.copy())

    def nearest(self, length: int) -> int:
        """The last checkpoint at or before `length`. The empty state, at 0, needs none."""
        return max((saved for saved in self.states if saved <= length), default=0)

    def add_for_rewinds(self, length: int, state: State) -> None:
        """Past the bound in bytes, they are thinned out where they are densest.

        The first one stays, and so does this one, to which a wrong draft token returns.
        """
        self.for_rewinds[length] = state
        room = max(_FEWEST_FOR_REWINDS, REWIND_BYTES // state.nbytes)
        while len(self.for_rewinds) > room:
            gaps = {later: later - earlier for earlier, later in pairwise(sorted(self.for_rewinds)[:-1])}
            del self.for_rewinds[min(gaps, key=gaps.__getitem__)]

    def add_bookmark(self, length: int, state: State) -> None:
        """The first one stays, since the most prompts share it, and so do the latest."""
        self.bookmarks[length] = state
        if len(self.bookmarks) > MAX_BOOKMARKS:
            del self.bookmarks[sorted(self.bookmarks)[1]]

    def drop_before(self, length: int) -> None:
        """Forget the checkpoints for rewinds that have read fewer tokens."""
        self.for_rewinds = {saved: state for saved, state in self.for_rewinds.items() if saved >= length}

    def drop_after(self, length: int) -> None:
        """Forget all that have read more tokens."""
        self.for_rewinds = {saved: state for saved, state in self.for_rewinds.items() if saved <= length}
        self.bookmarks = {saved: state for saved, state in self.bookmarks.items() if saved <= length}


class CheckpointingBackend(Backend, Generic[State]):
    """Saves a slot's state before a forward pass that a rewind may undo, and at its bookmarks.

    The layers of a hybrid model that have a KV cache are cut back as usual, so a checkpoint leaves them out.
    """

    @cached_property
    def checkpoints(self) -> dict[Slot, Checkpoints[State]]:
        """What is kept for each slot."""
        return {slot: Checkpoints() for slot in self.slots}

    def forward(self, feeds: Sequence[Feed]) -> list[list[Logits]]:
        feeds = [self._read_to_last_bookmark(feed) for feed in feeds]
        for feed in feeds:
            checkpoints = self.checkpoints[feed.slot]
            length = len(feed.slot.tokens)
            may_be_undone = checkpoints.settled < length + len(feed.tokens)
            if may_be_undone and checkpoints.nearest(length) < length:
                checkpoints.add_for_rewinds(length, self._save(feed.slot))
        return super().forward(feeds)

    def rewind_point(self, slot: Slot, length: int) -> int:
        if length >= len(slot.tokens):
            return length
        return self.checkpoints[slot].nearest(length)

    def settle(self, slot: Slot, length: int) -> None:
        checkpoints = self.checkpoints[slot]
        checkpoints.settled = length
        checkpoints.drop_before(self.rewind_point(slot, length))

    def bookmark(self, slot: Slot, lengths: Sequence[int]) -> None:
        self.checkpoints[slot].wanted_bookmarks = sorted(lengths)

    def _read_to_last_bookmark(self, feed: Feed) -> Feed:
        """Stop at each bookmark that lies before the feed's scored tokens, and return the rest of the feed."""
        slot, tokens, scored = feed
        checkpoints = self.checkpoints[slot]
        for length in checkpoints.wanted_bookmarks:
            before = length - len(slot.tokens)
            if length == 0 or length in checkpoints.bookmarks or not 0 <= before <= len(tokens) - max(scored, 1):
                continue
            if before:
                super().forward([Feed(slot, tokens[:before], 0)])
                tokens = tokens[before:]
            checkpoints.add_bookmark(length, self._save(slot))
        return Feed(slot, tokens, scored)

    def _truncate(self, slot: Slot) -> None:
        checkpoints = self.checkpoints[slot]
        length = len(slot.tokens)
        checkpoints.drop_after(length)
        if length:
            self._restore(slot, length, checkpoints.states[length])
        else:
            self._clear(slot)

    def _copy(self, source: Slot, target: Slot, length: int) -> None:
        self._duplicate(source, target)
        if length < len(source.tokens):
            self._restore(target, length, self.checkpoints[source].states[length])
        self.checkpoints[target] = self.checkpoints[source].copy()
        self.checkpoints[target].drop_after(length)

    @abstractmethod
    def _save(self, slot: Slot) -> State:
        """A copy of the slot's recurrent state."""

    @abstractmethod
    def _restore(self, slot: Slot, length: int, state: State) -> None:
        """Put back the state that had read `length` tokens, and cut any KV cache to match."""

    @abstractmethod
    def _clear(self, slot: Slot) -> None:
        """Empty the slot's state and KV cache."""

    @abstractmethod
    def _duplicate(self, source: Slot, target: Slot) -> None:
        """Fill the empty `target` with the state and KV cache of `source`."""

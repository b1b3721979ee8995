"""Verifies a job's draft tokens in one forward pass."""

from collections.abc import Sequence

from ...backends.base import Backend, Feed, Slot
from ...logits import Logits
from ..prefix_cache import PrefixCache, common_prefix_length
from .drafter import Tail


class DraftVerifier:
    """Lays out draft tokens as feeds. Call `add` for each, run `feeds`, ask for `logits_by_tail`, and then `settle`.

    Drafts form a tree, since a drafted cliché is followed by a draft of its replacement. The first branch goes on in
    the job's slot. Each further one borrows an idle slot, which starts as a copy of the job's.
    """

    def __init__(self, backend: Backend, slots: PrefixCache, slot: Slot, tokens: list[int], base: int) -> None:
        """`slot` holds all of `tokens` but the last. No rewind reaches into the first `base` of them."""
        self.base = base
        self.feeds = [Feed(slot, [tokens[-1]], scored=1)]
        self.proposed = 0
        self.accepted = 0  # how many of them the job found to be right
        self._backend = backend
        self._slots = slots
        self._latest: Tail = tuple(tokens[base:])

    def add(self, candidate: Tail) -> bool:
        """Have the pass compute the logits after `candidate`. False if it has no room for that."""
        room = self._backend.max_scored - sum(feed.scored for feed in self.feeds)
        if candidate[:-1] == self._latest and room:
            slot, tokens, scored = self.feeds[-1]
            self.feeds[-1] = Feed(slot, [*tokens, candidate[-1]], scored + 1)
        elif not self._add_branch(candidate, room):
            return False
        self._latest = candidate
        self.proposed += 1
        return True

    def logits_by_tail(self, rows_of_feeds: Sequence[list[Logits]]) -> dict[Tail, Logits]:
        """What the pass found to follow each tail."""
        found = {}
        for feed, rows in zip(self.feeds, rows_of_feeds, strict=True):
            tail = tuple(feed.slot.tokens[self.base :])
            for length, row in enumerate(rows, len(tail) - len(rows) + 1):
                found[tail[:length]] = row
        return found

    def settle(self, tokens: list[int]) -> Slot:
        """Return the slot that holds most of `tokens`, cut back to what it may keep, and give up the others."""
        wanted = tokens[self.base : -1]
        kept = {feed.slot: common_prefix_length(feed.slot.tokens[self.base :], wanted) for feed in self.feeds}
        best = max(kept, key=kept.__getitem__)
        for slot in kept:
            if slot is not best:
                self._slots.discard(slot)
        self._backend.rewind(best, min(self.base + kept[best], len(tokens) - 1))
        return best

    def _add_branch(self, candidate: Tail, room: int) -> bool:
        trunk = self.feeds[0].slot
        shared = common_prefix_length(trunk.tokens[self.base :], candidate[:-1])
        tokens, length = list(candidate[shared:]), self.base + shared
        if len(tokens) > room or not self._backend.shares_passes or self._backend.rewind_point(trunk, length) < length:
            return False
        slot = self._slots.borrow()
        if slot is None:
            return False
        self._backend.copy(trunk, slot, length)
        self.feeds.append(Feed(slot, tokens, scored=len(tokens)))
        return True

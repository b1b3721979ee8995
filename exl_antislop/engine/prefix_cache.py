"""Decides which slot of the KV cache a prompt gets, and so which earlier prompts stay cached."""

from collections.abc import Hashable, Sequence

from ..backends.base import Backend, Slot
from ..models.options import BRANCH_SLOTS
from .disk_cache import FEWEST_TOKENS, SavedCache

# Up to this many cached tokens may be overwritten without a second thought.
_CHEAP_TO_LOSE = 32
# The next turn of a chat may render the prompt's last tokens otherwise, as when a template drops an opened thought.
_MAY_CHANGE = 16


class PrefixCache:
    """Hands out a backend's slots. A released slot keeps its tokens, for a later prompt that starts the same way.

    Only prompts of the same owner reuse them. Otherwise a hit, seen in a count or in the time taken, would let one
    client guess another's prompt a token at a time.
    """

    def __init__(self, backend: Backend, saved: SavedCache | None = None) -> None:
        self._backend = backend
        self._saved = saved
        self._idle = list(backend.slots)  # the least recently used comes first
        self._borrowed = 0
        self._owners: dict[Slot, Hashable] = dict.fromkeys(backend.slots)

    def acquire(self, prompt: Sequence[int], reuse: bool = True, owner: Hashable = None) -> Slot:
        """A slot that holds the longest prefix of `prompt` that `owner` has cached, or nothing if `reuse` is off.

        The prompt's last token is left out, since the logits after it must be computed.
        """
        wanted = prompt[:-1] if reuse else []
        shared = {
            slot: common_prefix_length(slot.tokens, wanted) if holder == owner else 0
            for slot, holder in self._owners.items()
        }
        reusable = {slot: self._backend.rewind_point(slot, length) for slot, length in shared.items()}
        # Of equally good slots, an idle one needs no copy, and a shorter one loses less.
        source = max(reusable, key=lambda slot: (reusable[slot], slot in self._idle, -len(slot.tokens)))
        target = source if self._can_continue(source, reusable[source]) else self._idle[0]
        on_disk = self._saved.find(owner, wanted, reusable[source]) if self._saved else None
        self._save_if_lost(target, kept=reusable[target])
        self._idle.remove(target)
        if on_disk:
            self._backend.rewind(target, 0)
            self._backend.restore_prefix(target, on_disk.tokens, on_disk.arrays)
            self._backend.rewind(target, on_disk.shared)
        elif reusable[source] > reusable[target]:
            self._backend.copy(source, target, reusable[source])
        else:
            self._backend.rewind(target, reusable[target])
        self.assign(target, owner)
        self._plan_checkpoints(target, len(prompt), max(shared.values()))
        return target

    def assign(self, slot: Slot, owner: Hashable) -> None:
        """Record whose tokens a slot holds, as when a borrowed one takes the place of a job's own."""
        self._owners[slot] = owner

    def release(self, slot: Slot, keep: bool = True) -> None:
        """Give a slot back. Its tokens stay cached until the room is needed, if they are worth keeping."""
        if keep:
            self._backend.settle(slot, len(slot.tokens))
            self._idle.append(slot)
        else:
            self._backend.rewind(slot, 0)
            self._idle.insert(0, slot)

    def save(self, closing: bool) -> None:
        """Have the idle slots saved to disk, if there is a folder for that.

        Until the engine closes, a conversation is saved again only once it has grown by a quarter. A crash then loses
        little, and all the files of a chat together are a few times the size of its last.
        """
        if self._saved:
            for slot in self._idle:
                fewest_new = FEWEST_TOKENS if closing else max(FEWEST_TOKENS, len(slot.tokens) // 4)
                self._saved.save(self._owners[slot], slot, fewest_new)

    def borrow(self) -> Slot | None:
        """A spare slot for one pass, at the cost of the oldest idle conversation. Hand it back with `discard`."""
        if self._borrowed == min(BRANCH_SLOTS, self._backend.shape.spare_slots):
            return None
        self._save_if_lost(self._idle[0], kept=0)
        self._borrowed += 1
        return self._idle.pop(0)

    def discard(self, slot: Slot) -> None:
        """Take back a borrowed slot, or the one whose place it took. What it holds is of no further use."""
        self._borrowed -= 1
        self.release(slot, keep=False)

    def clear(self) -> None:
        """Forget what the idle slots hold."""
        for slot in self._idle:
            self._backend.rewind(slot, 0)

    def _plan_checkpoints(self, slot: Slot, prompt_length: int, shared_length: int) -> None:
        """Tell a recurrent model where later prompts are likely to go on from.

        That is near this one's end, and where it parts from an earlier one, as after a system prompt.
        """
        cached = len(slot.tokens)
        near_the_end = max(cached, prompt_length - _MAY_CHANGE)
        bookmarks = [near_the_end]
        if cached + _CHEAP_TO_LOSE < shared_length < near_the_end:
            bookmarks.append(shared_length)
        self._backend.bookmark(slot, bookmarks)
        self._backend.settle(slot, prompt_length)

    def _save_if_lost(self, slot: Slot, kept: int) -> None:
        if self._saved and not self._can_continue(slot, kept):
            self._saved.save(self._owners[slot], slot)

    def _can_continue(self, slot: Slot, kept: int) -> bool:
        """Whether a prompt may go on in `slot` itself, without wiping out another conversation."""
        overwritten = len(slot.tokens) - kept
        return slot in self._idle and overwritten <= max(_CHEAP_TO_LOSE, kept // 4)


def common_prefix_length(first: Sequence[int], second: Sequence[int]) -> int:
    """How many tokens the two start with alike."""
    for index, (one, other) in enumerate(zip(first, second, strict=False)):
        if one != other:
            return index
    return min(len(first), len(second))

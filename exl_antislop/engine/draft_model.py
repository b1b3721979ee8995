"""A small model that guesses what the large one will write, clichés and their replacements included."""

import time
from collections import defaultdict
from collections.abc import Iterator

from ..backends.base import Backend, Feed, Slot
from ..backends.logits import Logits
from ..errors import LoadError, shown
from ..generation.loop import Generation
from .drafting import Tail
from .payoff import Payoff
from .prefix_cache import PrefixCache, common_prefix_length

_READ_WITH_A_GUESS = 4  # so few unread tokens cost no more than one


class DraftModel:
    """What all jobs' drafters share: the small model, its slots, and what is known of its worth."""

    def __init__(self, backend: Backend, max_depth: int) -> None:
        self.backend = backend
        self.slots = PrefixCache(backend)
        self.drafters = 0
        # A step's time depends on how many jobs share it, so each number of them has a record of its own.
        self.payoffs: defaultdict[int, Payoff] = defaultdict(lambda: Payoff(max_depth))

    def reset(self) -> None:
        """After a fault: forget every drafter, empty the cache, and raise if the model still cannot run."""
        self.slots, self.drafters = PrefixCache(self.backend), 0
        self.backend.reset()


def check_vocabulary(draft: Backend, large: Backend) -> None:
    """Refuse a draft model whose tokens mean something else."""
    ours, theirs = draft.tokenizer, large.tokenizer
    refusal = f"{draft.model_name} cannot draft for {large.model_name}, since it has another vocabulary"
    if ours.size != theirs.size:
        raise LoadError(f"{refusal}: {ours.size:,} tokens against {theirs.size:,}")
    for token in range(ours.size):
        # A base model and its tuned version often name their spare control tokens differently.
        is_control = token in ours.control_ids or token in theirs.control_ids
        if ours.piece(token) != theirs.piece(token) and not is_control:
            raise LoadError(f"{refusal}: token {token} is {shown(ours.decode([token]))} to it")


class ModelDrafter:
    """Runs a fork of the generation on the small model's logits.

    The fork has the same settings, bans and random numbers, so wherever the two models roughly agree it draws the
    token that the large one will, and rewinds where that will rewind.
    """

    def __init__(self, model: DraftModel, prompt: list[int]) -> None:
        self._model = model
        self._backend = model.backend
        self._slot: Slot = model.slots.acquire(prompt)
        self._agreed = len(self._slot.tokens)  # this many of the slot's tokens are the generation's for good
        self._depth: int | None = None  # None in a step that says nothing of what drafting costs
        self._started = 0.0
        model.drafters += 1

    def propose(self, generation: Generation, base: int) -> Iterator[Tail]:
        depth = self._payoff.best_depth()
        self._depth = None
        if len(generation.tokens) + depth > self._backend.shape.max_seq_len:
            return
        if depth and not self._catch_up(generation.tokens, base):
            return
        self._depth, self._started = depth, time.perf_counter()
        if depth:
            yield from self._guesses(generation.fork(), base, depth)

    def record(self, proposed: int, accepted: int) -> None:
        if self._depth is not None:
            self._payoff.record(self._depth, proposed, accepted, time.perf_counter() - self._started)

    def close(self) -> None:
        self._model.slots.release(self._slot)
        self._model.drafters -= 1

    @property
    def _payoff(self) -> Payoff:
        return self._model.payoffs[self._model.drafters]

    def _guesses(self, fork: Generation, base: int, depth: int) -> Iterator[Tail]:
        for _ in range(depth):
            fork.advance(self._logits_after(fork.tokens))
            if fork.finish_reason or fork.failure:
                return
            yield tuple(fork.tokens[base:])

    def _catch_up(self, tokens: list[int], base: int) -> bool:
        """Read a prompt, or what was written while drafting was off, a chunk a step. True once that is done."""
        unread = self._unread(tokens)
        if len(unread) > _READ_WITH_A_GUESS:
            chunk = unread[: min(self._backend.shape.chunk_size, len(unread) - 1)]
            self._backend.forward([Feed(self._slot, chunk, scored=0)])
        self._agreed = min(base, len(self._slot.tokens))
        self._backend.settle(self._slot, base)
        return len(tokens) - len(self._slot.tokens) <= _READ_WITH_A_GUESS

    def _logits_after(self, tokens: list[int]) -> Logits:
        unread = self._unread(tokens)
        size = self._backend.shape.chunk_size
        while len(unread) > size:  # a recurrent model may have gone far back
            self._backend.forward([Feed(self._slot, unread[:size], scored=0)])
            unread = unread[size:]
        [[logits]] = self._backend.forward([Feed(self._slot, unread, scored=1)])
        return logits

    def _unread(self, tokens: list[int]) -> list[int]:
        """Cut the slot back to a prefix of `tokens`, and return the rest, which is at least the last one."""
        start = min(self._agreed, len(self._slot.tokens), len(tokens) - 1)
        kept = start + common_prefix_length(self._slot.tokens[start:], tokens[start:-1])
        return tokens[self._backend.rewind(self._slot, kept) :]

"""A small model that drafts what the target model will write, clichés and their replacements included."""

import logging
import time
from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import zip_longest

import numpy as np

from ...backends.base import Backend, Feed, Slot
from ...errors import LoadError, shown
from ...generation.loop import Generation
from ...logits import HostLogits, Logits
from ...tokenizers.base import Tokenizer
from ..prefix_cache import PrefixCache, common_prefix_length
from .depth import DepthTuner
from .drafter import Tail

_MAX_UNREAD_TOKENS = 4  # so few unread tokens cost no more than one

logger = logging.getLogger("exl_antislop")


class DraftModel:
    """What all jobs' drafters share: the small model, its slots, and what is known of its worth."""

    def __init__(self, backend: Backend, max_depth: int) -> None:
        self.backend = backend
        self.slots = PrefixCache(backend)
        self.drafters = 0
        self._target_vocabulary = backend.tokenizer.size
        # A step's time depends on how many jobs share it, so each number of them has a record of its own.
        self.tuners: defaultdict[int, DepthTuner] = defaultdict(lambda: DepthTuner(max_depth))

    def pair_with(self, target: Backend) -> None:
        """Refuse a model whose tokens mean something else. The two vocabularies may be padded to different sizes."""
        ours, theirs = self.backend.tokenizer, target.tokenizer
        refusal = f"{self.backend.model_name} cannot draft for {target.model_name}, since it has another vocabulary"
        for token, (our_piece, their_piece) in enumerate(zip_longest(ours.pieces, theirs.pieces)):
            if our_piece == their_piece or _is_spare(token, ours) or _is_spare(token, theirs):
                continue
            if ours.size != theirs.size:
                raise LoadError(f"{refusal}: {ours.size:,} tokens against {theirs.size:,}")
            raise LoadError(f"{refusal}: token {token} is {shown(ours.decode([token]))} to it")
        self._target_vocabulary = theirs.size

    def read(self, slot: Slot, tokens: list[int], scored: int = 0) -> list[Logits]:
        """One pass, with tokens and logits as the target model has them. Any token stands in for one that it lacks."""
        size = self.backend.tokenizer.size
        [rows] = self.backend.forward([Feed(slot, [min(token, size - 1) for token in tokens], scored)])
        return [_resized(row, self._target_vocabulary) for row in rows]

    def reset(self) -> None:
        """After a fault: forget every drafter, empty the cache, and raise if the model still cannot run."""
        self.slots, self.drafters = PrefixCache(self.backend), 0
        self.backend.reset()


def _is_spare(token: int, tokenizer: Tokenizer) -> bool:
    """Whether it is padding or a control token, which a base model and its tuned version often name differently."""
    return token < tokenizer.size and (token in tokenizer.control_ids or not tokenizer.piece(token))


def _resized(logits: Logits, size: int) -> Logits:
    """The row cut to `size` tokens, or filled up with impossible ones."""
    if len(logits) == size:
        return logits
    shared = np.arange(min(len(logits), size))
    values = np.full(size, -np.inf, np.float32)
    values[shared] = logits.take(shared)
    return HostLogits(values)


class ModelDrafter:
    """Runs a fork of the generation on the small model's logits.

    The fork has the same settings, bans and random numbers, so wherever the two models roughly agree it draws the
    token that the target model will, and rewinds where that will rewind.
    """

    def __init__(self, model: DraftModel, prompt: list[int], owner: Hashable = None) -> None:
        self._model = model
        self._backend = model.backend
        self._slot: Slot = model.slots.acquire(prompt, owner=owner)
        self._agreed = len(self._slot.tokens)  # this many of the slot's tokens are the generation's for good
        self._depth: int | None = None  # None in a step that says nothing of what drafting costs
        self._started = 0.0
        model.drafters += 1

    def propose(self, generation: Generation, base: int) -> Iterator[Tail]:
        depth = self._tuner.best_depth()
        self._depth = None
        if len(generation.tokens) + depth > self._backend.shape.max_seq_len:
            return
        if depth and not self._catch_up(generation.tokens, base):
            return
        self._depth, self._started = depth, time.perf_counter()
        if depth:
            yield from self._draft(generation.fork(), base, depth)

    def record(self, proposed: int, accepted: int) -> None:
        if self._depth is not None:
            self._tuner.record(self._depth, proposed, accepted, time.perf_counter() - self._started)

    def close(self) -> None:
        self._model.slots.release(self._slot)
        self._model.drafters -= 1

    @property
    def _tuner(self) -> DepthTuner:
        return self._model.tuners[self._model.drafters]

    def _draft(self, fork: Generation, base: int, depth: int) -> Iterator[Tail]:
        for _ in range(depth):
            logits = self._logits_after(fork.tokens)
            try:
                fork.advance(logits)
            except Exception:  # if the request itself meets this fault, it ends there, and no other with it
                logger.debug("drafting failed", exc_info=True)
                return
            if fork.finish_reason or fork.failure:
                return
            yield tuple(fork.tokens[base:])

    def _catch_up(self, tokens: list[int], base: int) -> bool:
        """Read a prompt, or what was written while drafting was off, a chunk a step. True once that is done."""
        unread = self._unread(tokens)
        if len(unread) > _MAX_UNREAD_TOKENS:
            chunk = unread[: min(self._backend.shape.chunk_size, len(unread) - 1)]
            self._model.read(self._slot, chunk)
        self._agreed = min(base, len(self._slot.tokens))
        self._backend.settle(self._slot, base)
        return len(tokens) - len(self._slot.tokens) <= _MAX_UNREAD_TOKENS

    def _logits_after(self, tokens: list[int]) -> Logits:
        unread = self._unread(tokens)
        size = self._backend.shape.chunk_size
        while len(unread) > size:  # a recurrent model may have gone far back
            self._model.read(self._slot, unread[:size])
            unread = unread[size:]
        [logits] = self._model.read(self._slot, unread, scored=1)
        return logits

    def _unread(self, tokens: list[int]) -> list[int]:
        """Cut the slot back to a prefix of `tokens`, and return the rest, which is at least the last one."""
        start = min(self._agreed, len(self._slot.tokens), len(tokens) - 1)
        kept = start + common_prefix_length(self._slot.tokens[start:], tokens[start:-1])
        return tokens[self._backend.rewind(self._slot, kept) :]

"""What a source of draft tokens must do, and the one that needs no model: prompt lookup."""

from collections.abc import Iterator
from itertools import cycle, islice
from typing import Protocol

from ...generation.loop import Generation

Tail = tuple[int, ...]  # a sequence, without the tokens at its start that no rewind can reach

_NGRAM = 3
_LONGEST_BACKOFF = 64


class Drafter(Protocol):
    """One job's source of draft tokens.

    A draft only decides which logits a forward pass computes, so a stale or wrong one costs time and nothing else.
    """

    def propose(self, generation: Generation, base: int) -> Iterator[Tail]:
        """What `generation.tokens[base:]` may be after each of its next steps. The caller may stop asking early."""

    def record(self, proposed: int, accepted: int) -> None:
        """Learn how many of those draft tokens the pass took, and how many were right."""

    def close(self) -> None:
        """The job has ended."""


class PromptLookup:
    """Drafts what followed the last time that the text ended in the same three tokens.

    Drafts grow longer while they are accepted, and rarer while they are not.
    """

    def __init__(self, max_length: int) -> None:
        self._max_length = max_length
        self._length = min(2, max_length)
        self._continuations: dict[tuple[int, ...], int] = {}  # for each n-gram, the index of the token after it
        self._indexed = _NGRAM
        self._backoff = 0
        self._steps_to_skip = 0

    def propose(self, generation: Generation, base: int) -> Iterator[Tail]:
        tail = tuple(generation.tokens[base:])
        for token in self._continuation(generation.tokens, room=generation.remaining - 1):
            tail += (token,)
            yield tail

    def record(self, proposed: int, accepted: int) -> None:
        if not proposed:
            return
        length = 2 * self._length if accepted == proposed else accepted + 2
        self._length = min(length, self._max_length)
        self._backoff = 0 if accepted else min(2 * self._backoff + 1, _LONGEST_BACKOFF)
        self._steps_to_skip = self._backoff // 2

    def close(self) -> None:
        """It holds nothing."""

    def _continuation(self, tokens: list[int], room: int) -> list[int]:
        self._index(tokens)
        if self._steps_to_skip:
            self._steps_to_skip -= 1
            return []
        ending = tokens[-_NGRAM:]
        start = self._continuations.get(tuple(ending))
        if start is None or tokens[start - _NGRAM : start] != ending:  # a rewind may have changed that place
            return []
        continuation = cycle(tokens[start : start + self._length])  # text that is caught in a short loop goes round
        return list(islice(continuation, min(self._length, room)))

    def _index(self, tokens: list[int]) -> None:
        """Note the n-grams that are new. After a rewind, that is the one before the redrawn token."""
        first = max(_NGRAM, min(self._indexed, len(tokens) - 1))
        for index in range(first, len(tokens)):
            self._continuations[tuple(tokens[index - _NGRAM : index])] = index
        self._indexed = len(tokens)

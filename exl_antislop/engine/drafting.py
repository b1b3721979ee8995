"""Speculative decoding: guess the next tokens, so that one pass of the model can check several."""

from itertools import cycle, islice
from typing import Protocol

_NGRAM = 3
_LONGEST_BACKOFF = 64


class Drafter(Protocol):
    """One job's source of guesses.

    A draft only decides which logits a pass computes, so a stale or wrong one costs time and nothing else.
    """

    def propose(self, tokens: list[int], room: int) -> list[int]:
        """Up to `room` tokens that may follow `tokens`."""

    def record(self, proposed: int, accepted: int) -> None:
        """Learn how much of the last draft was right."""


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

    def propose(self, tokens: list[int], room: int) -> list[int]:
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

    def record(self, proposed: int, accepted: int) -> None:
        length = 2 * self._length if accepted == proposed else accepted + 2
        self._length = min(length, self._max_length)
        self._backoff = 0 if accepted else min(2 * self._backoff + 1, _LONGEST_BACKOFF)
        self._steps_to_skip = self._backoff // 2

    def _index(self, tokens: list[int]) -> None:
        """Note the n-grams that are new. After a rewind, that is the one before the redrawn token."""
        first = max(_NGRAM, min(self._indexed, len(tokens) - 1))
        for index in range(first, len(tokens)):
            self._continuations[tuple(tokens[index - _NGRAM : index])] = index
        self._indexed = len(tokens)

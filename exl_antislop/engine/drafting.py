"""Prompt lookup: guess the next tokens from an earlier place where the text ended the same way."""

from collections.abc import Sequence
from itertools import cycle, islice

_KEY = 3
_LONGEST_PAUSE = 64


class Drafter:
    """Proposes drafts, longer while they are accepted, and rarer while they are not.

    A draft only decides which logits one pass computes, so a stale or wrong one costs time and nothing else.
    """

    def __init__(self, most: int) -> None:
        self._most = most
        self._length = min(2, most)
        self._follows: dict[tuple[int, ...], int] = {}
        self._indexed = _KEY
        self._pause = self._next_pause = 0

    def propose(self, tokens: Sequence[int], room: int) -> list[int]:
        """Up to `room` tokens that may follow `tokens`."""
        for index in range(min(self._indexed, max(len(tokens) - 1, _KEY)), len(tokens)):
            self._follows[tuple(tokens[index - _KEY : index])] = index
        self._indexed = max(len(tokens), _KEY)
        if self._pause:
            self._pause -= 1
            return []
        start = self._follows.get(tuple(tokens[-_KEY:]))
        if start is None or tokens[start - _KEY : start] != tokens[-_KEY:]:  # a rewind may have changed that place
            return []
        return list(
            islice(cycle(tokens[start : start + self._length]), min(self._length, room))
        )  # a short loop goes round

    def record(self, proposed: int, accepted: int) -> None:
        """Learn from the last draft."""
        self._length = min(2 * self._length if accepted == proposed else accepted + 2, self._most)
        self._next_pause = 0 if accepted else min(2 * self._next_pause + 1, _LONGEST_PAUSE)
        self._pause = self._next_pause // 2

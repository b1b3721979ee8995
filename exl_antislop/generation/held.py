"""The positions that can still be rewound, within a bound on the memory that their logits take."""

import copy
from collections import deque

from .. import limits
from ..sampling.position import SCORE_BYTES, Position
from .events import Logprob
from .logprobs import logprob_of


class HeldPositions:
    """In order. The first and the latest keep their scores, since those are where matches start.

    A rewind to one between them costs a pass of the model.
    """

    def __init__(self, vocabulary: int, alternatives: int | None) -> None:
        """`alternatives` is how many other tokens each logprob lists, or None for no logprobs."""
        self._positions: deque[Position] = deque()
        self._latest_with_scores = max(1, limits.HELD_BYTES // (SCORE_BYTES * vocabulary) - 1)
        self._alternatives = alternatives
        self._logprobs: dict[int, Logprob | None] = {}  # by index, of the positions whose scores were dropped

    def __len__(self) -> int:
        return len(self._positions)

    def __getitem__(self, place: int) -> Position:
        return self._positions[place]

    def copy(self) -> "HeldPositions":
        """One that goes its own way from here."""
        other = copy.copy(self)
        other._positions = deque(map(copy.copy, self._positions))
        other._logprobs = self._logprobs.copy()
        return other

    def append(self, position: Position) -> None:
        """Hold the newest position."""
        positions = self._positions
        positions.append(position)
        if len(positions) > self._latest_with_scores + 1:
            older = positions[-self._latest_with_scores - 1]
            self._logprobs[older.index] = self._logprob_at(older)
            older.scores = None

    def truncate(self, index: int) -> None:
        """Drop the positions from `index` on."""
        while self._positions and self._positions[-1].index >= index:
            self._logprobs.pop(self._positions.pop().index, None)

    def settle_first(self) -> tuple[Position, Logprob | None]:
        """Let go of the oldest position, and return it with its token's logprob."""
        position = self._positions.popleft()
        logprob = self._logprob_at(position)
        self._logprobs.pop(position.index, None)
        return position, logprob

    def since_last_free_choice(self) -> int:
        """How many of the latest tokens a dead end in a grammar could need: back to one that was not confined."""
        count = 0
        for position in reversed(self._positions):
            count += 1
            if not position.is_confined or count == limits.HELD_FOR_DEAD_ENDS:
                break
        return count

    def _logprob_at(self, position: Position) -> Logprob | None:
        if self._alternatives is None:
            return None
        if position.scores is None:
            return self._logprobs[position.index]
        return logprob_of(position.scores.raw_logits, position.token, self._alternatives)

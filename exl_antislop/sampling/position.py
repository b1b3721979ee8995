"""One place in the output, with all that is needed to draw there again."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

from ..logits import Logits, Mask
from .filters import Distribution, Filter

# The most that `Scores` take for each token of the vocabulary: two rows, and two distributions that share their tokens.
SCORE_BYTES = 2 * 4 + 8 + 2 * 8


class Scores(NamedTuple):
    """The large part of a position. It can be dropped, and made again from the model's logits."""

    raw_logits: Logits  # the model's own
    logits: Logits  # with the penalties, the biases, the grammar, and every adjustment so far
    filters: list[Filter]
    filtered: Distribution  # before adaptive-p
    candidates: Distribution


class Adjustment(NamedTuple):
    """What a ban added to a token's logit."""

    token: int
    amount: float  # −∞ for a hard ban
    cause: Hashable = None  # of a soft one, so that it is made only once
    is_sure: bool = True  # False if a hard ban only started in this token, so that other text could follow it


@dataclass(slots=True)
class Position:
    """Its fields are replaced and never changed, so a shallow copy is a whole one."""

    index: int  # counted from the first generated token
    mu: float  # mirostat's state before this position
    mean_probability: float  # adaptive-p's
    allowed: Mask | None  # the tokens that hold no banned character
    scores: Scores | None = None
    is_confined: bool = False  # whether a grammar leaves only a small part of the vocabulary
    token: int = -1
    adjustments: tuple[Adjustment, ...] = ()
    redraws: int = 0
    is_last_resort: bool = False  # whether it has run out of tokens once, and now gives up only those that are sure
    quote_repaired: bool = False

    def was_adjusted_for(self, cause: Hashable) -> bool:
        """Whether the present token was drawn with this adjustment already made."""
        return any(earlier.token == self.token and earlier.cause == cause for earlier in self.adjustments)

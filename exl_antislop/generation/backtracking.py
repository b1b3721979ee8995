"""Backtracking: the positions that can still be rewound, which token a ban rejects, and when to give up."""

import copy
import math
from collections import deque
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from .. import limits
from ..errors import AntislopError, shown
from ..sampling.position import SCORE_BYTES, Position
from ..sampling.sampler import Sampler
from ..text.matches import Match
from ..text.transcript import Transcript
from .events import Logprob
from .logprobs import logprob_of
from .request.settings import Settings


class HeldPositions:
    """The positions that can still be rewound, in order, within a bound on the memory that their logits take.

    The first and the latest keep their scores, since those are where matches start. A rewind to one between them costs
    a forward pass.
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

    def are_likely(self, first: int, last: int) -> bool:
        """Whether the model alone gives the tokens at these places more probability than all other text together."""
        logprob = 0.0
        for position in islice(self._positions, first, last + 1):
            if position.scores is None:
                return False
            logprob += logprob_of(position.scores.raw_logits, position.token, 0).logprob
            if logprob <= math.log(0.5):
                return False
        return True

    def _logprob_at(self, position: Position) -> Logprob | None:
        if self._alternatives is None:
            return None
        if position.scores is None:
            return self._logprobs[position.index]
        return logprob_of(position.scores.raw_logits, position.token, self._alternatives)


class Rejection(NamedTuple):
    """The token at `position` must go, for `rule`."""

    position: Position
    rule: str


class BanEnforcer:
    """Decides what each match costs: nothing, or one held token. It remembers the soft bans' matches that survived."""

    def __init__(self, settings: Settings, sampler: Sampler, transcript: Transcript, held: HeldPositions) -> None:
        self._settings = settings
        self._sampler = sampler
        self._transcript = transcript
        self._held = held
        self._survivors: set[tuple[int, str]] = set()  # the start and the rule of each
        self._decisions = 0

    def copy(self, sampler: Sampler, transcript: Transcript, held: HeldPositions) -> "BanEnforcer":
        """One with the same memory, for copies of what this one works on."""
        other = BanEnforcer(self._settings, sampler, transcript, held)
        other._survivors = self._survivors.copy()
        other._decisions = self._decisions
        return other

    def first_rejection(self, matches: list[Match]) -> Rejection | None:
        """The rejection for the first match that does not survive its ban."""
        for match in matches:
            position = self._held[self._place_of(match.start)]
            if not match.weight:
                return self._enforce(match, position)
            if not self._weigh(match, position):
                return Rejection(position, match.rule)
        return None

    def forget_stale_matches(self) -> None:
        """After a rewind, drop the survivors whose text is gone, and those too old to be found again."""
        oldest = self._transcript.released - limits.PHRASE_LENGTH
        end = self._transcript.reach
        self._survivors = {(start, rule) for start, rule in self._survivors if oldest <= start < end}

    def _enforce(self, match: Match, position: Position) -> Rejection:
        """A hard ban costs the token in which it starts or, as a last resort, only the one that completes it."""
        self._decisions += 1
        last = self._held[-1]
        if position.is_last_resort:
            position = last
        self._sampler.rule_out(position, is_sure=position is last)
        return Rejection(position, match.rule)

    def _weigh(self, match: Match, position: Position) -> bool:
        """Lower the token for a soft ban, unless that has been done, and return whether the match stays."""
        cause = (match.start, match.rule)
        if cause not in self._survivors and not position.was_adjusted_for(cause) and not self._is_spared(match):
            self._decisions += 1
            chance_to_stay = self._sampler.lower(position, match.weight, cause)
            if self._sampler.chance(position.index, self._decisions, "allow") >= chance_to_stay:
                return False
        self._survivors.add(cause)
        return True

    def _is_spared(self, match: Match) -> bool:
        """A word that the model is sure of is a fact or a story's own name, and any other would be wrong."""
        is_mild = match.weight**self._settings.adjustment_strength * limits.MILD_BAN > 1
        if not (is_mild and "likely" in self._settings.exemptions):
            return False
        return self._held.are_likely(self._place_of(match.start), self._place_of(match.end - 1))

    def _place_of(self, offset: int) -> int:
        """Among the held positions, that of the token which holds this character."""
        return self._transcript.token_at(offset) - self._transcript.settled


@dataclass(slots=True)
class BacktrackState:
    """Keeps the search for a way round a ban within its limits, and says what to report if it fails.

    Its fields are replaced and never changed, so a shallow copy is a whole one.
    """

    masked_rule: str | None  # a ban that is in the way without any match, since its tokens are masked
    # Under a grammar, the positions in free text that it has backed into since it last got through a confined one.
    # A ban that the grammar demands would otherwise keep the string before it from ever ending.
    reopened: frozenset[int] = frozenset()
    # The rest are since a token was last settled.
    matched_rule: str | None = None
    rewinds: int = 0
    before_dead_end: Transcript | None = None  # the text that backing up took away

    @property
    def rule(self) -> str:
        """What was last in the way."""
        return self.matched_rule or self.masked_rule or "banned_tokens"

    @property
    def is_exhausted(self) -> bool:
        """Whether it has cost as much as it may."""
        return self.rewinds > limits.REWINDS_WITHOUT_PROGRESS or len(self.reopened) > limits.REOPENED_TEXTS

    def note_dead_end(self, transcript: Transcript) -> None:
        """No token can follow the text in `transcript`."""
        if self.before_dead_end is None:
            self.before_dead_end = transcript.copy()

    def note_progress(self, settled: Position) -> None:
        """A token can no longer be rewound."""
        if settled.is_confined:
            self.reopened = frozenset()
        self.matched_rule = None
        self.rewinds = 0
        self.before_dead_end = None

    def error(self) -> AntislopError:
        """What ends the request if there is no way round."""
        if self.matched_rule is None and self.masked_rule is None:
            return AntislopError("no token is allowed here: banned_tokens leave no candidate", "ban_exhausted")
        return AntislopError(f"the model finds no way around the ban {shown(self.rule)}", "ban_exhausted")

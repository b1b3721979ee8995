"""Decides what each match costs: nothing, or one of the held tokens."""

from typing import NamedTuple

from .. import limits
from ..sampling.position import Position
from ..sampling.sampler import Sampler
from ..text.matches import Match
from ..text.transcript import Transcript
from .held import HeldPositions


class Verdict(NamedTuple):
    """The token at `position` must go, for `rule`."""

    position: Position
    rule: str


class Judge:
    """Makes each ban's adjustment, and remembers the matches that survived theirs."""

    def __init__(self, sampler: Sampler, transcript: Transcript, held: HeldPositions) -> None:
        self._sampler = sampler
        self._transcript = transcript
        self._held = held
        self._survivors: set[tuple[int, str]] = set()  # the start and the rule of each
        self._judgements = 0

    def copy(self, sampler: Sampler, transcript: Transcript, held: HeldPositions) -> "Judge":
        """One with the same memory, for copies of what this one judges."""
        other = Judge(sampler, transcript, held)
        other._survivors = self._survivors.copy()
        other._judgements = self._judgements
        return other

    def first_verdict(self, matches: list[Match]) -> Verdict | None:
        """The verdict on the first match that does not survive its ban."""
        for match in matches:
            position = self._held[self._transcript.token_at(match.start) - self._transcript.settled]
            if not match.weight:
                return self._enforce(match, position)
            if not self._weigh(match, position):
                return Verdict(position, match.rule)
        return None

    def forget_stale_matches(self) -> None:
        """After a rewind, drop the survivors whose text is gone, and those too old to be found again."""
        oldest = self._transcript.released - limits.PHRASE_LENGTH
        end = self._transcript.reach
        self._survivors = {(start, rule) for start, rule in self._survivors if oldest <= start < end}

    def _enforce(self, match: Match, position: Position) -> Verdict:
        """A hard ban costs the token in which it starts or, as a last resort, only the one that completes it."""
        self._judgements += 1
        last = self._held[-1]
        if position.is_last_resort:
            position = last
        self._sampler.rule_out(position, is_sure=position is last)
        return Verdict(position, match.rule)

    def _weigh(self, match: Match, position: Position) -> bool:
        """Lower the token for a soft ban, unless that has been done, and return whether the match stays."""
        cause = (match.start, match.rule)
        if cause not in self._survivors and not position.was_adjusted_for(cause):
            self._judgements += 1
            chance_to_stay = self._sampler.lower(position, match.weight, cause)
            if self._sampler.chance(position.index, self._judgements, "allow") >= chance_to_stay:
                return False
        self._survivors.add(cause)
        return True

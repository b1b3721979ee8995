"""What the phrase and regex matchers report."""

from typing import NamedTuple


class Match(NamedTuple):
    """A ban found in the output. Matches sort in the order in which they are handled."""

    end: int
    start: int
    weight: float  # 0 for a hard ban
    rule: str  # the phrase or the pattern, as it was given


class Span(NamedTuple):
    """A range of the output."""

    start: int
    end: int

    def covers(self, match: Match) -> bool:
        """Whether the match lies wholly inside."""
        return self.start <= match.start and match.end <= self.end

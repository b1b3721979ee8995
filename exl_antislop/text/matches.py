"""What the phrase and regex matchers report."""

from typing import NamedTuple


class Match(NamedTuple):
    """A ban found in the output. Matches sort in the order in which they are handled."""

    end: int
    start: int
    weight: float
    rule: str

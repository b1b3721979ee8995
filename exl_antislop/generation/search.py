"""Keeps the search for a way round a ban within its limits, and says what to report if it fails."""

from dataclasses import dataclass

from .. import limits
from ..errors import AntislopError, shown
from ..sampling.position import Position
from ..text.transcript import Transcript


@dataclass(slots=True)
class Search:
    """Its fields are replaced and never changed, so a shallow copy is a whole one."""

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

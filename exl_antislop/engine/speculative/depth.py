"""Tunes the number of draft tokens per forward pass, by their acceptance rate and the time that steps take."""

_PRIOR_ACCEPTANCE = 0.6
_EVIDENCE_KEPT = 0.98  # each step. As evidence fades, a draft that was given up is tried again.
_WEIGHT_OF_A_QUICKER_TIMING, _WEIGHT_OF_A_SLOWER_TIMING = 0.5, 0.15  # whatever disturbs a step makes it slower
_STEPS_BETWEEN_TRIALS = 12  # of a depth next to the best one, whose timing may be stale
_OPTIMISM = 0.9996  # each step, for the depths that were not tried, so that one slow step is not held against them
_MISSES_FORGIVEN = 16
_LONGEST_REST = 256  # steps


class DepthTuner:
    """Picks the depth that should give the most tokens a second. Timing decides only that, and never the text.

    A draft that keeps missing rests for longer each time, whatever the clock says. Noise can make a drafted step
    look as quick as one without, and before each new try the draft model has to read all that it has missed.
    """

    def __init__(self, max_depth: int) -> None:
        self._seconds: list[float] = [0.0] * (max_depth + 1)  # a step's, at each depth; 0 until it has been tried
        self._right = 0.0
        self._checked = 0.0
        self._misses = 0  # steps in a row whose first draft token was wrong
        self._steps_to_rest = 0
        self._steps = 0

    def best_depth(self) -> int:
        """The number of draft tokens for the next forward pass. It may be 0."""
        if self._steps_to_rest:
            return 0
        acceptance = (self._right + _PRIOR_ACCEPTANCE) / (self._checked + 1)
        useful_rows = 0.0
        seconds_per_row = []
        for depth, seconds in enumerate(self._seconds):
            useful_rows += acceptance**depth
            seconds_per_row.append(seconds / useful_rows)
        best = seconds_per_row.index(min(seconds_per_row))
        trial, since = divmod(self._steps, _STEPS_BETWEEN_TRIALS)
        if best and not since:
            return min(best + (1 if trial % 2 else -1), len(self._seconds) - 1)
        return best

    def record(self, depth: int, proposed: int, accepted: int, seconds: float) -> None:
        """Learn from a step that was allowed `depth` draft tokens. Those after the first wrong one were not checked."""
        self._right = _EVIDENCE_KEPT * self._right + accepted
        self._checked = _EVIDENCE_KEPT * self._checked + min(accepted + 1, proposed)
        earlier = self._seconds[depth] or seconds
        self._seconds = [each * _OPTIMISM for each in self._seconds]
        weight = _WEIGHT_OF_A_QUICKER_TIMING if seconds < earlier else _WEIGHT_OF_A_SLOWER_TIMING
        self._seconds[depth] = earlier + weight * (min(seconds, 2 * earlier) - earlier)
        self._steps += 1
        self._plan_rest(proposed, accepted)

    def _plan_rest(self, proposed: int, accepted: int) -> None:
        if not proposed:
            self._steps_to_rest = max(self._steps_to_rest - 1, 0)
            return
        self._misses = 0 if accepted else self._misses + 1
        if self._misses > _MISSES_FORGIVEN:
            self._steps_to_rest = min(2 ** (self._misses - _MISSES_FORGIVEN), _LONGEST_REST)

"""Penalties that depend on the tokens so far. Each follows a rewind by undoing its tokens one at a time."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from ..backends.logits import Logits
from ..generation.settings import Settings

_LONGEST_REPEAT = 50


class Penalty(Protocol):
    """`tokens` is the prompt and the output so far."""

    def added(self, tokens: Sequence[int]) -> None:
        """The last of `tokens` is new."""

    def removing(self, tokens: Sequence[int]) -> None:
        """The last of `tokens` is about to go."""

    def apply(self, logits: Logits, tokens: Sequence[int]) -> Logits:
        """The logits for the next token, penalised."""


class _Counting:
    """Counts the tokens from index `first` on, within the last `span` (0 for all)."""

    def __init__(self, first: int, span: int) -> None:
        self._first, self._span = first, span
        self._counts: dict[int, int] = {}

    def added(self, tokens: Sequence[int]) -> None:
        self._shift(tokens, 1)

    def removing(self, tokens: Sequence[int]) -> None:
        self._shift(tokens, -1)

    def _shift(self, tokens: Sequence[int], step: int) -> None:
        newest = len(tokens) - 1
        for index, change in ((newest, step), (newest - self._span if self._span else -1, -step)):
            if index >= self._first and (count := self._counts.pop(tokens[index], 0) + change):
                self._counts[tokens[index]] = count


class Repetition(_Counting):
    """Shrinks the logit of every token in the prompt or the output, as transformers does."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(0, settings.penalty_range)
        self._penalty = settings.repetition_penalty

    def apply(self, logits: Logits, tokens: Sequence[int]) -> Logits:
        seen = np.fromiter(self._counts, np.intp)
        values = logits.take(seen)
        return logits.replace(seen, np.where(values > 0, values / self._penalty, values * self._penalty))


class FrequencyAndPresence(_Counting):
    """Subtracts an amount for each use of a token in the output, and one for any use, as OpenAI does."""

    def __init__(self, settings: Settings, prompt_length: int) -> None:
        super().__init__(prompt_length, settings.penalty_range)
        self._each, self._any = settings.frequency_penalty, settings.presence_penalty

    def apply(self, logits: Logits, tokens: Sequence[int]) -> Logits:
        counts = np.fromiter(self._counts.values(), np.float32)
        return logits.add(np.fromiter(self._counts, np.intp), -(counts * self._each + self._any))


class DontRepeatYourself:
    """DRY: penalises the token that would extend a repeated run, exponentially in the run's length."""

    def __init__(self, settings: Settings, breaks_runs: Callable[[int], bool]) -> None:
        self._settings, self._breaks_runs = settings, breaks_runs
        self._places: defaultdict[int, list[int]] = defaultdict(list)

    def added(self, tokens: Sequence[int]) -> None:
        self._places[tokens[-1]].append(len(tokens) - 1)

    def removing(self, tokens: Sequence[int]) -> None:
        self._places[tokens[-1]].pop()

    def apply(self, logits: Logits, tokens: Sequence[int]) -> Logits:
        settings = self._settings
        runs = {token: run for token, run in self._runs(tokens).items() if run >= settings.dry_allowed_length}
        excess = np.fromiter(runs.values(), np.float64) - settings.dry_allowed_length
        amounts = np.minimum(settings.dry_multiplier * settings.dry_base**excess, 1e30)
        return logits.add(np.fromiter(runs, np.intp), -amounts) if runs else logits

    def _runs(self, tokens: Sequence[int]) -> dict[int, int]:
        """For each token that once followed the current ending, the longest such ending."""
        last = len(tokens) - 1
        first = max(0, len(tokens) - self._settings.dry_range) if self._settings.dry_range else 0
        longest = 0
        while longest < min(_LONGEST_REPEAT, last) and not self._breaks_runs(tokens[last - longest]):
            longest += 1
        runs: dict[int, int] = {}
        for place in reversed(self._places[tokens[last]]) if longest else ():
            if place < first:
                break
            if place == last or runs.get(tokens[place + 1]) == longest or self._breaks_runs(tokens[place + 1]):
                continue
            run = 1
            while run < longest and place - run >= first and tokens[place - run] == tokens[last - run]:
                run += 1
            runs[tokens[place + 1]] = max(run, runs.get(tokens[place + 1], 0))
        return runs

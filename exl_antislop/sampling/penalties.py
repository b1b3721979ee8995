"""Penalties change the logits by the tokens so far. Each follows a rewind by undoing its tokens one at a time."""

import copy
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from typing import Protocol, Self

import numpy as np

from ..logits import Logits
from ..tokenizers.base import Tokenizer
from .settings import SamplerSettings

_LONGEST_REPEAT = 50
_LARGEST_PENALTY = 1e30  # still a float32


class Penalty(Protocol):
    """One request's penalty. `tokens` is the prompt and the output so far."""

    def added(self, tokens: Sequence[int]) -> None:
        """The last of `tokens` is new."""

    def removing(self, tokens: Sequence[int]) -> None:
        """The last of `tokens` is about to go."""

    def apply(self, logits: Logits, tokens: Sequence[int]) -> Logits:
        """The logits for the next token, penalised."""

    def copy(self) -> Self:
        """One that goes its own way from here."""


def penalties_for(settings: SamplerSettings, tokenizer: Tokenizer, prompt_length: int) -> list[Penalty]:
    """The penalties that are on, in order."""
    penalties: list[Penalty] = []
    if settings.repetition_penalty != 1:
        penalties.append(Repetition(settings))
    if settings.frequency_penalty or settings.presence_penalty:
        penalties.append(FrequencyAndPresence(settings, prompt_length))
    if settings.dry_multiplier:
        penalties.append(DontRepeatYourself(settings, tokenizer))
    return penalties


class _CountingPenalty:
    """Counts the tokens from index `first` on, within a window of the latest ones. A window of 0 holds them all."""

    def __init__(self, first: int, window: int) -> None:
        self._first = first
        self._window = window
        self._counts: dict[int, int] = {}

    def added(self, tokens: Sequence[int]) -> None:
        self._slide(tokens, 1)

    def removing(self, tokens: Sequence[int]) -> None:
        self._slide(tokens, -1)

    def copy(self) -> Self:
        other = copy.copy(self)
        other._counts = self._counts.copy()
        return other

    def _slide(self, tokens: Sequence[int], direction: int) -> None:
        """The newest token enters the window and the oldest leaves it or, with a direction of -1, the reverse."""
        newest = len(tokens) - 1
        if newest >= self._first:
            self._count(tokens[newest], direction)
        if self._window and newest - self._window >= self._first:
            self._count(tokens[newest - self._window], -direction)

    def _count(self, token: int, change: int) -> None:
        count = self._counts.pop(token, 0) + change
        if count:
            self._counts[token] = count


class Repetition(_CountingPenalty):
    """Shrinks the logit of every token in the prompt or the output, as transformers does."""

    def __init__(self, settings: SamplerSettings) -> None:
        super().__init__(first=0, window=settings.penalty_range)
        self._penalty = settings.repetition_penalty

    def apply(self, logits: Logits, tokens: Sequence[int]) -> Logits:
        seen = np.fromiter(self._counts, np.intp)
        values = logits.take(seen)
        return logits.replace(seen, np.where(values > 0, values / self._penalty, values * self._penalty))


class FrequencyAndPresence(_CountingPenalty):
    """Subtracts an amount for each use of a token in the output, and one for any use, as OpenAI does."""

    def __init__(self, settings: SamplerSettings, prompt_length: int) -> None:
        super().__init__(first=prompt_length, window=settings.penalty_range)
        self._frequency = settings.frequency_penalty
        self._presence = settings.presence_penalty

    def apply(self, logits: Logits, tokens: Sequence[int]) -> Logits:
        seen = np.fromiter(self._counts, np.intp)
        counts = np.fromiter(self._counts.values(), np.float32)
        return logits.add(seen, -(counts * self._frequency + self._presence))


class DontRepeatYourself:
    """DRY: penalises the token that would extend a repeated run, exponentially in the run's length."""

    def __init__(self, settings: SamplerSettings, tokenizer: Tokenizer) -> None:
        self._settings = settings
        self._is_breaker = _breaker_test(settings.dry_sequence_breakers, tokenizer)
        self._occurrences: defaultdict[int, list[int]] = defaultdict(list)  # each token's indices, in order

    def added(self, tokens: Sequence[int]) -> None:
        self._occurrences[tokens[-1]].append(len(tokens) - 1)

    def removing(self, tokens: Sequence[int]) -> None:
        self._occurrences[tokens[-1]].pop()

    def apply(self, logits: Logits, tokens: Sequence[int]) -> Logits:
        settings = self._settings
        runs = {token: run for token, run in self._runs(tokens).items() if run >= settings.dry_allowed_length}
        if not runs:
            return logits
        excess = np.fromiter(runs.values(), np.float64) - settings.dry_allowed_length
        amounts = np.minimum(settings.dry_multiplier * settings.dry_base**excess, _LARGEST_PENALTY)
        return logits.add(np.fromiter(runs, np.intp), -amounts)

    def copy(self) -> Self:
        other = copy.copy(self)
        other._occurrences = defaultdict(list, {token: places.copy() for token, places in self._occurrences.items()})
        return other

    def _runs(self, tokens: Sequence[int]) -> dict[int, int]:
        """For each token that once followed the current ending, the length of the longest such ending."""
        longest = self._unbroken_length(tokens)
        if not longest:
            return {}
        last = len(tokens) - 1
        first = max(0, len(tokens) - self._settings.dry_range) if self._settings.dry_range else 0
        runs: dict[int, int] = {}
        for earlier in reversed(self._occurrences[tokens[last]]):
            if earlier < first:
                break
            if earlier == last:
                continue
            follower = tokens[earlier + 1]
            if runs.get(follower) == longest or self._is_breaker(follower):
                continue
            run = 1
            while run < longest and earlier - run >= first and tokens[earlier - run] == tokens[last - run]:
                run += 1
            runs[follower] = max(run, runs.get(follower, 0))
        return runs

    def _unbroken_length(self, tokens: Sequence[int]) -> int:
        """How many tokens have come since the last sequence breaker, up to the longest run that counts."""
        most = min(_LONGEST_REPEAT, len(tokens) - 1)
        length = 0
        while length < most and not self._is_breaker(tokens[-1 - length]):
            length += 1
        return length


def _breaker_test(breakers: Sequence[str], tokenizer: Tokenizer) -> Callable[[int], bool]:
    """A function that says whether a token's text holds a sequence breaker."""
    encoded = [breaker.encode(errors="replace") for breaker in breakers if breaker]

    @cache
    def is_breaker(token: int) -> bool:
        return any(breaker in tokenizer.piece(token) for breaker in encoded)

    return is_breaker

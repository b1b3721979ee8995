"""Draws tokens, and keeps for each held position what a redraw there needs."""

import copy
import hashlib
import math
import secrets
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ..logits import Logits, Mask, Tokens, Values
from ..tokenizers.base import Tokenizer
from .candidates import candidates_of
from .filters import Filter, adaptive_p, filters_for
from .grammar import Grammar
from .penalties import penalties_for
from .position import Adjustment, Position, Scores
from .settings import GREEDY_BELOW, SamplerSettings

_FREE_SHARE = 0.25  # of the vocabulary. A grammar allows more than this inside a JSON string, and far less outside


class _Bias(NamedTuple):
    tokens: Tokens
    amounts: Values

    @classmethod
    def of(cls, amounts: Mapping[int, float], forbidden: Iterable[int]) -> "_Bias":
        table = {**amounts, **dict.fromkeys(forbidden, -math.inf)}
        return cls(np.fromiter(table, np.intp), np.fromiter(table.values(), np.float32))


class Sampler:
    """Owns the token list, so that penalties, grammar and mirostat all follow a rewind.

    For each position call `open`, then `draw` and `push`. `truncate` takes positions back.
    """

    def __init__(
        self,
        settings: SamplerSettings,
        tokenizer: Tokenizer,
        prompt: Sequence[int],
        grammar: Grammar | None = None,
        first_tokens: Mask | None = None,
        ending_tokens: Sequence[int] = (),
    ) -> None:
        """Only `first_tokens` may start the output. Otherwise `ending_tokens` are kept out until `min_tokens`."""
        self._settings = settings
        self._grammar = grammar
        self._first_tokens = first_tokens
        self._vocabulary = tokenizer.size
        self._seed = secrets.randbits(63) if settings.seed is None else settings.seed
        self._mu = 2 * settings.mirostat_tau
        self._mean_probability = settings.adaptive_target

        forbidden = list(settings.banned_tokens)
        if settings.ignore_eos:
            forbidden += tokenizer.eos_ids
        self._bias = _Bias.of(settings.logit_bias, forbidden)
        self._early_bias = _Bias.of(settings.logit_bias, [*forbidden, *ending_tokens])

        self._penalties = penalties_for(settings, tokenizer, len(prompt))
        self._prompt_length = len(prompt)
        self.tokens: list[int] = []
        for token in prompt:
            self._append(token)

    @property
    def generated(self) -> int:
        """How many tokens follow the prompt."""
        return len(self.tokens) - self._prompt_length

    def copy(self, grammar: Grammar | None) -> "Sampler":
        """One that goes its own way from here, with the same random numbers. `grammar` is a copy of this one's."""
        other = copy.copy(self)
        other._grammar = grammar
        other._penalties = [penalty.copy() for penalty in self._penalties]
        other.tokens = self.tokens.copy()
        return other

    def open(self, raw_logits: Logits, allowed: Mask | None = None) -> Position:
        """Start the next position from the model's logits. Only `allowed` tokens can be drawn there."""
        position = Position(self.generated, self._mu, self._mean_probability, allowed)
        self.score(position, raw_logits)
        return position

    def score(self, position: Position, raw_logits: Logits) -> None:
        """Make the scores of `position`, which must be the next, with the adjustments that it has had."""
        settings = self._settings
        logits = raw_logits
        for penalty in self._penalties:
            logits = penalty.apply(logits, self.tokens)
        bias = self._early_bias if position.index < settings.min_tokens else self._bias
        if position.index == 0 and self._first_tokens is not None:
            logits = logits.only(self._first_tokens)
            bias = self._bias
        if len(bias.tokens):
            logits = logits.add(bias.tokens, bias.amounts)
        if self._grammar:
            grammatical = self._grammar.allowed()
            position.is_confined = bool(np.count_nonzero(grammatical) < _FREE_SHARE * self._vocabulary)
            logits = logits.only(grammatical)
        if position.allowed is not None:
            logits = logits.only(position.allowed)
        for adjustment in position.adjustments:
            logits = _adjusted(logits, adjustment)
        filters = filters_for(settings, partial(self.chance, position.index, 0), position.mu, self._vocabulary)
        position.scores = self._scores(position, raw_logits, logits, filters)

    def draw(self, position: Position, attempt: int, without: int | None = None) -> int | None:
        """Pick a token at `position`, or None if no candidate is left. Each `attempt` has its own random number."""
        assert position.scores
        candidates = position.scores.candidates
        if len(candidates.tokens) == 1 and without is None:
            return int(candidates.tokens[0])
        return candidates.draw(self.chance(position.index, attempt, "draw"), without)

    def rule_out(self, position: Position, is_sure: bool) -> None:
        """Take the token at `position` out of the candidates. Unless that `is_sure`, `fall_back` returns it."""
        self._adjust(position, Adjustment(position.token, -math.inf, is_sure=is_sure))

    def lower(self, position: Position, weight: float, cause: Hashable) -> float:
        """Lower the token at `position` for a match of this weight, and return the chance with which it is to stay.

        That is the ratio of its probabilities after and before. Together with a redraw among the other tokens, it
        is as if the adjustment had been there from the start. Without the position's scores, it is the ratio of
        the token's odds, and the redraw must be among all the tokens, which comes to the same.
        """
        amount = self._settings.adjustment_strength * math.log(weight)
        before = position.scores
        self._adjust(position, Adjustment(position.token, amount, cause))
        if before is None or position.scores is None:
            return math.exp(amount / max(self._settings.temperature, GREEDY_BELOW))
        probability = before.candidates.probability(position.token)
        return position.scores.candidates.probability(position.token) / probability if probability else 0.0

    def fall_back(self, position: Position) -> bool:
        """At the next position, return the tokens that were not sure to fail. False if there are none."""
        sure = tuple(adjustment for adjustment in position.adjustments if adjustment.is_sure)
        if len(sure) == len(position.adjustments):
            return False
        assert position.scores
        position.adjustments = sure
        position.is_last_resort = True
        position.redraws = 0
        self.score(position, position.scores.raw_logits)
        return True

    def push(self, position: Position, token: int) -> None:
        """Make `token` the one at `position`, which must be the next."""
        assert position.scores
        settings = self._settings
        position.token = token
        self._append(token)
        if self._grammar:
            self._grammar.push(token)
        if settings.mirostat_mode:
            probability = position.scores.filtered.probability(token) or 1.0  # a forced token may be no candidate
            surprise = -math.log2(probability)
            self._mu = position.mu - settings.mirostat_eta * (surprise - settings.mirostat_tau)
        if settings.adaptive_target:
            probability = position.scores.filtered.probability(token)
            decay = settings.adaptive_decay
            self._mean_probability = decay * position.mean_probability + (1 - decay) * probability

    def truncate(self, generated: int) -> None:
        """Keep only the first `generated` tokens of the output."""
        while self.generated > generated:
            for penalty in self._penalties:
                penalty.removing(self.tokens)
            self.tokens.pop()
        if self._grammar:
            self._grammar.truncate(generated)

    def chance(self, index: int, attempt: int, purpose: str) -> float:
        """A uniform number in [0, 1) that depends on the seed and the arguments alone."""
        digest = hashlib.blake2b(f"{self._seed} {purpose} {index} {attempt}".encode(), digest_size=8).digest()
        return (int.from_bytes(digest, "big") >> 11) / 2**53  # a float holds 53 of the 64 bits

    def _adjust(self, position: Position, adjustment: Adjustment) -> None:
        position.adjustments += (adjustment,)
        if scores := position.scores:
            logits = _adjusted(scores.logits, adjustment)
            position.scores = self._scores(position, scores.raw_logits, logits, scores.filters)

    def _scores(self, position: Position, raw_logits: Logits, logits: Logits, filters: list[Filter]) -> Scores:
        candidates = filtered = candidates_of(logits, self._settings, filters)
        if target := self._settings.adaptive_target:
            # It aims as far to one side of its target as the recent tokens were to the other.
            candidates = adaptive_p(filtered, aim=min(max(2 * target - position.mean_probability, 0.0), 1.0))
        return Scores(raw_logits, logits, filters, filtered, candidates)

    def _append(self, token: int) -> None:
        self.tokens.append(token)
        for penalty in self._penalties:
            penalty.added(self.tokens)


def _adjusted(logits: Logits, adjustment: Adjustment) -> Logits:
    return logits.add(np.array([adjustment.token]), np.array([adjustment.amount]))

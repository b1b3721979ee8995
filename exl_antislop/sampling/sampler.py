"""Draws tokens, and keeps for each held position what a redraw there needs."""

import hashlib
import math
import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from ..backends.logits import Logits, Mask, Tokens, Values
from ..tokenizers.base import Tokenizer
from .candidates import candidates_of
from .distribution import Distribution
from .filters import Filter, adaptive_p, filters_for
from .grammar import Grammar
from .penalties import penalties_for
from .settings import SamplerSettings


@dataclass(slots=True)
class Position:
    """One place in the output, with all that is needed to draw there again."""

    index: int  # counted from the first generated token
    raw_logits: Logits  # the model's own
    logits: Logits  # with the penalties, the biases, the grammar, and every ban's adjustment so far
    mu: float  # mirostat's state before this position
    mean_probability: float  # adaptive-p's state before this position
    filters: list[Filter]
    filtered: Distribution  # before adaptive-p
    candidates: Distribution
    token: int = -1
    quote_repaired: bool = False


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
        """Only `first_tokens` may start the output. `ending_tokens` are kept out until `min_tokens` is reached."""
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

    def open(self, raw_logits: Logits) -> Position:
        """Start the next position from the model's logits."""
        settings = self._settings
        index = self.generated
        logits = raw_logits
        for penalty in self._penalties:
            logits = penalty.apply(logits, self.tokens)
        bias = self._early_bias if index < settings.min_tokens else self._bias
        if len(bias.tokens):
            logits = logits.add(bias.tokens, bias.amounts)
        if self._grammar:
            logits = logits.only(self._grammar.allowed())
        if index == 0 and self._first_tokens is not None:
            logits = logits.only(self._first_tokens)
        filters = filters_for(settings, partial(self._chance, index, 0), self._mu, self._vocabulary)
        filtered = candidates_of(logits, settings, filters)
        candidates = self._adapted(filtered, self._mean_probability)
        return Position(index, raw_logits, logits, self._mu, self._mean_probability, filters, filtered, candidates)

    def draw(self, position: Position, attempt: int, without: int | None = None) -> int | None:
        """Pick a token at `position`, or None if no candidate is left."""
        return position.candidates.draw(self._chance(position.index, attempt, "draw"), without)

    def survives(self, position: Position, weight: float, attempt: int) -> bool:
        """Adjust the token at `position` for a match of this weight, and decide whether it stays.

        It stays with the ratio of its probabilities after and before. Together with a redraw among
        the other tokens, that is as if the adjustment had been there from the start.
        """
        adjustment = self._settings.adjustment_strength * math.log(weight) if weight else -math.inf
        before = position.candidates.probability(position.token)
        position.logits = position.logits.add(np.array([position.token]), np.array([adjustment]))
        position.filtered = candidates_of(position.logits, self._settings, position.filters)
        position.candidates = self._adapted(position.filtered, position.mean_probability)
        after = position.candidates.probability(position.token)
        return after > 0 and self._chance(position.index, attempt, "allow") * before < after

    def push(self, position: Position, token: int) -> None:
        """Make `token` the one at `position`, which must be the next."""
        position.token = token
        self._append(token)
        if self._grammar:
            self._grammar.push(token)
        if self._settings.mirostat_mode:
            probability = position.filtered.probability(token) or 1.0  # a forced token may be no candidate
            surprise = -math.log2(probability)
            self._mu = position.mu - self._settings.mirostat_eta * (surprise - self._settings.mirostat_tau)
        if self._settings.adaptive_target:
            decay = self._settings.adaptive_decay
            probability = position.filtered.probability(token)
            self._mean_probability = decay * position.mean_probability + (1 - decay) * probability

    def truncate(self, generated: int) -> None:
        """Keep only the first `generated` tokens of the output."""
        while self.generated > generated:
            for penalty in self._penalties:
                penalty.removing(self.tokens)
            self.tokens.pop()
        if self._grammar:
            self._grammar.truncate(generated)

    def _adapted(self, filtered: Distribution, mean_probability: float) -> Distribution:
        """Adaptive-p aims as far to one side of its target as the recent tokens were to the other."""
        target = self._settings.adaptive_target
        if not target:
            return filtered
        return adaptive_p(filtered, aim=min(max(2 * target - mean_probability, 0.0), 1.0))

    def _append(self, token: int) -> None:
        self.tokens.append(token)
        for penalty in self._penalties:
            penalty.added(self.tokens)

    def _chance(self, index: int, attempt: int, purpose: str) -> float:
        """A uniform number in [0, 1) that depends on the seed and the arguments alone."""
        digest = hashlib.blake2b(f"{self._seed} {purpose} {index} {attempt}".encode(), digest_size=8).digest()
        return (int.from_bytes(digest, "big") >> 11) / 2**53  # a float holds 53 of the 64 bits

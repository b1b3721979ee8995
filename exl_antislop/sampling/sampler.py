"""Draws tokens, and keeps for each held position what a redraw there needs."""

import hashlib
import math
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from ..backends.logits import Logits
from ..generation.events import Logprob
from ..generation.settings import Settings
from ..tokenizers.base import Tokenizer
from .distribution import Distribution, distribution
from .grammar import Grammar
from .penalties import DontRepeatYourself, FrequencyAndPresence, Penalty, Repetition


@dataclass(slots=True)
class Position:
    """One place in the output. `logits` carry the penalties, the grammar and every ban's adjustment so far."""

    index: int
    raw: Logits
    logits: Logits
    mu: float
    xtc: bool
    candidates: Distribution
    token: int = -1
    repaired: bool = False


class Sampler:
    """Owns the token list, so that penalties, grammar and mirostat all follow a rewind.

    For each position call `open`, then `draw` and `push`. `truncate` takes positions back.
    """

    def __init__(
        self, settings: Settings, tokenizer: Tokenizer, prompt: Sequence[int], grammar: Grammar | None, healed: bytes
    ) -> None:
        self._settings, self._grammar = settings, grammar
        self._seed = secrets.randbits(63) if settings.seed is None else settings.seed
        self._prompt_length = len(prompt)
        self._mu = 2 * settings.mirostat_tau
        self._healing = tokenizer.starting_with(healed) if healed else None

        bias = settings.logit_bias | dict.fromkeys(settings.banned_tokens, -math.inf)
        bias |= dict.fromkeys(tokenizer.eos_ids if settings.ignore_eos else (), -math.inf)
        early_bias = bias | dict.fromkeys(_endings(settings, tokenizer) if settings.min_tokens else (), -math.inf)
        self._bias, self._early_bias = (
            (np.fromiter(table, np.intp), np.fromiter(table.values(), np.float32)) for table in (bias, early_bias)
        )

        self._penalties = _penalties(settings, tokenizer, len(prompt))
        self.tokens: list[int] = []
        for token in prompt:
            self._append(token)

    @property
    def generated(self) -> int:
        """How many tokens follow the prompt."""
        return len(self.tokens) - self._prompt_length

    def open(self, raw: Logits) -> Position:
        """Start the next position from the model's logits."""
        settings, index, logits = self._settings, self.generated, raw
        for penalty in self._penalties:
            logits = penalty.apply(logits, self.tokens)
        tokens, amounts = self._early_bias if index < settings.min_tokens else self._bias
        if len(tokens):
            logits = logits.add(tokens, amounts)
        if self._grammar:
            logits = logits.only(self._grammar.allowed())
        elif index == 0 and self._healing is not None:
            logits = logits.only(self._healing)
        xtc = settings.xtc_probability > 0 and self._chance("xtc", index, 0) < settings.xtc_probability
        return Position(index, raw, logits, self._mu, xtc, distribution(logits, settings, self._mu, xtc))

    def draw(self, position: Position, attempt: int, without: int | None = None) -> int | None:
        """Pick a token at `position`, or None if no candidate is left."""
        return position.candidates.draw(self._chance("draw", position.index, attempt), without)

    def survives(self, position: Position, weight: float, attempt: int) -> bool:
        """Adjust the token at `position` for a match of this weight, and decide whether it stays.

        It stays with the ratio of its probabilities after and before. Together with a redraw among
        the other tokens, that is as if the adjustment had been there from the start.
        """
        amount = self._settings.adjustment_strength * math.log(weight) if weight else -math.inf
        before = position.candidates.probability(position.token)
        position.logits = position.logits.add(np.array([position.token]), np.array([amount]))
        position.candidates = distribution(position.logits, self._settings, position.mu, position.xtc)
        after = position.candidates.probability(position.token)
        return after > 0 and self._chance("allow", position.index, attempt) * before < after

    def push(self, position: Position, token: int) -> None:
        """Make `token` the one at `position`, which must be the next."""
        position.token = token
        self._append(token)
        if self._grammar:
            self._grammar.push(token)
        if self._settings.mirostat_mode:
            surprise = -math.log2(position.candidates.probability(token) or 1.0)
            self._mu = position.mu - self._settings.mirostat_eta * (surprise - self._settings.mirostat_tau)

    def truncate(self, generated: int) -> None:
        """Keep only the first `generated` tokens of the output."""
        while self.generated > generated:
            for penalty in self._penalties:
                penalty.removing(self.tokens)
            self.tokens.pop()
        if self._grammar:
            self._grammar.truncate(generated)

    def _append(self, token: int) -> None:
        self.tokens.append(token)
        for penalty in self._penalties:
            penalty.added(self.tokens)

    def _chance(self, purpose: str, index: int, attempt: int) -> float:
        """A uniform number in [0, 1) that depends on the seed and the arguments alone."""
        digest = hashlib.blake2b(f"{self._seed} {purpose} {index} {attempt}".encode(), digest_size=8).digest()
        return (int.from_bytes(digest, "big") >> 11) / 2**53


def logprob_of(logits: Logits, token: int, alternatives: int) -> Logprob:
    """The log-probability of `token` and of the likeliest `alternatives`."""
    _, peak = logits.best()
    total = peak + math.log(logits.mass(peak, 1.0))
    tokens, values = logits.top(max(1, min(alternatives, len(logits))))
    top = sorted(zip(tokens.tolist(), (values - total).tolist(), strict=True), key=lambda pair: -pair[1])
    return Logprob(token, float(logits.take(np.array([token]))[0]) - total, tuple(top[:alternatives]))


def _endings(settings: Settings, tokenizer: Tokenizer) -> list[int]:
    """The tokens that end the output all by themselves."""
    tokens = [*tokenizer.eos_ids, *(stop for stop in settings.stop if isinstance(stop, int))]
    if texts := [re.escape(stop.encode(errors="replace")) for stop in settings.stop if isinstance(stop, str) and stop]:
        stops = re.compile(b"|".join(texts), 0 if settings.stop_case_sensitive else re.IGNORECASE)
        tokens += [token for token, piece in enumerate(tokenizer.pieces) if stops.search(piece)]
    return tokens


def _penalties(settings: Settings, tokenizer: Tokenizer, prompt_length: int) -> list[Penalty]:
    penalties: list[Penalty] = []
    if settings.repetition_penalty != 1:
        penalties.append(Repetition(settings))
    if settings.frequency_penalty or settings.presence_penalty:
        penalties.append(FrequencyAndPresence(settings, prompt_length))
    if settings.dry_multiplier:
        breakers = [text.encode(errors="replace") for text in settings.dry_sequence_breakers if text]

        @cache
        def breaks_runs(token: int) -> bool:
            return any(breaker in tokenizer.piece(token) for breaker in breakers)

        penalties.append(DontRepeatYourself(settings, breaks_runs))
    return penalties

"""Turns rewinds into training data: the token that led into a ban, and others that the model liked there."""

import math
from collections.abc import Sequence

import numpy as np

from ..sampling.position import Position
from ..text.transcript import Transcript
from ..tokenizers.base import Tokenizer
from .events import Preference

_CANDIDATES = 48
_MAX_ACCEPTED = 20
_MIN_SHARE = 0.01  # of the probability of the likeliest accepted token


class Preferences:
    """One generation's examples."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._examples: dict[tuple[str, str], Preference] = {}

    def record(self, tokens: Sequence[int], position: Position, rule: str, transcript: Transcript) -> None:
        """`tokens` and `transcript` have been cut back to `position`, whose token has just been rejected."""
        rejected = self._text_of(position.token)
        if position.scores is None or not rejected:
            return
        candidates, logits = position.scores.logits.top(min(_CANDIDATES, self._tokenizer.size))
        accepted: dict[str, float] = {}
        for index in np.argsort(-logits, kind="stable"):
            if logits[index] <= max(accepted.values(), default=-math.inf) + math.log(_MIN_SHARE):
                break
            text = self._text_of(int(candidates[index]))
            if _is_another_word(text, rejected) and not transcript.copy().push(text.encode(), is_last=True):
                accepted[text] = float(logits[index])
        context = self._tokenizer.decode(tokens)
        self._examples[context, rejected] = Preference(context, rejected, tuple(accepted), rule)

    def all(self) -> tuple[Preference, ...]:
        """The examples, without the tokens that were accepted at first and then led into a ban too."""
        examples = []
        for (context, rejected), example in self._examples.items():
            accepted = [text for text in example.accepted if (context, text) not in self._examples]
            if accepted:
                examples.append(Preference(context, rejected, tuple(accepted[:_MAX_ACCEPTED]), example.match))
        return tuple(examples)

    def _text_of(self, token: int) -> str:
        """Nothing for a token that a trainer could not find again by its text."""
        text = self._tokenizer.decode([token])
        return "" if token in self._tokenizer.control_ids or "\ufffd" in text else text


def _is_another_word(text: str, rejected: str) -> bool:
    """A model that is trained toward marks, letters or the rejected word's start learns to babble or to spell."""
    word = text.strip().casefold()
    is_word = word.isalpha() and (len(word) > 1 or not word.isascii())
    return is_word and not rejected.strip().casefold().startswith(word)

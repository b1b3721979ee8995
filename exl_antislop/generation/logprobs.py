"""Log-probabilities under the model alone, before any sampler or ban."""

import math

import numpy as np

from ..logits import Logits
from .events import Logprob


def logprob_of(logits: Logits, token: int, alternatives: int) -> Logprob:
    """The log-probability of `token`, and those of the likeliest `alternatives`."""
    _, peak = logits.best()
    log_total = peak + math.log(logits.mass(peak, temperature=1.0))
    logprob = float(logits.take(np.array([token]))[0]) - log_total
    if not alternatives:
        return Logprob(token, logprob, ())
    tokens, values = logits.top(min(alternatives, len(logits)))
    top_logprobs = values - log_total
    order = np.argsort(-top_logprobs, kind="stable")
    return Logprob(token, logprob, tuple(zip(tokens[order].tolist(), top_logprobs[order].tolist(), strict=True)))

"""Temperature and its kin, which reshape the logits and remove no token."""

import math

import numpy as np
from numpy.typing import NDArray

from .settings import GREEDY_BELOW, SamplerSettings

Row = NDArray[np.float64]  # finite logits


def tempered(logits: Row, settings: SamplerSettings) -> Row:
    """The logits after temperature, fixed or dynamic, and then smoothing. The largest is 0."""
    logits = logits - float(logits.max())
    temperature = _dynamic_temperature(logits, settings) if settings.dynatemp_range else settings.temperature
    logits = logits / max(temperature, GREEDY_BELOW)
    if settings.smoothing_factor:
        curve = settings.smoothing_curve
        logits = settings.smoothing_factor * logits**2 * (logits * (curve - 1) - (3 - curve)) / 2
        logits -= logits.max()  # a curve above 3 lifts the runners-up over the best
    return logits


def _dynamic_temperature(logits: Row, settings: SamplerSettings) -> float:
    """Low where the model is sure, and high where it is not."""
    low = max(settings.temperature - settings.dynatemp_range, 0.0)
    high = settings.temperature + settings.dynatemp_range
    if len(logits) == 1:
        return low
    weights = np.exp(logits)
    total = weights.sum()
    entropy = math.log(total) - (weights * logits).sum() / total
    return float(low + (high - low) * (entropy / math.log(len(logits))) ** settings.dynatemp_exponent)

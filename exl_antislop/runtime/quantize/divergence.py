"""How far a quantised model's predictions lie from its original's."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..checkpoint import Floats
from ..cpu.executor import CpuExecutor
from ..cpu.memory import Machine
from ..cpu.processors import chosen_processor, default_threads
from ..embedding import Embeddings
from ..executor import Batch, CacheLayout, Span
from ..kv_cache import PagePool, pages_for
from ..loader import Weights
from ..spec import indivisible_runs

# Model-written prose, code, sums and translations. It only measures: no weight depends on it.
SAMPLE_TEXT = Path(__file__).with_name("sample.txt").read_text("utf-8")


@dataclass(frozen=True)
class Divergence:
    """Means over the positions of a text."""

    kl: float  # KL(original ‖ quantised), in nats
    same_top_token: float  # how often both have the same likeliest token
    tokens: int


def logits_after_each(weights: Weights, tokens: list[int]) -> Floats:
    """One pass, which holds only a layer at a time in memory."""
    rows = np.arange(len(tokens), dtype=np.int64)
    layout = CacheLayout(PagePool(pages_for(len(tokens)), 1, len(tokens)), "fp16", len(tokens))
    layout.pool.prepare_to_write(0, 0, len(tokens))
    batch, inputs = Batch([Span(0, 0, len(tokens))], rows, rows), Embeddings(weights, copy=False).look_up(tokens)
    for layers in indivisible_runs(weights.spec):
        executor = CpuExecutor(weights, layers, layout, Machine(chosen_processor(), default_threads()))
        inputs = inputs._replace(hidden=executor.run(batch, inputs))
    return weights.spec.capped(inputs.hidden)


def compare(original: Floats, quantised: Floats) -> Divergence:
    """For two (positions, vocabulary) arrays of logits.

    The first position is left out. Models use it as an attention sink, with activations so large that any rounding
    changes its prediction entirely, and it alone would outweigh the rest of a good model's divergence.
    """
    kl, agreeing = 0.0, 0
    for one, other in zip(original[1:], quantised[1:], strict=True):
        expected, found = _log_softmax(one), _log_softmax(other)
        kl += float(np.exp(expected) @ (expected - found))
        agreeing += int(one.argmax() == other.argmax())
    positions = len(original) - 1
    return Divergence(kl / positions, agreeing / positions, positions)


def _log_softmax(logits: Floats) -> Floats:
    shifted: Floats = logits - logits.max()
    shifted -= np.log(np.exp(shifted).sum())
    return shifted

"""Changes to a loaded model's RoPE."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from transformers import PreTrainedModel

from ...runtime.rope import RopeScaling

_OF_SLIDING_LAYERS = ("sliding_attention_", "rotary_emb_local.")  # in transformers 5, and in 4


@torch.no_grad()
def scale_rope(model: PreTrainedModel, scaling: RopeScaling) -> None:
    """Slow the model's rotations. A RoPE that only sliding layers use stays, since their reach does not grow."""
    decoder = model.get_decoder()
    tables = {
        name: frequencies
        for name, frequencies in decoder.named_buffers()
        if name.endswith("inv_freq") and not any(sign in name for sign in _OF_SLIDING_LAYERS)
    }
    if not tables:
        scaling.check_applies_to(None)
    for name, frequencies in tables.items():
        kind = getattr(decoder.get_submodule(name.rpartition(".")[0]), "rope_type", "default")
        scaling.check_applies_to(kind["full_attention"] if isinstance(kind, dict) else kind)
        frequencies /= torch.tensor(scaling.divisors(len(frequencies)), dtype=torch.float32, device=frequencies.device)


@contextmanager
def one_long_rope(model: PreTrainedModel, max_seq_len: int) -> Iterator[None]:
    """LongRoPE changes its factors once a sequence outgrows the original context, and the cached keys do not follow.

    Meanwhile, it has the factors for a sequence of `max_seq_len` from the start.
    """
    rotaries = [module for module in model.modules() if getattr(module, "rope_type", None) == "longrope"]
    for rotary in rotaries:
        rotary(torch.empty(0, device=model.device), torch.tensor([[max_seq_len - 1]], device=model.device))
        rotary.rope_type = "fixed"
    try:
        yield
    finally:
        for rotary in rotaries:
            rotary.rope_type = "longrope"

"""--rope-scale and --rope-alpha for a loaded model."""

import torch
from transformers import PreTrainedModel

from ...models.rope_scaling import RopeScaling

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
        pairs = len(frequencies)
        exponents = torch.arange(pairs, device=frequencies.device) / pairs  # a frequency is theta ** -exponent
        frequencies /= scaling.linear * scaling.theta_factor(2 * pairs) ** exponents

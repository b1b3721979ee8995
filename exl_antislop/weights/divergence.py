"""How far a quantised model's predictions lie from its original's."""

from dataclasses import dataclass
from pathlib import Path

import torch

from .model import load_model

# Model-written prose, code, sums and translations. It only measures: no weight depends on it.
SAMPLE_TEXT = Path(__file__).with_name("sample.txt").read_text("utf-8")


@dataclass(frozen=True)
class Divergence:
    """Means over the positions of a text."""

    kl: float  # KL(original ‖ quantised), in nats
    same_top_token: float  # how often both have the same likeliest token
    tokens: int


@torch.inference_mode()
def logits_after_each(folder: Path, tokens: list[int]) -> torch.Tensor:
    """One pass of the folder's model. 16-bit weights are read from their files as they are needed."""
    logits: torch.Tensor = load_model(folder)(torch.tensor([tokens]), use_cache=False).logits[0]
    return logits


def compare(original: torch.Tensor, quantised: torch.Tensor) -> Divergence:
    """For two (positions, vocabulary) tensors of logits.

    The first position is left out. Models use it as an attention sink, with activations so large that any rounding
    changes its prediction entirely, and it alone would outweigh the rest of a good model's divergence.
    """
    original, quantised = original[1:], quantised[1:]
    kl = torch.nn.functional.kl_div(
        quantised.log_softmax(-1), original.log_softmax(-1), reduction="batchmean", log_target=True
    )
    agrees = original.argmax(-1) == quantised.argmax(-1)
    return Divergence(kl.item(), agrees.float().mean().item(), len(original))

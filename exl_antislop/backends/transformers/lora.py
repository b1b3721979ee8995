"""Applies a LoRA adapter to a loaded model. Plain weights take it in; any other layer has it added to its results."""

from collections.abc import Mapping
from typing import cast

import torch
from torch.nn.functional import linear
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from ...errors import LoadError
from ...runtime.lora import LowRank, text_model_name


class AdaptedLinear(torch.nn.Module):
    """A layer whose weights cannot be changed, such as a packed one, with an adapter beside it."""

    def __init__(self, base: torch.nn.Module, change: LowRank) -> None:
        super().__init__()
        self.base = base
        self._down, self._up = map(torch.from_numpy, change)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        outputs: torch.Tensor = self.base(inputs)
        place = (outputs.device, outputs.dtype)
        if place != (self._up.device, self._up.dtype):  # only a forward pass shows where a packed layer runs
            self._down, self._up = self._down.to(*place), self._up.to(*place)
        return outputs + linear(linear(inputs.to(*place), self._down), self._up)


@torch.no_grad()
def apply_adapter(model: PreTrainedModel, changes: Mapping[str, LowRank]) -> None:
    """Call it before the first forward pass."""
    names = {text_model_name(name): name for name, _ in model.named_modules()}
    for name, change in changes.items():
        if name not in names:
            raise LoadError(f"the adapter is for another model: this one has no layer {name}")
        layer = model.get_submodule(names[name])
        is_head = layer is model.get_output_embeddings()  # its weights may be the embedding's too
        weights = None if is_head else _plain_weights(layer)
        if weights is not None:
            change.check_fits(name, *weights.shape)
            down, up = (torch.from_numpy(factor).to(weights.device) for factor in change)
            weights.copy_(weights + up @ down)
        elif hasattr(layer, "in_features"):
            change.check_fits(name, cast(int, layer.out_features), cast(int, layer.in_features))
            model.set_submodule(names[name], AdaptedLinear(layer, change))
        else:
            raise LoadError(f"the adapter changes {name}, which is not a linear layer here")


def _plain_weights(layer: torch.nn.Module) -> torch.Tensor | None:
    """A view of (outputs, inputs), unless they are quantised or offloaded."""
    if type(layer) is Conv1D:  # GPT-2's linear layer
        return cast(torch.Tensor, layer.weight.T)
    if type(layer) is torch.nn.Linear and not layer.weight.is_meta:
        return layer.weight
    return None

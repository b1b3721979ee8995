"""Faster linear layers on the CPU.

The default matrix product repacks the weights on every call with more than one row, so that two
tokens cost about twice as much as one. oneDNN can pack them once. Batches and drafts then cost
little more than a single token.
"""

import torch


class _PrepackedLinear(torch.nn.Module):
    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), 8)
        self._bias = None if linear.bias is None else linear.bias.detach()
        self._product = torch.ops.mkldnn._linear_pointwise.default

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        outputs: torch.Tensor = self._product(inputs, self._weight, self._bias, "none", [], "")
        return outputs


def prepack_linear_layers(model: torch.nn.Module) -> None:
    """Swap the model's float32 CPU linear layers for prepacked ones, if this torch has them."""
    if not _works():
        return
    for parent in list(model.modules()):
        for name, child in list(parent.named_children()):
            if type(child) is torch.nn.Linear and child.weight.is_cpu and child.weight.dtype == torch.float32:
                setattr(parent, name, _PrepackedLinear(child))


def _works() -> bool:
    # These operators are internal to torch, so they are used only if they give the right answer here.
    linear, inputs = torch.nn.Linear(32, 16), torch.linspace(-1, 1, 96).reshape(1, 3, 32)
    try:
        with torch.inference_mode():
            return torch.allclose(_PrepackedLinear(linear)(inputs), linear(inputs), atol=1e-4)
    except (AttributeError, RuntimeError, TypeError):
        return False

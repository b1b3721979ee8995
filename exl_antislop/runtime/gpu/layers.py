"""Drop-in linear layers on a card. Like those on the CPU, they take and give float32, so that the two can be mixed."""

import torch

from ..formats.grouped import GroupedMatrix, SquaredCodes
from ..loader import Projection
from .blocks import send_matrix
from .choosing import products_for


def card_linear(projection: Projection, outputs: int, device: torch.device) -> torch.nn.Module:
    """A layer for this projection."""
    bias = None if projection.bias is None else torch.from_numpy(projection.bias)
    if isinstance(projection.matrix, GroupedMatrix):
        return CardLinear(projection.matrix, bias, outputs, device)
    return CardHalfLinear(torch.from_numpy(projection.matrix.decode().T), bias, device)


class CardLinear(torch.nn.Module):
    """A linear layer with EXL2 or GPTQ weights."""

    def __init__(
        self, stored: GroupedMatrix, bias: torch.Tensor | None, out_features: int, device: torch.device
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = stored.inputs, out_features
        self.products = products_for(device, isinstance(stored.scaling, SquaredCodes))
        self._matrix = send_matrix(stored, device)
        self._bias = bias.to(device) if bias is not None and bias.any() else None

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if inputs.shape[-1] != self.in_features:
            raise ValueError(f"this layer takes {self.in_features} inputs, and got {inputs.shape[-1]}")
        outputs = self.products.multiply(self._matrix, inputs.reshape(-1, self.in_features))
        if self.out_features < self._matrix.outputs:
            outputs = outputs[:, : self.out_features]
        if self._bias is not None:
            outputs += self._bias
        return outputs.reshape(*inputs.shape[:-1], self.out_features)


class CardHalfLinear(torch.nn.Module):
    """A linear layer with 16-bit weights. They are kept as float16, since older cards have no bfloat16."""

    def __init__(self, weights: torch.Tensor, bias: torch.Tensor | None, device: torch.device) -> None:
        super().__init__()
        self.out_features, self.in_features = weights.shape
        self._weights = weights.to(device, torch.float16)
        self._bias = None if bias is None else bias.to(device)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        outputs = torch.nn.functional.linear(inputs.half(), self._weights).float()
        return outputs if self._bias is None else outputs + self._bias

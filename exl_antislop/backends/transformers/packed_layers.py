"""Drop-in layers for a torch model, whose weights stay as small as they are in the file."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, cast

import torch

from ...runtime.cpu.linear import CpuLinear

if TYPE_CHECKING:
    from ...runtime.gpu.linear import GpuLinear


class PackedLinear(torch.nn.Module):
    """A linear layer on the runtime's kernels. It takes and gives float32."""

    def __init__(self, linear: "CpuLinear | GpuLinear") -> None:
        super().__init__()
        self._linear = linear
        self.in_features, self.out_features = linear.inputs, linear.outputs

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        rows = inputs.detach().float().reshape(-1, self.in_features)
        outputs = (
            torch.from_numpy(self._linear(rows.numpy())) if isinstance(self._linear, CpuLinear) else self._linear(rows)
        )
        return outputs.reshape(*inputs.shape[:-1], self.out_features)


class JoinedLinear(torch.nn.Module):
    """A fused layer, such as Phi-3's `qkv_proj`, which EXL2 stores as the layers that it is made of."""

    def __init__(self, parts: Sequence[torch.nn.Module]) -> None:
        super().__init__()
        self.parts = tuple(parts)
        self.in_features = parts[0].in_features
        self.out_features = sum(cast(int, part.out_features) for part in parts)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return torch.cat([part(inputs) for part in self.parts], -1)


class Expert(torch.nn.Module):
    """One gated feed-forward network of a mixture."""

    def __init__(
        self,
        gate: torch.nn.Module,
        up: torch.nn.Module,
        down: torch.nn.Module,
        activation: Callable[[torch.Tensor], torch.Tensor],
    ) -> None:
        super().__init__()
        self.gate, self.up, self.down, self.activation = gate, up, down, activation

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        outputs: torch.Tensor = self.down(self.activation(self.gate(inputs)) * self.up(inputs))
        return outputs


class Experts(torch.nn.Module):
    """Takes the place of the module in which transformers 5 stacks all experts' weights."""

    def __init__(self, experts: Sequence[Expert]) -> None:
        super().__init__()
        self.experts = torch.nn.ModuleList(experts)

    def forward(self, inputs: torch.Tensor, chosen: torch.Tensor, shares: torch.Tensor) -> torch.Tensor:
        """For each row of `inputs`, `chosen` has some experts' numbers, and `shares` what each one counts for."""
        outputs = torch.zeros_like(inputs)
        for number in chosen.unique().tolist():
            rows, ranks = torch.nonzero(chosen == number, as_tuple=True)
            outputs[rows] += self.experts[number](inputs[rows]) * shares[rows, ranks, None]
        return outputs

"""Drop-in layers for a torch model, whose weights stay as small as they are in the file. They run on the CPU."""

from collections.abc import Callable, Sequence
from typing import cast

import numpy as np
import torch

from .cpu.half_product import OUTPUTS_IN_CHUNK, multiply_halves
from .cpu.kernels import Step
from .cpu.memory import Floats
from .cpu.packed_matrix import PackedMatrix
from .cpu.plans import Plan
from .cpu.pointwise import LANES
from .cpu.processors import Processor

_FEW_ROWS = 16
_WIDENED_AT_ONCE = 2048  # outputs


def _as_rows(inputs: torch.Tensor) -> Floats:
    return np.ascontiguousarray(inputs.detach().float().numpy()).reshape(-1, inputs.shape[-1])


class PackedLinear(torch.nn.Module):
    """A linear layer with EXL2 or GPTQ weights."""

    def __init__(self, matrix: PackedMatrix, out_features: int) -> None:
        super().__init__()
        self.matrix = matrix
        self.in_features, self.out_features = matrix.inputs, out_features

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if inputs.shape[-1] != self.in_features:
            raise ValueError(f"this layer takes {self.in_features} inputs, and got {inputs.shape[-1]}")
        outputs = self.matrix.multiply(_as_rows(inputs), torch.get_num_threads())
        return torch.from_numpy(outputs)[:, : self.out_features].reshape(*inputs.shape[:-1], self.out_features)


class JoinedLinear(torch.nn.Module):
    """A fused layer, such as Phi-3's `qkv_proj`, which EXL2 stores as the layers that it is made of."""

    def __init__(self, parts: Sequence[torch.nn.Module]) -> None:
        super().__init__()
        self.parts = tuple(parts)
        self.in_features = parts[0].in_features
        self.out_features = sum(cast(int, part.out_features) for part in parts)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return torch.cat([part(inputs) for part in self.parts], -1)


class HalfLinear(torch.nn.Module):
    """A linear layer with float16 or bfloat16 weights, which computes in float32."""

    def __init__(self, weights: torch.Tensor, bias: torch.Tensor | None, processor: Processor) -> None:
        super().__init__()
        self._weights, self._bias, self._processor = weights, bias, processor
        self.out_features, self.in_features = weights.shape

    @property
    def has_kernel(self) -> bool:
        """Whether `step` does all that the layer does."""
        return self._bias is None and self.in_features % LANES == 0

    def step(self, inputs: Floats, rows: int, outputs: Floats) -> Step:
        """The product, as a step of a plan."""
        bits = self._weights.view(torch.int16).numpy()
        chunks = -(-self.out_features // OUTPUTS_IN_CHUNK)
        arguments = (bits, inputs, outputs, rows, self.in_features, self.out_features)
        return multiply_halves.step(self._processor, chunks, *arguments, bfloat=self._weights.dtype == torch.bfloat16)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        rows = _as_rows(inputs)
        if self.has_kernel and len(rows) <= _FEW_ROWS:
            outputs = np.empty((len(rows), self.out_features), np.float32)
            Plan(self._processor, [[self.step(rows, len(rows), outputs)]]).run(torch.get_num_threads())
            return torch.from_numpy(outputs).reshape(*inputs.shape[:-1], self.out_features)
        products = torch.cat([inputs @ part.float().T for part in self._weights.split(_WIDENED_AT_ONCE)], -1)
        return products if self._bias is None else products + self._bias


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

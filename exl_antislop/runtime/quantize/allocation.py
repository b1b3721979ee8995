"""Gives each group of weights a width, under one budget, so that the predicted KL divergence is least."""

from collections.abc import Collection, Mapping
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...progress import Report
from ..formats.grouped import EXL2_WIDTHS
from ..forward import run_layers
from ..spec import Linear, MoE, indivisible_runs, parts
from .rounding import COLUMNS, GROUP
from .torch_ops import TorchOps

_SEQUENCES, _POSITIONS = 16, 128  # of the calibration text, for which gradients are taken
_GROUPS_IN_FORECAST = 2**14


class _GradientOps(TorchOps):
    """When it is differentiated, it fills `sensitivities`."""

    def __init__(self, ops: TorchOps, linears: Collection[Linear]) -> None:
        super().__init__(ops.weights, ops.device, ops.dtype)
        self.sensitivities = {linear.name: torch.zeros(linear.inputs) for linear in linears}

    def multiply(self, x: Tensor, linear: Linear, weight: Tensor) -> Tensor:
        result = super().multiply(x, linear, weight)
        if result.requires_grad and linear.name in self.sensitivities:
            result.register_hook(partial(self._record, linear.name, x.detach(), weight))
        return result

    def _record(self, name: str, x: Tensor, weight: Tensor, gradient: Tensor) -> None:
        """A weight's error is in proportion to the others of its group and column, so to those of its output."""
        sizes = torch.linalg.vector_norm(weight.to(self.device), dim=1).float()
        by_token = (gradient.flatten(0, -2) * sizes).square_().sum(1)
        self.sensitivities[name] = (by_token @ x.flatten(0, -2).float().square()).cpu() / weight.shape[1]


def measure_sensitivities(
    plain: TorchOps, tokens: Tensor, linears: Collection[Linear], report: Report
) -> dict[str, Tensor]:
    """For each input of each projection, what an error in its weights adds to the KL divergence, up to one factor.

    That is the diagonal of the Fisher information: the squared gradients, for tokens that the model draws itself.
    """
    ops, spec = _GradientOps(plain, linears), plain.weights.spec
    runs = indivisible_runs(spec)
    inputs = ops.embed(tokens[:: -(-len(tokens) // _SEQUENCES), :_POSITIONS])
    states = [inputs.hidden]
    for done, layers in enumerate(runs):
        report(done, 3 * len(runs))
        states.append(run_layers(ops, spec, layers, inputs._replace(hidden=states[-1])))

    final, random = states.pop().requires_grad_(), torch.Generator().manual_seed(0)
    for sequence in range(len(final)):
        log_odds = ops.logits(final[sequence, 1:]).log_softmax(-1)  # nobody samples after the first token alone
        draws = torch.rand(len(log_odds), 1, generator=random).to(ops.device)
        drawn = torch.searchsorted(log_odds.detach().exp().cumsum(-1), draws).clamp(max=log_odds.shape[1] - 1)
        log_odds.gather(1, drawn).sum().backward()
    gradient = final.grad
    for done, layers in enumerate(reversed(runs)):
        report(len(runs) + 2 * done, 3 * len(runs))
        hidden = states.pop().detach().requires_grad_()
        run_layers(ops, spec, layers, inputs._replace(hidden=hidden)).backward(gradient)
        gradient = hidden.grad

    found = ops.sensitivities
    for mixture in parts(spec, MoE):  # an expert that these few tokens passed by is needed by others
        for same_role in zip(*(parts(expert, Linear) for expert in mixture.experts), strict=True):
            usual = torch.stack([found[linear.name] for linear in same_role]).mean()
            found |= {linear.name: (found[linear.name] + usual) / 2 for linear in same_role}
    return found


class Budget:
    """Spends bits on one matrix after another, keeping back what the rest are forecast to deserve at the same price.

    How much of a matrix's error its feedback removes is known only when its turn comes. The forecast takes it to be
    as much as in the matrices so far. `ledger` is all that changes: each group's width, and its actual urgency.
    """

    def __init__(self, forecasts: Mapping[Linear, Tensor], bits: float) -> None:
        """`forecasts` are each input's sensitivity, in the order of rounding. `bits` includes scales and orders."""
        counts = [linear.inputs // GROUP for linear in forecasts]
        self._first = dict(zip(forecasts, np.cumsum([0, *counts]).tolist(), strict=False))
        self._sizes = np.repeat([GROUP * (linear.outputs + -linear.outputs % COLUMNS) for linear in forecasts], counts)
        self._forecasts = np.concatenate([_urgencies(*item) for item in forecasts.items()])
        overhead = 4 * self._sizes.sum() // GROUP + (32 * GROUP + 48) * len(self._sizes)
        self._bits = bits * sum(linear.inputs * linear.outputs for linear in forecasts) - overhead
        self.ledger = np.zeros((2, len(self._sizes)))

        # Text unlike the calibration's may need what that did not, so no group falls far below the mean.
        narrowest = max((width for width in EXL2_WIDTHS if width <= bits - 1), default=min(EXL2_WIDTHS))
        self._widths = np.array(sorted(width for width in EXL2_WIDTHS if width >= narrowest))
        self._thresholds = -np.log2(-np.diff(4.0**-self._widths) / np.diff(self._widths))  # a bit quarters the error

    def spend(self, linear: Linear, sensitivities: Tensor) -> list[int]:
        """The widths of a matrix's groups, given what each input's error costs after feedback."""
        (widths, actual), own = self.ledger, self._first[linear] + np.arange(linear.inputs // GROUP)
        left = self._bits - widths @ self._sizes
        actual[own], widths[own] = _urgencies(linear, sensitivities), self._widths[0]
        known, waiting = widths > 0, np.flatnonzero(widths == 0)
        shift = np.average((actual - self._forecasts)[known], weights=self._sizes[known])
        sample = waiting[:: len(waiting) // _GROUPS_IN_FORECAST + 1]
        weight = self._sizes[waiting].sum() / max(self._sizes[sample].sum(), 1)

        urgencies = np.concatenate((actual[own], self._forecasts[sample] + shift))
        sizes = np.concatenate((self._sizes[own], self._sizes[sample] * weight))
        cheap, dear = urgencies.min() - self._thresholds[-1] - 1, urgencies.max()
        for _ in range(24):
            price = (cheap + dear) / 2
            cheap, dear = (price, dear) if self._widths_at(urgencies - price) @ sizes > left else (cheap, price)
        widths[own] = self._widths_at(actual[own] - dear)
        return [int(width) for width in widths[own]]

    def _widths_at(self, urgencies: NDArray[np.float64]) -> NDArray[np.int64]:
        return self._widths[np.searchsorted(self._thresholds, urgencies)]


def _urgencies(linear: Linear, sensitivities: Tensor) -> NDArray[np.float64]:
    """For each group, the logarithm of its sensitivity for each weight."""
    return (sensitivities.double().view(-1, GROUP).mean(1) / linear.outputs).clamp(min=1e-30).log2().numpy()

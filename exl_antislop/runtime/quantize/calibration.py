"""Calibrated quantisation: some text goes through the model a layer at a time, and each layer is rounded on the way."""

from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load_file
from torch import Tensor

from ...errors import LoadError
from ...progress import progress_bar
from ..forward import run_layers
from ..loader import Weights
from ..spec import Linear, indivisible_runs
from . import writing
from .allocation import Budget, measure_sensitivities
from .gptq import Hessian, round_with_feedback
from .rounding import GROUP, Tensors
from .torch_ops import TorchOps, fast_dtype, plain_weight

_SENSITIVITIES, _STATE = "sensitivities", "state"


class _RoundingOps(TorchOps):
    """Rounds each projection when the text reaches it, and goes on with the rounded weights.

    So every layer is fitted to the inputs that it will really get.
    """

    def __init__(self, plain: TorchOps, sensitivities: dict[str, Tensor], bits: float) -> None:
        super().__init__(plain.weights, plain.device, plain.dtype)
        self._sensitivities = sensitivities
        linears = writing.quantised_linears(self.weights.spec)
        self.budget = Budget({each: sensitivities[each.name].sort(descending=True)[0] for each in linears}, bits)
        self.written: Tensors = {}

    def project(self, x: Tensor, *linears: Linear) -> list[Tensor]:
        x, results, hessian = x.to(self.dtype), [], None
        for linear in linears:
            weight = plain_weight(self.weights, linear)
            if linear.name in self._sensitivities:
                hessian = hessian or _hessian(x, linear)
                costs = self._sensitivities[linear.name][hessian.order] * hessian.remaining
                weight = self._round(linear, hessian, self.budget.spend(linear, costs))
            results.append(self.multiply(x, linear, weight))
        return results

    def round_head(self, x: Tensor, bits: int) -> None:
        head = self.weights.spec.head
        self._round(head, _hessian(x.to(self.dtype), head), [bits] * (head.inputs // GROUP))

    def _round(self, linear: Linear, hessian: Hessian, widths: list[int]) -> Tensor:
        tensors, rounded = round_with_feedback(plain_weight(self.weights, linear), hessian, widths)
        self.written |= writing.named(self.weights, linear, tensors)
        return rounded


def _hessian(x: Tensor, linear: Linear) -> Hessian:
    try:
        return Hessian(x.flatten(0, -2))
    except OverflowError:
        raise LoadError(f"the inputs of {linear.name} overflow on the calibration text") from None


def write_calibrated(
    weights: Weights, folder: Path, bits: float, sequences: list[list[int]], device: torch.device, progress: bool
) -> None:
    """Fill `folder` from plain weights and sequences of one length, or go on from where such a call stopped."""
    spec, tokens, notes = weights.spec, torch.tensor(sequences), folder / writing.NOTES
    plain, runs = TorchOps(weights, device, fast_dtype(device)), indivisible_runs(spec)
    if not writing.shard(folder, 0).exists():
        for linear in (*writing.quantised_linears(spec), spec.head):  # refuse a bad one now, and not in an hour
            writing.checked_weight(weights, linear)
        writing.save(writing.unquantised(weights), writing.shard(folder, 0))
    if not (notes / _SENSITIVITIES).exists():
        with progress_bar("Measuring each layer's sensitivity", progress) as report:
            measured = measure_sensitivities(plain, tokens, writing.quantised_linears(spec), report)
        if not all(each.isfinite().all() for each in measured.values()):
            raise LoadError("the model's numbers overflow on the calibration text")
        writing.save({name: tensor.numpy() for name, tensor in measured.items()}, notes / _SENSITIVITIES)
    sensitivities = {name: torch.from_numpy(each) for name, each in load_file(notes / _SENSITIVITIES).items()}

    ops, inputs, done = _RoundingOps(plain, sensitivities, bits), plain.embed(tokens), 0
    if (notes / _STATE).exists():
        state = load_file(notes / _STATE)
        inputs = inputs._replace(hidden=torch.from_numpy(state["hidden"]).to(device))
        ops.budget.ledger, done = state["ledger"], int(state["runs"][0])
    with progress_bar("Quantising", progress) as report:
        for number, layers in enumerate(runs[done:], done + 1):
            report(layers.start, len(spec.layers) + 1)
            inputs = inputs._replace(hidden=run_layers(ops, spec, layers, inputs))
            writing.save(ops.written, writing.shard(folder, number))
            ops.written.clear()
            state = {"hidden": inputs.hidden.cpu().numpy(), "ledger": ops.budget.ledger, "runs": np.array([number])}
            writing.save(state, notes / _STATE)
        report(len(spec.layers), len(spec.layers) + 1)
        ops.round_head(inputs.hidden, writing.head_bits(bits))
    writing.save(ops.written, writing.shard(folder, len(runs) + 1))
    writing.describe(weights, folder, bits)

"""Loads, tunes and checks the executors that use a GPU."""

import logging

import torch

from ...errors import first_line
from ..cpu.memory import Machine
from ..executor import CacheLayout, Executor
from ..loader import Weights
from ..spec import Linear, MoE, parts
from . import checks
from .device import Gpu
from .executor import GpuExecutor
from .offload import OffloadedExecutor
from .tuning import tune

logger = logging.getLogger("exl_antislop")


def start_executor(
    index: int, weights: Weights, layers: range, experts_in_ram: range, layout: CacheLayout, machine: Machine
) -> GpuExecutor:
    """An executor that has passed the check at load. The experts of the layers `experts_in_ram` stay there."""
    mixtures = parts(weights.spec.layers[experts_in_ram.start : experts_in_ram.stop], MoE)
    in_ram = {linear.name for mixture in mixtures for linear in parts(mixture.experts, Linear)}
    with torch.cuda.device(index):
        gpu = Gpu(torch.device("cuda", index))
        checks.check_format(gpu, weights.projection(next(parts(weights.spec.layers[layers.start], Linear))).matrix)
        executor = GpuExecutor(gpu, weights, layers, layout, in_ram)
        with checks.Trial(weights, layout, executor, most=1) as trial:
            executor.run(*trial.part(0, 1))
        tune(executor, weights, layout)
        checks.check_layers(executor, weights, layout, machine)
        checks.check_graphs(executor, weights, layout)
        torch.cuda.empty_cache()
    return executor


def offload_prefill(gpu: Gpu, on_cpu: Executor, weights: Weights, layers: range, layout: CacheLayout) -> Executor:
    """The CPU's executor of these layers, with the GPU's help if that proves right."""
    try:
        with torch.cuda.device(gpu.device):
            executor = OffloadedExecutor(on_cpu, gpu, weights, layers, layout)
            checks.check_offloaded(executor, weights, layout)
    except (ArithmeticError, MemoryError, RuntimeError) as error:  # some systems lock only so much RAM
        logger.warning("The GPU cannot be used for the prompts of the CPU's layers: %s", first_line(error))
        return on_cpu
    return executor

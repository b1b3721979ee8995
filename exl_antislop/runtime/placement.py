"""Decides which layers run on which device: autosplit and offload."""

import logging
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from .memory_estimate import MemoryEstimate, describe_size

_SHARE_OF_RAM_TO_PIN = 0.5  # of what is free beside the weights that must be there

logger = logging.getLogger("exl_antislop")


@dataclass(frozen=True)
class Placement:
    """The CPU has the first layers, so a forward pass crosses to each device once."""

    estimate: MemoryEstimate
    gpus: Mapping[int, range] = field(default_factory=dict)  # by index, in the order of their layers
    experts_in_ram: range = range(0)  # the layers whose experts a GPU reads over the bus
    offloads_prefill: bool = False  # whether the first GPU reads prompts for the CPU's layers

    @property
    def layers_on_gpus(self) -> int:
        """The value of --gpu-layers that gives this placement."""
        return sum(map(len, self.gpus.values()))

    @property
    def on_cpu(self) -> range:
        """The CPU's layers."""
        return range(len(self.estimate.size.layers) - self.layers_on_gpus)

    @property
    def weights_in_ram(self) -> int:
        """Those that no GPU holds, counted once."""
        size = self.estimate.size
        on_gpus = sum(layer.weights for layer in size.layers[self.on_cpu.stop :])
        return size.weights - on_gpus + sum(size.layers[index].experts for index in self.experts_in_ram)

    def vram(self, index: int) -> int:
        """What it takes of a GPU."""
        layers = self.gpus[index]
        prefills_for_cpu = self.offloads_prefill and layers.start == self.on_cpu.stop
        return self.estimate.on_gpu(
            layers, self.experts_in_ram
        ) + prefills_for_cpu * self.estimate.prefill_offload_bytes(self.on_cpu)

    def describe(self) -> str:
        """Such as "8 layers on the CPU, 24 on cuda:0 (5.1 GiB)"."""
        parts = [f"{len(self.on_cpu)} layers on the CPU" + ", whose prompts the GPU reads" * self.offloads_prefill]
        parts += [f"{len(self.gpus[index])} on cuda:{index} ({describe_size(self.vram(index))})" for index in self.gpus]
        if self.experts_in_ram:
            parts.append(f"the experts of {len(self.experts_in_ram)} of those in RAM")
        return ", ".join(parts)

    def warn_if_partial(self) -> None:
        """For when the user left the choice to `place`."""
        if self.on_cpu:
            logger.warning(
                "Only %d of its %d layers fit the free VRAM, and the others run more slowly on the CPU. "
                "`exl-antislop doctor MODEL` says which flags make more of them fit",
                self.layers_on_gpus,
                len(self.estimate.size.layers),
            )


def place(estimate: MemoryEstimate, free: Mapping[int, int], gpu_layers: int | None, free_ram: int = 0) -> Placement:
    """Put as many layers on the GPUs as fit, or `gpu_layers`. Experts give up their VRAM before any layer does.

    A number that was asked for is the user's to answer for, since the estimate has a margin. With enough
    `free_ram` for a second copy of the CPU's layers, room is kept on a GPU to read their prompts.
    """
    layers = estimate.size.layers
    first = 0 if gpu_layers in (None, -1) else max(0, len(layers) - gpu_layers)
    while first < len(layers) and layers[first].reads_earlier_cache:
        first += 1
    if not free or first == len(layers):
        return Placement(estimate)

    def placed(offloads_prefill: bool) -> Placement:
        def filled(count: int) -> Placement:
            return _fill(Placement(estimate, {}, range(first, first + count), offloads_prefill), free, first)

        most = len(layers) - first if any(layer.experts for layer in layers) else 0
        found = filled(bisect_left(range(most), True, key=lambda count: filled(count).on_cpu.stop == first))
        if gpu_layers is not None:
            found = _overfill(found, free, first)
        in_ram = range(found.on_cpu.stop, found.experts_in_ram.stop) if found.experts_in_ram else range(0)
        return replace(found, experts_in_ram=in_ram)

    alone = placed(offloads_prefill=False)
    if not alone.on_cpu or not alone.gpus:
        return alone
    offloading = placed(offloads_prefill=True)
    copy = sum(layers[index].weights + estimate.context * layers[index].cache_per_token for index in offloading.on_cpu)
    taken = offloading.weights_in_ram + estimate.cache(offloading.on_cpu)
    fits = offloading.gpus and all(offloading.vram(index) <= free[index] for index in offloading.gpus)
    return offloading if fits and copy <= (free_ram - taken) * _SHARE_OF_RAM_TO_PIN else alone


def _fill(placement: Placement, free: Mapping[int, int], first: int) -> Placement:
    """From the last layer back to `first`, the roomiest GPU first."""
    layers = placement.estimate.size.layers
    for index in sorted(free, key=lambda index: -free[index]):
        end, others = placement.on_cpu.stop, placement.gpus
        for start in range(first, end):
            wider = replace(placement, gpus={index: range(start, end), **others})
            if not layers[start].reads_earlier_cache and wider.vram(index) <= free[index]:
                placement = wider
                break
    return placement


def _overfill(placement: Placement, free: Mapping[int, int], first: int) -> Placement:
    """The layers that the estimate has no room for go to the first GPU in use."""
    index = next(iter(placement.gpus), max(free, key=free.__getitem__))
    end = placement.gpus[index].stop if placement.gpus else placement.on_cpu.stop
    return replace(placement, gpus={**placement.gpus, index: range(first, end)})

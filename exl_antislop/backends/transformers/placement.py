"""Decides which of a packed model's layers go to which card. The others run on the CPU kernel."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch

from ...errors import LoadError, first_line
from ...models.options import LoadOptions
from ...runtime.gpu.splitting import CPU
from .needs import Needs, describe_size, measure_needs

logger = logging.getLogger("exl_antislop")


@dataclass(frozen=True)
class Placement:
    """The layers on each card in use. The CPU has the first ones, so a pass crosses to each device once."""

    needs: Needs
    cards: Mapping[torch.device, range]

    @property
    def layers_on_cards(self) -> int:
        """The value of --gpu-layers that gives this placement."""
        return sum(map(len, self.cards.values()))

    def devices(self) -> list[torch.device]:
        """Each layer's device."""
        devices = [CPU] * len(self.needs.layers)
        for card, layers in self.cards.items():
            devices[layers.start : layers.stop] = [card] * len(layers)
        return devices

    def describe(self) -> str:
        """Such as "8 layers on the CPU, 24 on cuda:0 (5.1 GiB)"."""
        on_cpu = len(self.needs.layers) - self.layers_on_cards
        parts = [f"{on_cpu} layers on the CPU"]
        for card, layers in self.cards.items():
            parts.append(f"{len(layers)} on {card} ({describe_size(self.needs.on_a_card(layers))})")
        return ", ".join(parts)

    def reserve(self) -> None:
        """Have torch take now what the cache will grow into, so that whatever is loaded next cannot count on it."""
        for card, layers in self.cards.items():
            torch.empty(len(layers) * self.needs.cache_of_layer, dtype=torch.uint8, device=card)


def choose_placement(folder: Path, options: LoadOptions) -> Placement | None:
    """Where the options and the cards' free memory put the layers. None if they all stay on the CPU."""
    free = free_memory(options)
    if not free:
        return None
    needs = measure_needs(folder, options)
    placement = place(needs, free, options.gpu_layers)
    if options.gpu_layers is None and placement.layers_on_cards < len(needs.layers):
        logger.warning(
            "Only %d of its %d layers fit the free VRAM, and the others run more slowly on the CPU. "
            "`exl-antislop doctor MODEL` says which flags make more of them fit",
            placement.layers_on_cards,
            len(needs.layers),
        )
    return placement if placement.cards else None


def place(needs: Needs, free: Mapping[torch.device, int], gpu_layers: int | None) -> Placement:
    """Fill the cards from the last layer backwards, the roomiest first, until `gpu_layers` are placed or none fits.

    A number that was asked for is the user's to answer for, since the needs are an estimate with a margin. Layers
    beyond the estimate go where there is most room left.
    """
    count = len(needs.layers)
    wanted = count if gpu_layers in (None, -1) else min(gpu_layers, count)
    shares = dict.fromkeys(sorted(free, key=lambda card: -free[card]), 0)
    end = count
    for card in shares:
        while sum(shares.values()) < wanted and needs.on_a_card(range(end - shares[card] - 1, end)) <= free[card]:
            shares[card] += 1
        end -= shares[card]
    while gpu_layers is not None and sum(shares.values()) < wanted:
        spare = {card: free[card] - needs.on_a_card(layers) for card, layers in _runs(shares, count).items()}
        shares[max(spare, key=spare.__getitem__)] += 1
    return Placement(needs, {card: layers for card, layers in reversed(_runs(shares, count).items()) if layers})


def _runs(shares: Mapping[torch.device, int], count: int) -> dict[torch.device, range]:
    """Each card's layers, if the first card has the last ones."""
    runs = {}
    for card, share in shares.items():
        runs[card] = range(count - share, count)
        count -= share
    return runs


def free_memory(options: LoadOptions) -> dict[torch.device, int]:
    """The free bytes of each card that the options allow and torch can run on."""
    if options.device == "cpu" and options.gpu_layers:
        raise LoadError("--gpu-layers and --device cpu contradict each other")
    is_named = options.device not in (None, "auto", "cpu")
    if is_named and options.gpu_layers == 0:
        raise LoadError(f"--gpu-layers 0 and --device {options.device} contradict each other")
    if options.device == "cpu" or options.gpu_layers == 0:
        return {}
    if is_named:
        try:
            card = torch.device("cuda", torch.device(str(options.device)).index or 0)
            return {card: _free_bytes(card)}
        except (RuntimeError, AssertionError) as error:
            raise LoadError(f"the device {options.device!r} cannot be used: {first_line(error)}") from None

    free = {}
    for card in (torch.device("cuda", index) for index in range(torch.cuda.device_count())):
        try:
            free[card] = _free_bytes(card)
        except RuntimeError as error:
            logger.warning("%s is left out: %s. `exl-antislop doctor` has the next step", card, first_line(error))
    if options.gpu_layers and not free:
        raise LoadError("--gpu-layers needs a card, and torch can use none. `exl-antislop doctor` has the next step")
    return free


def _free_bytes(card: torch.device) -> int:
    torch.ones(1, device=card).item()  # this fails if torch has no code for the card
    return torch.cuda.mem_get_info(card.index)[0]

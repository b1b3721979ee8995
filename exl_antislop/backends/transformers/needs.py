"""How much memory a model takes, from its config and its files' headers. No weights are read."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

from ...models.options import LoadOptions
from ...runtime.checkpoint import Checkpoint
from ...runtime.lora import adapter_bytes
from .limits import kv_numbers_per_token, trained_context
from .pretrained import read_transformers_config

MIB = 2**20
CHUNK_ON_A_CARD = 512
_LAYER_NUMBER = re.compile(r"\.(\d+)\.")
_ALLOCATOR_SLACK = 1.04  # torch takes a card's memory in large pieces, and cannot fill them all
_LIBRARIES = 384 * MIB  # loaded kernels, workspaces, and a part of a matrix decoded for a prompt


@dataclass(frozen=True)
class Needs:
    """Sizes in bytes."""

    layers: tuple[int, ...]
    embedding: int
    head: int  # as large as the embedding where the two are tied, since a card needs a copy of its own
    is_tied: bool
    context: int  # tokens
    slots: int
    cache_of_layer: int  # with every slot full
    working: int  # what a pass takes on each card in use

    @property
    def weights(self) -> int:
        """All the weights, as the files have them."""
        return sum(self.layers) + self.embedding + (0 if self.is_tied else self.head)

    @property
    def cache(self) -> int:
        """The whole KV cache."""
        return self.cache_of_layer * len(self.layers)

    def on_a_card(self, layers: range) -> int:
        """What a card needs to run these layers. The head goes with the last one."""
        weights = sum(self.layers[index] for index in layers)
        if len(self.layers) - 1 in layers:
            weights += self.head
        return math.ceil((weights + len(layers) * self.cache_of_layer) * _ALLOCATOR_SLACK) + self.working


def describe_size(size: int) -> str:
    """A number of bytes, in MiB or GiB."""
    if size < 1024 * MIB:
        return f"{math.ceil(size / MIB)} MiB"
    return f"{size / (1024 * MIB):.1f} GiB"


def measure_needs(folder: Path, options: LoadOptions, widened: bool = False) -> Needs:
    """For a folder of safetensors files. If `widened`, its weights and cache are float32, as a CPU has plain ones."""
    config = read_transformers_config(folder).get_text_config()
    checkpoint = Checkpoint(folder)
    layers, head, embedding = [0] * config.num_hidden_layers, 0, 0
    for name, tensor in checkpoint.items():
        if name.endswith(".q_perm") or not checkpoint.is_text_weight(name):
            continue
        size = 4 * math.prod(tensor.shape) if widened else tensor.nbytes
        number = _LAYER_NUMBER.search(name)
        if number and int(number[1]) < len(layers):
            layers[int(number[1])] += size
        elif name.startswith(checkpoint.stored_name("lm_head.")):
            head += size
        else:
            embedding += size

    context, chunk = options.context(trained_context(config)), options.chunk_size or CHUNK_ON_A_CARD
    slot = context * kv_numbers_per_token(config) * (4 if widened else 2)
    slots = options.active_slots + options.spare_slots(slot, on_gpu=True)
    inner = getattr(config, "intermediate_size", None) or 4 * config.hidden_size
    activations = 4 * chunk * (4 * inner + 8 * config.hidden_size)
    attention = 8 * context * (config.hidden_size + chunk)
    return Needs(
        layers=tuple(layers),
        embedding=embedding,
        head=head or embedding,
        is_tied=not head,
        context=context,
        slots=slots,
        cache_of_layer=slots * slot // len(layers),
        working=_LIBRARIES + activations + attention + (adapter_bytes(Path(options.lora)) if options.lora else 0),
    )

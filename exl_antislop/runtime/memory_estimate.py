"""How much memory a model takes, from its spec and its files' headers. No weights are read."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from .kv_cache import CacheMode, bytes_per_token
from .loader import Weights
from .spec import Attention, GatedDelta, Linear, MoE, indivisible_runs, parts

MIB = 2**20
GPU_CHUNK_SIZE = 512  # prompt tokens in a forward pass, by default
_SLACK = 1.06  # a GPU's matrices are padded and carry tables, and torch cannot fill all the memory that it takes
_FIXED_VRAM = 384 * MIB  # kernels, graphs, and a matrix while it is laid out
_BYTES_FOR_EACH_WORD = 3 * 64 * 4  # of the vocabulary: a step's logits, their partial sums, and a graph's


@dataclass(frozen=True)
class LayerSize:
    """In bytes."""

    weights: int
    cache_per_token: int
    state: int = 0  # of one sequence, in a recurrent layer
    experts: int = 0  # the part of its weights that may stay in RAM
    reads_earlier_cache: bool = False  # it must then be on the same device as the layer before it


@dataclass(frozen=True)
class ModelSize:
    """In bytes. Weights take as much as they do in their files."""

    weights: int  # all of them
    layers: tuple[LayerSize, ...]
    head: int  # even if it is the embedding, since a GPU needs a copy of its own
    vocabulary: int
    activations: int  # for each row of a forward pass

    @property
    def cache_per_token(self) -> int:
        """In all layers."""
        return sum(layer.cache_per_token for layer in self.layers)

    @property
    def state(self) -> int:
        """Of one sequence, in all layers."""
        return sum(layer.state for layer in self.layers)


@dataclass(frozen=True)
class MemoryEstimate:
    """A model's size, with a full cache and the largest pass."""

    size: ModelSize
    context: int
    tokens: int  # in the whole cache
    sequences: int  # that have a recurrent state
    rows: int
    adapter: int = 0  # bytes

    def cache(self, layers: Iterable[int] | None = None) -> int:
        """The KV cache and the recurrent states of some layers, or of all."""
        chosen = self.size.layers if layers is None else [self.size.layers[index] for index in layers]
        return sum(self.tokens * layer.cache_per_token + self.sequences * layer.state for layer in chosen)

    def in_ram(self) -> int:
        """What it takes with no GPU."""
        return self.size.weights + self.cache() + self.rows * self.size.activations + self.adapter

    def on_gpu(self, layers: range, experts_in_ram: range = range(0)) -> int:
        """What a GPU needs to run these layers. The head goes with the model's last."""
        size = self.size
        held = sum(size.layers[n].weights - size.layers[n].experts * (n in experts_in_ram) for n in layers)
        working = _FIXED_VRAM + self.rows * size.activations + self.adapter
        if len(size.layers) - 1 in layers:
            held, working = held + size.head, working + size.vocabulary * _BYTES_FOR_EACH_WORD
        return math.ceil(held * _SLACK) + self.cache(layers) + working

    def prefill_offload_bytes(self, layers: range) -> int:
        """What a GPU needs besides, to read prompts for these layers of the CPU's, one at a time."""
        own = self.size.layers[layers.start : layers.stop]
        largest = max((each.weights - each.experts + self.context * each.cache_per_token for each in own), default=0)
        return largest + sum(layer.state for layer in own)


def measure(weights: Weights, mode: CacheMode) -> ModelSize:
    """The sizes of a model whose cache is in this mode."""

    def stored_bytes(part: object) -> int:
        return sum(tensor.nbytes for tensor in weights.tensors(part) if not tensor.name.endswith(".q_perm"))

    spec, cuts = weights.spec, {run.start for run in indivisible_runs(weights.spec)}
    layers = tuple(
        LayerSize(
            weights=stored_bytes(layer),
            cache_per_token=sum(bytes_per_token(attention, mode) for attention in parts(layer, Attention)),
            state=sum(4 * mixer.state_size for mixer in parts(layer, GatedDelta)),
            experts=sum(stored_bytes(mixture.experts) for mixture in parts(layer, MoE)),
            reads_earlier_cache=index not in cuts,
        )
        for index, layer in enumerate(spec.layers)
    )
    widths = [linear.outputs for linear in parts(spec.layers, Linear)]
    widths += [
        mixture.top_k * (mixture.experts[0].up_proj.outputs + spec.embedding.width) for mixture in parts(spec, MoE)
    ]
    activations = activation_bytes(spec.embedding.width, max(widths))
    return ModelSize(stored_bytes(spec), layers, stored_bytes(spec.head), spec.head.outputs, activations)


def activation_bytes(width: int, widest: int) -> int:
    """For each row of a forward pass, given the hidden state's width and that of the widest projection."""
    return 4 * (8 * width + 4 * widest)


def describe_size(size: int) -> str:
    """A number of bytes, in MiB or GiB."""
    if size < 1024 * MIB:
        return f"{math.ceil(size / MIB)} MiB"
    return f"{size / (1024 * MIB):.1f} GiB"

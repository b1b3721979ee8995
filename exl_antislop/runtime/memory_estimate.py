"""How much memory a model takes, from its spec and its files' headers. No weights are read."""

from dataclasses import dataclass

from .kv_cache import CacheMode, bytes_per_token
from .loader import Weights
from .spec import Attention, GatedDelta, parts


@dataclass(frozen=True)
class LayerSize:
    """In bytes."""

    weights: int
    cache_per_token: int
    state: int  # of one sequence, in a recurrent layer


@dataclass(frozen=True)
class ModelSize:
    """In bytes. Weights take as much as they do in their files."""

    weights: int  # all of them
    layers: tuple[LayerSize, ...]

    @property
    def cache_per_token(self) -> int:
        """In all layers."""
        return sum(layer.cache_per_token for layer in self.layers)

    @property
    def state(self) -> int:
        """Of one sequence, in all layers."""
        return sum(layer.state for layer in self.layers)


def measure(weights: Weights, mode: CacheMode) -> ModelSize:
    """The sizes of a model whose cache is in this mode."""

    def stored_bytes(part: object) -> int:
        return sum(tensor.nbytes for tensor in weights.tensors(part) if not tensor.name.endswith(".q_perm"))

    layers = tuple(
        LayerSize(
            weights=stored_bytes(layer),
            cache_per_token=sum(bytes_per_token(attention, mode) for attention in parts(layer, Attention)),
            state=sum(4 * mixer.state_size for mixer in parts(layer, GatedDelta)),
        )
        for layer in weights.spec.layers
    )
    return ModelSize(stored_bytes(weights.spec), layers)

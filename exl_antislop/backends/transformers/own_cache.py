"""Picks the backend for a model that runs on transformers' own cache, by what its layers remember."""

import transformers
from transformers import PreTrainedModel

from ...errors import LoadError
from ...tokenizers.base import Tokenizer
from ..base import CacheShape
from .cached import CachedBackend
from .limits import HYBRID_LAYERS, KV_CACHE_LAYERS

_RECURRENT = {"linear_attention", "conv", "mamba"} | HYBRID_LAYERS
_WITHOUT_MEMORY = {"mlp", "moe"}


def own_cache_backend(model: PreTrainedModel, name: str, tokenizer: Tokenizer, shape: CacheShape) -> CachedBackend:
    """A backend that leaves the model as it is. One whose past cannot be rewound is a LoadError."""
    config = model.config.get_text_config()
    kinds = set(getattr(config, "layer_types", None) or ())
    is_stateful = getattr(model, "_is_stateful", False)
    if kinds <= KV_CACHE_LAYERS and not is_stateful:
        return CachedBackend(model, name, tokenizer, shape)
    refusal = f"{config.model_type} models keep a state that cannot be rewound in transformers"
    if not hasattr(transformers.cache_utils, "LinearAttentionLayer"):
        raise LoadError(f"{refusal} {transformers.__version__}. Upgrade it, or take a GGUF copy")
    if not kinds & _RECURRENT or kinds - KV_CACHE_LAYERS - _RECURRENT - _WITHOUT_MEMORY:
        raise LoadError(f"{refusal}, so bans cannot work. A GGUF copy may run")
    from .recurrent import RecurrentBackend

    return RecurrentBackend(model, name, tokenizer, shape)

"""The memory that a model takes, from its transformers config and its files' headers."""

import math
import re
from pathlib import Path

from transformers import PretrainedConfig

from ...models.options import LoadOptions
from ...runtime.checkpoint import Checkpoint
from ...runtime.lora import adapter_bytes
from ...runtime.memory_estimate import GPU_CHUNK_SIZE, LayerSize, MemoryEstimate, ModelSize, activation_bytes
from .pretrained import read_transformers_config

KV_CACHE_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}
HYBRID_LAYERS = {"hybrid", "hybrid_sliding"}  # each has a KV cache and a recurrent state

_LAYER_NUMBER = re.compile(r"\.(\d+)\.")


def trained_context(config: PretrainedConfig) -> int:
    """The longest sequence that the model was made for."""
    return int(getattr(config.get_text_config(), "max_position_embeddings", None) or 2**24)


def kv_numbers_per_token(config: PretrainedConfig) -> int:
    """How many keys and values the cache holds for one token. Layers may differ in size, and some have none."""
    layers = getattr(config, "per_layer_config", None) or [config] * config.num_hidden_layers
    kinds = getattr(config, "layer_types", None) or ["full_attention"] * len(layers)
    numbers = 0
    for layer, kind in zip(layers, kinds, strict=False):
        if kind in KV_CACHE_LAYERS | HYBRID_LAYERS:
            heads = getattr(layer, "num_key_value_heads", None) or layer.num_attention_heads
            size = getattr(layer, "head_dim", None) or layer.hidden_size // layer.num_attention_heads
            numbers += 2 * heads * size
    return numbers


def estimate_memory(folder: Path, options: LoadOptions, packed: bool = True, on_gpu: bool = True) -> MemoryEstimate:
    """For a folder of safetensors files. Plain weights are float32 on a CPU, and take their embedding to a GPU."""
    config = read_transformers_config(folder).get_text_config()
    checkpoint, is_widened = Checkpoint(folder), not packed and not on_gpu
    layers, head, embedding = [0] * config.num_hidden_layers, 0, 0
    for name, tensor in checkpoint.items():
        if name.endswith(".q_perm") or not checkpoint.is_text_weight(name):
            continue
        size = 4 * math.prod(tensor.shape) if is_widened else tensor.nbytes
        number = _LAYER_NUMBER.search(name)
        if number and int(number[1]) < len(layers):
            layers[int(number[1])] += size
        elif name.startswith(checkpoint.stored_name("lm_head.")):
            head += size
        else:
            embedding += size

    context = options.context(trained_context(config))
    per_token = kv_numbers_per_token(config) * (4 if packed or is_widened else 2)
    slots = options.active_slots + options.spare_slots(context * per_token, on_gpu=True)
    inner = getattr(config, "intermediate_size", None) or 4 * config.hidden_size
    model = ModelSize(
        weights=sum(layers) + head + embedding,
        layers=tuple(LayerSize(weights, per_token // len(layers)) for weights in layers),
        head=(head or embedding) if packed else head + embedding,
        vocabulary=config.vocab_size,
        activations=activation_bytes(config.hidden_size, inner) + 8 * context,  # and attention's mask
    )
    adapter = adapter_bytes(Path(options.lora)) if options.lora else 0
    return MemoryEstimate(model, context, slots * context, slots, options.chunk_size or GPU_CHUNK_SIZE, adapter)

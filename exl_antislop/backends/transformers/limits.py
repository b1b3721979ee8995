"""What a model's config says about how it can be run."""

from transformers import PretrainedConfig

KV_CACHE_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}
HYBRID_LAYERS = {"hybrid", "hybrid_sliding"}  # each has a KV cache and a recurrent state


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

"""What a model's config says about how it can be run."""

from transformers import PretrainedConfig, PreTrainedModel



def trained_context(config: PretrainedConfig) -> int:
    """The longest sequence that the model was made for."""
    return int(getattr(config.get_text_config(), "max_position_embeddings", None) or 2**24)


def has_fixed_rope(config: PretrainedConfig, max_seq_len: int) -> bool:
    """Whether a position's rotation is the same however long the sequence is. If not, slots cannot share a pass."""
    rope = getattr(config, "rope_parameters", None) or getattr(config, "rope_scaling", None) or {}
    if "longrope" in str(rope):  # it changes over once a sequence outgrows the original context
        original = getattr(config, "original_max_position_embeddings", None)
        return max_seq_len <= (rope.get("original_max_position_embeddings") or original or 0)
    return "dynamic" not in str(rope)


def kv_numbers_per_token(config: PretrainedConfig) -> int:
    """How many keys and values the cache holds for one token."""
    heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    return int(2 * config.num_hidden_layers * heads * size)

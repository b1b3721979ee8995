"""A two-layer Llama that babbles in a few words. Every recorded value depends on it, so it must never change.

The weights come from `random.random`, whose sequence Python keeps the same on every machine and in every version.
"""

import json
import math
import random

import numpy as np
from safetensors.numpy import save_file

WORDS = "the a old cat dog bird sea moon saw ran sang delve tapestry testament to and of rich quiet night".split()  # noqa: SIM905
CHAT_TEMPLATE = (
    "{% for message in messages %}{{ message.role }}: {{ message.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)
BOS, EOS = 0, 1
WIDTH, LAYERS = 32, 2
SPACE, NEWLINE = "Ġ", "Ċ"  # as byte-level BPE writes them


def _vocabulary():
    """The tokens in the order of their ids, and the merges that build each word from the left."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    tokens = ["<s>", "</s>", *map(chr, printable), *map(chr, range(256, 512 - len(printable)))]
    merges = []
    for word in WORDS:
        start = SPACE
        for letter in word:
            if start + letter not in tokens:
                tokens.append(start + letter)
                merges.append(f"{start} {letter}")
            start += letter
    return tokens, merges


TOKENS, MERGES = _vocabulary()


def token_of(word):
    """The id of a word with a space before it."""
    return TOKENS.index(SPACE + word)


def _weights():
    source = random.Random(2024)

    def matrix(rows, columns, deviation):
        values = [(source.random() - 0.5) * deviation * math.sqrt(12) for _ in range(rows * columns)]
        return np.array(values, np.float32).reshape(rows, columns)

    ones = np.ones(WIDTH, np.float32)
    embedding, head = matrix(len(TOKENS), WIDTH, 1), matrix(len(TOKENS), WIDTH, 0.25)
    # No layer writes to the first feature, so it acts as a bias: whole words are likely, and stray bytes are not.
    embedding[:, 0] = 4
    head[:, 0] = -4
    head[[token_of(word) for word in WORDS], 0] = 1
    head[[TOKENS.index(mark) for mark in (".", ",", '"', "}", NEWLINE)], 0] = 0.8
    head[EOS, 0] = -1
    weights = {"model.embed_tokens.weight": embedding, "lm_head.weight": head, "model.norm.weight": ones}
    for layer in range(LAYERS):
        prefix = f"model.layers.{layer}"
        for name in ("input_layernorm", "post_attention_layernorm"):
            weights[f"{prefix}.{name}.weight"] = ones
        for name in ("self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o", "mlp.gate", "mlp.up", "mlp.down"):
            projection = matrix(WIDTH, WIDTH, 0.2)
            if name in ("self_attn.o", "mlp.down"):
                projection[0] = 0
            weights[f"{prefix}.{name}_proj.weight"] = projection
    return weights


def _tokenizer():
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    bos, text = {"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}
    return {
        "version": "1.0",
        "added_tokens": [{"id": token, "content": TOKENS[token], **flags} for token in (BOS, EOS)],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [bos, text],
            "pair": [bos, text, {"Sequence": {"id": "B", "type_id": 0}}],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [BOS], "tokens": ["<s>"]}},
        },
        "model": {"type": "BPE", "vocab": {name: token for token, name in enumerate(TOKENS)}, "merges": MERGES},
    }


def write_model(folder):
    """Write the model as a Hugging Face folder."""
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "vocab_size": len(TOKENS),
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "max_position_embeddings": 2048,
        "rms_norm_eps": 1e-6,
        "rope_theta": 10000.0,
        "tie_word_embeddings": False,
        "bos_token_id": BOS,
        "eos_token_id": EOS,
    }
    tokenizer_config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": "<s>",
        "eos_token": "</s>",
        "chat_template": CHAT_TEMPLATE,
    }
    folder.mkdir()
    for name, content in (("config", config), ("tokenizer", _tokenizer()), ("tokenizer_config", tokenizer_config)):
        (folder / f"{name}.json").write_text(json.dumps(content), "utf-8")
    save_file(_weights(), folder / "model.safetensors", metadata={"format": "pt"})
    return folder

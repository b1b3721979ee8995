"""A model of Mistral 7B's size with random packed weights, which needs no download and takes seconds to write."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file

from exl_antislop.runtime.families import read_spec
from exl_antislop.runtime.spec import Linear, Parameter, parts

from ..models import make_small_model

SIZES = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 32000,
}
_GROUP = 32
Tensors = dict[str, NDArray[Any]]
Packer = Callable[[Linear, np.random.Generator], Tensors]


def write_large_model(folder: Path, pack: Packer, sizes: dict[str, int] = SIZES) -> Path:
    """A Llama whose layers are all alike."""
    make_small_model(folder)
    (folder / "model.safetensors").unlink()
    config = json.loads((folder / "config.json").read_text()) | sizes | {"max_position_embeddings": 4096}
    (folder / "config.json").write_text(json.dumps(config))
    _fill_vocabulary(folder / "tokenizer.json", config["vocab_size"])
    spec, random = read_spec(config), np.random.default_rng(0)

    def tensors_of(part: object) -> Tensors:
        # Random levels lean below their midpoint. The norms' signs keep that from adding up over the layers.
        norms = {norm.name: random.choice([-1, 1], norm.shape).astype(np.float16) for norm in parts(part, Parameter)}
        return norms | {
            f"{each.name}.{end}": array for each in parts(part, Linear) for end, array in pack(each, random).items()
        }

    layer = tensors_of(spec.layers[0])
    for number in range(len(spec.layers)):
        named = {name.replace(".0.", f".{number}."): tensor for name, tensor in layer.items()}
        save_file(named, folder / f"output-{number + 1:05}.safetensors")
    table = random.standard_normal((spec.embedding.tokens, spec.embedding.width), np.float32).astype(np.float16)
    rest = tensors_of((spec.final_norm, spec.head)) | {f"{spec.embedding.name}.weight": table}
    save_file(rest, folder / "output-00000.safetensors")
    return folder


def _fill_vocabulary(file: Path, size: int) -> None:
    """With English words, so that sampling and bans have as much to do as with a real model."""
    import wordfreq

    tokenizer = json.loads(file.read_text("utf-8"))
    vocabulary = tokenizer["model"]["vocab"]
    for word in wordfreq.top_n_list("en", 2 * size):
        if len(vocabulary) < size and word.isascii() and word.isalpha():
            vocabulary.setdefault(f"Ġ{word}", len(vocabulary))
    file.write_text(json.dumps(tokenizer), "utf-8")


def as_exl2(linear: Linear, random: np.random.Generator) -> Tensors:
    """About 4.3 bits: an eighth of the inputs get 5, much as ExLlamaV2's converter mixes widths. The head has 6."""
    groups = linear.inputs // _GROUP
    bits = np.full(groups, 6) if linear.name == "lm_head" else 4 + (np.arange(groups) < groups // 8)
    largest_scale = _size(linear) / 2.0 ** (bits - 2)
    return {
        "q_weight": _words(random, bits.sum(), linear.outputs),
        "q_scale": _words(random, groups, linear.outputs // 8),
        "q_scale_max": largest_scale.astype(np.float16),
        "q_groups": np.stack([bits, np.cumsum(bits) - bits], 1).ravel().astype(np.int16),
        "q_invperm": random.permutation(linear.inputs).astype(np.int32),
    }


def as_exl3(linear: Linear, random: np.random.Generator) -> Tensors:
    """4 bits of the newest codebook. The head has 6."""
    bits = 6 if linear.name == "lm_head" else 4
    return {
        "trellis": _words(random, linear.inputs // 16, linear.outputs // 16, 8 * bits).view(np.int16),
        "suh": (random.choice([-1, 1], linear.inputs) * _size(linear)).astype(np.float16),
        "svh": random.choice([-1, 1], linear.outputs).astype(np.float16),
        "mul1": np.zeros((), np.int32),
    }


def _size(linear: Linear) -> float:
    """The head's weights are larger, so that sampling has few candidates, as with a real model."""
    return float((4 if linear.name == "lm_head" else 0.3) * linear.inputs**-0.5)


def _words(random: np.random.Generator, *shape: int) -> NDArray[np.int32]:
    return random.integers(-(2**31), 2**31, shape, np.int32)

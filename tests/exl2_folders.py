"""Tiny EXL2 and GPTQ folders, each with a twin that holds the same weights as a plain transformers model.

This writer and decoder are slow and plain, and share no code with the product, so tests can take expected values from
them. Matrices here are (inputs, outputs), the transpose of a torch Linear's weight.

    pair = write_exl2(make_family(tmp_path / "plain", "qwen3"), tmp_path)
"""

import itertools
import json
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import transformers
from safetensors.numpy import load_file, save_file

from benchmarks.models import make_small_model

GOLDEN = Path(__file__).parent / "data" / "exl2" / "golden.safetensors"
WINDOW = 8  # short, so that any test's prompt passes it

_GEMMA = {"sliding_window": WINDOW, "query_pre_attn_scalar": 48}
_GEMMA3 = _GEMMA | {"num_hidden_layers": 6}  # the sixth layer is the first with full attention
# For each family, the arguments of `make_small_model`.
FAMILIES = {
    "llama": {"architecture": "llama", "tie_word_embeddings": True},
    "mistral": {"architecture": "mistral", "sliding_window": WINDOW},
    "qwen2": {"architecture": "qwen2"},
    "qwen3": {"architecture": "qwen3"},
    "gemma2": {"architecture": "gemma2", "attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0, **_GEMMA},
    # Gemma 3 from 4B up has a vision tower, and is the only kind that ExLlamaV2 knows. Its keys start "language_model."
    "gemma3": {"architecture": "gemma3_text", **_GEMMA3},
    "gemma3_text": {"architecture": "gemma3_text", **_GEMMA3},
    "phi3": {"architecture": "phi3", "sliding_window": WINDOW},
    "mixtral": {"architecture": "mixtral", "num_local_experts": 4, "num_experts_per_tok": 2},
}

# The linear layers that get quantised. Mixtral's experts are block_sparse_moe.experts.N.w1 (gate), w3 (up) and w2
# (down). Its router, block_sparse_moe.gate, stays float16, as do embeddings, norms and any vision tower.
_QUANTISED = re.compile(r"((?:language_model\.)?model\.layers\..*(?:_proj|\.w[123]))\.weight")


@dataclass(frozen=True)
class QuantisedPair:
    folder: Path
    twin: Path


@dataclass(frozen=True)
class Group:
    bits: int
    rows: int


def make_family(folder, family, **changes):
    """A plain model of one of FAMILIES. Its norms and biases are random, so that dropping one shows in the logits."""
    make_small_model(folder, **(FAMILIES[family] | changes))
    if family == "gemma3":
        _add_vision_tower(folder)
    tensors, random = load_file(folder / "model.safetensors"), np.random.default_rng(0)
    for key in sorted(tensors):
        if tensors[key].ndim == 1:
            tensors[key] = (tensors[key] + random.normal(0, 0.2, tensors[key].shape)).astype(np.float16)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


def _add_vision_tower(folder):
    vision = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 1}
    vision |= {"image_size": 28, "patch_size": 14, "num_channels": 3, "vision_use_head": False}
    text = transformers.AutoConfig.from_pretrained(folder).to_dict()
    config = transformers.Gemma3Config(text_config=text, vision_config=vision, mm_tokens_per_image=4, eos_token_id=1)
    torch.manual_seed(0)
    transformers.Gemma3ForConditionalGeneration(config).half().save_pretrained(folder)
    images = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3, "resample": 2, "rescale_factor": 1 / 255}
    images |= {"size": {"height": 28, "width": 28}, "image_processor_type": "Gemma3ImageProcessor"}
    (folder / "preprocessor_config.json").write_text(json.dumps(images))


def pack_columns(values, bits):
    """Each column as one little-endian bit stream, in int32 words."""
    words = np.zeros((len(values) * bits // 32, values.shape[1]), np.uint32)
    for row, bit in itertools.product(range(len(values)), range(bits)):
        word, place = divmod(row * bits + bit, 32)
        words[word] |= (values[row].astype(np.uint32) >> bit & 1) << place
    return words.view(np.int32)


def unpack_columns(words, bits):
    values = np.zeros((len(words) * 32 // bits, words.shape[1]), np.int32)
    for row, bit in itertools.product(range(len(values)), range(bits)):
        word, place = divmod(row * bits + bit, 32)
        values[row] |= (words[word] >> place & 1) << bit
    return values


def pack_rows(codes):
    """4-bit codes, eight columns a word."""
    return np.ascontiguousarray(pack_columns(codes.T, 4).T)


def unpack_rows(words):
    return unpack_columns(words.T, 4).T


def decode_exl2(layer):
    """The float16 matrix of one layer's tensors, named without their prefix. Padded outputs are kept."""
    steps = layer["q_scale_max"] / np.float16(256)
    scales = ((unpack_rows(layer["q_scale"]) + 1) ** 2).astype(np.float16) * steps[:, None]
    widths, starts = layer["q_groups"][0::2].tolist(), layer["q_groups"][1::2].tolist()
    stored = []
    for bits, words, scale in zip(widths, np.split(layer["q_weight"], starts[1:]), scales, strict=True):
        stored.append((unpack_columns(words, bits) - 2 ** (bits - 1)).astype(np.float16) * scale)
    return np.concatenate(stored)[layer["q_invperm"]]


def decode_gptq(layer, v2=False):
    """The float16 matrix of one 4-bit GPTQ layer's tensors."""
    values, zeros = unpack_columns(layer["qweight"], 4), unpack_rows(layer["qzeros"])
    if not v2:
        zeros = zeros + 1
    groups = layer.get("g_idx", np.arange(len(values)) // (len(values) // len(zeros)))
    return (values - zeros[groups]).astype(np.float16) * layer["scales"][groups]


def mixed_groups(inputs, variant):
    """One of several ways to cut a layer's inputs into groups. Widths only fall, and the last group may be short."""
    plans = [
        [Group(8, 32), Group(6, 32), Group(5, 32), Group(4, 32), Group(3, 64), Group(2, 16)],
        [Group(4, 32)],
        [Group(8, 32), Group(6, 128)],
        [Group(5, 32), Group(4, 64)],
        [Group(6, 32), Group(3, 32), Group(2, 64)],
    ]
    plan, groups = plans[variant % len(plans)], []
    for group in itertools.chain(plan, itertools.repeat(plan[-1])):
        if not inputs:
            return groups
        groups.append(Group(group.bits, min(group.rows, inputs)))
        inputs -= groups[-1].rows


def encode_exl2(matrix, groups, random):
    """Round a matrix to the nearest EXL2 values, with its rows shuffled and its outputs padded to a multiple of 32."""
    order = random.permutation(len(matrix))
    rest = np.pad(matrix[order].astype(np.float32), ((0, 0), (0, -matrix.shape[1] % 32)))
    words, codes, largest, table = [], [], [], []
    for group in groups:
        block, rest, middle = rest[: group.rows], rest[group.rows :], 2 ** (group.bits - 1)
        wanted = np.abs(block).max(0) / (middle - 0.5)
        largest.append(np.float16(wanted.max()))
        roots = np.clip(np.ceil(16 * np.sqrt(wanted / largest[-1])), 1, 16)
        values = np.clip(np.round(block / (roots**2 / 256 * largest[-1])) + middle, 0, 2 * middle - 1)
        table += [group.bits, sum(map(len, words))]
        words.append(pack_columns(values, group.bits))
        codes.append(roots - 1)
    return {
        "q_weight": np.concatenate(words),
        "q_scale": pack_rows(np.array(codes)),
        "q_scale_max": np.array(largest, np.float16),
        "q_groups": np.array(table, np.int16),
        "q_invperm": np.argsort(order).astype(np.int32),
    }


def encode_gptq(matrix, group_size, random, act_order=False, v2=False):
    """Round a matrix to the nearest 4-bit GPTQ values, each group and column with a zero point of its own."""
    groups = np.arange(len(matrix), dtype=np.int32) // group_size
    if act_order:
        groups = random.permutation(groups)
    blocks = [matrix[groups == group].astype(np.float32) for group in range(groups.max() + 1)]
    scales = np.array([np.ptp(block, axis=0) / 15 for block in blocks], np.float16)
    zeros = np.clip(np.round(-np.array([block.min(0) for block in blocks]) / scales), 1, 15)
    values = np.clip(np.round(matrix / scales[groups]) + zeros[groups], 0, 15)
    stored_zeros = zeros if v2 else zeros - 1
    return {"qweight": pack_columns(values, 4), "qzeros": pack_rows(stored_zeros), "scales": scales, "g_idx": groups}


def _stored_parts(key, outputs, config):
    """The layers that EXL2 stores for one of transformers', and the outputs of each. Phi-3's fused ones are split."""
    parent, _, name = key.rpartition(".")
    if name == "qkv_proj":
        heads, shared = config["num_attention_heads"], config["num_key_value_heads"]
        width = outputs // (heads + 2 * shared)
        return {
            f"{parent}.q_proj": heads * width,
            f"{parent}.k_proj": shared * width,
            f"{parent}.v_proj": shared * width,
        }
    if name == "gate_up_proj":
        return {f"{parent}.gate_proj": outputs // 2, f"{parent}.up_proj": outputs // 2}
    return {key: outputs}


def _quantised_keys(tensors):
    return [match[1] for match in map(_QUANTISED.fullmatch, sorted(tensors)) if match]


def _write(plain, folder, file, tensors, config):
    shutil.copytree(plain, folder, ignore=shutil.ignore_patterns("*.safetensors"))
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    save_file({key: np.ascontiguousarray(value) for key, value in tensors.items()}, folder / file, {"format": "pt"})
    return folder


def _untied(config):
    config = config | {"tie_word_embeddings": False}
    if "text_config" in config:
        config["text_config"] = _untied(config["text_config"])
    return config


def write_exl2(plain, target):
    """Write `target`/exl2, laid out as ExLlamaV2's converter lays it out, and `target`/exl2-twin.

    The head is stored packed even where the config says that it is tied, so the twin's is never tied. Norms are stored
    as transformers stores them: Gemma's without the 1 that is added when they are used.
    """
    config, twin = json.loads((plain / "config.json").read_text()), load_file(plain / "model.safetensors")
    prefix = "language_model." if "text_config" in config else ""
    twin.setdefault(f"{prefix}lm_head.weight", twin[f"{prefix}model.embed_tokens.weight"])
    stored, random, variants = dict(twin), np.random.default_rng(0), itertools.count()
    for key in [*_quantised_keys(twin), f"{prefix}lm_head"]:
        rest, decoded = stored.pop(f"{key}.weight").T, []
        for part, outputs in _stored_parts(key, rest.shape[1], config).items():
            matrix, rest = rest[:, :outputs], rest[:, outputs:]
            layer = encode_exl2(matrix, mixed_groups(len(matrix), next(variants)), random)
            stored |= {f"{part}.{name}": tensor for name, tensor in layer.items()}
            decoded.append(decode_exl2(layer)[:, :outputs])
        twin[f"{key}.weight"] = np.concatenate(decoded, axis=1).T
    signature = {"quant_method": "exl2", "version": "0.3.2", "bits": 4.7, "head_bits": 6}
    return QuantisedPair(
        _write(plain, target / "exl2", "output.safetensors", stored, config | {"quantization_config": signature}),
        _write(plain, target / "exl2-twin", "model.safetensors", twin, _untied(config)),
    )


def write_gptq(plain, target, act_order=False, v2=False, group_size=32):
    """Write `target`/gptq and `target`/gptq-twin. The head stays plain, and fused layers stay fused.

    As in AutoGPTQ's folders, the first format gives a bias of zeros to each layer that has none.
    """
    config, twin = json.loads((plain / "config.json").read_text()), load_file(plain / "model.safetensors")
    stored, random = dict(twin), np.random.default_rng(0)
    for key in _quantised_keys(twin):
        matrix = stored.pop(f"{key}.weight").T
        layer = encode_gptq(matrix, group_size, random, act_order, v2)
        stored |= {f"{key}.{name}": tensor for name, tensor in layer.items()}
        if not v2:
            stored.setdefault(f"{key}.bias", np.zeros(matrix.shape[1], np.float16))
        twin[f"{key}.weight"] = decode_gptq(layer, v2).T
    signature = {"quant_method": "gptq", "bits": 4, "group_size": group_size, "desc_act": act_order, "sym": False}
    signature["checkpoint_format"] = "gptq_v2" if v2 else "gptq"
    return QuantisedPair(
        _write(plain, target / "gptq", "model.safetensors", stored, config | {"quantization_config": signature}),
        _write(plain, target / "gptq-twin", "model.safetensors", twin, config),
    )


def golden_layers():
    """The known answers: for each name, its tensors, among them `expected`."""
    layers = {}
    for key, tensor in sorted(load_file(GOLDEN).items()):
        name, part = key.split(".")
        layers.setdefault(name, {})[part] = tensor
    return layers


def edit_config(folder, remove=(), part=None, **changes):
    config = json.loads((folder / "config.json").read_text())
    edited = config[part] if part else config
    for key in remove:
        edited.pop(key, None)
    edited.update(changes)
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def edit_tensors(folder, change):
    (file,) = folder.glob("*.safetensors")
    tensors = load_file(file)
    change(tensors)
    save_file(tensors, file, {"format": "pt"})
    return folder

"""Tiny EXL2, EXL3 and GPTQ folders, each with a twin that holds the same weights as a plain transformers model.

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

from benchmarks.models import DELTA_NET, make_small_model

GOLDEN = Path(__file__).parent / "data" / "exl2" / "golden.safetensors"
_ONE_IN_EACH_NIBBLE = 0x11111111  # GPTQModel takes this from a whole word of zero points, for the first format
_HADAMARD = np.array([[(-1) ** (row & column).bit_count() for column in range(128)] for row in range(128)]) / 128**0.5
WINDOW = 8  # short, so that any test's prompt passes it

_GEMMA = {"sliding_window": WINDOW, "query_pre_attn_scalar": 48}
_GEMMA3 = _GEMMA | {"num_hidden_layers": 6}  # the sixth layer is the first with full attention
# For each family that ExLlamaV2 knows, the arguments of `make_small_model`.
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
_EXPERTS = {"num_experts": 8, "num_experts_per_tok": 3, "moe_intermediate_size": 64}
_DELTA_NET = DELTA_NET | {"linear_num_value_heads": 4, "linear_value_head_dim": 64}
_GEMMA4 = {"architecture": "gemma4_text", "num_hidden_layers": 4, "sliding_window": WINDOW, "pad_token_id": 2}
_GEMMA4 |= {"layer_types": ["sliding_attention", "full_attention"] * 2, "global_head_dim": 64}
_YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 128.0, "original_max_position_embeddings": 16}
# The same for all that the native backend runs.
NATIVE_FAMILIES = FAMILIES | {
    "gemma": {"architecture": "gemma"},
    "smollm3": {"architecture": "smollm3", "no_rope_layer_interval": 2, "pad_token_id": 2},
    "seed_oss": {"architecture": "seed_oss"},
    "exaone4": {"architecture": "exaone4", "sliding_window": WINDOW, "sliding_window_pattern": 2},
    "mistral3": {"architecture": "mistral"},
    "ministral3": {"architecture": "ministral3", "rope_parameters": _YARN | {"llama_4_scaling_beta": 0.5}},
    "qwen3_moe": {"architecture": "qwen3_moe", "norm_topk_prob": True, **_EXPERTS},
    "qwen3_5": {"architecture": "qwen3_5_text", **_DELTA_NET},
    "qwen3_5_moe": {
        "architecture": "qwen3_5_moe_text",
        "shared_expert_intermediate_size": 96,
        **_DELTA_NET,
        **_EXPERTS,
    },
    # The small Gemma 4 models have an embedding for each layer, and later layers use the keys of earlier ones.
    "gemma4": _GEMMA4
    | {"num_kv_shared_layers": 2, "use_double_wide_mlp": True, "final_logit_softcapping": 3.0}
    | {"vocab_size_per_layer_input": 1000, "hidden_size_per_layer_input": 32},
    "gemma4_moe": _GEMMA4
    | {"hidden_size_per_layer_input": 0, "attention_k_eq_v": True, "num_global_key_value_heads": 1}
    | {"enable_moe_block": True, "num_experts": 8, "top_k_experts": 3, "moe_intermediate_size": 64},
}

# The linear layers that get quantised. Mixtral's experts are block_sparse_moe.experts.N.w1 (gate), w3 (up) and w2
# (down). Its router, block_sparse_moe.gate, stays float16, as do embeddings, norms and any vision tower.
_QUANTISED = re.compile(r"(.*model\.layers\..*(?:_proj|_proj_qkv|_proj_z|\.w[123]))\.weight")
_STACKED_EXPERTS = re.compile(r".*\.experts\.(gate_up|down)_proj")


@dataclass(frozen=True)
class QuantisedPair:
    folder: Path
    twin: Path


@dataclass(frozen=True)
class Group:
    bits: int
    rows: int


def make_family(folder, family, **changes):
    """A plain model of one of NATIVE_FAMILIES.

    Its norms and biases are random, and a recurrent state fades slowly, so that dropping one shows in the logits.
    """
    make_small_model(folder, **(NATIVE_FAMILIES[family] | changes))
    if family == "gemma3":
        _add_vision_tower(folder)
    elif family in ("mistral3", "qwen3_5", "gemma4"):
        _add_other_vision_tower(folder, family)
    tensors, random = load_file(folder / "model.safetensors"), np.random.default_rng(0)
    for key in sorted(tensors):
        if key.endswith(("A_log", "dt_bias")):
            tensors[key] = random.normal(-1, 1, tensors[key].shape).astype(np.float16)
        elif family.startswith("gemma4") and key.endswith("q_norm.weight"):  # it has no other scale for its scores
            tensors[key] = random.normal(0.15, 0.05, tensors[key].shape).astype(np.float16)
        elif tensors[key].ndim == 1:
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


def _add_other_vision_tower(folder, model_type):
    vision = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    vision |= {"depth": 1, "num_heads": 2, "out_hidden_size": 128, "position_embedding_size": 16}
    text = transformers.AutoConfig.from_pretrained(folder)
    tied = {"tie_word_embeddings": text.tie_word_embeddings, "eos_token_id": 1}
    config = transformers.AutoConfig.for_model(model_type, text_config=text, vision_config=vision, **tied)
    torch.manual_seed(0)
    transformers.AutoModelForImageTextToText.from_config(config).half().save_pretrained(folder)


def pack_columns(values, bits):
    """Each column as one little-endian bit stream, in int32 words."""
    stream = values.T.astype(np.uint8)[..., None] >> np.arange(bits, dtype=np.uint8) & 1
    return (
        np.ascontiguousarray(np.packbits(stream.reshape(len(stream), -1), axis=1, bitorder="little")).view(np.int32).T
    )


def unpack_columns(words, bits):
    stream = np.unpackbits(np.ascontiguousarray(words.T).view(np.uint8), axis=1, bitorder="little")
    return (stream.reshape(len(stream), -1, bits) @ 2 ** np.arange(bits)).T.astype(np.int32)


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
    values = unpack_columns(layer["qweight"], 4)
    zeros = unpack_rows(layer["qzeros"] + (0 if v2 else _ONE_IN_EACH_NIBBLE))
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
        "q_weight": np.ascontiguousarray(np.concatenate(words)),
        "q_scale": pack_rows(np.array(codes)),
        "q_scale_max": np.array(largest, np.float16),
        "q_groups": np.array(table, np.int16),
        "q_invperm": np.argsort(order).astype(np.int32),
    }


def encode_gptq(matrix, group_size, random, act_order=False, v2=False, least_zero=1):
    """Round a matrix to the nearest 4-bit GPTQ values, each group and column with a zero point of its own."""
    groups = np.arange(len(matrix), dtype=np.int32) // group_size
    if act_order:
        groups = random.permutation(groups)
    blocks = [matrix[groups == group].astype(np.float32) for group in range(groups.max() + 1)]
    scales = np.array([np.ptp(block, axis=0) / 15 for block in blocks], np.float16)
    zeros = np.clip(np.round(-np.array([block.min(0) for block in blocks]) / scales), least_zero, 15)
    values = np.clip(np.round(matrix / scales[groups]) + zeros[groups], 0, 15)
    stored_zeros = pack_rows(zeros) - (0 if v2 else _ONE_IN_EACH_NIBBLE)
    return {"qweight": pack_columns(values, 4).copy(), "qzeros": stored_zeros, "scales": scales, "g_idx": groups}


def exl3_weights(states, codebook):
    """The float16 weight for each 16-bit state."""
    multiplier, increment = {"mul1": (0x83DCD12D, 0), "mcg": (0xCBAC1FED, 0), "3inst": (89226354, 64248484)}[codebook]
    hashes = (states.astype(np.int64) * multiplier + increment) % 2**32

    def half(bits):
        return np.array(bits, np.uint16).view(np.float16).astype(np.float64)

    if codebook == "mul1":
        return ((1024 + sum(hashes >> shift & 255 for shift in (0, 8, 16, 24))) * half(0x1EEE) + half(0xC931)).astype(
            "f2"
        )
    return sum(half(hashes >> shift & 0x8FFF ^ 0x3B60) for shift in (0, 16)).astype("f2")


def exl3_inner(trellis, codebook):
    """The matrix between the rotations, from each tile's ring as single bits."""
    ring = np.unpackbits(np.ascontiguousarray(trellis).view("<u4").astype(">u4").view(np.uint8), axis=-1)
    ends = np.arange(1, 257) * ring.shape[-1] // 256
    states = ring[..., ends[:, None] + np.arange(-16, 0)] @ 2 ** np.arange(15, -1, -1)
    # A step's bits are, from the top: column (3), row // 2 (2), column // 8, row // 8, row % 2.
    steps = exl3_weights(states, codebook).reshape(*states.shape[:2], 8, 4, 2, 2, 2)
    return steps.transpose(0, 5, 3, 6, 1, 4, 2).reshape(16 * len(states), -1)


def decode_exl3(layer):
    """The matrix of one layer's tensors, padding included."""
    inner = exl3_inner(layer["trellis"], next((name for name in ("mul1", "mcg") if name in layer), "3inst"))
    left, right = (np.kron(np.eye(size // 128), _HADAMARD) for size in inner.shape)
    return layer["suh"][:, None] * (left @ inner @ right) * layer["svh"]


def random_exl3(inputs, outputs, codebook, bits, random, size=1.0):
    """A layer whose weights are about `size`."""
    inputs, outputs = inputs + -inputs % 128, outputs + -outputs % 128
    layer = {"trellis": random.integers(-(2**15), 2**15, (inputs // 16, outputs // 16, int(16 * bits)), np.int16)}
    for name, count, scale in (("suh", inputs, size), ("svh", outputs, 1)):
        layer[name] = (random.choice([-scale, scale], count) * random.uniform(0.6, 1.2, count)).astype(np.float16)
    return layer if codebook == "3inst" else layer | {codebook: np.zeros((), np.int32)}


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

    Norms are stored as transformers stores them: Gemma's without the 1 that is added when they are used.
    """
    random, variants = np.random.default_rng(0), itertools.count()

    def encode(matrix):
        layer = encode_exl2(matrix, mixed_groups(len(matrix), next(variants)), random)
        return layer, decode_exl2(layer)

    signature = {"quant_method": "exl2", "version": "0.3.2", "bits": 4.7, "head_bits": 6}
    return _write_split(plain, target / "exl2", "output.safetensors", encode, signature)


def write_exl3(plain, target):
    """Write `target`/exl3 and its twin. Any bits make a valid trellis, so the weights are new, of the old size.

    The layers take turns with the codebooks and the rates, and every seventh is left in float16.
    """
    random, variants = np.random.default_rng(0), itertools.count()

    def encode(matrix):
        variant = next(variants)
        if variant % 7 == 6:
            padded = np.pad(matrix, [(0, -size % 128) for size in matrix.shape])
            return {"weight": padded.T}, padded
        codebook, bits = (("mul1", 4), ("mcg", 3), ("3inst", 4), ("mul1", 2.5))[variant % 4]
        layer = random_exl3(*matrix.shape, codebook, bits, random, size=matrix.astype(np.float32).std())
        return layer, decode_exl3(layer).astype(np.float16)

    signature = {"quant_method": "exl3", "version": "1.0.0", "bits": 3.5, "head_bits": 6}
    return _write_split(plain, target / "exl3", "model.safetensors", encode, signature)


def _write_split(plain, folder, file, encode, signature):
    """Both ExLlamas store fused layers and stacked experts apart, and pack the head even where it is tied."""
    config, twin = json.loads((plain / "config.json").read_text()), load_file(plain / "model.safetensors")
    embedding = next(key for key in twin if key.endswith("embed_tokens.weight"))
    head = "language_model.lm_head" if embedding.startswith("language_model.") else "lm_head"
    twin.setdefault(f"{head}.weight", twin[embedding])
    stored = dict(twin)

    def requantised(weight, parts):
        rest, decoded = weight.T, []
        for part, outputs in parts.items():
            layer, matrix = encode(rest[:, :outputs])
            stored.update({f"{part}.{name}": tensor for name, tensor in layer.items()})
            decoded.append(matrix[: len(rest), :outputs])
            rest = rest[:, outputs:]
        return np.concatenate(decoded, axis=1).T

    for key in [*_quantised_keys(twin), head]:
        weight = stored.pop(f"{key}.weight")
        twin[f"{key}.weight"] = requantised(weight, _stored_parts(key, len(weight), config))
    for key in filter(_STACKED_EXPERTS.fullmatch, sorted(twin)):
        experts, _, name = key.rpartition(".")
        twin[key] = np.array(
            [
                requantised(weight, _stored_parts(f"{experts}.{number}.{name}", len(weight), config))
                for number, weight in enumerate(stored.pop(key))
            ]
        )
    return QuantisedPair(
        _write(plain, folder, file, stored, config | {"quantization_config": signature}),
        _write(plain, folder.with_name(f"{folder.name}-twin"), "model.safetensors", twin, _untied(config)),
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

"""Models of real sizes with random weights, for the kinds of which no small real one is at hand. Each is made once."""

import json
import math
import shutil
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import transformers
from huggingface_hub import cached_assets_path
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

from exl_antislop.cli import main
from exl_antislop.models.inspection import read_config
from exl_antislop.runtime.families import read_spec
from exl_antislop.runtime.spec import Linear, Parameter, parts

from .models import add_tokenizer, finish_gguf, make_small_model, quantise_gguf

Tensors = dict[str, NDArray[Any]]

_USUAL = {"hidden_size": 1024, "initializer_range": 0.02}
_LINEAR_HEADS = {"linear_num_key_heads": 16, "linear_num_value_heads": 16}
_LINEAR_HEADS |= {"linear_key_head_dim": 128, "linear_value_head_dim": 128}
# For each model, the arguments of `make_small_model`, and what llama.cpp calls its architecture and further settings.
_MODELS: dict[str, tuple[dict[str, Any], str, dict[str, Any]]] = {
    "mixtral": (
        {"num_hidden_layers": 8, "num_attention_heads": 16, "num_key_value_heads": 4, "head_dim": 64}
        | {"intermediate_size": 768, "num_local_experts": 16, "num_experts_per_tok": 4},
        "llama",
        {"expert_count": 16, "expert_used_count": 4},
    ),
    "qwen3_5_text": (  # half of the layers of Qwen3.5-0.8B
        {"num_hidden_layers": 12, "num_attention_heads": 8, "num_key_value_heads": 2, "head_dim": 256}
        | {"intermediate_size": 3584, **_LINEAR_HEADS},
        "qwen35",
        {"full_attention_interval": 4, "rope.dimension_count": 64, "rope.dimension_sections": [11, 11, 10, 0]}
        | {"ssm.conv_kernel": 4, "ssm.inner_size": 2048, "ssm.state_size": 128}
        | {"ssm.time_step_rank": 16, "ssm.group_count": 16},
    ),
}


def random_pair(architecture: str) -> tuple[Path, Path]:
    """A 4-bit EXL2 folder, and a Q4_0 file of the same sizes."""

    def write(folder: Path) -> None:
        changes, gguf_architecture, settings = _MODELS[architecture]
        plain = make_small_model(folder / "plain", architecture, **_USUAL | changes)
        main(["quantize", str(plain), "--no-calibration", "--bits", "4", "-o", str(folder / "exl2")])
        quantise_gguf(_write_gguf(plain, gguf_architecture, settings), folder / "Q4_0.gguf")
        shutil.rmtree(plain)

    folder = _made_once(architecture, write)
    return folder / "exl2", folder / "Q4_0.gguf"


def _made_once(name: str, write: Callable[[Path], None]) -> Path:
    target = cached_assets_path("exl-antislop", "random", "benchmarks") / name
    if not target.exists():
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            write(Path(scratch))
            shutil.copytree(scratch, target)
    return target


def _write_gguf(folder: Path, architecture: str, settings: Mapping[str, Any]) -> Path:
    """Only the sizes are the folder's: no tensor is rearranged as llama.cpp would need for the same logits."""
    import gguf

    config = transformers.AutoConfig.from_pretrained(folder)
    common = {
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "block_count": config.num_hidden_layers,
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": config.num_key_value_heads,
        "attention.key_length": config.head_dim,
        "attention.value_length": config.head_dim,
        "attention.layer_norm_rms_epsilon": config.rms_norm_eps,
    }
    writer = gguf.GGUFWriter(folder / "model.gguf", architecture)
    adders = {int: writer.add_uint32, float: writer.add_float32, list: writer.add_array}
    for key, value in (common | dict(settings)).items():
        adders[type(value)](f"{architecture}.{key}", value)
    add_tokenizer(writer, folder)
    [number] = [number for number, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture]
    names = gguf.get_tensor_name_map(number, config.num_hidden_layers)
    for name, tensor in _stacked(load_file(folder / "model.safetensors")).items():
        values = -np.exp(tensor) if name.endswith("A_log") else tensor.squeeze()
        is_small = values.ndim == 1 or name.endswith(("conv1d.weight", "moe.gate.weight"))
        stored = names.get_name(name.replace("dt_bias", "dt_proj.bias"), try_suffixes=(".weight", ".bias"))
        writer.add_tensor(stored, values.astype(np.float32) if is_small else values)
    finish_gguf(writer)
    return folder / "model.gguf"


def _stacked(tensors: Tensors) -> Tensors:
    """With each layer's experts in one tensor."""
    groups: dict[str, list[NDArray[Any]]] = {}
    for name, tensor in tensors.items():
        before, experts, after = name.replace("model.language_model.", "model.").partition(".experts.")
        groups.setdefault(before + experts + after.partition(".")[2], []).append(tensor)
    return {name: np.stack(group) if len(group) > 1 else group[0] for name, group in groups.items()}


def write_exl3_like(source: Path, folder: Path, codebook: str, bits: int) -> Path:
    """An EXL3 folder of the sizes of `source`, with a 6-bit head. Any bits make a valid trellis."""
    config, random = read_config(source), np.random.default_rng(0)
    spec, noise = read_spec(config), random.integers(-(2**15), 2**15, 2**24, np.int16)
    tensors: Tensors = {each.name: np.ones(each.shape, np.float16) for each in parts(spec, Parameter)}
    embedding = np.resize(noise, (spec.embedding.tokens, spec.embedding.width)) & -(2**15) | 0x3800
    tensors[f"{spec.embedding.name}.weight"] = embedding.view(np.float16)
    for linear in parts(spec, Linear):
        shape = (linear.inputs // 16, linear.outputs // 16, 16 * (6 if linear is spec.head else bits))
        tensors[f"{linear.name}.trellis"] = (
            np.resize(noise, shape) if linear is spec.head else noise[: math.prod(shape)].reshape(shape)
        )
        tensors[f"{linear.name}.suh"] = np.full(linear.inputs, linear.inputs**-0.5, np.float16)
        tensors[f"{linear.name}.svh"] = np.ones(linear.outputs, np.float16)
        if codebook != "3inst":
            tensors[f"{linear.name}.{codebook}"] = np.zeros(1, np.int32)
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("*.safetensors"), dirs_exist_ok=True)
    save_file(tensors, folder / "model.safetensors")
    signature = {"quant_method": "exl3", "bits": bits}
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": signature}), "utf-8")
    return folder


def write_adapter_for(source: Path, folder: Path, rank: int) -> Path:
    """A LoRA adapter on every projection of every layer, too weak to change the text much."""
    random, tensors = np.random.default_rng(0), {}
    for linear in parts(read_spec(read_config(source)).layers, Linear):
        tensors[f"{linear.name}.lora_A.weight"] = random.normal(0, 1e-3, (rank, linear.inputs)).astype(np.float32)
        tensors[f"{linear.name}.lora_B.weight"] = random.normal(0, 1e-3, (linear.outputs, rank)).astype(np.float32)
    save_file(tensors, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(json.dumps({"lora_alpha": rank}), "utf-8")
    return folder

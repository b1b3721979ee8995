"""Builds an ExLlamaV2 model for a folder, as far as that goes without loading weights."""

import json
import shutil
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType

from ...errors import LoadError
from ...models.inspection import ModelInfo
from ...models.options import LoadOptions
from ...runtime.lora import LowRank, read_adapter
from ..base import Backend
from . import cuda, upstream
from .architecture import Architecture, read_architecture
from .lora import check_adapter
from .rope import scale_ropes
from .tensors import Tensors, check_tensors, list_tensors

_DEQUANTISED_BLOCK = 128
# For each of ExLlamaV2's activation functions, its names in config.json. Gemma's early "gelu" meant the tanh form too.
_ACTIVATIONS = {"silu": ("silu", "swish"), "gelu": ("gelu", "gelu_new", "gelu_pytorch_tanh")}


@dataclass(frozen=True)
class BuiltModel:
    """A model with no weights yet, the architecture that it is to follow, and any LoRA adapter for it."""

    model: upstream.Model
    architecture: Architecture
    adapter: dict[str, LowRank]


def build_model(model: ModelInfo, options: LoadOptions) -> BuiltModel:
    """Raises a LoadError, whose "it" is ExLlamaV2, for a model that would be read wrongly or in part."""
    architecture = read_architecture(model)  # before the import, which may compile for minutes
    exllamav2 = cuda.import_exllamav2(options.gpu_split)
    config = _read_config(exllamav2, model.path, architecture)
    _check_activation(config, architecture)
    tensors = list_tensors(model, config)
    _point_at_folder(config, model.path, tensors)
    _limit_scratch(config)
    built: upstream.Model = exllamav2.ExLlamaV2(config)
    check_tensors(model, built, tensors)
    if options.rope_scaling:
        architecture = replace(architecture, ropes=scale_ropes(architecture.ropes, options.rope_scaling, config))
    adapter = {}
    if options.lora:
        adapter = read_adapter(Path(options.lora), options.lora_scale)
        check_adapter(adapter, built, architecture.name)
    return BuiltModel(built, architecture, adapter)


def _read_config(exllamav2: ModuleType, folder: Path, architecture: Architecture) -> upstream.Config:
    """ExLlamaV2 takes its settings only from a file, so it is shown a completed copy, in a scratch folder."""
    is_text_only_gemma3 = architecture.name == "Gemma3ForCausalLM"  # the same layers, without the vision tower
    settings = architecture.settings | {
        "architectures": ["Gemma3ForConditionalGeneration" if is_text_only_gemma3 else architecture.name],
        "text_config": None,
        "rope_scaling": None,  # the tables are filled after loading
        "rope_theta": architecture.ropes[0].parameters.rope_theta,
        "partial_rotary_factor": architecture.ropes[0].parameters.partial_rotary_factor,
    }
    if "norm_epsilon" in settings:  # StarCoder2's name for it
        settings["layer_norm_epsilon"] = settings["norm_epsilon"]
    config: upstream.Config = exllamav2.ExLlamaV2Config()
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "config.json").write_text(json.dumps(settings), "utf-8")
        if (folder / "generation_config.json").is_file():
            shutil.copyfile(folder / "generation_config.json", Path(scratch, "generation_config.json"))
        config.model_dir = scratch
        config.prepare(no_tensors=True)
    if is_text_only_gemma3:
        config.arch.lm_prefix = ""
    if architecture.name == "GPT2LMHeadModel":  # the original has no prefix, and whatever transformers saves has
        config.arch.keymap = [("$transformer.", ""), *(config.arch.keymap or ())]
    return config


def _check_activation(config: upstream.Config, architecture: Architecture) -> None:
    stated = architecture.settings.get("hidden_activation") or architecture.settings.get("hidden_act")
    used = config.arch.lm.mlp_act_func
    if stated and stated not in _ACTIVATIONS[used]:
        raise LoadError(f"it runs {architecture.name} with the activation {used}, and this model has {stated}")


def _point_at_folder(config: upstream.Config, folder: Path, tensors: Tensors) -> None:
    """Set what `prepare` would have, had it gone on to the tensors. A vision tower is left out."""
    config.model_dir = str(folder)
    config.model_config = str(folder / "config.json")
    config.tensor_file_map = {name: str(tensor.file) for name, tensor in tensors.items()}
    config.tensor_files = sorted(set(config.tensor_file_map.values()))
    config.checkpoint_fused_mlp = False
    config.vision_model_type = None


def _limit_scratch(config: upstream.Config) -> None:
    """Keep room to dequantise any layer but the head. That would take up to 1 GiB, and few rows never need it."""
    config.max_output_len = Backend.max_scored
    widest = max(config.intermediate_size, config.num_attention_heads * config.head_dim)
    config.max_dq_size = (config.hidden_size + _DEQUANTISED_BLOCK) * (widest + _DEQUANTISED_BLOCK)

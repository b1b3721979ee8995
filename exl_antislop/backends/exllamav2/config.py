"""Builds an ExLlamaV2 model from a folder's config, without loading weights.

ExLlamaV2's own reading of config.json has gaps, so the architecture is read here as its makers define it.
"""

import json
import shutil
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any

from ...errors import LoadError
from ...models.inspection import ModelInfo
from ...models.options import LoadOptions
from ...runtime.lora import LowRank, read_adapter
from ...runtime.rope import Rope
from ..base import Backend
from . import cuda, upstream
from .lora import check_adapter
from .rope import read_ropes, scale_ropes, stretched_context
from .validation import Tensors, check_tensors, list_tensors

# ExLlamaV2 runs any architecture that it does not know as Llama. These it knows, and transformers defines.
_DEFINED_BY_TRANSFORMERS = {
    "CohereForCausalLM",
    "Gemma2ForCausalLM",
    "Gemma3ForCausalLM",
    "Gemma3ForConditionalGeneration",
    "GemmaForCausalLM",
    "Glm4ForCausalLM",
    "GPT2LMHeadModel",
    "GPTBigCodeForCausalLM",
    "GraniteForCausalLM",
    "LlamaForCausalLM",
    "Mistral3ForConditionalGeneration",
    "MistralForCausalLM",
    "MixtralForCausalLM",
    "Phi3ForCausalLM",
    "Qwen2_5_VLForConditionalGeneration",
    "Qwen2ForCausalLM",
    "Qwen2VLForConditionalGeneration",
    "Qwen3ForCausalLM",
    "Qwen3MoeForCausalLM",
    "Starcoder2ForCausalLM",
}
# These it knows too, but they came with code of their own, so config.json is all that there is to go by.
_DEFINED_BY_OWN_CODE = {
    "IndexForCausalLM",
    "InternLM2ForCausalLM",
    "MiniCPMForCausalLM",
    "OrionForCausalLM",
    "YiForCausalLM",
}
_RUN_WRONGLY = {
    "Cohere2ForCausalLM": "it applies RoPE in every layer of Cohere2ForCausalLM, whose global layers have none",
    "DbrxForCausalLM": "it does not clip the queries, keys and values of DbrxForCausalLM, as clip_qkv asks",
    "GemmoeForCausalLM": "its GemmoeForCausalLM is experimental, and there is no reference to check it against",
}
# Model types in which `sliding_window` holds for every layer. Others that have windows list their `layer_types`.
_ALL_LAYERS_SLIDE = {"mistral", "mixtral", "phi3", "qwen3_moe", "starcoder2"}
_CONTEXT_KEYS = ("max_position_embeddings", "max_sequence_length", "model_max_length", "max_seq_len", "n_positions")
_UNLIMITED = 2**24

_DEQUANTISED_BLOCK = 128
# For each of ExLlamaV2's activation functions, its names in config.json. Gemma's early "gelu" meant the tanh form too.
_ACTIVATIONS = {"silu": ("silu", "swish"), "gelu": ("gelu", "gelu_new", "gelu_pytorch_tanh")}


@dataclass(frozen=True)
class Architecture:
    """`settings` is config.json with its defaults filled in, and with the text model's part at the top level."""

    name: str
    settings: dict[str, Any]
    ropes: list[Rope]
    """The RoPE of the layers with full attention, and then that of the sliding ones if it differs."""
    trained_context: int

    def window(self, layer: int) -> int | None:
        """How many tokens a token of this layer attends to, itself included. None is all before it."""
        layer_types = self.settings.get("layer_types")
        if layer_types:
            slides = layer_types[layer] == "sliding_attention"
        else:
            slides = self.settings.get("model_type") in _ALL_LAYERS_SLIDE
        return self.settings.get("sliding_window") if slides else None


def read_architecture(model: ModelInfo) -> Architecture:
    """Raises a LoadError for an architecture that ExLlamaV2 would run wrongly."""
    name = _known_name(model)
    written = _without_nulls(model.config) | _without_nulls(model.config.get("text_config") or {})
    settings = written
    if name not in _DEFINED_BY_OWN_CODE:
        settings = written | _text_config_with_defaults(model)
    if name == "Qwen3MoeForCausalLM" and not settings.get("norm_topk_prob"):
        raise LoadError("it always normalises the experts' weights, and this model has norm_topk_prob off")
    if name == "InternLM2ForCausalLM" and settings.get("bias", True):
        raise LoadError("it leaves out InternLM2's biases, and this model does not have bias off")
    ropes = read_ropes(settings)
    limits = [written[key] for key in _CONTEXT_KEYS if key in written]
    context = stretched_context(ropes[0], max(limits)) if limits else _UNLIMITED
    return Architecture(name, settings, ropes, context)


def _known_name(model: ModelInfo) -> str:
    name = model.architecture
    if name is not None and name in _DEFINED_BY_TRANSFORMERS | _DEFINED_BY_OWN_CODE:
        return name
    if model.config.get("model_type") == "llama":  # early folders spell the class in other ways
        return "LlamaForCausalLM"
    is_pixtral = (model.config.get("vision_config") or {}).get("model_type") == "pixtral"
    if name == "LlavaForConditionalGeneration" and is_pixtral:
        return name
    raise LoadError(_RUN_WRONGLY.get(str(name), f"it does not know the architecture {name}, and would run it as Llama"))


def _text_config_with_defaults(model: ModelInfo) -> dict[str, Any]:
    from transformers import AutoConfig

    config = AutoConfig.from_pretrained(model.path, trust_remote_code=False)
    return dict(config.get_text_config().to_dict())


def _without_nulls(config: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if value is not None}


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

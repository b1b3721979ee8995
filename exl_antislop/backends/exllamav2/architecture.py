"""A model's architecture as its makers define it, for ExLlamaV2's own reading of config.json has gaps."""

from dataclasses import dataclass
from typing import Any

from ...errors import LoadError
from ...models.inspection import ModelInfo
from ...runtime.rope import Rope
from .rope import read_ropes, stretched_context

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

"""Tiny recurrent and hybrid models with random weights, as folders and as GGUF files."""

import torch
import transformers

from benchmarks.models import DELTA_NET, add_tokenizer, finish_gguf, make_small_model
from tests.exl2_folders import edit_tensors

_MAMBA_2 = {"mamba_n_heads": 8, "mamba_d_state": 16, "mamba_chunk_size": 16}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}

FAMILIES = {
    "qwen3_5_text": DELTA_NET,
    "lfm2": {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False},
    "granitemoehybrid": _MAMBA_2
    | {
        "layer_types": ["mamba", "attention"],
        "num_local_experts": 0,
        "shared_intermediate_size": 256,
        "attention_multiplier": 0.125,
    },
    "mamba": {},
}
# These are tested on transformers only.
RELATIVES = {
    "qwen3_5_moe_text": DELTA_NET | _EXPERTS,
    "qwen3_next": DELTA_NET | _EXPERTS,
    "bamba": _MAMBA_2 | {"attn_layer_indices": [1]},
    "falcon_h1": _MAMBA_2 | {"mamba_d_ssm": 256},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 2, "use_mamba_kernels": False},
    "mamba2": {"num_heads": 8, "n_groups": 1, "state_size": 16, "chunk_size": 16},
    "nemotron_h": {
        "hybrid_override_pattern": "M-*",
        "num_hidden_layers": 3,
        "mamba_num_heads": 8,
        "mamba_head_dim": 32,
        "n_groups": 1,
        "ssm_state_size": 16,
        "chunk_size": 16,
    },
}


def make_hybrid(folder, family):
    """Its state is made to fade slowly and to count for much, so that a wrong one shows in the logits."""

    def remember(tensors):
        for name, tensor in tensors.items():
            if name.endswith("A_log"):
                tensor.fill(-3)
            elif name.endswith(("dt_bias", "dt_proj.bias", ".D")):
                tensor.fill(0)

    return edit_tensors(make_small_model(folder, family, **FAMILIES[family]), remember)


_GGUF_ARCHITECTURES = {"qwen3_5_text": "qwen35", "lfm2": "lfm2", "granitemoehybrid": "granitehybrid", "mamba": "mamba"}
_GGUF_SETTINGS = {
    "qwen35": {
        "attention.head_count_kv": 2,
        "attention.key_length": 32,
        "attention.value_length": 32,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "full_attention_interval": 2,
        "rope.dimension_count": 8,
        "rope.dimension_sections": [2, 1, 1, 0],
        "ssm.inner_size": 64,
        "ssm.state_size": 32,
        "ssm.time_step_rank": 2,
        "ssm.group_count": 2,
    },
    "lfm2": {"attention.head_count_kv": [0, 2], "rope.freq_base": 1e6, "shortconv.l_cache": 3},
    "granitehybrid": {
        "attention.head_count_kv": [0, 2],
        "attention.layer_norm_rms_epsilon": 1e-6,
        "attention.scale": 0.125,
        "rope.scaling.finetuned": False,  # this is how it says that there is no RoPE
        "ssm.group_count": 1,
    },
    "mamba": {"attention.head_count": 0, "feed_forward_length": 0},
}
_COMMON_SETTINGS = {
    "context_length": 2048,
    "embedding_length": 128,
    "feed_forward_length": 256,
    "block_count": 2,
    "attention.head_count": 4,
    "attention.layer_norm_rms_epsilon": 1e-5,
    "ssm.conv_kernel": 4,
    "ssm.inner_size": 256,
    "ssm.state_size": 16,
    "ssm.time_step_rank": 8,
}


def write_gguf(folder):
    """Convert what `make_hybrid` wrote, in F32."""
    import gguf

    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    architecture = _GGUF_ARCHITECTURES[model.config.model_type]
    writer = gguf.GGUFWriter(folder / "model.gguf", architecture)
    adders = {int: writer.add_uint32, float: writer.add_float32, bool: writer.add_bool, list: writer.add_array}
    settings = _COMMON_SETTINGS | _GGUF_SETTINGS[architecture]
    for key, value in settings.items():
        if architecture != "lfm2" or not key.startswith("ssm."):
            adders[type(value)](f"{architecture}.{key}", value)
    add_tokenizer(writer, folder)
    [number] = [number for number, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture]
    names = gguf.get_tensor_name_map(number, 2)
    for stored, weight in model.named_parameters():
        for name, values in _as_llama_cpp_has_it(architecture, stored, weight.detach()).items():
            writer.add_tensor(names.get_name(name, try_suffixes=(".weight", ".bias")), values.numpy())
    finish_gguf(writer)
    return folder / "model.gguf"


def _as_llama_cpp_has_it(architecture, name, values):
    if name.endswith("shared_mlp.input_linear.weight"):
        parts = (name.replace("shared_mlp.input_linear", f"mlp.{part}_proj") for part in ("gate", "up"))
        return dict(zip(parts, values.chunk(2), strict=True))
    if values.ndim == 3:  # a convolution
        values = values[:, 0]
    if name.endswith("A_log"):
        values = -values.exp()
    if name.endswith(("mamba.A_log", "mamba.D")):
        values = values[:, None]
    if architecture == "qwen35" and name.endswith("norm.weight") and "linear_attn" not in name:
        values = values + 1
    return {name.replace("dt_bias", "dt_proj.bias").replace("shared_mlp.output_linear", "mlp.down_proj"): values}

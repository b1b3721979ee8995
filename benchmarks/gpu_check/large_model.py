"""A model of Mistral 7B's size with random weights, which needs no download."""

import json
import math
from pathlib import Path

import torch
import transformers
from safetensors.torch import save_file

from exl_antislop.runtime.quantize.rounding import GROUP, round_to_exl2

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
Tensors = dict[str, torch.Tensor]


def write_large_exl2(folder: Path, device: torch.device, sizes: dict[str, int] = SIZES) -> Path:
    """An EXL2 Llama of about 4.3 bits a weight, rounded on `device`. Its layers are all alike, which saves minutes."""
    make_small_model(folder)
    (folder / "model.safetensors").unlink()
    config = json.loads((folder / "config.json").read_text()) | sizes | {"max_position_embeddings": 4096}
    (folder / "config.json").write_text(json.dumps(config))
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.from_pretrained(folder))

    torch.manual_seed(0)
    layer = _random_weights(model.model.layers[0], device)
    for number in range(sizes["num_hidden_layers"]):
        named = {f"model.layers.{number}.{name}": tensor for name, tensor in layer.items()}
        save_file(named, folder / f"output-{number + 1:05}.safetensors")
    with device:
        head = round_to_exl2(_random_matrix(model.lm_head), 6)
    rest = {f"lm_head.{part}": tensor for part, tensor in head.items()}
    rest["model.embed_tokens.weight"] = torch.randn(model.model.embed_tokens.weight.shape).half()
    rest["model.norm.weight"] = torch.ones(sizes["hidden_size"]).half()
    save_file(rest, folder / "output-00000.safetensors")
    return folder


def _random_weights(layer: torch.nn.Module, device: torch.device) -> Tensors:
    tensors: Tensors = {}
    for name, module in layer.named_modules():
        if isinstance(module, torch.nn.Linear):
            with device:
                packed = _round_to_5_and_4_bits(_random_matrix(module))
            tensors |= {f"{name}.{part}": tensor.cpu() for part, tensor in packed.items()}
        elif name.endswith("norm"):
            tensors[f"{name}.weight"] = torch.ones(module.get_parameter("weight").shape).half()
    return tensors


def _random_matrix(linear: torch.nn.Linear) -> torch.Tensor:
    return torch.randn(linear.weight.shape) * 0.5 / math.sqrt(linear.in_features)


def _round_to_5_and_4_bits(weights: torch.Tensor) -> Tensors:
    """An eighth of the inputs get the extra bit, much as ExLlamaV2's converter mixes widths."""
    cut = weights.shape[1] // 8 // GROUP * GROUP
    wide, narrow = round_to_exl2(weights[:, :cut], 5), round_to_exl2(weights[:, cut:], 4)
    narrow["q_groups"][1::2] += len(wide["q_weight"])
    narrow["q_invperm"] += cut
    return {part: torch.cat((wide[part], narrow[part])) for part in wide}

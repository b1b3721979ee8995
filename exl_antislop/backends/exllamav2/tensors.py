"""Checks that a folder has every tensor that ExLlamaV2 will ask for, in a form that its kernels read rightly.

ExLlamaV2 looks for one tensor of each layer, and its kernels take shapes on trust.
"""

import re
import sys

from safetensors import safe_open

from ...errors import LoadError
from ...models.inspection import ModelInfo
from ...weights.shards import Shards, StoredTensor
from . import upstream

_EXL2_PARTS = ("q_weight", "q_invperm", "q_scale", "q_scale_max", "q_groups")
_GPTQ_PARTS = ("qweight", "qzeros", "scales")
_GPTQ_INPUTS_A_WORD = 8
_LAYER_WEIGHT = re.compile(r"(?P<module>(language_model\.)?model\.layers\.(?P<layer>\d+)\..+)\.(q_?)?weight")

Tensors = dict[str, StoredTensor]


def list_tensors(model: ModelInfo, config: upstream.Config) -> Tensors:
    """A folder's tensors by ExLlamaV2's names for them, which differ for a few architectures."""
    shards = Shards(model.path)
    if not config.arch.keymap:
        return dict(shards)
    tensors = {}
    for file in {tensor.file for tensor in shards.values()}:
        renamed = sys.modules["exllamav2.stloader"].STFile(str(file), config.arch.keymap).tensor_remap
        tensors |= {new: shards[old] for new, old in renamed.items()}
    return tensors


def check_tensors(model: ModelInfo, built: upstream.Model, tensors: Tensors) -> None:
    """Raise a LoadError that names the first thing missing or unreadable."""
    check_packing(model, built.config)
    linears: list[upstream.Linear] = []
    others: list[upstream.Module] = []
    for module in upstream.weighted_modules(built):
        if isinstance(module, upstream.Linear):
            linears.append(module)
        else:
            others.append(module)
    for layer in linears:
        _check_linear(layer, built.config, tensors)
    for module in others:
        _require(f"{module.key}.weight", tensors)
    _check_norm_biases(others, tensors)
    read = {layer.f_key for layer in linears} | {module.key for module in [*linears, *others]}
    _check_all_are_read(read, built.config, tensors)


def check_packing(model: ModelInfo, config: upstream.Config) -> None:
    """Raise a LoadError for a kind of quantised weights that ExLlamaV2 loads without complaint, and misreads."""
    if model.method == "exl2" and config.arch.lm.mlp_bias:
        raise LoadError("it reorders the outputs of an EXL2 MLP and not their biases, which this model has")
    declared = model.config.get("quantization_config") or {}
    layout = declared.get("checkpoint_format") or "gptq"
    if layout not in ("gptq", "gptq_v2"):
        raise LoadError(f"it does not read the checkpoint_format {layout}")
    if layout == "gptq_v2" and any(map(_has_zero_point_of_0, Shards(model.path).values())):
        raise LoadError("it misreads a zero point of 0, which these gptq_v2 weights have")


def _has_zero_point_of_0(tensor: StoredTensor) -> bool:
    """ExLlamaV2 takes 1 from each 4-bit zero point of a word at once, so a 0 borrows from its neighbour."""
    if not tensor.name.endswith(".qzeros"):
        return False
    with safe_open(tensor.file, "numpy") as file:
        pairs = file.get_tensor(tensor.name).view("uint8")
    return not ((pairs & 15).all() and (pairs >> 4).all())


def _check_linear(layer: upstream.Linear, config: upstream.Config, tensors: Tensors) -> None:
    stored_as = layer.key
    if any(f"{layer.key}.{part}" in tensors for part in _EXL2_PARTS):
        _check_exl2(layer, tensors)
    elif any(f"{layer.key}.{part}" in tensors for part in _GPTQ_PARTS):
        _check_gptq(layer, tensors)
    elif f"{layer.f_key}.qweight" in tensors:
        raise LoadError(f"it cannot split the fused GPTQ layer {layer.f_key}")
    elif layer.f_key and (layer.f_key in tensors or f"{layer.f_key}.weight" in tensors):
        stored_as = layer.f_key
    elif f"{layer.alt_key}.weight" not in tensors:
        _check_plain(layer, config, tensors)
    if layer.has_bias:
        _require(f"{stored_as}.bias", tensors)


def _check_exl2(layer: upstream.Linear, tensors: Tensors) -> None:
    parts = {part: _require(f"{layer.key}.{part}", tensors) for part in _EXL2_PARTS}
    _check_size(layer, parts["q_invperm"].shape[0], parts["q_weight"].shape[-1])


def _check_gptq(layer: upstream.Linear, tensors: Tensors) -> None:
    parts = {part: _require(f"{layer.key}.{part}", tensors) for part in _GPTQ_PARTS}
    _check_size(layer, parts["qweight"].shape[0] * _GPTQ_INPUTS_A_WORD, parts["qweight"].shape[-1])
    # The kernel takes the group size to be a power of two, and works in steps of 32 inputs.
    groups = parts["scales"].shape[0]
    sizes = [2**power for power in range(5, 17)]
    if not any(-(-layer.in_features // size) == groups for size in sizes):
        raise LoadError(f"it needs GPTQ groups of 32, 64, 128 or a higher power of two, and {layer.key} has others")


def _check_plain(layer: upstream.Linear, config: upstream.Config, tensors: Tensors) -> None:
    weight = _require(f"{layer.key}.weight", tensors)
    if _LAYER_WEIGHT.fullmatch(weight.name) and not config.arch.orig_weights_transposed:
        outputs, inputs = weight.shape
        _check_size(layer, inputs, outputs + layer.padding)


def _check_norm_biases(modules: list[upstream.Module], tensors: Tensors) -> None:
    """ExLlamaV2 does without a LayerNorm's bias that it cannot find. In a model, all norms have one or none does."""
    biases = [f"{module.key}.bias" for module in modules if hasattr(module, "variance_epsilon")]
    if any(name in tensors for name in biases):
        for name in biases:
            _require(name, tensors)


def _check_all_are_read(read: set[str | None], config: upstream.Config, tensors: Tensors) -> None:
    """A weight in a decoder layer that no module asks for is a part of the model that would be left out."""
    for name in tensors:
        match = _LAYER_WEIGHT.fullmatch(name)
        if match and int(match["layer"]) < config.num_hidden_layers and match["module"] not in read:
            raise LoadError(f"it would run the model without its tensor {name}")


def _require(name: str, tensors: Tensors) -> StoredTensor:
    if name not in tensors:
        raise LoadError(f"the folder lacks the tensor {name}. Is one of its .safetensors files missing?")
    return tensors[name]


def _check_size(layer: upstream.Linear, inputs: int, outputs: int) -> None:
    if (inputs, outputs) != (layer.in_features, layer.out_features):
        raise LoadError(
            f"{layer.key} is stored as {inputs} by {outputs}, "
            f"and config.json makes it {layer.in_features} by {layer.out_features}"
        )

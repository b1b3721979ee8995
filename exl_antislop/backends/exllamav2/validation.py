"""Checks that a folder has every tensor that ExLlamaV2 will ask for, in a form that its kernels read rightly.

ExLlamaV2 looks for one tensor of each layer, and its kernels take shapes on trust.
"""

import math
import re
import sys

from ...errors import LoadError
from ...models.inspection import ModelInfo
from ...runtime.checkpoint import Checkpoint, StoredTensor
from ...runtime.formats import QUANTISED_PARTS, read_matrix
from ...runtime.formats.grouped import GroupedMatrix, ScalesAndZeros, unpack_nibbles
from . import upstream

_GPTQ_GROUP_SIZES = [2**power for power in range(5, 17)]  # all that its kernel works with
_LAYER_WEIGHT = re.compile(r"(?P<module>(language_model\.)?model\.layers\.(?P<layer>\d+)\..+)\.(q_?)?weight")

Tensors = dict[str, StoredTensor]


def list_tensors(model: ModelInfo, config: upstream.Config) -> Tensors:
    """A folder's tensors by ExLlamaV2's names for them, which differ for a few architectures."""
    checkpoint = Checkpoint(model.path)
    if not config.arch.keymap:
        return dict(checkpoint)
    tensors: Tensors = {}
    for file in {tensor.file for tensor in checkpoint.values()}:
        renamed = sys.modules["exllamav2.stloader"].STFile(str(file), config.arch.keymap).tensor_remap
        tensors |= {new: checkpoint[old] for new, old in renamed.items()}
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
    checkpoint = Checkpoint(model.path)
    for layer in linears:
        _check_linear(layer, built.config, checkpoint, tensors)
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
    # The first format takes 1 from each 4-bit zero point of a word at once, so a 0 borrows from its neighbour.
    # ExLlamaV2 turns the second format into the first, and then adds 1 to each on its own.
    stored_zero = 0 if layout == "gptq_v2" else 15
    for name, tensor in Checkpoint(model.path).items():
        if name.endswith(".qzeros") and tensor.dtype == "I32" and (unpack_nibbles(tensor.view()) == stored_zero).any():
            raise LoadError(f"it misreads a zero point of 0, which these {layout} weights have")


def _check_linear(layer: upstream.Linear, config: upstream.Config, checkpoint: Checkpoint, tensors: Tensors) -> None:
    stored_as = layer.key
    packed = [tensors[name] for part in QUANTISED_PARTS if (name := f"{layer.key}.{part}") in tensors]
    if packed:
        _check_packed(layer, checkpoint, packed[0].name.rpartition(".")[0])
    elif f"{layer.f_key}.qweight" in tensors:
        raise LoadError(f"it cannot split the fused GPTQ layer {layer.f_key}")
    elif layer.f_key and (layer.f_key in tensors or f"{layer.f_key}.weight" in tensors):
        stored_as = layer.f_key
    elif f"{layer.alt_key}.weight" not in tensors:
        _check_plain(layer, config, tensors)
    if layer.has_bias:
        _require(f"{stored_as}.bias", tensors)


def _check_packed(layer: upstream.Linear, checkpoint: Checkpoint, stored_as: str) -> None:
    matrix = read_matrix(checkpoint, stored_as)
    _check_size(layer, matrix.inputs, matrix.outputs)
    if not isinstance(matrix, GroupedMatrix):
        raise LoadError(f"it does not read the format of {layer.key}")
    groups = len(matrix.bits_of_group)
    fits_kernel = any(math.ceil(matrix.inputs / size) == groups for size in _GPTQ_GROUP_SIZES)
    if isinstance(matrix.scaling, ScalesAndZeros) and not fits_kernel:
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

"""Builds a transformers model around a folder's weights, a layer at a time, without ever widening them all."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import accelerate
import torch
import transformers

from ..errors import LoadError
from ..progress import progress_bar
from .cpu.packed_matrix import PackedMatrix
from .cpu.processors import Processor, usable_processors
from .gpu.layers import CardHalfLinear, CardLinear
from .gpu.splitting import CPU, connect_parts, devices_of_parts
from .layers import Expert, Experts, HalfLinear, JoinedLinear, PackedLinear
from .matrix import Format
from .names import FUSED_LAYERS, StoredNames
from .reading import PACKED_PARTS, is_packed, read_matrix, read_tensor
from .shards import Shards


class _Shape(NamedTuple):
    inputs: int
    outputs: int | None  # None where only the file knows
    has_bias: bool


def load_model(
    folder: Path, progress: bool = False, processor: Processor | None = None, layer_devices: Sequence[torch.device] = ()
) -> transformers.PreTrainedModel:
    """The folder's text model. EXL2 and GPTQ layers stay packed, and 16-bit ones on the CPU stay in the file.

    It computes in float32, on the CPU unless `layer_devices` gives each decoder layer's device. A tensor that is
    missing, left over or of the wrong size is a LoadError.
    """
    config = transformers.AutoConfig.from_pretrained(folder)
    signature = getattr(config, "quantization_config", None) or {}
    with accelerate.init_empty_weights(include_buffers=False):
        model = transformers.AutoModelForCausalLM.from_config(config.get_text_config(), dtype=torch.float32)
    loader = _Loader(Shards(folder), signature, processor or usable_processors()[0])

    devices = devices_of_parts(model, layer_devices) if layer_devices else {}
    holders = [name for name, module in model.named_modules() if list(module.parameters(recurse=False))]
    with progress_bar("Loading", progress) as report:
        for done, name in enumerate(holders):
            report(done, len(holders))
            device = next((devices[part] for part in devices if f"{name}.".startswith(f"{part}.")), CPU)
            loader.fill(model, name, device)
    loader.check_all_read()
    if devices:
        connect_parts(model, devices, layer_devices[0])
    return model.eval()


class _Loader:
    def __init__(self, shards: Shards, signature: Mapping[str, object], processor: Processor) -> None:
        self._shards, self._processor = shards, processor
        is_v2 = "gptq_v2" in (signature.get("checkpoint_format"), signature.get("format"))
        self._gptq_format: Format = "gptq_v2" if is_v2 else "gptq"
        group_size = signature.get("group_size")
        self._group_size = group_size if isinstance(group_size, int) else 0
        self._names = StoredNames(shards)
        self._unread = set(filter(self._names.belongs_to_text_model, shards))

    def fill(self, model: transformers.PreTrainedModel, name: str, device: torch.device) -> None:
        """Give the module of this name its weights, or put a layer that has them in its place."""
        module, stored = model.get_submodule(name), self._names.stored(name)
        if type(module) is torch.nn.Linear:
            shape = _Shape(module.in_features, module.out_features, module.bias is not None)
            is_tied_head = module is model.get_output_embeddings() and model.config.tie_word_embeddings
            if is_tied_head and not self._has_layer(stored):
                stored = self._names.embedding(model)
            model.set_submodule(name, self._linear(stored, shape, device))
        elif name.endswith(".experts") and hasattr(module, "gate_up_proj"):
            model.set_submodule(name, self._experts(module, stored, device))
        else:
            self._fill_parameters(module, stored)

    def check_all_read(self) -> None:
        """A model that leaves some weights out is not the model in the folder."""
        if self._unread:
            raise LoadError(
                f"{self._shards.folder} has the tensor {min(self._unread)}, "
                "for which the model that its config.json describes has no place"
            )

    def _fill_parameters(self, module: torch.nn.Module, stored: str) -> None:
        is_embedding = isinstance(module, torch.nn.Embedding)
        for part, empty in list(module.named_parameters(recurse=False)):
            tensor = self._tensor(f"{stored}.{part}", tuple(empty.shape))
            if not is_embedding:
                tensor = tensor.to(torch.float32, copy=True)
            setattr(module, part, torch.nn.Parameter(tensor, requires_grad=False))
        if is_embedding:  # the table stays in the file, and only the rows that are looked up are widened
            module.register_forward_hook(lambda _module, _inputs, rows: rows.float())

    def _experts(self, stacked: torch.nn.Module, stored: str, device: torch.device) -> Experts:
        count, hidden, inner = stacked.get_parameter("down_proj").shape
        experts = []
        for number in range(count):
            names = self._names.expert(stored, number)
            gate = self._linear(names.gate, _Shape(hidden, inner, has_bias=False), device)
            up = self._linear(names.up, _Shape(hidden, inner, has_bias=False), device)
            down = self._linear(names.down, _Shape(inner, hidden, has_bias=False), device)
            experts.append(Expert(gate, up, down, stacked.get_submodule("act_fn")))
        return Experts(experts)

    def _linear(self, stored: str, shape: _Shape, device: torch.device) -> torch.nn.Module:
        if is_packed(self._shards, stored):
            return self._packed_linear(stored, shape, device)
        parent, _, last = stored.rpartition(".")
        parts = [f"{parent}.{part}" for part in FUSED_LAYERS.get(last, ())]
        if any(is_packed(self._shards, part) for part in parts):
            layers = [self._packed_linear(part, shape._replace(outputs=None), device) for part in parts]
            self._check_size(stored, (sum(layer.out_features for layer in layers),), (shape.outputs,))
            return JoinedLinear(layers)

        weights = self._tensor(f"{stored}.weight", (shape.outputs, shape.inputs))
        bias = self._bias(stored, len(weights), shape.has_bias)
        if weights.dtype in (torch.float16, torch.bfloat16):
            return (
                HalfLinear(weights, bias, self._processor) if device == CPU else CardHalfLinear(weights, bias, device)
            )
        linear = torch.nn.Linear(shape.inputs, len(weights), bias=bias is not None, device="meta")
        linear.load_state_dict({"weight": weights.float()} | ({} if bias is None else {"bias": bias}), assign=True)
        return linear

    def _packed_linear(self, stored: str, shape: _Shape, device: torch.device) -> PackedLinear | CardLinear:
        matrix = read_matrix(self._shards, stored, self._gptq_format, self._group_size)
        self._unread -= {f"{stored}.{part}" for part in PACKED_PARTS}
        outputs = shape.outputs or matrix.outputs
        padded = outputs + -outputs % 32 if matrix.format == "exl2" else outputs
        self._check_size(stored, (matrix.outputs, matrix.inputs), (padded, shape.inputs))
        bias = self._bias(stored, outputs, shape.has_bias)
        if device != CPU:
            return CardLinear(matrix, bias, outputs, device)
        packed = PackedMatrix(matrix, None if bias is None else bias.numpy(), self._processor, torch.get_num_threads())
        return PackedLinear(packed, outputs)

    def _bias(self, stored: str, outputs: int, is_required: bool) -> torch.Tensor | None:
        """GPTQ folders often have a bias of zeros where the model has none."""
        name = f"{stored}.bias"
        if not is_required and name not in self._shards:
            return None
        return self._tensor(name, (outputs,)).to(torch.float32, copy=True)

    def _has_layer(self, stored: str) -> bool:
        return is_packed(self._shards, stored) or f"{stored}.weight" in self._shards

    def _tensor(self, name: str, shape: tuple[int | None, ...]) -> torch.Tensor:
        self._check_size(name, self._shards.require(name).shape, shape)
        self._unread.discard(name)
        return read_tensor(self._shards, name)

    def _check_size(self, name: str, found: tuple[int, ...], expected: tuple[int | None, ...]) -> None:
        if found != expected:
            raise LoadError(
                f"{name} in {self._shards.folder} has the size {found}, and config.json asks for {expected}"
            )

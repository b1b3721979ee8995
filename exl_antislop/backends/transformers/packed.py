"""Builds a transformers model around a folder's quantised weights, for an architecture that the runtime lacks."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, cast

import accelerate
import torch
import transformers

from ...errors import LoadError
from ...progress import progress_bar
from ...runtime.checkpoint import Checkpoint, is_never_read
from ...runtime.cpu.linear import CpuLinear
from ...runtime.cpu.memory import Machine
from ...runtime.cpu.processors import chosen_processor
from ...runtime.formats import PLAIN, check_matrix_size, format_of, read_matrix
from ...runtime.gpus import as_unusable
from ...runtime.loader import Projection
from .device_map import CPU, connect_parts, devices_of_parts
from .pretrained import read_transformers_config

if TYPE_CHECKING:
    from ...runtime.gpu.linear import GpuLinear

if TYPE_CHECKING:
    from ...runtime.gpu.linear import GpuLinear, GpuLinears

# EXL2 stores these as the layers that they are made of, in this order.
_FUSED_LAYERS = {"qkv_proj": ("q_proj", "k_proj", "v_proj"), "gate_up_proj": ("gate_proj", "up_proj")}


class PackedLinear(torch.nn.Module):
    """A linear layer on the runtime's kernels. It takes and gives float32."""

    def __init__(self, linear: "CpuLinear | GpuLinear") -> None:
        super().__init__()
        self._linear = linear
        self.in_features, self.out_features = linear.inputs, linear.outputs

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        rows = inputs.detach().float().reshape(-1, self.in_features)
        outputs = (
            torch.from_numpy(self._linear(rows.numpy())) if isinstance(self._linear, CpuLinear) else self._linear(rows)
        )
        return outputs.reshape(*inputs.shape[:-1], self.out_features)


class JoinedLinear(torch.nn.Module):
    """A fused layer, such as Phi-3's `qkv_proj`, which EXL2 stores as the layers that it is made of."""

    def __init__(self, parts: Sequence[torch.nn.Module]) -> None:
        super().__init__()
        self.parts = tuple(parts)
        self.in_features = parts[0].in_features
        self.out_features = sum(cast(int, part.out_features) for part in parts)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return torch.cat([part(inputs) for part in self.parts], -1)


class Expert(torch.nn.Module):
    """One gated feed-forward network of a mixture."""

    def __init__(
        self,
        gate: torch.nn.Module,
        up: torch.nn.Module,
        down: torch.nn.Module,
        activation: Callable[[torch.Tensor], torch.Tensor],
    ) -> None:
        super().__init__()
        self.gate, self.up, self.down, self.activation = gate, up, down, activation

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        outputs: torch.Tensor = self.down(self.activation(self.gate(inputs)) * self.up(inputs))
        return outputs


class Experts(torch.nn.Module):
    """Takes the place of the module in which transformers 5 stacks all experts' weights."""

    def __init__(self, experts: Sequence[Expert]) -> None:
        super().__init__()
        self.experts = torch.nn.ModuleList(experts)

    def forward(self, inputs: torch.Tensor, chosen: torch.Tensor, shares: torch.Tensor) -> torch.Tensor:
        """For each row of `inputs`, `chosen` has some experts' numbers, and `shares` what each one counts for."""
        outputs = torch.zeros_like(inputs)
        for number in chosen.unique().tolist():
            rows, ranks = torch.nonzero(chosen == number, as_tuple=True)
            outputs[rows] += self.experts[number](inputs[rows]) * shares[rows, ranks, None]
        return outputs


class _Shape(NamedTuple):
    inputs: int
    outputs: int | None  # None where only the file knows
    has_bias: bool


def load_packed(
    folder: Path, progress: bool = False, layer_devices: Sequence[torch.device] = ()
) -> transformers.PreTrainedModel:
    """The folder's text model, whose linear layers stay packed.

    It computes in float32, on the CPU unless `layer_devices` gives each decoder layer's device. A tensor that is
    missing, left over or of the wrong size is a LoadError, and a GPU that fails the check at load is GpuUnusable.
    """
    config = read_transformers_config(folder)
    with accelerate.init_empty_weights(include_buffers=False):
        model = transformers.AutoModelForCausalLM.from_config(config.get_text_config(), dtype=torch.float32)
    loader = _Loader(Checkpoint(folder), getattr(config, "quantization_config", None) or {})

    devices = devices_of_parts(model, layer_devices) if layer_devices else {}
    holders = [name for name, module in model.named_modules() if _own_tensors(module)]
    with progress_bar("Loading", progress) as report:
        for done, name in enumerate(holders):
            report(done, len(holders))
            device = next((devices[part] for part in devices if f"{name}.".startswith(f"{part}.")), CPU)
            loader.fill(model, name, device)
    loader.check_all_read()
    if devices:
        connect_parts(model, devices, layer_devices[0])
    return model.eval()


def _own_tensors(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Those that a folder stores for the module itself."""
    own = dict(module.named_parameters(recurse=False)) | dict(module.named_buffers(recurse=False))
    return {
        name: tensor for name, tensor in own.items() if name in module.state_dict() and not is_never_read(f".{name}")
    }


class _Loader:
    def __init__(self, checkpoint: Checkpoint, settings: Mapping[str, object]) -> None:
        self._checkpoint, self._settings = checkpoint, settings
        self._machine = Machine(chosen_processor(), torch.get_num_threads())
        self._gpus: dict[int, GpuLinears] = {}
        self._is_mixtral = any(".block_sparse_moe.experts." in name for name in checkpoint)
        ours = checkpoint.stored_name("model."), checkpoint.stored_name("lm_head.")
        self._unread = {name for name in checkpoint if name.startswith(ours) and not is_never_read(name)}

    def fill(self, model: transformers.PreTrainedModel, name: str, device: torch.device) -> None:
        """Give the module of this name its weights, or put a layer that has them in its place."""
        module, stored = model.get_submodule(name), self._stored_name(name)
        if type(module) is torch.nn.Linear:
            shape = _Shape(module.in_features, module.out_features, module.bias is not None)
            is_tied_head = module is model.get_output_embeddings() and model.config.tie_word_embeddings
            if is_tied_head and not format_of(self._checkpoint, stored):
                table = model.get_input_embeddings()
                stored = next(self._stored_name(name) for name, module in model.named_modules() if module is table)
            model.set_submodule(name, self._linear(stored, shape, device))
        elif name.endswith(".experts") and hasattr(module, "gate_up_proj"):
            model.set_submodule(name, self._experts(module, stored, device))
        else:
            self._fill_tensors(module, stored)

    def check_all_read(self) -> None:
        """A model that leaves some weights out is not the model in the folder."""
        if self._unread:
            raise LoadError(
                f"{self._checkpoint.folder} has the tensor {min(self._unread)}, "
                "for which the model that its config.json describes has no place"
            )

    def _stored_name(self, name: str) -> str:
        return self._checkpoint.stored_name(name.replace(".mlp.", ".block_sparse_moe.") if self._is_mixtral else name)

    def _fill_tensors(self, module: torch.nn.Module, stored: str) -> None:
        tensors = {
            part: self._floats(f"{stored}.{part}", tuple(empty.shape)) for part, empty in _own_tensors(module).items()
        }
        if isinstance(module, torch.nn.Embedding) and self._checkpoint[f"{stored}.weight"].dtype == "F16":
            tensors["weight"] = tensors["weight"].half()  # only the rows that are looked up are widened
            module.register_forward_hook(lambda _module, _inputs, rows: rows.float())
        module.load_state_dict(tensors, strict=False, assign=True)

    def _experts(self, stacked: torch.nn.Module, stored: str, device: torch.device) -> Experts:
        count, hidden, inner = stacked.get_parameter("down_proj").shape
        parts = ("w1", "w3", "w2") if self._is_mixtral else ("gate_proj", "up_proj", "down_proj")
        shapes = _Shape(hidden, inner, False), _Shape(hidden, inner, False), _Shape(inner, hidden, False)
        experts = []
        for number in range(count):
            gate, up, down = (
                self._linear(f"{stored}.{number}.{part}", shape, device)
                for part, shape in zip(parts, shapes, strict=True)
            )
            experts.append(Expert(gate, up, down, stacked.get_submodule("act_fn")))
        return Experts(experts)

    def _linear(self, stored: str, shape: _Shape, device: torch.device) -> torch.nn.Module:
        parent, _, last = stored.rpartition(".")
        parts = [f"{parent}.{part}" for part in _FUSED_LAYERS.get(last, ())]
        if any(format_of(self._checkpoint, part) for part in parts):
            layers = [self._linear(part, shape._replace(outputs=None), device) for part in parts]
            joined = JoinedLinear(layers)
            self._checkpoint.check_size(stored, (joined.out_features,), (shape.outputs,))
            return joined

        matrix = read_matrix(self._checkpoint, stored, self._settings)
        self._unread -= {f"{stored}.{part}" for part in (format_of(self._checkpoint, stored) or PLAIN).parts}
        outputs = shape.outputs or matrix.outputs
        check_matrix_size(self._checkpoint, stored, self._settings, matrix, (outputs, shape.inputs))
        bias = None
        if (
            shape.has_bias or f"{stored}.bias" in self._checkpoint
        ):  # GPTQ folders often have zeros where a model has none
            bias = self._floats(f"{stored}.bias", (outputs,)).numpy()
        projection = Projection(matrix, bias)
        if device != CPU:
            return PackedLinear(self._on_gpu(projection, shape.inputs, outputs, device.index))
        return PackedLinear(CpuLinear(projection, shape.inputs, outputs, self._machine))

    def _on_gpu(self, projection: Projection, inputs: int, outputs: int, index: int) -> "GpuLinear":
        with as_unusable(index):
            from ...runtime.gpu.linear import GpuLinears

            if index not in self._gpus:
                self._gpus[index] = GpuLinears(index)
            return self._gpus[index].make(projection, inputs, outputs)

    def _floats(self, name: str, shape: tuple[int, ...]) -> torch.Tensor:
        self._unread.discard(name)
        return torch.from_numpy(self._checkpoint.floats(name, shape))

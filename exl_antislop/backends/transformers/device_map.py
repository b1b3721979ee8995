"""Runs a model whose parts are on different devices."""

from collections.abc import Mapping, Sequence
from functools import partial

import torch
from transformers import PreTrainedModel

from ...errors import LoadError

CPU = torch.device("cpu")


def devices_of_parts(model: PreTrainedModel, layer_devices: Sequence[torch.device]) -> dict[str, torch.device]:
    """The device of each decoder layer, and of each other module that has tensors, by name.

    An embedding stays on the CPU: it is large, and only a few of its rows are read. Whatever else comes before the
    layers goes with the first one, and what comes after them, such as the head, with the last.
    """
    modules = dict(model.named_modules())
    lists = [name for name, module in modules.items() if isinstance(module, torch.nn.ModuleList)]
    stack = next((name for name in lists if len(modules[name]) == len(layer_devices)), None)
    if stack is None:
        raise LoadError(f"{model.config.model_type} models cannot be split over devices; use --gpu-layers 0")
    devices: dict[str, torch.device] = {}
    current = layer_devices[0]
    for name, module in modules.items():
        if name == stack:
            devices |= {f"{stack}.{index}": device for index, device in enumerate(layer_devices)}
            current = layer_devices[-1]
        elif name.startswith(f"{stack}.") or list(module.children()):
            continue
        elif isinstance(module, torch.nn.Embedding):
            devices[name] = CPU
        elif list(module.parameters()):
            devices[name] = current
        elif list(module.buffers()):  # a rotary embedding, which runs before the layers wherever it is listed
            devices[name] = layer_devices[0]
    return devices


def connect_parts(model: PreTrainedModel, devices: Mapping[str, torch.device], first: torch.device) -> None:
    """Move each part to its device, and have its arguments follow it there.

    The model makes its rotations and masks on `first`, the first layer's device. A recurrent model must, since it reads
    the count of tokens from that layer's cache.
    """
    mover = _Mover()
    model.register_forward_pre_hook(partial(mover.begin_pass, first), with_kwargs=True)
    for name, device in devices.items():
        part = model.get_submodule(name).to(device)
        part.register_forward_pre_hook(partial(mover.send_arguments, device), with_kwargs=True)
        if isinstance(part, torch.nn.Embedding):
            part.register_forward_hook(lambda _part, _arguments, rows: rows.to(first))


class _Mover:
    """Every layer is given the same positions and masks. In one pass, each of them crosses to a device only once."""

    def __init__(self) -> None:
        # By the original's id and the device. The original is kept too, so that no other tensor gets its id.
        self._sent: dict[tuple[int, torch.device], tuple[torch.Tensor, torch.Tensor]] = {}

    def begin_pass(
        self, first: torch.device, _model: torch.nn.Module, arguments: tuple[object, ...], keywords: dict[str, object]
    ) -> tuple[object, dict[str, object]]:
        self._sent.clear()
        if "position_ids" in keywords:
            keywords = keywords | {"position_ids": self._send(keywords["position_ids"], first)}
        return arguments, keywords

    def send_arguments(
        self, device: torch.device, _part: torch.nn.Module, arguments: tuple[object, ...], keywords: dict[str, object]
    ) -> tuple[object, dict[str, object]]:
        return self._send(arguments, device), {name: self._send(value, device) for name, value in keywords.items()}

    def _send(self, value: object, device: torch.device) -> object:
        if type(value) is tuple:
            return tuple(self._send(item, device) for item in value)
        if not isinstance(value, torch.Tensor) or value.device == device:
            return value
        key = (id(value), device)
        if key not in self._sent:
            self._sent[key] = (value, value.to(device))
        return self._sent[key][1]

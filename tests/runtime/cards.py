"""Emulated cards for our own layers. Their tensors are in main memory, but say that they are on "cuda:N".

As on real cards, tensors of different devices do not mix, memory runs out, and a graph replays its calls on the tensors
that it recorded. The products are plain torch's, since Triton's interpreter takes a second for each.
"""

import threading
import weakref
from contextlib import contextmanager, nullcontext
from unittest import mock

import torch
import torch._dynamo  # it indexes torch.cuda's functions on import, so it must see the real ones
from torch.overrides import TorchFunctionMode

from exl_antislop.runtime.gpu.plain import PlainProducts
from tests.backends.reference import HAS_CARD

GIB = 2**30
CPU = torch.device("cpu")
_MAY_MIX = ("copy_", "__set__", "_has_compatible_shallow_copy_type")


def _tensors_in(value):
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in _tensors_in(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def _device_of(tensor):
    if not torch._C._has_storage(tensor):  # transformers 4 makes its masks under vmap
        return tensor.device
    return getattr(tensor.untyped_storage(), "emulated_device", tensor.device)


class Cards(TorchFunctionMode):
    def __init__(self, sizes):
        super().__init__()
        self.sizes, self.used, self.peak = sizes, [0] * len(sizes), [0] * len(sizes)
        self.recording, self.replays = None, 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function == torch.Tensor.device.__get__:
            return _device_of(args[0])
        if function == torch.Tensor.is_cuda.__get__:
            return _device_of(args[0]).type == "cuda"
        if function is torch.Tensor.numpy:
            assert _device_of(args[0]) == CPU, "a tensor on a card has no numpy view"
        if function is torch.Tensor.cpu:
            function, args = torch.Tensor.to, (args[0], CPU)

        if function is torch.Tensor.to and len(args) > 1 and isinstance(args[1], str | torch.device):
            device = torch.device(args[1])
            kwargs = kwargs | {"copy": kwargs.get("copy", False) or device != _device_of(args[0])}
            args = (args[0], CPU if device.type == "cuda" else device, *args[2:])
        elif kwargs.get("device") is not None and function is not torch.device:
            device = torch.device(kwargs["device"])
            kwargs = kwargs | {"device": CPU if device.type == "cuda" else device}
        else:
            device = self._common_device(function, _tensors_in([*args, *kwargs.values()]))

        result = function(*args, **kwargs)
        if device.type == "cuda":
            for tensor in _tensors_in(result):
                self._claim(device, tensor.untyped_storage())
        if self.recording is not None:
            self.recording.append((function, args, kwargs, result))
        return result

    def _common_device(self, function, tensors):
        if function.__name__ in _MAY_MIX:
            return _device_of(tensors[0])
        devices = {_device_of(tensor) for tensor in tensors if tensor.ndim or _device_of(tensor) != CPU}
        if function.__name__ == "__getitem__" and _device_of(tensors[0]) != CPU:
            devices.discard(CPU)
        assert len(devices) <= 1, f"{function.__name__} got tensors on {devices}"
        return next(iter(devices), CPU)

    def _claim(self, device, storage):
        if device.index >= len(self.sizes):
            raise RuntimeError("CUDA error: invalid device ordinal")
        if not hasattr(storage, "emulated_device"):
            storage.emulated_device = device
            self._take(device.index, storage.nbytes())
            weakref.finalize(storage, self._take, device.index, -storage.nbytes())
            if self.used[device.index] > self.sizes[device.index]:
                raise torch.OutOfMemoryError("CUDA out of memory")

    def _take(self, card, size):
        self.used[card] += size
        self.peak[card] = max(self.peak[card], self.used[card])


class _Graph:
    def __init__(self, cards):
        self._cards, self._calls = cards, []

    def capture_begin(self, *_, **__):
        self._cards.recording = self._calls

    def capture_end(self):
        self._cards.recording = None

    def replay(self):
        self._cards.replays += 1
        with torch._C.DisableTorchFunction():
            for function, args, kwargs, recorded in self._calls:
                for old, new in zip(_tensors_in(recorded), _tensors_in(function(*args, **kwargs)), strict=True):
                    if old.data_ptr() != new.data_ptr():
                        old.copy_(new)


@contextmanager
def emulated_cards(*sizes):
    """Cards of these sizes in bytes."""
    cards, run = Cards(sizes), threading.Thread.run

    def run_with_cards(thread):
        with cards:  # torch keeps its modes for each thread
            run(thread)

    stand_ins = {
        "device_count": lambda: len(sizes),
        "mem_get_info": lambda index: (sizes[index] - cards.used[index], sizes[index]),
        "Stream": type("Stream", (), {"__init__": lambda *_: None}),
        "stream": lambda _: nullcontext(),
        "graph_pool_handle": lambda: (0, 0),
        "CUDAGraph": lambda: _Graph(cards),
    }
    with (
        mock.patch.multiple(torch.cuda, **stand_ins),
        mock.patch.object(threading.Thread, "run", run_with_cards),
        mock.patch("exl_antislop.runtime.gpu.layers.products_for", lambda *_: PlainProducts()),
        cards,
    ):
        yield cards


def card_or_emulation():
    return nullcontext() if HAS_CARD else emulated_cards(8 * GIB)

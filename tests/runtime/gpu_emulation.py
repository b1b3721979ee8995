"""Emulated GPUs. Their tensors are in main memory, but say that they are on "cuda:N", and Triton's interpreter runs
the kernels.

As on real ones, tensors of different devices do not mix, memory runs out, and a graph replays its calls on the tensors
that it recorded. Beyond that, new tensors hold garbage, and a kernel may touch only the tensors that it was given.
"""

import dataclasses
import importlib.util
import threading
import weakref
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
import torch._dynamo  # it indexes torch.cuda's functions on import, so it must see the real ones
from torch.overrides import TorchFunctionMode

from tests.backends.reference import HAS_GPU

needs_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="triton is not installed")
needs_no_gpu = pytest.mark.skipif(HAS_GPU, reason="there is a real GPU")
GIB = 2**30
CHECKS = ("format", "layers", "graphs", "offloaded")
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


class Gpus(TorchFunctionMode):
    def __init__(self, sizes):
        super().__init__()
        self.sizes, self.used, self.peak = sizes, [0] * len(sizes), [0] * len(sizes)
        self.recording, self.replays, self.launches, self.current = None, 0, [], None
        self.pinned = set()  # addresses

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function == torch.Tensor.device.__get__:
            return _device_of(args[0])
        if function == torch.Tensor.is_cuda.__get__:
            return _device_of(args[0]).type == "cuda"
        if function is torch.Tensor.numpy:
            assert _device_of(args[0]) == CPU, "a tensor on a GPU has no numpy view"
        if self.recording is not None:
            assert function not in (torch.Tensor.cpu, torch.Tensor.item), "a graph cannot wait for the GPU"
        if kwargs.get("pin_memory"):
            tensor = function(*args, **kwargs | {"pin_memory": False})
            self.pinned.add(tensor.data_ptr())
            return tensor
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
        if function is torch.empty and device.type == "cuda":
            result.view(-1).view(torch.uint8).fill_(0x7F if result.dtype == torch.int32 else 0xFF)
        if device.type == "cuda":
            for tensor in _tensors_in(result):
                self._claim(device, tensor.untyped_storage())
        if self.recording is not None:
            self.recording.append((function, args, kwargs, result))
        return result

    def launch(self, kernel, grid, *arguments, **named):
        with torch._C.DisableTorchFunction():
            tensors = _tensors_in(arguments)
            for tensor in tensors:
                is_here = _device_of(tensor) == torch.device("cuda", self.current)
                assert is_here or tensor.untyped_storage().data_ptr() in self.pinned, "the GPU cannot reach a tensor"
            run = partial(_interpret, kernel, grid, arguments, named)
            if self.recording is None:
                self.launches.append(kernel.__name__.lstrip("_"))
                run()
            else:
                self.recording.append((run, (), {}, None))

    @contextmanager
    def make_current(self, device):
        before, self.current = self.current, device if isinstance(device, int) else device.index
        try:
            yield
        finally:
            self.current = before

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

    def _take(self, gpu, size):
        self.used[gpu] += size
        self.peak[gpu] = max(self.peak[gpu], self.used[gpu])


def _interpret(kernel, grid, arguments, named):
    from triton.runtime import interpreter

    storages = [tensor.untyped_storage() for tensor in _tensors_in(arguments)]
    bounds = np.array(
        sorted(end for start, size in {(s.data_ptr(), s.nbytes()) for s in storages} for end in (start, start + size)),
        np.uint64,
    )
    builder, patch_language = interpreter.interpreter_builder, interpreter._patch_lang

    def checked(access, mask_at):
        def run(pointers, *rest, **more):
            used = pointers.data[np.broadcast_to(rest[mask_at].data, pointers.data.shape)]
            assert (bounds.searchsorted(used, "right") & 1).all(), f"{kernel.__name__} goes outside its tensors"
            return access(pointers, *rest, **more)

        return run

    def dot(a, b, sums, *_):
        """As on matrix units, a row's result does not depend on the tile's size. With BLAS in float32, it would."""
        return interpreter.TensorHandle(
            (a.data.astype("f8") @ b.data.astype("f8") + sums.data).astype("f4"), sums.dtype
        )

    def patch_once(function):
        """The interpreter would do it again at each call within a kernel, which takes most of its time."""
        interpreter._patch_lang = lambda _: None
        scope = patch_language(function)
        interpreter._patch_lang_core(interpreter.tl.core, scope)
        interpreter._patch_builtin(interpreter.tl.core, builder, scope)
        return scope

    with (
        mock.patch.object(interpreter, "_patch_lang", patch_once),
        mock.patch.multiple(
            builder,
            options=dataclasses.replace(builder.options, sanitize_overflow=False),
            create_dot=dot,
            create_masked_load=checked(builder.create_masked_load, 0),
            create_masked_store=checked(builder.create_masked_store, 1),
        ),
        np.errstate(all="ignore"),
    ):
        kernel[grid](*arguments, **named)


class _Graph:
    def __init__(self, gpus):
        self._gpus, self._calls = gpus, []

    def capture_begin(self, *_, **__):
        self._gpus.recording = self._calls

    def capture_end(self):
        self._gpus.recording = None

    def replay(self):
        self._gpus.replays += 1
        with torch._C.DisableTorchFunction():
            for function, args, kwargs, recorded in self._calls:
                for old, new in zip(_tensors_in(recorded), _tensors_in(function(*args, **kwargs)), strict=True):
                    if old.data_ptr() != new.data_ptr():
                        old.copy_(new)


@contextmanager
def emulated_gpus(*sizes, checks=(), tuning=False):
    """GPUs of these sizes in bytes. A load skips its checks and its tuning unless they are asked for: both are slow."""
    gpus, run = Gpus(sizes), threading.Thread.run

    def run_with_gpus(thread):
        with gpus:  # torch keeps its modes for each thread
            run(thread)

    stand_ins = {
        "device_count": lambda: len(sizes),
        "mem_get_info": lambda index: (sizes[index] - gpus.used[index], sizes[index]),
        "get_device_properties": lambda _: SimpleNamespace(name="Emulated", major=8, multi_processor_count=4),
        "device": gpus.make_current,
        "cudart": lambda: SimpleNamespace(
            cudaHostRegister=lambda address, *_: gpus.pinned.add(address), cudaHostUnregister=gpus.pinned.discard
        ),
        "check_error": lambda _: None,
        "Stream": type("Stream", (), {"__init__": lambda *_: None}),
        "stream": lambda _: nullcontext(),
        "graph_pool_handle": lambda: (0, 0),
        "CUDAGraph": lambda: _Graph(gpus),
    }
    with ExitStack() as stack:
        if importlib.util.find_spec("triton"):
            skipped = ["linear.check_format"] * (not checks) + [
                f"checks.check_{name}" for name in CHECKS if name not in checks
            ]
            for name in skipped + ["startup.tune"] * (not tuning):
                stack.enter_context(mock.patch(f"exl_antislop.runtime.gpu.{name}", lambda *_: None))
            stack.enter_context(mock.patch("exl_antislop.runtime.gpu.device.Gpu._launch", gpus.launch))
        stack.enter_context(mock.patch.multiple(torch.cuda, **stand_ins))
        stack.enter_context(mock.patch.object(threading.Thread, "run", run_with_gpus))
        yield stack.enter_context(gpus)


def gpu_or_emulation():
    return nullcontext() if HAS_GPU else emulated_gpus(8 * GIB)

"""Lets the real exllamav2 package run with no GPU.

Only its CUDA kernels, flash-attn's two entry points and the GPUs' memory are stood in for. All of
exllamav2's own Python runs as it is.
"""

import importlib.machinery
import importlib.util
import sys
import threading
import types
import weakref
from contextlib import ExitStack, contextmanager, nullcontext
from unittest import mock

import pytest
import torch
import torch._dynamo  # it indexes torch.cuda's functions on import, so it must see the real ones
from torch.overrides import TorchFunctionMode

from tests.backends import emulation_flash, emulation_kernels

MIB = 2**20
needs_exllamav2 = pytest.mark.skipif(not importlib.util.find_spec("exllamav2"), reason="exllamav2 is not installed")


class Gpus:
    """Counts what is allocated on each "cuda:N", and keeps it in main memory."""

    def __init__(self, sizes):
        self.sizes, self.used = sizes, [0] * len(sizes)

    def claim(self, gpu, tensor):
        if self.used[gpu] + tensor.nbytes > self.sizes[gpu]:
            raise torch.OutOfMemoryError("CUDA out of memory")
        self.used[gpu] += tensor.nbytes
        weakref.finalize(tensor.untyped_storage(), self._free, gpu, tensor.nbytes)
        tensor.gpu = gpu

    def _free(self, gpu, size):
        self.used[gpu] -= size


class _Redirect(TorchFunctionMode):
    def __init__(self, gpus):
        super().__init__()
        self.gpus = gpus

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        positional = function is torch.Tensor.to and len(args) > 1
        place = str(args[1] if positional else kwargs.get("device"))
        gpu = int(place[5:] or 0) if place.startswith("cuda") else None
        if gpu is not None and positional:
            args = (args[0], "cpu", *args[2:])
        elif gpu is not None:
            kwargs = kwargs | {"device": "cpu"}
        result = function(*args, **kwargs)
        if function is torch.Tensor.half and result is not args[0]:  # a converted weight stays on its GPU
            gpu = getattr(args[0], "gpu", None)
        if gpu is not None and isinstance(result, torch.Tensor):
            self.gpus.claim(gpu, result)
        return result


class _Stream:
    def __init__(self, *_):
        """A class, since transformers names it in annotations."""


def _module(name, *functions, **values):
    module = types.ModuleType(name)
    module.__spec__ = importlib.machinery.ModuleSpec(name, None)
    vars(module).update({function.__name__: function for function in functions}, **values)
    return module


FLASH = _module(
    "flash_attn",
    emulation_flash.flash_attn_func,
    emulation_flash.flash_attn_with_kvcache,
    flash_attn_varlen_func=None,
    __version__="2.8.3",
)


@contextmanager
def emulated_machine(sizes, generation):
    """GPUs of these sizes in bytes. From `generation` 8 (Ampere) on, flash-attn can run on them."""
    gpus, start = Gpus(sizes), threading.Thread.run

    def run_redirected(thread):
        with _Redirect(gpus):  # torch keeps its modes for each thread
            start(thread)

    gpu = types.SimpleNamespace(major=generation, minor=0, name="Emulated GPU")
    stand_ins = {
        "device_count": lambda: len(sizes),
        "get_device_properties": lambda index: gpu,
        "mem_get_info": lambda index: (sizes[index] - gpus.used[index], sizes[index]),
        **dict.fromkeys(("synchronize", "empty_cache", "set_device", "set_stream"), lambda *_, **__: None),
        "Stream": _Stream,
        **dict.fromkeys(("device", "stream"), lambda *_: nullcontext()),
    }
    sys.modules["exllamav2_ext"] = emulation_kernels
    with (
        mock.patch.multiple(torch.cuda, **stand_ins),
        mock.patch.object(threading.Thread, "run", run_redirected),
        mock.patch.dict("os.environ"),
        _Redirect(gpus),
    ):
        yield gpus


def patch_device_moves(stack):
    """exllamav2 names GPUs by bare index in two places, which torch refuses on a machine without any."""
    for name, module in list(sys.modules.items()):
        if name.startswith("exllamav2.") and hasattr(module, "safe_move_tensor"):
            stack.enter_context(mock.patch.object(module, "safe_move_tensor", lambda tensor, *_, **__: tensor))
    linear = sys.modules["exllamav2.linear"].ExLlamaV2Linear
    forward = linear.forward

    def contiguous_only(self, states, *args, **kwargs):
        assert states.is_contiguous()  # torch copes with strides here, but the kernel for EXL2 weights does not
        return forward(self, states, *args, **kwargs)

    stack.enter_context(mock.patch.object(linear, "forward", contiguous_only))
    cpu_only = types.SimpleNamespace(**vars(torch) | {"device": lambda _: "cpu"})
    stack.enter_context(mock.patch("exllamav2.device.torch", cpu_only))


@contextmanager
def emulated_exllamav2(sizes=(4096 * MIB,), flash=False):
    """A machine with exllamav2 and flash-attn installed, whose GPUs can run the latter only if `flash`."""
    with ExitStack() as stack:
        for module in (FLASH, _module("flash_attn_2_cuda")):
            sys.modules[module.__name__] = module
            stack.callback(sys.modules.pop, module.__name__)
        gpus = stack.enter_context(emulated_machine(sizes, 8 if flash else 7))
        threads = torch.get_num_threads()
        import exllamav2.generator  # noqa: F401

        torch.set_num_threads(threads)  # the import sets it to 1
        patch_device_moves(stack)
        yield gpus


def gpu_or_emulation(flash=False):
    """The real GPU if there is one, with whatever flash-attn it has. Otherwise an emulated one."""
    return nullcontext() if torch.cuda.is_available() else emulated_exllamav2(flash=flash)

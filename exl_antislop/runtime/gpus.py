"""The machine's GPUs. Importing torch to ask takes seconds, so that is done only where there is a driver."""

import ctypes
import gc
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ..errors import AntislopError, LoadError, first_line

logger = logging.getLogger("exl_antislop")


class GpuUnusable(Exception):
    """The kernels cannot run on a GPU, or they failed the check at load. The CPU can still run the model."""

    def warn(self) -> None:
        """Say that it will."""
        logger.warning("The model runs on the CPU, since %s. `exl-antislop doctor` checks the installation", str(self))


@contextmanager
def as_unusable(index: int) -> Iterator[None]:
    """Triton may be absent, lack a C compiler or not know the GPU, each with an error of its own.

    A bad folder's errors and a lack of memory stay as they are.
    """
    import torch

    try:
        yield
    except (AntislopError, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        logger.debug("cuda:%d failed", index, exc_info=True)
        raise GpuUnusable(f"the Triton kernels cannot be used on cuda:{index}: {first_line(error)}") from error


def gpu_count() -> int:
    """How many NVIDIA or AMD GPUs torch sees."""
    if "torch" not in sys.modules and not _has_driver():
        return 0
    import torch

    return torch.cuda.device_count()


def free_vram(device: str | None, gpu_layers: int | None) -> dict[int, int]:
    """The free bytes of each GPU that --device and --gpu-layers allow, and that torch can run on, by its index."""
    if device == "cpu" and gpu_layers:
        raise LoadError("--gpu-layers and --device cpu contradict each other")
    is_named = device not in (None, "auto", "cpu")
    if is_named and gpu_layers == 0:
        raise LoadError(f"--gpu-layers 0 and --device {device} contradict each other")
    if device == "cpu" or gpu_layers == 0:
        return {}
    if is_named:
        import torch

        try:
            index = torch.device(str(device)).index or 0
            return {index: _free_bytes(index)}
        except (RuntimeError, AssertionError) as error:
            raise LoadError(f"the device {device!r} cannot be used: {first_line(error)}") from None

    free = {}
    for index in range(gpu_count()):
        try:
            free[index] = _free_bytes(index)
        except RuntimeError as error:
            logger.warning("cuda:%d is left out: %s. `exl-antislop doctor` has the next step", index, first_line(error))
    if gpu_layers and not free:
        raise LoadError("--gpu-layers needs a GPU, and torch can use none. `exl-antislop doctor` has the next step")
    return free


def release_vram() -> None:
    """Give back what torch still holds of tensors that are gone."""
    import torch

    gc.collect()
    with suppress(RuntimeError):  # after a fault in a kernel, every call fails
        torch.cuda.empty_cache()


def _free_bytes(index: int) -> int:
    import torch

    torch.ones(1, device=torch.device("cuda", index)).item()  # this fails if torch has no code for the GPU
    return torch.cuda.mem_get_info(index)[0]


def _has_driver() -> bool:
    for library in ("nvcuda.dll", "amdhip64_6.dll", "amdhip64_7.dll") if sys.platform == "win32" else ("libcuda.so.1",):
        try:
            ctypes.CDLL(library)
        except OSError:
            continue
        return True
    return os.path.exists("/dev/kfd") or os.path.exists("/dev/dxg")

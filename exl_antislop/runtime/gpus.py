"""Whether the machine has a GPU. Importing torch to ask takes seconds, so that is done only where there is a driver."""

import ctypes
import os
import sys


def gpu_count() -> int:
    """How many NVIDIA or AMD GPUs torch sees."""
    if "torch" not in sys.modules and not _has_driver():
        return 0
    import torch

    return torch.cuda.device_count()


def _has_driver() -> bool:
    for library in ("nvcuda.dll", "amdhip64_6.dll", "amdhip64_7.dll") if sys.platform == "win32" else ("libcuda.so.1",):
        try:
            ctypes.CDLL(library)
        except OSError:
            continue
        return True
    return os.path.exists("/dev/kfd") or os.path.exists("/dev/dxg")

"""What this machine's GPUs and CUDA packages can do. ExLlamaV2 is first imported through here."""

import contextlib
import importlib
import importlib.util
import logging
import os
import re
import sys
from types import ModuleType

import torch

from ...errors import LoadError, first_line

logger = logging.getLogger("exl_antislop")

WHEELS = "https://github.com/turboderp-org/exllamav2/releases"
_AMPERE = 8
_BUILD_TARGET = re.compile(r"(?P<kind>sm|compute)_(?P<major>\d+)(?P<minor>\d)[a-z]?")

GpuSplit = tuple[float, ...] | None


def gpu_count() -> int:
    """How many GPUs torch sees."""
    return torch.cuda.device_count()


def free_bytes() -> int:
    """The free memory of all the GPUs together."""
    return sum(torch.cuda.mem_get_info(gpu)[0] for gpu in range(gpu_count()))


def gpus_in_use(gpu_split: GpuSplit = None) -> list[int]:
    """The GPUs that a split gives weights to. Autosplit may use them all."""
    if gpu_split is None:
        return list(range(gpu_count()))
    return [gpu for gpu, size in enumerate(gpu_split[: gpu_count()]) if size]


def check_gpus(gpu_split: GpuSplit = None) -> None:
    """Raise a LoadError unless torch can run on each GPU in use."""
    for gpu in gpus_in_use(gpu_split):
        if not torch_runs_on(gpu):
            raise LoadError(f"this build of torch has no code for GPU {gpu}; `exl-antislop doctor` has the next step")


def torch_runs_on(gpu: int) -> bool:
    """Whether torch was built for a GPU. Its CUDA 12.8 builds leave out the GTX 10-series, for one."""
    properties = torch.cuda.get_device_properties(gpu)
    targets = [match for match in map(_BUILD_TARGET.fullmatch, torch.cuda.get_arch_list()) if match]
    for target in targets:
        built_for = (int(target["major"]), int(target["minor"]))
        # Machine code ("sm") runs within its own generation. PTX ("compute") is compiled for any later GPU.
        carries_over = target["kind"] == "compute" or built_for[0] == properties.major
        if carries_over and built_for <= (properties.major, properties.minor):
            return True
    return not targets  # a ROCm build names its targets in another way


def import_problem(module: str) -> str | None:
    """Why `module` cannot be imported, or None if it can."""
    try:
        importlib.import_module(module)
    except Exception as error:  # a mismatched binary fails in many ways
        if isinstance(error, ModuleNotFoundError) and error.name == module.partition(".")[0]:
            return "it is not installed"
        return f"it does not import ({first_line(error)})"
    return None


def gpu_too_old_for_flash_attention(gpu_split: GpuSplit = None) -> int | None:
    """The first GPU in use that is older than Ampere, if any is."""
    for gpu in gpus_in_use(gpu_split):
        if torch.cuda.get_device_properties(gpu).major < _AMPERE:
            return gpu
    return None


def flash_attention_problem(gpu_split: GpuSplit = None) -> str | None:
    """Why flash-attn cannot be used on the GPUs in use, or None if it can."""
    old_gpu = gpu_too_old_for_flash_attention(gpu_split)
    if old_gpu is not None:
        return f"GPU {old_gpu} is older than Ampere"
    return import_problem("flash_attn")


def wheel_advice() -> str:
    """How to get an ExLlamaV2 that matches this torch."""
    return (
        f"Install the wheel for torch {torch.__version__} and Python {sys.version_info[0]}.{sys.version_info[1]} "
        f"from {WHEELS} (they end at torch 2.9.0 with CUDA 12.8), or, with the CUDA toolkit installed, "
        'run: pip install ".[exllamav2]"'
    )


def has_prebuilt_kernels() -> bool:
    """Whether ExLlamaV2 came with its extension, and need not compile it."""
    return "exllamav2_ext" in sys.modules or importlib.util.find_spec("exllamav2_ext") is not None


def import_exllamav2(gpu_split: GpuSplit = None) -> ModuleType:
    """Import ExLlamaV2 and its generators, keeping it away from attention packages that would break it."""
    if "exllamav2" not in sys.modules and importlib.util.find_spec("exllamav2"):
        _prepare_first_import(gpu_split)
    threads = torch.get_num_threads()
    with contextlib.redirect_stdout(sys.stderr):  # it prints, and standard output may be a pipe for text
        problem = import_problem("exllamav2.generator")
    torch.set_num_threads(threads)  # the import sets this to 1, and the model may yet run on the CPU
    if problem:
        raise LoadError(f"{problem}. {wheel_advice()}")
    return sys.modules["exllamav2"]


def _prepare_first_import(gpu_split: GpuSplit) -> None:
    problem = flash_attention_problem(gpu_split)
    if problem:
        logger.info("Running without flash-attn: %s", problem)
        os.environ["EXLLAMA_NO_FLASH_ATTN"] = "1"
    os.environ["EXLLAMA_NO_XFORMERS"] = "1"  # ExLlamaV2 gives it no sliding window, and torch has the same kernel
    if not has_prebuilt_kernels():
        logger.info("ExLlamaV2 compiles its kernels on first use, which takes some minutes")

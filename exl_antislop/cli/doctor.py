"""Check torch, the cards and each backend, and say what to do about whatever is missing."""

import argparse
import importlib.metadata
import importlib.util
import platform
import shutil
from collections.abc import Iterator
from typing import NamedTuple

from ..errors import first_line

_CUDA_TORCH = "pip install --force-reinstall torch==2.9.0 --index-url https://download.pytorch.org/whl/cu128"


class Finding(NamedTuple):
    """What was checked, what was found, and the next step if there is one."""

    subject: str
    state: str
    step: str = ""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """This command has no flags."""


def run(args: argparse.Namespace) -> None:
    """Print the findings."""
    for finding in findings():
        print(f"{finding.subject:<13}{finding.state}")
        if finding.step:
            print(f"{'':<13}-> {finding.step}")


def findings() -> Iterator[Finding]:
    """Check everything. ExLlamaV2 itself is not imported, since that may compile for many minutes."""
    yield Finding("Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}")
    try:
        import torch
    except Exception as error:
        yield Finding("torch", f"it does not import ({first_line(error)})", "pip install --force-reinstall torch")
        return
    from ..backends.exllamav2 import cuda

    gpu_build = torch.version.cuda or torch.version.hip
    yield Finding("torch", f"{torch.__version__}, " + (f"built for CUDA {gpu_build}" if gpu_build else "a CPU build"))
    cards = torch.cuda.device_count()
    yield from map(_card, range(cards))
    if not cards and not shutil.which("nvidia-smi"):
        yield Finding(
            "CUDA", "no card or driver found", "EXL2 models need one. On this machine, use GGUF or plain models"
        )
    elif not cards:
        step = (
            f"update the NVIDIA driver to one for CUDA {gpu_build}, or run: {_CUDA_TORCH}" if gpu_build else _CUDA_TORCH
        )
        yield Finding("CUDA", "there is a driver, but torch sees no card", step)

    yield _exllamav2(bool(cards))
    problem = cuda.flash_attention_problem()
    step = "optional, for speed and batching: pip install --force-reinstall --no-deps --no-build-isolation flash-attn"
    can_help = problem is not None and cards > 0 and "older" not in problem
    yield Finding("flash-attn", f"not used: {problem}" if problem else _version("flash-attn"), step if can_help else "")
    for module, package, step in (
        ("transformers", "transformers", "pip install --force-reinstall transformers"),
        ("llama_cpp", "llama-cpp-python", 'for GGUF files: pip install ".[llama-cpp]"'),
    ):
        problem = cuda.import_problem(module)
        yield Finding(module, problem or _version(package), step if problem else "")


def _card(index: int) -> Finding:
    import torch

    try:
        card, (free, total) = torch.cuda.get_device_properties(index), torch.cuda.mem_get_info(index)
    except RuntimeError as error:
        return Finding(f"card {index}", f"it does not answer ({first_line(error)})", "check nvidia-smi and the driver")
    memory = f"{free / 2**30:.1f} of {total / 2**30:.1f} GiB free"
    return Finding(f"card {index}", f"{card.name}, compute {card.major}.{card.minor}, {memory}")


def _exllamav2(has_card: bool) -> Finding:
    from ..backends.exllamav2 import cuda

    step = cuda.wheel_advice() if has_card else ""
    if not importlib.util.find_spec("exllamav2"):
        return Finding("ExLlamaV2", "it is not installed", step)
    version = _version("exllamav2")
    if cuda.has_prebuilt_kernels():
        problem = cuda.import_problem("exllamav2_ext")
        return (
            Finding("ExLlamaV2", f"{version}, for another torch or CUDA: {problem}", step)
            if problem
            else Finding("ExLlamaV2", version)
        )
    if shutil.which("nvcc"):
        return Finding("ExLlamaV2", f"{version}; it compiles its kernels on first use, which takes some minutes")
    return Finding("ExLlamaV2", f"{version}, without kernels, and there is no nvcc to compile them", step)


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "an unknown version"

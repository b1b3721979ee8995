"""What this machine's cards and CUDA packages can do. ExLlamaV2 is imported only through here."""

import contextlib
import importlib
import importlib.util
import logging
import os
import sys
from types import ModuleType

import torch

from ...errors import LoadError, first_line

logger = logging.getLogger("exl_antislop")

WHEELS = "https://github.com/turboderp-org/exllamav2/releases"
# Unquantised models go to ExLlamaV2 unasked only where it is known to run them.
_PLAIN_ARCHITECTURES = {"LlamaForCausalLM", "MistralForCausalLM", "Qwen2ForCausalLM", "Qwen3ForCausalLM"}


def import_problem(module: str) -> str | None:
    """Why `module` cannot be imported, or None if it can."""
    try:
        importlib.import_module(module)
    except Exception as error:  # a mismatched binary fails in many ways
        absent = isinstance(error, ModuleNotFoundError) and error.name == module.partition(".")[0]
        return "it is not installed" if absent else f"it does not import ({first_line(error)})"
    return None


def flash_attention_problem(gpu_split: tuple[float, ...] | None = None) -> str | None:
    """Why flash-attn cannot be used on the cards in use, or None if it can."""
    for card in range(torch.cuda.device_count()):
        in_use = gpu_split is None or any(gpu_split[card : card + 1])
        if in_use and torch.cuda.get_device_properties(card).major < 8:
            return f"card {card} is older than Ampere"
    return import_problem("flash_attn")


def wheel_advice() -> str:
    """How to get an ExLlamaV2 that matches this torch."""
    return (
        f"Install the wheel for torch {torch.__version__} and Python {sys.version_info[0]}.{sys.version_info[1]} "
        f"from {WHEELS} (they end at torch 2.9.0 with CUDA 12.8), or, with the CUDA toolkit installed, "
        'run: pip install ".[exllamav2]"'
    )


def import_exllamav2(gpu_split: tuple[float, ...] | None = None) -> ModuleType:
    """Import ExLlamaV2, keeping it away from attention packages that would break it."""
    if not torch.cuda.device_count():
        raise LoadError("ExLlamaV2 needs a CUDA card, and torch sees none. Run `exl-antislop doctor` for the next step")
    if "exllamav2" not in sys.modules:
        if problem := flash_attention_problem(gpu_split):
            logger.info("Running without flash-attn: %s", problem)
            os.environ["EXLLAMA_NO_FLASH_ATTN"] = "1"
        if import_problem("xformers.ops"):
            os.environ["EXLLAMA_NO_XFORMERS"] = "1"
        if importlib.util.find_spec("exllamav2") and not has_prebuilt_kernels():
            logger.info("ExLlamaV2 compiles its kernels on first use, which takes some minutes")
    with contextlib.redirect_stdout(sys.stderr):  # it prints, and standard output may be a pipe for text
        if problem := import_problem("exllamav2.generator"):
            raise LoadError(f"ExLlamaV2 cannot be used: {problem}. {wheel_advice()}")
    return sys.modules["exllamav2"]


def has_prebuilt_kernels() -> bool:
    """Whether ExLlamaV2 came with its extension, and need not compile it."""
    return "exllamav2_ext" in sys.modules or importlib.util.find_spec("exllamav2_ext") is not None


def exllamav2_runs(architectures: list[str]) -> bool:
    """Whether ExLlamaV2 can run an unquantised model of this kind here, without compiling first."""
    known = not _PLAIN_ARCHITECTURES.isdisjoint(architectures)
    return known and torch.cuda.device_count() > 0 and has_prebuilt_kernels() and not import_problem("exllamav2_ext")

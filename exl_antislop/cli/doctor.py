"""Check torch, the GPUs and each backend, and say what to do about whatever is missing, or to make a model fit."""

import argparse
import importlib.metadata
import importlib.util
import platform
import shutil
from collections.abc import Iterator

from ..errors import InvalidRequest, first_line
from ..models.options import parse_load_options
from ..models.resolve import find_model
from .findings import Finding, print_findings
from .load_options import add_load_option_flags, dashed

_CUDA_TORCH = "pip install --force-reinstall torch==2.9.0 --index-url https://download.pytorch.org/whl/cu128"
_TORCH_FOR_OLD_GPUS = "pip install --force-reinstall torch==2.7.1 --index-url https://download.pytorch.org/whl/cu118"
_FIRST_GENERATION_IN_CUDA_12_8 = 7
_FLASH_ATTENTION = (
    "optional, for speed and batching: pip install --force-reinstall --no-deps --no-build-isolation flash-attn"
)
_GIB = 2**30
_SIZE_OPTIONS = (
    "revision",
    "max_seq_len",
    "slots",
    "chunk_size",
    "prefix_cache",
    "cache_mode",
    "device",
    "gpu_layers",
    "rope_scale",
    "rope_alpha",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The model, and the load options that bear on its size."""
    parser.add_argument("model", nargs="?", metavar="MODEL", help="say what this folder, file or hub id needs")
    add_load_option_flags(parser.add_argument, _SIZE_OPTIONS)


def run(args: argparse.Namespace) -> None:
    """Print the findings."""
    given = {name: getattr(args, name) for name in _SIZE_OPTIONS if getattr(args, name) is not None}
    if given and args.model is None:
        raise InvalidRequest(f"{dashed(next(iter(given)))} needs a MODEL")
    options = parse_load_options(given)
    print_findings(findings())
    if args.model is not None:
        from .doctor_model import model_findings

        print_findings(model_findings(find_model(args.model, options), options))


def findings() -> Iterator[Finding]:
    """Check everything. ExLlamaV2 itself is not imported, since that may compile for many minutes."""
    yield Finding("Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}")
    try:
        import torch
    except Exception as error:
        yield Finding("torch", f"it does not import ({first_line(error)})", "pip install --force-reinstall torch")
        return
    gpu_build = torch.version.cuda or torch.version.hip
    build = f"built for CUDA {gpu_build}" if gpu_build else "a CPU build"
    yield Finding("torch", f"{torch.__version__}, {build}")
    gpus = torch.cuda.device_count()
    for index in range(gpus):
        yield _gpu(index)
    if not gpus:
        yield _no_gpu(gpu_build)
    yield _cpu_kernels()
    if gpus:
        yield _package("triton", "triton", "to use a GPU without ExLlamaV2: pip install triton, or triton-windows")
    yield _exllamav2(has_gpu=gpus > 0)
    yield _flash_attention(has_gpu=gpus > 0)
    yield _package("transformers", "transformers", "pip install --force-reinstall transformers")
    yield _package("llama_cpp", "llama-cpp-python", 'for GGUF files: pip install ".[llama-cpp]"')


def _gpu(index: int) -> Finding:
    import torch

    from ..backends.exllamav2 import cuda

    subject = f"GPU {index}"
    try:
        gpu = torch.cuda.get_device_properties(index)
        state = f"{gpu.name}, compute {gpu.major}.{gpu.minor}"
        if not cuda.torch_runs_on(index):
            return _gpu_beyond_torch(subject, state, gpu.major)
        free, total = torch.cuda.mem_get_info(index)
    except RuntimeError as error:
        return Finding(subject, f"it does not answer ({first_line(error)})", "check nvidia-smi and the driver")
    return Finding(subject, f"{state}, {free / _GIB:.1f} of {total / _GIB:.1f} GiB free")


def _gpu_beyond_torch(subject: str, state: str, generation: int) -> Finding:
    import torch

    targets = ", ".join(torch.cuda.get_arch_list())
    step = _TORCH_FOR_OLD_GPUS if generation < _FIRST_GENERATION_IN_CUDA_12_8 else _CUDA_TORCH
    return Finding(subject, f"{state}; this torch has no code for it (only for {targets})", step)


def _no_gpu(gpu_build: str | None) -> Finding:
    if not shutil.which("nvidia-smi"):
        return Finding("CUDA", "no GPU or driver found. EXL2, EXL3, 4-bit GPTQ, GGUF and plain models run on the CPU")
    step = _CUDA_TORCH
    if gpu_build:
        step = f"update the NVIDIA driver to one for CUDA {gpu_build}, or run: {_CUDA_TORCH}"
    return Finding("CUDA", "there is a driver, but torch sees no GPU", step)


def _cpu_kernels() -> Finding:
    from ..backends.exllamav2 import cuda

    problem = cuda.import_problem("llvmlite.binding")
    if problem:
        return Finding("CPU kernels", f"they need llvmlite, and {problem}", "pip install --force-reinstall llvmlite")
    from ..runtime.cpu.processors import usable_processors

    return Finding("CPU kernels", usable_processors()[0].name)


def _exllamav2(has_gpu: bool) -> Finding:
    from ..backends.exllamav2 import cuda

    step = cuda.wheel_advice() if has_gpu else ""
    if not importlib.util.find_spec("exllamav2"):
        return Finding("ExLlamaV2", "it is not installed", step)
    version = _version("exllamav2")
    if cuda.has_prebuilt_kernels():
        problem = cuda.import_problem("exllamav2_ext")
        if problem:
            return Finding("ExLlamaV2", f"{version}, for another torch or CUDA: {problem}", step)
        return Finding("ExLlamaV2", version)
    if shutil.which("nvcc"):
        return Finding("ExLlamaV2", f"{version}; it compiles its kernels on first use, which takes some minutes")
    return Finding("ExLlamaV2", f"{version}, without kernels, and there is no nvcc to compile them", step)


def _flash_attention(has_gpu: bool) -> Finding:
    from ..backends.exllamav2 import cuda

    problem = cuda.flash_attention_problem()
    if problem is None:
        return Finding("flash-attn", _version("flash-attn"))
    would_run = has_gpu and cuda.gpu_too_old_for_flash_attention() is None
    return Finding("flash-attn", f"not used: {problem}", _FLASH_ATTENTION if would_run else "")


def _package(module: str, package: str, step: str) -> Finding:
    from ..backends.exllamav2 import cuda

    problem = cuda.import_problem(module)
    if problem:
        return Finding(module, problem, step)
    return Finding(module, _version(package))


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "an unknown version"

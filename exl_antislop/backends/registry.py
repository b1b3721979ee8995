"""Finds a model's files, and picks the backend that suits them and the machine."""

import importlib
import importlib.util
import logging
import os
import re
from pathlib import Path
from typing import Any

from ..errors import AntislopError, InvalidRequest, LoadError, first_line, shown
from ..files import naming_the_file, parse_json, read_text
from ..models.options import DEFAULT_MODEL, LoadOptions
from .base import Backend

logger = logging.getLogger("exl_antislop")

BACKENDS = ("exllamav2", "transformers", "llama_cpp")
_ONLY_FOR = {
    **dict.fromkeys(("cache_mode", "gpu_split", "reserve_vram"), ("exllamav2",)),
    **dict.fromkeys(("device", "dtype", "load_in_4bit", "load_in_8bit"), ("transformers",)),
    "gpu_layers": ("llama_cpp",),
    "threads": ("transformers", "llama_cpp"),
}
_HUB_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:/(.+\.gguf))?")
_SMALL_FILES = ["*.json", "*.jinja", "*.txt", "*.model"]


def backends_taking(option: str) -> tuple[str, ...]:
    """The names of the backends to which a load option applies."""
    return _ONLY_FOR.get(option, BACKENDS)


def _unsupported(options: LoadOptions, backend: str) -> list[str]:
    return [option for option in options.given() if backend not in backends_taking(option)]


def load_backend(model: str | os.PathLike[str] | None, backend: str | None, options: LoadOptions) -> Backend:
    """Load a folder, a GGUF file or a hub id. Every failure is a LoadError."""
    if backend is not None and backend not in BACKENDS:
        raise InvalidRequest(f"backend must be {' or '.join(map(repr, BACKENDS))}, got {shown(backend)}")
    if model is None:
        logger.warning("No model was named, so this uses %s.", DEFAULT_MODEL)
    path, name = locate(DEFAULT_MODEL if model is None else os.fspath(model), options)
    backend = backend or choose(path, options)
    if (backend == "llama_cpp") != path.is_file():
        kind = "a GGUF file" if backend == "llama_cpp" else "a model folder"
        raise LoadError(f"the {backend} backend needs {kind}, and {path} is not one")
    for option in _unsupported(options, backend):
        raise LoadError(f"--{option.replace('_', '-')} does not apply to the {backend} backend")
    if backend == "transformers" and _quantisation(path) == "exl2":
        raise LoadError(f"{name} is an EXL2 model, which only the exllamav2 backend can run")
    logger.info("Loading %s with %s", name, backend)
    try:
        loaded: Backend = importlib.import_module(f"{__package__}.{backend}.loading").load(path, name, options)
    except AntislopError:
        raise
    except Exception as error:
        if Backend.is_out_of_memory(error):
            raise LoadError(f"{name} does not fit in memory. {Backend.memory_advice}", "out_of_memory") from error
        raise LoadError(f"{backend} cannot load {name}: {first_line(error)}") from error
    if options.chat_template is not None:
        loaded.tokenizer.chat_template = options.chat_template
    return loaded


def locate(model: str, options: LoadOptions) -> tuple[Path, str]:
    """The model's folder or GGUF file, downloaded if need be, and the name to report for it."""
    path = Path(os.path.expanduser(model))
    if model and path.exists():
        if options.revision:
            raise LoadError(f"--revision is for hub ids, and {model} is on this disk")
        name = Path(os.path.abspath(path)).name
    elif hub := _HUB_ID.fullmatch(model):
        path, name = _download(hub[1], hub[2], options), model
    else:
        raise LoadError(f"the model {model!r} does not exist; give a folder, a GGUF file or a hub id like owner/name")
    if path.is_file():
        with naming_the_file(path), path.open("rb") as file:
            if file.read(4) != b"GGUF":
                raise LoadError("this is not a GGUF file; for other formats, give the model's folder")
    elif not (path / "config.json").is_file():
        files = sorted(path.glob("*.gguf"))
        if len(files) != 1:
            raise LoadError(
                f"{model} has no config.json. For GGUF, name one file, as in {model.rstrip('/')}/FILE.gguf. "
                "An EXL2 repository keeps each bitrate on a branch: name one with --revision"
            )
        path = files[0]
    return path, name


def choose(path: Path, options: LoadOptions) -> str:
    """GGUF goes to llama.cpp, EXL2 and GPTQ to ExLlamaV2, and plain weights to it too where it can run them."""
    if path.is_file():
        return "llama_cpp"
    if _quantisation(path) in ("exl2", "gptq") or options.cache_mode or options.gpu_split or options.reserve_vram:
        return "exllamav2"
    if _quantisation(path) or _unsupported(options, "exllamav2") or not any(path.glob("*.safetensors")):
        return "transformers"
    if not importlib.util.find_spec("exllamav2"):
        return "transformers"
    from .exllamav2 import cuda

    return "exllamav2" if cuda.exllamav2_runs(read_config(path).get("architectures") or []) else "transformers"


def read_config(folder: Path, name: str = "config.json") -> dict[str, Any]:
    """One of a model's JSON files, or nothing if it is absent."""
    if not (folder / name).is_file():
        return {}
    with naming_the_file(folder / name):
        config = parse_json(read_text(folder / name))
        if not isinstance(config, dict):
            raise LoadError("expected a JSON object")
    return config


def _quantisation(folder: Path) -> str | None:
    if method := (read_config(folder).get("quantization_config") or {}).get("quant_method"):
        return str(method)
    # Early quantisations say nothing in config.json, but their tensors' names give them away.
    for weights in sorted(folder.glob("*.safetensors"))[:2]:
        with naming_the_file(weights), weights.open("rb") as file:
            header = file.read(min(int.from_bytes(file.read(8), "little"), 2**24))
        for sign, method in ((b'.q_weight"', "exl2"), (b'.qweight"', "gptq")):
            if sign in header:
                return str(method)
    return None


def _download(repository: str, file: str | None, options: LoadOptions) -> Path:
    import huggingface_hub
    from huggingface_hub.utils.tqdm import disable_progress_bars

    if not options.progress:
        disable_progress_bars()

    def fetch(patterns: list[str]) -> Path:
        return Path(huggingface_hub.snapshot_download(repository, revision=options.revision, allow_patterns=patterns))

    try:
        if file:
            return Path(huggingface_hub.hf_hub_download(repository, file, revision=options.revision))
        folder = fetch([*_SMALL_FILES, "*.safetensors"])
        return folder if any(folder.glob("*.safetensors")) else fetch([*_SMALL_FILES, "pytorch_model*.bin"])
    except Exception as error:
        at = f" at revision {options.revision}" if options.revision else ""
        raise LoadError(
            f"{repository} is not a folder here, and cannot be fetched from Hugging Face{at}: {first_line(error)}"
        ) from error

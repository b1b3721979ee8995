"""The table of backends, and the choice among them. A new backend is one package and one loader here."""

import logging
import os
from dataclasses import dataclass

from ..errors import AntislopError, InvalidRequest, LoadError, first_line, shown
from ..models.inspection import ModelInfo
from ..models.options import DraftModelOptions, LoadOptions
from ..models.resolve import default_model, find_adapter, find_model
from .base import Backend
from .exllamav2 import ExLlamaV2Loader
from .llama_cpp import LlamaCppLoader
from .loader import BackendLoader
from .native import NativeLoader
from .transformers import TransformersLoader

logger = logging.getLogger("exl_antislop")

# In order of preference.
LOADERS: list[BackendLoader] = [ExLlamaV2Loader(), NativeLoader(), TransformersLoader(), LlamaCppLoader()]
BACKENDS = tuple(loader.name for loader in LOADERS)


@dataclass(frozen=True)
class Choice:
    """The backend for a model, and why it is that one."""

    loader: BackendLoader
    reason: str


def backends_taking(option: str) -> tuple[str, ...]:
    """The names of the backends to which a load option applies."""
    return tuple(loader.name for loader in LOADERS if option in loader.options) or BACKENDS


def load_backend(model: str | os.PathLike[str] | None, backend: str | None, options: LoadOptions) -> Backend:
    """Load a folder, a GGUF file or a hub id, with the named backend or the best one. Every failure is a LoadError."""
    if backend is not None and backend not in BACKENDS:
        raise InvalidRequest(f"backend must be {' or '.join(map(repr, BACKENDS))}, got {shown(backend)}")
    found = default_model(options) if model is None else find_model(model, options)
    if options.lora:
        options = options.model_copy(update={"lora": find_adapter(options.lora, options.progress)})
    return _load(found, backend, options)


def load_draft_backend(model: str | os.PathLike[str], target: LoadOptions) -> Backend:
    """Load a draft model with the best backend for it. It shares the target model's options for the machine."""
    shared = {"max_seq_len", "slots", "chunk_size", "prefix_cache", "threads", "progress"}
    options = DraftModelOptions(revision=target.draft_revision, **target.model_dump(include=shared))
    found = find_model(model, options)
    stays_on_cpu = target.device == "cpu" or target.gpu_layers == 0
    if found.format != "gguf":
        options = options.model_copy(update={"device": "cpu" if stays_on_cpu else target.device})
    elif stays_on_cpu:
        options = options.model_copy(update={"gpu_layers": 0})
    return _load(found, None, options)


def _load(found: ModelInfo, backend: str | None, options: LoadOptions) -> Backend:
    choice = choose_backend(found, backend, options)
    logger.info("Loading %s with %s: %s", found.name, choice.loader.name, choice.reason)
    try:
        loaded = choice.loader.load(found, options)
    except AntislopError:
        raise
    except Exception as error:
        if Backend.is_out_of_memory(error):
            advice = f"{Backend.memory_advice} `exl-antislop doctor MODEL` says which flags make it fit."
            raise LoadError(f"{found.name} does not fit in memory. {advice}", "out_of_memory") from error
        raise LoadError(f"{choice.loader.name} cannot load {found.name}: {first_line(error)}") from error
    if options.chat_template is not None:
        loaded.tokenizer.use_template(options.chat_template)
    return loaded


def choose_backend(model: ModelInfo, backend: str | None, options: LoadOptions) -> Choice:
    """The first backend that reads the model, honours every option given, and can run here."""
    readers = _readers(model, backend)
    suited = [loader for loader in readers if not _ignored_flags(loader, options)]
    if not suited:
        raise LoadError(_describe_clash(readers, options))
    objections = {
        loader: f"{flags[0]} does not apply to it" for loader in readers if (flags := _ignored_flags(loader, options))
    }
    reluctant = {loader: reason for loader in suited if (reason := loader.reason_to_skip(model))}
    objections |= reluctant
    for loader in sorted(suited, key=reluctant.__contains__):  # one that would rather skip it is still better than none
        problem = loader.problem(model, options)
        if problem is None:
            reason = "it was asked for" if backend else f"it is {model.describe()}"
            earlier = [f"{other.name}: {objections[other]}" for other in readers[: readers.index(loader)]]
            return Choice(loader, ". Not ".join([reason, *earlier]))
        objections[loader] = problem
    raise LoadError(
        f"{model.name} cannot be run with "
        + ". Nor with ".join(f"{loader.name}: {objections[loader]}" for loader in readers)
    )


def _readers(model: ModelInfo, backend: str | None) -> list[BackendLoader]:
    """The backends that read the model's format, or just the named one. There is at least one."""
    readers = [loader for loader in LOADERS if loader.reads(model)]
    if backend is None:
        return readers
    named = LOADERS[BACKENDS.index(backend)]
    if named not in readers:
        raise LoadError(f"the {backend} backend needs {named.formats}, and {model.path} is {model.describe()}")
    return [named]


def _ignored_flags(loader: BackendLoader, options: LoadOptions) -> list[str]:
    """The flags that were given, and that only other backends honour."""
    ignored = [option for option in options.given() if loader.name not in backends_taking(option)]
    return ["--" + option.replace("_", "-") for option in ignored]


def _describe_clash(readers: list[BackendLoader], options: LoadOptions) -> str:
    clashes = [
        f"{_ignored_flags(loader, options)[0]} does not apply to the {loader.name} backend" for loader in readers
    ]
    return ", and ".join(clashes)

"""Resolves a model's name to files on this disk or on Hugging Face, and makes the default model."""

import logging
import os
import re
import shutil
from functools import partial
from pathlib import Path

from ..errors import LoadError, first_line
from .inspection import ModelInfo, inspect_model
from .options import DEFAULT_MODEL, LoadOptions

_HUB_ID = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(?:/(?P<file>.+\.gguf))?")
_SMALL_FILES = ["*.json", "*.jinja", "*.txt", "*.model"]
# Many repositories hold their weights twice: also in their maker's own format, or in other ones in subfolders.
_SECOND_COPIES = ["consolidated*", "original/*", "*/*.safetensors"]
_GGUF_SHARD = re.compile(r"(?P<stem>.+)-\d{5}-of-(?P<count>\d{5})\.gguf")

PLAIN_DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"  # unquantised, the larger one would take 7 GB
_BITS = 6

logger = logging.getLogger("exl_antislop")


def find_model(model: str | os.PathLike[str], options: LoadOptions) -> ModelInfo:
    """Inspect a folder, a GGUF file or a hub id, which is downloaded first if need be."""
    given = os.fspath(model)
    path = Path(os.path.expanduser(given))
    hub_id = _HUB_ID.fullmatch(given)
    if given and path.exists():
        if options.revision:
            raise LoadError(f"{options.revision_flag} is for hub ids, and {given} is on this disk")
        name = Path(os.path.abspath(path)).name
    elif hub_id:
        path = _download(hub_id["repository"], hub_id["file"], options)
        name = given
    else:
        raise LoadError(f"the model {given!r} does not exist; give a folder, a GGUF file or a hub id like owner/name")
    if not path.is_file() and not _has_config_and_weights(path):
        path = _only_gguf_file(path, given, options.revision_flag)
    if path.is_file():
        path = _first_shard(path)
    return inspect_model(path, name)


def find_adapter(adapter: str | os.PathLike[str], progress: bool) -> Path:
    """A LoRA adapter's folder or file. A hub id is downloaded first if need be."""
    given = os.fspath(adapter)
    path = Path(os.path.expanduser(given))
    if path.exists():
        return path
    hub_id = _HUB_ID.fullmatch(given)
    if hub_id is None:
        raise LoadError(f"the adapter {given!r} does not exist; give a folder, a GGUF file or a hub id like owner/name")
    return _download(hub_id["repository"], hub_id["file"], LoadOptions(progress=progress), stem="adapter_model")


def _shard_names(file: str) -> list[str]:
    """Every file of a GGUF model that may be split, given any one of them."""
    shard = _GGUF_SHARD.fullmatch(file)
    if shard is None or not int(shard["count"]):
        return [file]
    count = shard["count"]
    return [f"{shard['stem']}-{number:05}-of-{count}.gguf" for number in range(1, int(count) + 1)]


def _first_shard(file: Path) -> Path:
    """llama.cpp is given the first, and finds the others beside it."""
    shards = [file.with_name(name) for name in _shard_names(file.name)]
    for shard in shards:
        if not shard.is_file():
            raise LoadError(f"{file.name} is one of {len(shards)} files, and {shard} is missing")
    return shards[0]


def _has_config_and_weights(folder: Path) -> bool:
    """Repositories of GGUF files, and the main branch of an EXL2 one, often have a config.json alone."""
    return (folder / "config.json").is_file() and any(
        [*folder.glob("*.safetensors"), *folder.glob("pytorch_model*.bin")]
    )


def _only_gguf_file(folder: Path, given: str, revision_flag: str) -> Path:
    if (folder / "adapter_config.json").is_file():
        raise LoadError(f"{given} is a LoRA adapter. Give it with --lora, and the model that it is for with --model")
    files = [file for file in folder.glob("*.gguf") if "mmproj" not in file.name]  # that is a vision tower
    if len({_shard_names(file.name)[0] for file in files}) != 1:
        lack = "no weights beside its config.json" if (folder / "config.json").is_file() else "no config.json"
        raise LoadError(
            f"{given} has {lack}. For GGUF, name one file, as in {given.rstrip('/')}/FILE.gguf. "
            f"An EXL2 repository keeps each bitrate on a branch: name one with {revision_flag}"
        )
    return files[0]


def _download(repository: str, file: str | None, options: LoadOptions, stem: str = "") -> Path:
    """One GGUF model, or the repository's small files and the weights whose names start with `stem`."""
    import huggingface_hub
    from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError
    from huggingface_hub.utils.tqdm import disable_progress_bars

    if not options.progress:
        disable_progress_bars()

    def fetch(weights: str) -> Path:
        patterns = [*_SMALL_FILES, weights]
        folder = huggingface_hub.snapshot_download(
            repository, revision=options.revision, allow_patterns=patterns, ignore_patterns=_SECOND_COPIES
        )
        return Path(folder)

    try:
        if file:
            download = partial(huggingface_hub.hf_hub_download, repository, revision=options.revision)
            shards = [download(name) for name in _shard_names(file)]
            return Path(shards[0])
        folder = fetch(f"{stem}*.safetensors")
        if any(folder.glob("*.safetensors")):
            return folder
        return fetch(f"{stem or 'pytorch_model'}*.bin")
    except GatedRepoError as error:
        raise LoadError(
            f"{repository} is gated. Accept its licence at https://huggingface.co/{repository}, "
            "and log in with `hf auth login` or HF_TOKEN"
        ) from error
    except RepositoryNotFoundError as error:
        raise LoadError(
            f"{repository} is not a folder here, and Hugging Face shows no such model. "
            "Check the name or, if it is private, log in with `hf auth login` or HF_TOKEN"
        ) from error
    except Exception as error:
        at = f" at revision {options.revision}" if options.revision else ""
        raise LoadError(
            f"{repository} is not a folder here, and cannot be fetched from Hugging Face{at}: {first_line(error)}"
        ) from error


def default_model(options: LoadOptions) -> ModelInfo:
    """DEFAULT_MODEL as EXL2, or a smaller plain model if the options do not fit a quantised copy."""
    if options.flag_for_plain_weights() or options.revision:
        logger.warning("No model was named, so this uses %s.", PLAIN_DEFAULT_MODEL)
        return find_model(PLAIN_DEFAULT_MODEL, options)
    logger.warning("No model was named, so this uses %s, as %d-bit EXL2.", DEFAULT_MODEL, _BITS)
    return inspect_model(quantised_copy(DEFAULT_MODEL, _BITS, options.progress), DEFAULT_MODEL)


def quantised_copy(hub_id: str, bits: int, progress: bool) -> Path:
    """A hub model's EXL2 folder. It is made once, and kept in Hugging Face's cache."""
    from filelock import FileLock
    from huggingface_hub import cached_assets_path

    cache = cached_assets_path("exl-antislop", hub_id, "exl2")
    folder = cache / f"{bits}bpw"
    with FileLock(cache / f"{bits}bpw.lock"):
        if not (folder / "config.json").is_file():
            from ..runtime.loader import Weights
            from ..runtime.quantize.writing import new_folder, write_exl2

            shutil.rmtree(folder, ignore_errors=True)  # left by a run that was killed
            source = find_model(hub_id, LoadOptions(progress=progress))
            logger.info("Quantising %s into %s. This is done once.", hub_id, folder)
            with new_folder(folder) as partial:
                write_exl2(Weights.open(source.path, source.config), partial, bits, progress)
    return folder

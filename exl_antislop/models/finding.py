"""Finds the model that a user named, on this disk or on Hugging Face."""

import os
import re
from pathlib import Path

from ..errors import LoadError, first_line
from .inspection import ModelInfo, inspect_model
from .options import LoadOptions

_HUB_ID = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(?:/(?P<file>.+\.gguf))?")
_SMALL_FILES = ["*.json", "*.jinja", "*.txt", "*.model"]


def find_model(model: str | os.PathLike[str], options: LoadOptions) -> ModelInfo:
    """Inspect a folder, a GGUF file or a hub id, which is downloaded first if need be."""
    given = os.fspath(model)
    path = Path(os.path.expanduser(given))
    hub_id = _HUB_ID.fullmatch(given)
    if given and path.exists():
        if options.revision:
            raise LoadError(f"--revision is for hub ids, and {given} is on this disk")
        name = Path(os.path.abspath(path)).name
    elif hub_id:
        path = _download(hub_id["repository"], hub_id["file"], options)
        name = given
    else:
        raise LoadError(f"the model {given!r} does not exist; give a folder, a GGUF file or a hub id like owner/name")
    if not path.is_file() and not (path / "config.json").is_file():
        path = _only_gguf_file(path, given)
    return inspect_model(path, name)


def _only_gguf_file(folder: Path, given: str) -> Path:
    files = list(folder.glob("*.gguf"))
    if len(files) != 1:
        raise LoadError(
            f"{given} has no config.json. For GGUF, name one file, as in {given.rstrip('/')}/FILE.gguf. "
            "An EXL2 repository keeps each bitrate on a branch: name one with --revision"
        )
    return files[0]


def _download(repository: str, file: str | None, options: LoadOptions) -> Path:
    import huggingface_hub
    from huggingface_hub.utils.tqdm import disable_progress_bars

    if not options.progress:
        disable_progress_bars()

    def fetch(weights: str) -> Path:
        patterns = [*_SMALL_FILES, weights]
        return Path(huggingface_hub.snapshot_download(repository, revision=options.revision, allow_patterns=patterns))

    try:
        if file:
            return Path(huggingface_hub.hf_hub_download(repository, file, revision=options.revision))
        folder = fetch("*.safetensors")
        if any(folder.glob("*.safetensors")):
            return folder
        return fetch("pytorch_model*.bin")
    except Exception as error:
        at = f" at revision {options.revision}" if options.revision else ""
        raise LoadError(
            f"{repository} is not a folder here, and cannot be fetched from Hugging Face{at}: {first_line(error)}"
        ) from error

"""The files of an EXL2 folder, and plain rounding into one, a layer at a time."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock, Timeout
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import save_file

from ...errors import InvalidFile, LoadError, first_line
from ...progress import progress_bar
from ..checkpoint import FLOAT_TYPES
from ..loader import Weights
from ..spec import Attention, DecoderSpec, Dense, GatedDelta, Linear, parts
from .rounding import GROUP, Tensors, round_to_exl2
from .torch_ops import as_tensor, plain_weight

NOTES = "notes"  # a folder, within an unfinished one, for what a later run needs to go on
_FORMAT_VERSION = "0.3.2"  # of ExLlamaV2
_SHARD_BYTES = 2**29  # a shard is held in memory until it is written
_COPIED = ("*.json", "*.jinja", "*.model", "merges.txt", "LICENSE*")
_PARTIAL, _LOCK, _JOB = ".partial", ".lock", "job.json"


@contextmanager
def new_folder(target: Path, job: Mapping[str, object] | None = None) -> Iterator[Path]:
    """Yield a folder, whose files move to `target` if all goes well.

    Otherwise nothing is left, unless there are NOTES in it. A later run with the same `job` then finds it as it was.
    The work is done inside `target`, which may be a mount point. config.json comes last, so a half-filled folder is
    no model.
    """
    target = target.resolve()
    partial, existed = target / _PARTIAL, target.exists()
    try:
        check_is_empty(target)
        target.mkdir(parents=True, exist_ok=True)
        with FileLock(target / _LOCK, timeout=0):
            try:
                check_is_empty(target)
                _start_or_resume(partial, job or {})
                yield partial
                shutil.rmtree(partial / NOTES)
                for file in sorted(partial.glob("[!.]*"), key=lambda file: file.name == "config.json"):
                    file.rename(target / file.name)
            finally:
                if not _has_notes(partial):
                    shutil.rmtree(partial, ignore_errors=True)
                with suppress(OSError):
                    (target / _LOCK).unlink()
                    if not existed:
                        target.rmdir()
    except Timeout:
        raise InvalidFile(f"another run is writing {target}") from None
    except (OSError, SafetensorError) as error:
        cause = getattr(error, "strerror", None) or first_line(error)
        raise InvalidFile(f"{target} cannot be written: {cause}") from None


def check_is_empty(target: Path) -> None:
    """Refuse a folder that holds anything but an unfinished run."""
    ours = (_PARTIAL, _LOCK, "lost+found")
    if target.exists() and (not target.is_dir() or any(file.name not in ours for file in target.iterdir())):
        raise InvalidFile(f"{target} exists already; name a new or empty folder")


def _has_notes(partial: Path) -> bool:
    return any(file.name != _JOB and file.is_file() for file in (partial / NOTES).glob("[!.]*"))


def _start_or_resume(partial: Path, job: Mapping[str, object]) -> None:
    record = partial / NOTES / _JOB
    if not _has_notes(partial):
        shutil.rmtree(partial, ignore_errors=True)  # left by a run that was killed
        record.parent.mkdir(parents=True)
        record.write_text(json.dumps(job), "utf-8")
    earlier = json.loads(record.read_bytes())
    if changed := [name for name in {**earlier, **job} if earlier.get(name) != job.get(name)]:
        raise InvalidFile(
            f"{partial.parent} holds an unfinished run, which differs in {' and '.join(changed)}. "
            f"Repeat that run's command to finish it, or delete {partial}"
        )


def write_exl2(weights: Weights, folder: Path, bits: int, progress: bool) -> None:
    """Fill the empty `folder` from plain weights, with no calibration. Each weight has `bits`, and scales are extra."""
    widths = dict.fromkeys(quantised_linears(weights.spec), bits) | {weights.spec.head: head_bits(bits)}
    tensors, number = unquantised(weights), 0
    with progress_bar("Quantising", progress) as report:
        for done, (linear, width) in enumerate(widths.items()):
            report(done, len(widths))
            if sum(tensor.nbytes for tensor in tensors.values()) >= _SHARD_BYTES:
                save(tensors, shard(folder, number))
                tensors, number = {}, number + 1
            tensors |= named(weights, linear, round_to_exl2(checked_weight(weights, linear), width))
    save(tensors, shard(folder, number))
    describe(weights, folder, bits)


def head_bits(bits: float) -> int:
    """The head's width, given the other layers'. An error here goes straight to the logits."""
    return 6 if bits < 6 else 8


def bits_per_weight(weights: Weights) -> float:
    """What a quantised model's large projections take, with their scales. The head and the embedding are apart."""
    linears = tuple(quantised_linears(weights.spec))
    stored = sum(tensor.nbytes for tensor in weights.tensors(linears) if not tensor.name.endswith(".bias"))
    return 8 * stored / sum(linear.inputs * linear.outputs for linear in linears)


def quantised_linears(spec: DecoderSpec) -> list[Linear]:
    """The large projections of the layers. Routers and other small ones are sensitive, and stay as they are."""
    linears: list[Linear] = []
    for layer in spec.layers:
        linears += parts(layer.mixer, Linear) if isinstance(layer.mixer, Attention) else _of_recurrence(layer.mixer)
        linears += parts(tuple(parts(layer, Dense)), Linear)
    for linear in (*linears, spec.head):
        if linear.inputs % GROUP:
            raise LoadError(f"{linear.name} has {linear.inputs} inputs, and EXL2 needs a multiple of {GROUP}")
    return linears


def _of_recurrence(mixer: GatedDelta) -> tuple[Linear, ...]:
    return mixer.qkv_proj, mixer.gate_proj, mixer.out_proj


def unquantised(weights: Weights) -> Tensors:
    """The rest, in float16. EXL2 has a packed head even where the model ties it to the embedding."""
    spec, checkpoint = weights.spec, weights.checkpoint
    replaced = weights.tensors((*quantised_linears(spec), spec.head, spec.embedding))
    embedding = checkpoint.stored_name(f"{spec.embedding.name}.weight")
    return {embedding: _halves(embedding, weights.embedding(spec.embedding).weight)} | {
        name: _halves(name, tensor.view()) if tensor.dtype in FLOAT_TYPES else tensor.view().copy()
        for name, tensor in checkpoint.items()
        if tensor not in replaced
    }


def checked_weight(weights: Weights, linear: Linear) -> torch.Tensor:
    """A projection's (outputs, inputs) weights, if EXL2 can hold them."""
    weight = plain_weight(weights, linear)
    _check_range(linear.name, weight)
    return weight


def named(weights: Weights, linear: Linear, packed: Mapping[str, torch.Tensor]) -> Tensors:
    """A projection's tensors and its bias, by their names in the files. EXL2 stores fused layers apart."""
    name, bias = weights.checkpoint.stored_name(linear.name), weights.projection(linear).bias
    tensors = {f"{name}.{part}": tensor.numpy() for part, tensor in packed.items()}
    if linear.bias or bias is not None:
        tensors[f"{name}.bias"] = _halves(name, np.zeros(linear.outputs) if bias is None else bias)
    return tensors


def _halves(name: str, numbers: NDArray[Any]) -> NDArray[np.float16]:
    tensor = as_tensor(numbers)
    _check_range(name, tensor)
    return tensor.to(torch.float16, copy=True).numpy()


def _check_range(name: str, numbers: torch.Tensor) -> None:
    if numbers.numel() and not torch.stack((numbers.amin(), numbers.amax())).half().isfinite().all():
        raise LoadError(f"{name} holds values that float16, and so EXL2, cannot")


def shard(folder: Path, number: int) -> Path:
    """The name that ExLlamaV2's converter would give it, counting from 0."""
    return folder / f"output-{number + 1:05}.safetensors"


def save(tensors: Tensors, file: Path) -> None:
    """The file appears only when it is whole."""
    draft = file.with_name(f".{file.name}")
    save_file(tensors, draft, {"format": "pt"})
    draft.replace(file)


def describe(weights: Weights, folder: Path, bits: float) -> None:
    """Add the tokenizer and config.json to the shards."""
    source = weights.checkpoint.folder
    for pattern in _COPIED:
        for file in source.glob(pattern):
            if file.is_file() and not file.name.endswith(".index.json"):
                shutil.copyfile(file, folder / file.name)

    config = json.loads((source / "config.json").read_bytes())
    config["quantization_config"] = {
        "quant_method": "exl2",
        "version": _FORMAT_VERSION,
        "bits": bits,
        "head_bits": head_bits(bits),
    }
    rope = dict(config.get("rope_parameters") or {})
    if "rope_theta" in rope:  # transformers 5 writes these in a place where ExLlamaV2 does not look
        config["rope_theta"] = rope.pop("rope_theta")
        if rope.get("rope_type", "default") != "default":
            rope.pop("type", None)
            config["rope_scaling"] = rope
    (folder / "config.json").write_text(json.dumps(config, indent=2), "utf-8")
    for file in folder.glob("*.safetensors"):  # safetensors makes a file that only its owner can read
        shutil.copymode(folder / "config.json", file)

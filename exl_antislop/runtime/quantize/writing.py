"""Writes a plain model's folder again as an EXL2 one, a layer at a time."""

import json
import shutil
from collections.abc import Iterator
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
from ..checkpoint import FLOAT_TYPES, as_float32
from ..loader import Weights
from ..spec import Attention, Dense, GatedDelta, Linear, parts
from .rounding import GROUP, round_to_exl2

_HEAD_BITS = {4: 6, 5: 6, 6: 8, 8: 8}  # for each width of the other layers; an error here goes straight to the logits
_FORMAT_VERSION = "0.3.2"  # of ExLlamaV2
_SHARD_BYTES = 2**29  # a shard is held in memory until it is written
_COPIED = ("*.json", "*.jinja", "*.model", "merges.txt", "LICENSE*")
_PARTIAL, _LOCK = ".partial", ".lock"

Tensors = dict[str, NDArray[Any]]


@contextmanager
def new_folder(target: Path) -> Iterator[Path]:
    """Yield an empty folder, whose files move to `target` if all goes well. Otherwise nothing is left.

    The work is done inside `target`, which may be a mount point. config.json comes last, so a half-filled folder is
    no model.
    """
    target = target.resolve()
    partial, existed = target / _PARTIAL, target.exists()
    try:
        _check_is_empty(target)
        target.mkdir(parents=True, exist_ok=True)
        with FileLock(target / _LOCK, timeout=0):
            try:
                _check_is_empty(target)
                shutil.rmtree(partial, ignore_errors=True)  # left by a run that was killed
                partial.mkdir()
                yield partial
                for file in sorted(partial.iterdir(), key=lambda file: file.name == "config.json"):
                    file.rename(target / file.name)
            finally:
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


def _check_is_empty(target: Path) -> None:
    ours = (_PARTIAL, _LOCK, "lost+found")
    if target.exists() and (not target.is_dir() or any(file.name not in ours for file in target.iterdir())):
        raise InvalidFile(f"{target} exists already; name a new or empty folder")


def write_exl2(weights: Weights, folder: Path, bits: int, progress: bool) -> None:
    """Fill the empty `folder` from plain weights."""
    source, head_bits = weights.checkpoint.folder, _HEAD_BITS[bits]
    shards = _write_shards(_converted(weights, bits, head_bits, progress), folder)
    for pattern in _COPIED:
        for file in source.glob(pattern):
            if file.is_file() and not file.name.endswith(".index.json"):
                shutil.copyfile(file, folder / file.name)

    config = json.loads((source / "config.json").read_bytes())
    config["quantization_config"] = {
        "quant_method": "exl2",
        "version": _FORMAT_VERSION,
        "bits": bits,
        "head_bits": head_bits,
    }
    rope = dict(config.get("rope_parameters") or {})
    if "rope_theta" in rope:  # transformers 5 writes these in a place where ExLlamaV2 does not look
        config["rope_theta"] = rope.pop("rope_theta")
        if rope.get("rope_type", "default") != "default":
            rope.pop("type", None)
            config["rope_scaling"] = rope
    (folder / "config.json").write_text(json.dumps(config, indent=2), "utf-8")
    for shard in shards:  # safetensors makes a file that only its owner can read
        shutil.copymode(folder / "config.json", shard)


def _write_shards(layers: Iterator[Tensors], folder: Path) -> list[Path]:
    files: list[Path] = []
    shard: Tensors = {}

    def flush() -> None:
        files.append(folder / f"output-{len(files) + 1:05}.safetensors")
        save_file(shard, files[-1], {"format": "pt"})
        shard.clear()

    for layer in layers:
        if sum(tensor.nbytes for tensor in shard.values()) >= _SHARD_BYTES:
            flush()
        shard |= layer
    flush()
    return files


def _quantised(weights: Weights) -> Iterator[Linear]:
    """The large projections. Routers and other small ones are sensitive, and stay as they are."""
    for layer in weights.spec.layers:
        yield from parts(layer.mixer, Linear) if isinstance(layer.mixer, Attention) else _of_recurrence(layer.mixer)
        for dense in parts(layer, Dense):
            yield from parts(dense, Linear)


def _of_recurrence(mixer: GatedDelta) -> tuple[Linear, ...]:
    return mixer.qkv_proj, mixer.gate_proj, mixer.out_proj


def _converted(weights: Weights, bits: int, head_bits: int, progress: bool) -> Iterator[Tensors]:
    """EXL2 has a packed head even where the model ties it to the embedding, and stores fused layers apart."""
    spec, checkpoint = weights.spec, weights.checkpoint
    widths = dict.fromkeys(_quantised(weights), bits) | {spec.head: head_bits}
    replaced = weights.tensors((*widths, spec.embedding))
    embedding = checkpoint.stored_name(f"{spec.embedding.name}.weight")
    yield {embedding: _halves(embedding, weights.embedding(spec.embedding).weight)}
    for name, tensor in checkpoint.items():
        if tensor not in replaced:
            yield {name: _halves(name, tensor.view()) if tensor.dtype in FLOAT_TYPES else tensor.view().copy()}
    with progress_bar("Quantising", progress) as report:
        for done, (linear, width) in enumerate(widths.items()):
            report(done, len(widths))
            yield _packed(weights, linear, width)


def _packed(weights: Weights, linear: Linear, bits: int) -> Tensors:
    name, projection = weights.checkpoint.stored_name(linear.name), weights.projection(linear)
    if linear.inputs % GROUP:
        raise LoadError(f"{name} has {linear.inputs} inputs, and EXL2 needs a multiple of {GROUP}")
    numbers = torch.from_numpy(projection.matrix.decode().T)
    _halves(name, torch.stack(numbers.aminmax()).numpy())
    tensors = {part: tensor.numpy() for part, tensor in round_to_exl2(numbers, bits).items()}
    if linear.bias or projection.bias is not None:
        tensors["bias"] = _halves(name, np.zeros(linear.outputs) if projection.bias is None else projection.bias)
    return {f"{name}.{part}": tensor for part, tensor in tensors.items()}


def _halves(name: str, numbers: NDArray[Any]) -> NDArray[np.float16]:
    halves = torch.from_numpy(as_float32(numbers)).half()
    if halves.numel() and not torch.stack(halves.aminmax()).isfinite().all():
        raise LoadError(f"{name} holds values that float16, and so EXL2, cannot")
    return halves.numpy()

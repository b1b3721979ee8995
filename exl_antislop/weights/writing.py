"""Writes a plain model's folder again as an EXL2 one, a layer at a time."""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
import transformers
from safetensors import SafetensorError
from safetensors.torch import save_file

from ..errors import InvalidFile, LoadError, first_line
from ..progress import progress_bar
from .names import FUSED_LAYERS, StoredNames
from .reading import read_tensor
from .rounding import GROUP, round_to_exl2
from .shards import Shards

# Models of other kinds have other layers, or are not known to ExLlamaV2.
MODEL_TYPES = ("llama", "mistral", "mixtral", "qwen2", "qwen3", "gemma2", "gemma3", "gemma3_text", "phi3")
_HEAD_BITS = {4: 6, 5: 6, 6: 8, 8: 8}  # for each width of the other layers; an error here goes straight to the logits
_FORMAT_VERSION = "0.3.2"  # of ExLlamaV2
_SHARD_BYTES = 2**29  # a shard is held in memory until it is written
_PROJECTION = re.compile(r".*\.layers\.\d+\..*(_proj|\.w[123])\.weight")
_COPIED = ("*.json", "*.jinja", "*.model", "merges.txt", "LICENSE*")

Tensors = dict[str, torch.Tensor]


@contextmanager
def new_folder(target: Path) -> Iterator[Path]:
    """Yield an empty folder, which becomes `target` if all goes well, and is removed if not."""
    target = target.resolve()
    partial = target.with_name(f".{target.name}.partial")
    try:
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise InvalidFile(f"{target} exists already; name a new or empty folder")
        shutil.rmtree(partial, ignore_errors=True)  # left by a run that was killed
        partial.mkdir(parents=True)
        yield partial
        if target.exists():
            target.rmdir()
        partial.rename(target)
    except (OSError, SafetensorError) as error:
        cause = getattr(error, "strerror", None) or first_line(error)
        raise InvalidFile(f"{target} cannot be written: {cause}") from None
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def write_exl2(source: Path, folder: Path, bits: int, progress: bool) -> None:
    """Fill the empty `folder` from `source`, which has plain safetensors weights of one of MODEL_TYPES."""
    head_bits = _HEAD_BITS[bits]
    _write_shards(_Converter(source, bits, head_bits).tensors(progress), folder)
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


def _write_shards(layers: Iterator[Tensors], folder: Path) -> None:
    shard: Tensors = {}
    number = 1
    for layer in layers:
        if sum(tensor.nbytes for tensor in shard.values()) >= _SHARD_BYTES:
            save_file(shard, folder / f"output-{number:05}.safetensors", {"format": "pt"})
            shard, number = {}, number + 1
        shard |= layer
    save_file(shard, folder / f"output-{number:05}.safetensors", {"format": "pt"})


class _Converter:
    def __init__(self, source: Path, bits: int, head_bits: int) -> None:
        self._shards, self._bits, self._head_bits = Shards(source), bits, head_bits
        self._names = StoredNames(self._shards)
        self._config = transformers.AutoConfig.from_pretrained(source).get_text_config()

    def tensors(self, progress: bool) -> Iterator[Tensors]:
        """What to store in the place of each of the source's tensors."""
        head = f"{self._names.head}.weight"
        names = [name for name in self._shards if name != head]
        with progress_bar("Quantising", progress) as report:
            for done, name in enumerate(names):
                report(done, len(names) + 1)
                yield self._convert(name)
            # EXL2 has a packed head even where the model ties it to the embedding.
            source = head if head in self._shards else self._names.stored("model.embed_tokens.weight")
            yield self._packed(self._names.head, self._read(source), self._head_bits)

    def _convert(self, name: str) -> Tensors:
        tensor = self._read(name)
        if not (self._names.belongs_to_text_model(name) and _PROJECTION.fullmatch(name)):
            return {name: tensor.to(torch.float16, copy=True)}
        parent, _, layer = name.removesuffix(".weight").rpartition(".")
        stored: Tensors = {}
        for part, weights in zip(FUSED_LAYERS.get(layer, [layer]), self._split(layer, tensor), strict=True):
            stored |= self._packed(f"{parent}.{part}", weights, self._bits)
        return stored

    def _split(self, layer: str, weights: torch.Tensor) -> tuple[torch.Tensor, ...]:
        if layer == "qkv_proj":
            queries, shared = self._config.num_attention_heads, self._config.num_key_value_heads
            head_size = len(weights) // (queries + 2 * shared)
            return tuple(weights.split([queries * head_size, shared * head_size, shared * head_size]))
        if layer == "gate_up_proj":
            return weights.chunk(2)
        return (weights,)

    def _packed(self, layer: str, weights: torch.Tensor, bits: int) -> Tensors:
        if weights.shape[1] % GROUP:
            raise LoadError(f"{layer} has {weights.shape[1]} inputs, and EXL2 needs a multiple of {GROUP}")
        return {f"{layer}.{part}": tensor for part, tensor in round_to_exl2(weights, bits).items()}

    def _read(self, name: str) -> torch.Tensor:
        tensor = read_tensor(self._shards, name)
        if not torch.stack(tensor.aminmax()).half().isfinite().all():
            raise LoadError(f"{name} in {self._shards.folder} holds values that float16, and so EXL2, cannot")
        return tensor

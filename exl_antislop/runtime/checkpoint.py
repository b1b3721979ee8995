"""Which tensors a folder's safetensors files hold, and their numbers. It needs no torch."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from ..errors import LoadError, first_line

Floats = NDArray[np.float32]
# numpy has no bfloat16, so such a tensor is read as its bits. No other tensor of a model is unsigned.
BFLOAT16 = np.dtype(np.uint16)
FLOAT_TYPES = ("F16", "BF16", "F32")
_NUMPY_TYPES = {"F16": "<f2", "BF16": "<u2", "F32": "<f4", "F64": "<f8", "I16": "<i2", "I32": "<i4", "I64": "<i8"}
# Tables that older folders hold, and that a model now computes; and scales for a kind of cache that we do not have.
_COMPUTED = (".inv_freq", ".cos_cached", ".sin_cached", ".causal_mask", ".attn.bias", ".attention.bias", ".masked_bias")
_NEVER_READ = (*_COMPUTED, ".k_scale", ".v_scale", ".kv_scale")
_TEXT_MODEL_PREFIXES = ("model.language_model.", "language_model.model.", "model.")


@dataclass(frozen=True)
class StoredTensor:
    """A tensor in a file. `dtype` is safetensors' name for its type, such as F16."""

    name: str
    file: Path
    dtype: str
    shape: tuple[int, ...]
    offset: int
    nbytes: int

    def view(self) -> NDArray[Any]:
        """A read-only view of the file. Copy what must last, since the file may be overwritten."""
        if self.dtype not in _NUMPY_TYPES or not self.nbytes:
            raise LoadError(f"{self.name} in {self.file} holds {math.prod(self.shape)} numbers of {self.dtype}")
        return np.asarray(np.memmap(str(self.file), _NUMPY_TYPES[self.dtype], "r", self.offset, self.shape))

    def float_view(self) -> NDArray[Any]:
        """The same, for a tensor that must hold floats."""
        if self.dtype not in FLOAT_TYPES:
            raise LoadError(f"{self.name} in {self.file} holds {self.dtype}, and not {' or '.join(FLOAT_TYPES)}")
        return self.view()


def as_float32(numbers: NDArray[Any]) -> Floats:
    """A copy of any float tensor's numbers."""
    if numbers.dtype == BFLOAT16:
        widened: Floats = np.left_shift(numbers, 16, dtype=np.uint32).view(np.float32)
        return widened
    return numbers.astype(np.float32)


def is_never_read(name: str) -> bool:
    """Whether a model is the same without this tensor."""
    return name.endswith(_NEVER_READ)


class Checkpoint(Mapping[str, StoredTensor]):
    """Every tensor of a model, by its name in the files.

    It goes by the files' own headers. An EXL2 folder often keeps its source's index, which names files that are gone.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._tensors: dict[str, StoredTensor] = {}
        for file in sorted(folder.glob("*.safetensors")):
            for tensor in tensors_in(file):
                first = self._tensors.setdefault(tensor.name, tensor)
                if first is not tensor:
                    raise LoadError(
                        f"the tensor {tensor.name} is in both {first.file} and {file}. Move away the one that is stale"
                    )
        starts = (prefix for prefix in _TEXT_MODEL_PREFIXES if any(name.startswith(prefix) for name in self))
        self._body = next(starts, "" if "embed_tokens.weight" in self else "model.")
        self._head = "language_model.lm_head" if self._body == "language_model.model." else "lm_head"

    def __getitem__(self, name: str) -> StoredTensor:
        return self._tensors[name]

    def __contains__(self, name: object) -> bool:
        return name in self._tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def require(self, name: str) -> StoredTensor:
        """The tensor of this name, or a LoadError."""
        if name not in self:
            raise LoadError(f"{self.folder} lacks the tensor {name}. Is one of its .safetensors files missing?")
        return self[name]

    def floats(self, name: str, shape: tuple[int, ...]) -> Floats:
        """A copy of a tensor that must have this shape, and only finite numbers."""
        numbers = as_float32(self.require(name).float_view())
        if not np.isfinite(numbers).all():
            raise LoadError(f"{name} in {self.folder} holds a NaN or an infinity")
        if numbers.shape[1:] == shape and (numbers == numbers[0]).all():
            numbers = numbers[0]  # ExLlamaV2's converter repeats a head's norm for each head
        self.check_size(name, numbers.shape or (1,), shape or (1,))
        return numbers.reshape(shape)

    def check_size(self, name: str, found: tuple[int, ...], expected: tuple[int | None, ...]) -> None:
        """Raise a LoadError unless the two are the same."""
        if found != expected:
            raise LoadError(f"{name} in {self.folder} has the size {found}, and config.json asks for {expected}")

    def stored_name(self, name: str) -> str:
        """The files' name for what a text-only model calls `name`. One with a vision tower has a longer prefix."""
        if name.startswith("lm_head"):
            return self._head + name.removeprefix("lm_head")
        return self._body + name.removeprefix("model.") if name.startswith("model.") else name

    def is_text_weight(self, name: str) -> bool:
        """Whether a stored tensor is outside any vision tower."""
        return self._body == "model." or name.startswith((self._body, f"{self._head}."))


def tensors_in(file: Path) -> list[StoredTensor]:
    """Those of one safetensors file."""
    try:
        with (
            safe_open(file, "numpy"),
            file.open("rb") as opened,
        ):  # the library checks the header, and hides its offsets
            header = json.loads(opened.read(int.from_bytes(opened.read(8), "little")))
            start = opened.tell()
    except (SafetensorError, OSError) as error:
        raise LoadError(f"{file} is cut off or damaged; download or copy it again ({first_line(error)})") from None
    header.pop("__metadata__", None)
    tensors = []
    for name, entry in header.items():
        first, end = entry["data_offsets"]
        tensors.append(StoredTensor(name, file, entry["dtype"], tuple(entry["shape"]), start + first, end - first))
    return tensors

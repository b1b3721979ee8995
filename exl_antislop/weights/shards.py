"""Which tensors a folder's safetensors files hold. It needs no torch."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError, safe_open

from ..errors import LoadError, first_line


@dataclass(frozen=True)
class StoredTensor:
    """A tensor in a file. `dtype` is safetensors' name for its type, such as F16."""

    name: str
    file: Path
    dtype: str
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        """Its size in the file."""
        bits = re.search(r"\d+", self.dtype)  # BOOL has none
        return math.prod(self.shape) * (int(bits[0]) if bits else 8) // 8


class Shards(Mapping[str, StoredTensor]):
    """Every tensor of a model, by name.

    It goes by the files' own headers. An EXL2 folder often keeps its source's index, which names files that are gone.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._tensors: dict[str, StoredTensor] = {}
        for file in sorted(folder.glob("*.safetensors")):
            for tensor in _tensors_in(file):
                self._tensors[tensor.name] = tensor

    def __getitem__(self, name: str) -> StoredTensor:
        return self._tensors[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def require(self, name: str) -> StoredTensor:
        """The tensor of this name, or a LoadError."""
        if name not in self:
            raise LoadError(f"{self.folder} lacks the tensor {name}. Is one of its .safetensors files missing?")
        return self[name]


def _tensors_in(file: Path) -> list[StoredTensor]:
    try:
        with safe_open(file, "numpy") as opened:
            slices = {name: opened.get_slice(name) for name in opened.keys()}  # noqa: SIM118
            return [StoredTensor(name, file, s.get_dtype(), tuple(s.get_shape())) for name, s in slices.items()]
    except (SafetensorError, OSError) as error:
        raise LoadError(f"{file} is cut off or damaged; download or copy it again ({first_line(error)})") from None

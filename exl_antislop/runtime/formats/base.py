"""What every format of weights provides."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from ...errors import LoadError
from ..checkpoint import FLOAT_TYPES, Checkpoint, as_float32


class Matrix(ABC):
    """One projection's weights, as their file holds them. Sizes include any padding."""

    @property
    @abstractmethod
    def inputs(self) -> int: ...

    @property
    @abstractmethod
    def outputs(self) -> int: ...

    @abstractmethod
    def decode(self) -> NDArray[np.floating]:
        """The (inputs, outputs) weights. It is slow and plain: the kernels are checked against it."""

    def columns(self, first: int, count: int) -> "Matrix":
        """Some of its outputs, as when a fused projection is taken apart."""
        raise LoadError("a fused layer in this format cannot be split")


class LayerTensors:
    """The tensors of one projection, such as `model.layers.0.mlp.up_proj`, by the last part of their names."""

    def __init__(self, checkpoint: Checkpoint, layer: str, settings: Mapping[str, object]) -> None:
        self._checkpoint, self._layer = checkpoint, layer
        self.settings = settings  # the config's `quantization_config`

    def has(self, part: str) -> bool:
        """Whether the folder has this one."""
        return f"{self._layer}.{part}" in self._checkpoint

    def read(self, part: str, types: tuple[str, ...], *shape: int | None) -> NDArray[Any]:
        """A tensor of one of safetensors' `types` and of this shape, in which None stands for any size."""
        tensor = self._checkpoint.require(f"{self._layer}.{part}")
        sizes = zip(shape, tensor.shape, strict=False)
        fits = len(tensor.shape) == len(shape) and all(wanted in (None, size) for wanted, size in sizes)
        self.check(fits and tensor.nbytes, f"{part} has the shape {tensor.shape}")
        self.check(tensor.dtype in types, f"{part} holds {tensor.dtype}, and not {' or '.join(types)}")
        return tensor.view()

    def read_scales(self, part: str, *shape: int | None) -> NDArray[np.float16]:
        """Finite float16 numbers."""
        with np.errstate(over="ignore"):
            scales = as_float32(self.read(part, FLOAT_TYPES, *shape)).astype(np.float16)
        self.check(np.isfinite(scales).all(), f"{part} holds a NaN or an infinity")
        return scales

    def check(self, holds: object, otherwise: str) -> None:
        """Raise a LoadError unless it `holds`."""
        if not holds:
            folder = self._checkpoint.folder
            raise LoadError(f"the tensors of {self._layer} in {folder} do not fit together: {otherwise}")


class PackedFormat(ABC):
    """Reads a projection's tensors, and checks that they fit together, since the kernels check nothing."""

    parts: ClassVar[tuple[str, ...]]
    """The last parts of its tensors' names. No two formats share one."""

    input_multiple: ClassVar[int] = 1
    output_multiple: ClassVar[int] = 1

    @abstractmethod
    def read(self, tensors: LayerTensors) -> Matrix: ...

    def padded(self, outputs: int, inputs: int) -> tuple[int, int]:
        """The sizes at which it stores a projection of these."""
        return outputs + -outputs % self.output_multiple, inputs + -inputs % self.input_multiple

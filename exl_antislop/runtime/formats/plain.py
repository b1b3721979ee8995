"""Weights that are not quantised."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from ..checkpoint import FLOAT_TYPES, Floats, as_float32
from .base import LayerTensors, Matrix, PackedFormat


@dataclass(frozen=True, eq=False)
class PlainMatrix(Matrix):
    """(outputs, inputs) numbers of float16, float32 or BFLOAT16."""

    weight: NDArray[Any]

    @property
    def inputs(self) -> int:
        return int(self.weight.shape[1])

    @property
    def outputs(self) -> int:
        return len(self.weight)

    def decode(self) -> Floats:
        return as_float32(self.weight).T

    def columns(self, first: int, count: int) -> "PlainMatrix":
        return PlainMatrix(self.weight[first : first + count])


class Plain(PackedFormat):
    """As transformers saves a linear layer."""

    parts = ("weight",)

    def read(self, tensors: LayerTensors) -> PlainMatrix:
        return PlainMatrix(tensors.read("weight", FLOAT_TYPES, None, None))

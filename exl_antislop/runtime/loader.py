"""Reads the tensors that a spec names. A model with a tensor missing, left over or of the wrong size is refused."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import LoadError
from .checkpoint import Checkpoint, Floats, StoredTensor, is_never_read
from .families import read_spec
from .formats import PLAIN, check_matrix_size, format_of, read_matrix
from .formats.base import LayerTensors, Matrix
from .formats.plain import PlainMatrix
from .lora import LowRank
from .spec import DecoderSpec, Embedding, Fused, Linear, Norm, Parameter, parts

# A tensor whose name starts so is part of the decoder. Others belong to a vision tower, or a head for drafting.
_OF_THE_DECODER = ("model.layers.", "model.norm.", "model.embed_tokens", "model.per_layer_", "lm_head.")


@dataclass(frozen=True)
class Projection:
    """What computes a `Linear`. The matrix may be padded beyond its sizes, and may be a view of its file."""

    matrix: Matrix
    bias: Floats | None = None
    adapter: LowRank | None = None


class Weights:
    """A folder's tensors, by the parts of its spec. Making one checks the files' headers, and reads no weights."""

    def __init__(
        self,
        spec: DecoderSpec,
        checkpoint: Checkpoint,
        settings: Mapping[str, Any] | None = None,
        adapter: Mapping[str, LowRank] | None = None,
    ) -> None:
        """`settings` is the config's `quantization_config`."""
        self.spec, self.checkpoint = spec, checkpoint
        self._settings, self._adapter = settings or {}, adapter or {}
        self.on_read: Callable[[Linear], None] = lambda _: None  # for a progress bar
        self._check_nothing_is_left_out()

    @classmethod
    def open(cls, folder: Path, config: Mapping[str, Any]) -> "Weights":
        """A folder's weights, given its config.json."""
        return cls(read_spec(config), Checkpoint(folder), config.get("quantization_config"))

    @property
    def head_is_embedding(self) -> bool:
        """Whether the two are one tensor."""
        return self._source(self.spec.head) == self._embedding_source(self.spec.embedding)

    def tensors(self, part: object) -> set[StoredTensor]:
        """Those that hold any part of the spec, such as a layer."""
        found = {
            self.checkpoint.require(self.checkpoint.stored_name(parameter.name)) for parameter in parts(part, Parameter)
        }
        found |= {
            self.checkpoint.require(f"{self._embedding_source(table)}.weight") for table in parts(part, Embedding)
        }
        for linear in parts(part, Linear):
            source = self._source(linear)
            if source in self.checkpoint:
                found.add(self.checkpoint[source])
                continue
            stored = format_of(self.checkpoint, source) or PLAIN
            required = [stored.parts[0], *(["bias"] if linear.bias else [])]
            found |= {self.checkpoint.require(f"{source}.{name}") for name in required}
            found |= {
                self.checkpoint[name]
                for end in (*stored.parts, "bias")
                if (name := f"{source}.{end}") in self.checkpoint
            }
        return found

    def parameter(self, parameter: Parameter) -> Floats:
        """Its numbers, which are finite."""
        return self.checkpoint.floats(self.checkpoint.stored_name(parameter.name), parameter.shape)

    def norm(self, norm: Norm) -> Floats:
        """What the normalised numbers are multiplied by."""
        if norm.weight is None:
            return np.full(norm.width, norm.scale, np.float32)
        return (self.parameter(norm.weight) + np.float32(norm.offset)) * np.float32(norm.scale)

    def embedding(self, table: Embedding) -> PlainMatrix:
        """With an output for each token, and without its scale."""
        source = self._embedding_source(table)
        matrix = PLAIN.read(LayerTensors(self.checkpoint, source, {}))
        self.checkpoint.check_size(source, matrix.weight.shape, (table.tokens, table.width))
        return matrix

    def projection(self, linear: Linear) -> Projection:
        """Its weights, its bias and its adapter."""
        self.on_read(linear)
        source, fused = self._source(linear), linear.fused
        if fused is None or source != self.checkpoint.stored_name(fused.name):
            fused = Fused(linear.name, 0, linear.outputs)
        matrix = self._matrix(source, linear.inputs, fused)
        bias = self._bias(f"{source}.bias", matrix, linear, fused)
        if fused.outputs != linear.outputs:
            matrix = matrix.columns(fused.first_output, linear.outputs)
        return Projection(matrix, bias, self._adapter_of(linear))

    def _bias(self, name: str, matrix: Matrix, linear: Linear, fused: Fused) -> Floats | None:
        """Quantisers often write a bias of zeros where the model has none, and may pad it as they do the matrix."""
        if name not in self.checkpoint:
            return None
        is_padded = self.checkpoint[name].shape == (matrix.outputs,)
        whole = self.checkpoint.floats(name, (matrix.outputs if is_padded else fused.outputs,))
        if not whole.any():
            return None
        if not linear.bias and isinstance(matrix, PlainMatrix):
            raise self._left_over(name)
        return whole[fused.first_output :][: linear.outputs]

    def _matrix(self, source: str, inputs: int, fused: Fused) -> Matrix:
        if fused.expert is not None:
            stack = self.checkpoint[source]
            self.checkpoint.check_size(source, stack.shape, (fused.stack, fused.outputs, inputs))
            return PlainMatrix(stack.float_view()[fused.expert])
        matrix = read_matrix(self.checkpoint, source, self._settings)
        check_matrix_size(self.checkpoint, source, self._settings, matrix, (fused.outputs, inputs))
        return matrix

    def _adapter_of(self, linear: Linear) -> LowRank | None:
        if own := self._adapter.get(linear.name):
            own.check_fits(linear.name, linear.outputs, linear.inputs)
            return own
        fused = linear.fused
        if fused is None or fused.expert is not None or fused.name not in self._adapter:
            return None
        whole = self._adapter[fused.name]
        whole.check_fits(fused.name, fused.outputs, linear.inputs)
        return LowRank(whole.down, whole.up[fused.first_output :][: linear.outputs])

    def _source(self, linear: Linear) -> str:
        """The folder's name for the layer that holds it, or for the tensor if experts are stacked in one."""
        own = self.checkpoint.stored_name(linear.name)
        if format_of(self.checkpoint, own):
            return own
        if linear is self.spec.head and self.spec.tied_head:
            return self.checkpoint.stored_name(self.spec.embedding.name)
        if linear.fused:
            fused = self.checkpoint.stored_name(linear.fused.name)
            if format_of(self.checkpoint, fused) if linear.fused.expert is None else fused in self.checkpoint:
                return fused
        return own

    def _embedding_source(self, table: Embedding) -> str:
        """Of two tied tensors, some folders keep only the head."""
        own = self.checkpoint.stored_name(table.name)
        head = self.checkpoint.stored_name(self.spec.head.name)
        may_be_head = table is self.spec.embedding and self.spec.tied_head and f"{head}.weight" in self.checkpoint
        return head if may_be_head and f"{own}.weight" not in self.checkpoint else own

    def _left_over(self, name: str) -> LoadError:
        folder = self.checkpoint.folder
        return LoadError(
            f"{folder} has the tensor {name}, for which the model that its config.json describes has no place"
        )

    def _check_nothing_is_left_out(self) -> None:
        ours, unused = (
            tuple(map(self.checkpoint.stored_name, names)) for names in (_OF_THE_DECODER, self.spec.unused_tensors)
        )
        read = {tensor.name for tensor in self.tensors(self.spec)}
        for name in sorted(self.checkpoint.keys() - read):
            if name.startswith(ours) and not name.startswith(unused) and not is_never_read(name):
                raise self._left_over(name)
        places: set[str] = set()
        for linear in parts(self.spec, Linear):
            places.add(linear.name)
            if linear.fused and linear.fused.expert is None:
                places.add(linear.fused.name)
        if strangers := self._adapter.keys() - places:
            raise LoadError(f"the adapter is for another model: this one has no layer {min(strangers)}")

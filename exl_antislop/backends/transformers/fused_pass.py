"""A whole pass of a dense decoder as one plan of CPU kernels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...weights.cpu import attention, pointwise
from ...weights.cpu.kernels import Step
from ...weights.cpu.memory import Floats, aligned_zeros
from ...weights.cpu.packed_matrix import PackedMatrix
from ...weights.cpu.plans import Plan, Stage
from ...weights.layers import PackedLinear
from .fused_model import Block, FusedModel, Layer


class _Columns(NamedTuple):
    """Some columns of a matrix of results, whose rows are `stride` apart."""

    start: Floats
    stride: int


class FusedPass:
    """A pass over `rows` tokens, `scored` of which get logits. It can be run again and again.

    Fill `hidden`, `positions`, `tables` and `scored_rows`, run `plan`, and read `logits`.
    """

    def __init__(self, model: FusedModel, rows: int, scored: int) -> None:
        self._model, self._rows = model, rows
        self._processor = model.layers[0].mlp.last.processor
        self._width = model.embedding.shape[1]
        self._buffers: dict[tuple[str, int], Floats] = {}
        self._stages: list[Stage] = []
        self._all_rows = np.arange(rows, dtype=np.int64)

        self.hidden = self._buffer("hidden", self._width).reshape(rows, self._width)
        self.positions = np.zeros(rows, np.int64)
        self.tables = np.zeros(rows, np.int64)
        self.scored_rows = np.zeros(scored, np.int64)
        for index, layer in enumerate(model.layers):
            self._add_attention(index, layer)
            self._add_mlp(layer.mlp)
        self.logits = self._add_head(scored)
        self.plan = Plan(self._processor, self._stages)

    def _add_attention(self, index: int, layer: Layer) -> None:
        heads, rows = self._model.heads, self._rows
        sizes = (heads.queries * heads.size, heads.kv * heads.size, heads.kv * heads.size)
        queries, keys, values = self._open(layer.attention, sizes)
        self._then(
            attention.rotate_and_store.step(
                self._processor,
                chunks=heads.kv,
                queries=queries.start,
                keys=keys.start,
                values=values.start,
                query_stride=queries.stride,
                kv_stride=keys.stride,
                norms=layer.head_norms,
                rotations=layer.rotations,
                positions=self.positions,
                tables=self.tables,
                rows=rows,
                layer=index,
                heads=heads,
            )
        )
        attended = self._buffer("attended", sizes[0])
        self._then(
            attention.attend.step(
                self._processor,
                chunks=heads.queries * -(-rows // attention.ROWS_IN_CHUNK),
                queries=queries.start,
                query_stride=queries.stride,
                outputs=attended,
                positions=self.positions,
                tables=self.tables,
                rows=rows,
                layer=index,
                window=layer.window,
                heads=heads,
            )
        )
        self._close(layer.attention, attended)

    def _add_mlp(self, block: Block) -> None:
        width = block.last.inputs
        gates, ups = self._open(block, (width, width))
        gated = self._buffer("gated", width)
        chunks = self._rows * -(-width // pointwise.GATED_AT_ONCE)
        arguments = (gates.start, ups.start, gated, gates.stride)
        self._then(
            pointwise.gate.step(self._processor, chunks, *arguments, width=width, activation=self._model.activation)
        )
        self._close(block, gated)

    def _add_head(self, scored: int) -> Floats:
        head = self._model.head
        width = head.matrix.width if isinstance(head, PackedLinear) else head.out_features
        logits = aligned_zeros(scored * width, np.float32)
        if scored:
            normed = self._buffer("normed", self._width)
            self._add_norm(self.hidden, self.scored_rows, self._model.final_norm, normed)
            if isinstance(head, PackedLinear):
                self._add_products([head.matrix], normed, scored, [logits])
            else:
                self._then(head.step(normed, scored, logits))
        return logits.reshape(scored, width)

    def _open(self, block: Block, sizes: Sequence[int]) -> list[_Columns]:
        """Add a block's norm and first products, and return their results, which have these sizes."""
        normed = self._buffer("normed", self._width)
        self._add_norm(self.hidden, self._all_rows, block.norm, normed)
        results = [self._buffer(f"result {index}", matrix.width) for index, matrix in enumerate(block.first)]
        self._add_products(block.first, normed, self._rows, results)
        if len(results) == 1:
            return [_Columns(results[0][sum(sizes[:index]) :], sum(sizes)) for index in range(len(sizes))]
        return [_Columns(result, size) for result, size in zip(results, sizes, strict=True)]

    def _close(self, block: Block, inputs: Floats) -> None:
        """Add a block's last product, whose result is added to the hidden state."""
        if block.norm_after is None:
            self._add_products([block.last], inputs, self._rows, [self.hidden], accumulate=True)
        else:
            result = self._buffer("result 0", self._width)
            self._add_products([block.last], inputs, self._rows, [result])
            self._add_norm(result, self._all_rows, block.norm_after, self.hidden, accumulate=True)

    def _add_norm(
        self, inputs: Floats, rows: NDArray[np.int64], weights: Floats, outputs: Floats, accumulate: bool = False
    ) -> None:
        constants = {"width": self._width, "epsilon": self._model.norm_epsilon, "accumulates": accumulate}
        self._then(pointwise.rms_norm.step(self._processor, len(rows), inputs, rows, weights, outputs, **constants))

    def _add_products(
        self,
        matrices: Sequence[PackedMatrix],
        inputs: Floats,
        rows: int,
        outputs: Sequence[Floats],
        accumulate: bool = False,
    ) -> None:
        """Different matrices' steps share a stage, so that the threads meet less often."""
        rounding: list[Step] = []
        sequences: list[list[Step]] = []
        for index, (matrix, output) in enumerate(zip(matrices, outputs, strict=True)):
            scratch = self._scratch(index, matrix.scratch_size(rows))
            rounding += matrix.rounding(inputs, rows, scratch)
            sequences.append(matrix.multiplying(scratch, rows, output, accumulate))
        self._then(*rounding)
        for turn in range(max(map(len, sequences))):
            self._then(*(steps[turn] for steps in sequences if turn < len(steps)))

    def _then(self, *steps: Step) -> None:
        self._stages.append(steps)

    def _buffer(self, name: str, width: int) -> Floats:
        """Room for a result of every row. Layers take turns with it."""
        if (name, width) not in self._buffers:
            self._buffers[name, width] = aligned_zeros(self._rows * width, np.float32)
        return self._buffers[name, width]

    def _scratch(self, index: int, size: int) -> NDArray[np.int32]:
        # Sizes differ a little between layers. Rounded up to a power of two, they share a few buffers.
        width = 2 ** (size // self._rows).bit_length()
        return self._buffer(f"scratch {index}", width).view(np.int32)

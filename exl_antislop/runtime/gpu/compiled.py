"""Products by the Triton kernels. Importing this imports Triton."""

from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import torch

from . import kernels
from .blocks import BlockMatrix
from .plain import PlainProducts


class Tile(NamedTuple):
    """What one program of a kernel takes at a time, and with how many warps."""

    blocks: int
    columns: int
    warps: int


PRODUCT_TILE = Tile(blocks=32, columns=32, warps=8)
DECODING_TILE = Tile(blocks=4, columns=128, warps=4)
_COMPILER_OPTIONS = {"num_stages": 1, "enable_fp_fusion": True}  # no staging in shared memory; multiply and add as one
ROWS_AT_ONCE = 4
FEW_ROWS = 16  # for more, it is quicker to decode the weights and use the card's matrix units


class TritonProducts(PlainProducts):
    """A few rows are multiplied by the weights as they are packed. For more, only the decoding is a kernel of ours."""

    name = "Triton"
    _DECODED_AT_ONCE = 2**25

    def multiply(self, matrix: BlockMatrix, inputs: torch.Tensor) -> torch.Tensor:
        rows = len(inputs)
        if rows > FEW_ROWS:
            return super().multiply(matrix, inputs)
        gathered = inputs.index_select(1, matrix.input_of_place.view(-1))
        results = inputs.new_empty((rows, matrix.outputs))
        tile, rows_at_once = PRODUCT_TILE, 1 if rows == 1 else ROWS_AT_ONCE
        grid = (-(-rows // rows_at_once), -(-matrix.outputs // tile.columns))
        with _current(results.device):
            kernels.multiply[grid](
                gathered,
                results,
                matrix.words,
                matrix.nibbles,
                matrix.scales,
                matrix.table,
                rows,
                matrix.blocks,
                matrix.outputs,
                ZERO_POINT_SHIFT=matrix.zero_point_shift,
                ROWS=rows_at_once,
                BLOCKS=tile.blocks,
                COLUMNS=tile.columns,
                num_warps=tile.warps,
                **_COMPILER_OPTIONS,
            )
        return results

    def decode(self, matrix: BlockMatrix, columns: range) -> torch.Tensor:
        weights = matrix.words.new_empty((matrix.inputs, len(columns)), dtype=torch.float16)
        tile = DECODING_TILE
        grid = (-(-len(columns) // tile.columns), -(-matrix.blocks // tile.blocks))
        with _current(weights.device):
            kernels.decode[grid](
                weights,
                matrix.words,
                matrix.nibbles,
                matrix.scales,
                matrix.table,
                matrix.input_of_place,
                matrix.blocks,
                matrix.outputs,
                columns.start,
                len(columns),
                ZERO_POINT_SHIFT=matrix.zero_point_shift,
                BLOCKS=tile.blocks,
                COLUMNS=tile.columns,
                num_warps=tile.warps,
                **_COMPILER_OPTIONS,
            )
        return weights


def _current(device: torch.device) -> AbstractContextManager[object]:
    """Triton launches on the current card, whichever holds the tensors. Its interpreter runs on the CPU."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()

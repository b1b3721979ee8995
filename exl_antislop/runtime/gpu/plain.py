"""Products in plain torch, which run on any device. They decode the weights anew for each call, so they are slow."""

import torch

from .blocks import BLOCK, BlockMatrix


class PlainProducts:
    """Decodes a few columns at a time, so that a product takes little memory beside the packed weights."""

    name = "plain torch"
    _DECODED_AT_ONCE = 2**21  # weights; each takes some 40 bytes on the way

    def multiply(self, matrix: BlockMatrix, inputs: torch.Tensor) -> torch.Tensor:
        """The (rows, outputs) product of (rows, inputs) activations. Both are float32."""
        halves = inputs.half()
        results = inputs.new_empty((len(inputs), matrix.outputs))
        step = max(1, self._DECODED_AT_ONCE // matrix.inputs // 32) * 32
        for first in range(0, matrix.outputs, step):
            columns = range(first, min(first + step, matrix.outputs))
            results[:, first : columns.stop] = halves @ self.decode(matrix, columns)
        return results

    def decode(self, matrix: BlockMatrix, columns: range) -> torch.Tensor:
        """The (inputs, columns) float16 weights, with the same bits as `GroupedMatrix.decode` gives."""
        device = matrix.words.device
        first_bits, bits, groups, sizes = matrix.table.long()[..., None]
        places = torch.arange(BLOCK, device=device)
        is_input = places < sizes
        first_bits = torch.where(is_input, first_bits + places * bits, 0)

        part = slice(columns.start, columns.stop)
        words = matrix.words[:, part].long() & 0xFFFFFFFF
        pairs = words | words.roll(-1, 0) << 32
        levels = pairs[first_bits // 32] >> (first_bits % 32)[..., None] & (1 << bits[..., None]) - 1

        nibbles = matrix.nibbles[groups // 8, part] >> groups[..., None] % 8 * 4 & 15
        if matrix.zero_point_shift is None:
            zero_points = 1 << bits[..., None] - 1
            scales = ((nibbles + 1) ** 2).half() * matrix.scales[groups, None]
        else:
            zero_points = nibbles + matrix.zero_point_shift
            scales = matrix.scales[groups, part]

        # Places that hold no input all go to a spare row at the end.
        weights = torch.empty((matrix.inputs + 1, len(columns)), dtype=torch.float16, device=device)
        weights[torch.where(is_input, matrix.input_of_place, matrix.inputs)] = (levels - zero_points).half() * scales
        return weights[:-1]

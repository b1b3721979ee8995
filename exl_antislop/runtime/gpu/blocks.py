"""A quantised matrix on a device, cut into blocks of inputs that share a width and a scale."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from ..formats.grouped import GroupedMatrix, SquaredCodes, place_in_group

BLOCK = 32  # inputs


@dataclass(frozen=True)
class BlockMatrix:
    """`words`, `nibbles` and `scales` are as in a GroupedMatrix. A block's weights are a run of bits in each column.

    The last block of a group may have fewer than BLOCK inputs. Its other places name input 0, and must be left out.
    """

    inputs: int
    zero_point_shift: int | None  # None for EXL2, whose nibbles are scales and not zero points
    words: torch.Tensor
    nibbles: torch.Tensor  # packed down the columns, eight groups a word, so that they load as the words do
    scales: torch.Tensor
    table: torch.Tensor  # four rows, which give each block's first bit, width, group and number of inputs
    input_of_place: torch.Tensor  # (blocks, BLOCK)

    @property
    def outputs(self) -> int:
        """How many outputs it stores, padding included."""
        return self.words.shape[1]

    @property
    def blocks(self) -> int:
        """How many blocks the inputs are cut into."""
        return self.table.shape[1]


def send_matrix(stored: GroupedMatrix, device: torch.device) -> BlockMatrix:
    """Copy a matrix to a device."""
    order = np.lexsort((stored.first_bit_of_input, stored.group_of_input))
    groups, first_bits = stored.group_of_input[order], stored.first_bit_of_input[order]
    words = torch.tensor(stored.words, device=device)
    if (np.diff(first_bits) < 0).any():  # GPTQ in activation order scatters a group's inputs over the column
        words = _reorder_nibbles(words, order)
        first_bits = 4 * np.arange(stored.inputs)

    places = place_in_group(groups) % BLOCK
    starts = np.flatnonzero(places == 0)
    sizes = np.diff(starts, append=stored.inputs)
    table = np.stack((first_bits[starts], stored.bits_of_group[groups[starts]], groups[starts], sizes))
    input_of_place = np.zeros((len(starts), BLOCK), np.int32)
    input_of_place[np.cumsum(places == 0) - 1, places] = order
    scaling = stored.scaling
    nibbles, scales = (
        (scaling.codes, scaling.steps) if isinstance(scaling, SquaredCodes) else (scaling.zeros, scaling.scales)
    )
    return BlockMatrix(
        inputs=stored.inputs,
        zero_point_shift=None if isinstance(scaling, SquaredCodes) else 0,
        words=words,
        nibbles=_pack_down_columns(torch.tensor(nibbles, device=device)),
        scales=torch.tensor(scales, device=device),
        table=torch.tensor(table, dtype=torch.int32, device=device),
        input_of_place=torch.tensor(input_of_place, device=device),
    )


def _pack_down_columns(nibbles: torch.Tensor) -> torch.Tensor:
    """From eight columns a word to eight groups a word."""
    groups, words = nibbles.shape
    packed = nibbles.new_zeros((-(-groups // 8), words, 8))
    shifts = torch.arange(0, 32, 4, dtype=torch.int32, device=nibbles.device)
    for place in range(8):
        codes = nibbles[place::8, :, None] >> shifts & 15
        packed[: len(codes)] |= codes << 4 * place
    return packed.flatten(1)


def _reorder_nibbles(words: torch.Tensor, order: NDArray[np.intp]) -> torch.Tensor:
    """Words whose nth 4-bit value down each column is the `order[n]`th of these."""
    sources = torch.tensor(order, dtype=torch.int32, device=words.device).reshape(-1, 8)
    reordered = torch.zeros_like(words)
    for place, source in enumerate(sources.unbind(1)):
        reordered |= (words[source // 8] >> 4 * (source[:, None] % 8) & 15) << 4 * place
    return reordered

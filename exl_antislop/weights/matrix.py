"""A quantised matrix as its file holds it, in terms that fit both EXL2 and GPTQ, and the plain way to decode it."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Format = Literal["exl2", "gptq", "gptq_v2"]
Words = NDArray[np.int32]
Indexes = NDArray[np.int64]
Halves = NDArray[np.float16]

# What to add to a stored GPTQ zero point.
ZERO_POINT_SHIFT = {"gptq": 1, "gptq_v2": 0}


@dataclass(frozen=True)
class StoredMatrix:
    """Each column is one output's weights, as a little-endian stream of bits. Inputs share scales in groups.

    | | `nibbles` (groups × outputs, eight to a word) | `scales` |
    | EXL2 | a code c, for the scale (c + 1)² × the group's step | each group's step |
    | GPTQ | the zero point | groups × outputs |
    """

    format: Format
    words: Words
    first_bit_of_input: Indexes
    group_of_input: Indexes
    bits_of_group: Indexes
    nibbles: Words
    scales: Halves

    @property
    def inputs(self) -> int:
        """How many inputs it takes."""
        return len(self.group_of_input)

    @property
    def outputs(self) -> int:
        """How many outputs it stores, padding included."""
        return int(self.words.shape[1])

    def decode(self) -> Halves:
        """The (inputs, outputs) weights, with the same bits as ExLlamaV2's kernels give."""
        bits = self.bits_of_group[self.group_of_input][:, None]
        word, shift = np.divmod(self.first_bit_of_input, 32)
        unsigned = self.words.view(np.uint32)
        following = np.minimum(word + 1, len(unsigned) - 1)
        pairs = unsigned[word].astype(np.int64) | unsigned[following].astype(np.int64) << 32
        levels = pairs >> shift[:, None] & (2**bits - 1)

        nibbles = (self.nibbles[..., None] >> np.arange(0, 32, 4) & 15).reshape(len(self.nibbles), -1)
        if self.format == "exl2":
            zero_points = 2 ** (bits - 1)
            scales = ((nibbles + 1) ** 2).astype(np.float16) * self.scales[:, None]
        else:
            zero_points = nibbles[self.group_of_input] + ZERO_POINT_SHIFT[self.format]
            scales = self.scales
        weights: Halves = (levels - zero_points).astype(np.float16) * scales[self.group_of_input]
        return weights

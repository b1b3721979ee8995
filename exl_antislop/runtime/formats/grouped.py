"""EXL2 and GPTQ: small integers, with a scale for each column and group of inputs."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ...errors import LoadError
from .base import LayerTensors, Matrix, PackedFormat

Words = NDArray[np.int32]
Indexes = NDArray[np.int64]
Halves = NDArray[np.float16]

EXL2_WIDTHS = (8, 6, 5, 4, 3, 2)
_INDEX_TYPES = ("I16", "I32", "I64")


def unpack_nibbles(words: Words) -> Words:
    """Rows of 4-bit numbers, from rows of words that hold eight each, lowest first."""
    return (words[..., None] >> np.arange(0, 32, 4, dtype=np.int32) & 15).reshape(len(words), -1)


@dataclass(frozen=True, eq=False)
class SquaredCodes:
    """A 4-bit code c for each group and column, for the scale (c + 1)² × the group's step. Zero is the midpoint."""

    codes: Words  # eight columns a word
    steps: Halves

    def decode(self) -> tuple[Halves, Words | None]:
        """The (groups, outputs) scales, and the zero points, if they are not the midpoint."""
        return ((unpack_nibbles(self.codes) + 1) ** 2).astype(np.float16) * self.steps[:, None], None

    def columns(self, first: int, end: int) -> "SquaredCodes":
        """Those of some outputs, which start and end on whole words."""
        return replace(self, codes=self.codes[:, first // 8 : end // 8])


@dataclass(frozen=True, eq=False)
class ScalesAndZeros:
    """A scale and a 4-bit zero point for each group and column."""

    scales: Halves
    zeros: Words  # eight columns a word

    def decode(self) -> tuple[Halves, Words | None]:
        """The (groups, outputs) scales and zero points."""
        return self.scales, unpack_nibbles(self.zeros)

    def columns(self, first: int, end: int) -> "ScalesAndZeros":
        """Those of some outputs, which start and end on whole words."""
        return ScalesAndZeros(self.scales[:, first:end], self.zeros[:, first // 8 : end // 8])


@dataclass(frozen=True, eq=False)
class GroupedMatrix(Matrix):
    """Each column of `words` is one output's weights, as a little-endian stream of bits."""

    words: Words
    first_bit_of_input: Indexes
    group_of_input: Indexes
    bits_of_group: Indexes
    scaling: SquaredCodes | ScalesAndZeros

    @property
    def inputs(self) -> int:
        return len(self.group_of_input)

    @property
    def outputs(self) -> int:
        return int(self.words.shape[1])

    def decode(self) -> Halves:
        """With the same bits as ExLlamaV2's kernels give."""
        bits = self.bits_of_group[self.group_of_input][:, None]
        word, shift = np.divmod(self.first_bit_of_input, 32)
        unsigned = self.words.view(np.uint32)
        following = np.minimum(word + 1, len(unsigned) - 1)
        pairs = unsigned[word].astype(np.int64) | unsigned[following].astype(np.int64) << 32
        levels = pairs >> shift[:, None] & (2**bits - 1)
        scales, zeros = self.scaling.decode()
        zero_points = 2 ** (bits - 1) if zeros is None else zeros[self.group_of_input]
        weights: Halves = (levels - zero_points).astype(np.float16) * scales[self.group_of_input]
        return weights

    def columns(self, first: int, count: int) -> "GroupedMatrix":
        if first % 8 or count % 8:
            raise LoadError("a quantised fused layer can be split only at multiples of 8 outputs")
        end = first + count
        return replace(self, words=self.words[:, first:end], scaling=self.scaling.columns(first, end))


class Exl2(PackedFormat):
    """Groups of 2 to 8 bits, over shuffled inputs."""

    parts = ("q_weight", "q_groups", "q_scale", "q_scale_max", "q_invperm", "q_perm")
    output_multiple = 32

    def read(self, tensors: LayerTensors) -> GroupedMatrix:
        words = tensors.read("q_weight", ("I32",), None, None)
        height, outputs = words.shape
        tensors.check(outputs % 32 == 0, f"q_weight has {outputs} columns")
        # The division is in float16, as ExLlamaV2 does it. It loses bits, and the converter has allowed for that.
        steps = tensors.read_scales("q_scale_max", None) / np.float16(256)
        codes = tensors.read("q_scale", ("I32",), len(steps), outputs // 8)
        groups = tensors.read("q_groups", _INDEX_TYPES, 2 * len(steps)).astype(np.int64) & 0xFFFF
        bits, first_words = groups[0::2], groups[1::2]
        word_counts = np.diff(first_words, append=height)
        tensors.check(set(bits.tolist()) <= set(EXL2_WIDTHS), f"q_groups names a width other than {EXL2_WIDTHS}")
        tensors.check(first_words[0] == 0 and (word_counts > 0).all(), "q_groups names rows that q_weight lacks")

        group_of_row = np.repeat(np.arange(len(bits)), word_counts * 32 // bits)
        first_bit_of_row = 32 * first_words[group_of_row] + place_in_group(group_of_row) * bits[group_of_row]
        rows = np.arange(len(group_of_row))
        row_of_input = tensors.read("q_invperm", _INDEX_TYPES, len(rows)).astype(np.int64)
        tensors.check(np.array_equal(np.sort(row_of_input), rows), "q_invperm is no permutation")
        scaling = SquaredCodes(codes, steps)
        return GroupedMatrix(words, first_bit_of_row[row_of_input], group_of_row[row_of_input], bits, scaling)


class Gptq(PackedFormat):
    """4-bit GPTQ, in either checkpoint format."""

    parts = ("qweight", "qzeros", "scales", "g_idx")

    def read(self, tensors: LayerTensors) -> GroupedMatrix:
        words = tensors.read("qweight", ("I32",), None, None)
        inputs, outputs = 8 * words.shape[0], words.shape[1]
        scales = tensors.read_scales("scales", None, outputs)
        tensors.check(outputs % 8 == 0, f"qweight has {outputs} columns")
        zeros = tensors.read("qzeros", ("I32",), len(scales), outputs // 8)
        if "gptq_v2" not in (tensors.settings.get("checkpoint_format"), tensors.settings.get("format")):
            zeros = zeros + 0x11111111  # the writer took this from the whole word, so a 0 borrowed from its neighbour

        group_of_input = np.zeros(inputs, np.int64)
        if tensors.has("g_idx"):
            group_of_input = tensors.read("g_idx", _INDEX_TYPES, inputs).astype(np.int64)
        if not group_of_input.any():  # some writers leave g_idx out or fill it with zeros, and then groups are runs
            group_size = tensors.settings.get("group_size")
            if not isinstance(group_size, int) or group_size <= 0:  # such writers had powers of two, or one group
                group_size = 2 ** (-(-inputs // len(scales)) - 1).bit_length()
            tensors.check(-(-inputs // group_size) == len(scales), f"scales has no row for each {group_size} inputs")
            group_of_input = np.arange(inputs) // group_size
        is_known = group_of_input.min() >= 0 and group_of_input.max() < len(scales)
        tensors.check(is_known, "g_idx names a group that scales lacks")
        scaling = ScalesAndZeros(scales, zeros)
        return GroupedMatrix(words, 4 * np.arange(inputs), group_of_input, np.full(len(scales), 4), scaling)


def place_in_group(sorted_groups: Indexes) -> Indexes:
    """For each item, how many of its group come before it."""
    sizes = np.bincount(sorted_groups)
    places: Indexes = np.arange(len(sorted_groups)) - (np.cumsum(sizes) - sizes)[sorted_groups]
    return places

"""Reads one layer's EXL2 or GPTQ tensors, and checks that they fit together, since the kernels check nothing."""

import numpy as np
import torch
from safetensors import safe_open

from ..errors import LoadError
from .matrix import Format, Indexes, StoredMatrix
from .shards import Shards

EXL2_WIDTHS = (8, 6, 5, 4, 3, 2)
_EXL2_PARTS = ("q_weight", "q_groups", "q_scale", "q_scale_max", "q_invperm", "q_perm")
_GPTQ_PARTS = ("qweight", "qzeros", "scales", "g_idx")
PACKED_PARTS = (*_EXL2_PARTS, *_GPTQ_PARTS)


def read_tensor(shards: Shards, name: str) -> torch.Tensor:
    """A view of the file. Only the parts that are read take memory, and only while the tensor lives."""
    with safe_open(shards.require(name).file, "pt") as file:
        tensor: torch.Tensor = file.get_tensor(name)
    return tensor


def is_packed(shards: Shards, layer: str) -> bool:
    """Whether the folder has any quantised tensor for this layer."""
    return any(f"{layer}.{part}" in shards for part in PACKED_PARTS)


def read_matrix(shards: Shards, layer: str, gptq_format: Format = "gptq", group_size: int = 0) -> StoredMatrix:
    """The quantised weights of a linear layer, such as `model.layers.0.mlp.up_proj`.

    `gptq_format` and `group_size` are what a GPTQ folder's config says, if it does.
    """
    reader = _LayerReader(shards, layer)
    if any(reader.has(part) for part in _EXL2_PARTS):
        return _read_exl2(reader)
    return _read_gptq(reader, gptq_format, group_size)


class _LayerReader:
    def __init__(self, shards: Shards, layer: str) -> None:
        self._shards, self._layer = shards, layer

    def has(self, part: str) -> bool:
        return f"{self._layer}.{part}" in self._shards

    def read(self, part: str, dtype: torch.dtype, *shape: int | None) -> torch.Tensor:
        """A tensor of this shape, in which None stands for any size."""
        tensor = read_tensor(self._shards, f"{self._layer}.{part}")
        fits = tensor.ndim == len(shape) and all(
            want in (None, size) for want, size in zip(shape, tensor.shape, strict=False)
        )
        self.check(fits and tensor.numel() > 0, f"{part} has the shape {tuple(tensor.shape)}")
        self.check(tensor.is_floating_point() == dtype.is_floating_point, f"{part} holds {tensor.dtype}")
        return tensor.to(dtype)

    def check(self, holds: object, otherwise: str) -> None:
        if not holds:
            raise LoadError(f"the tensors of {self._layer} in {self._shards.folder} do not fit together: {otherwise}")


def _read_exl2(reader: _LayerReader) -> StoredMatrix:
    words = reader.read("q_weight", torch.int32, None, None).numpy()
    height, outputs = words.shape
    reader.check(outputs % 32 == 0, f"q_weight has {outputs} columns")
    # The division is in float16, as ExLlamaV2 does it. It loses bits, and the converter has allowed for that.
    steps = (reader.read("q_scale_max", torch.float16, None) * (1 / 256)).numpy()
    codes = reader.read("q_scale", torch.int32, len(steps), outputs // 8).numpy()
    groups = reader.read("q_groups", torch.int64, 2 * len(steps)).numpy() & 0xFFFF
    bits, first_words = groups[0::2], groups[1::2]
    word_counts = np.diff(first_words, append=height)
    reader.check(np.isin(bits, EXL2_WIDTHS).all(), f"q_groups names a width other than {EXL2_WIDTHS}")
    reader.check(first_words[0] == 0 and (word_counts > 0).all(), "q_groups names rows that q_weight lacks")

    group_of_row = np.repeat(np.arange(len(bits)), word_counts * 32 // bits)
    first_bit_of_row = 32 * first_words[group_of_row] + place_in_group(group_of_row) * bits[group_of_row]
    rows = np.arange(len(group_of_row))
    row_of_input = reader.read("q_invperm", torch.int64, len(rows)).numpy()
    reader.check(np.array_equal(np.sort(row_of_input), rows), "q_invperm is no permutation")
    return StoredMatrix("exl2", words, first_bit_of_row[row_of_input], group_of_row[row_of_input], bits, codes, steps)


def _read_gptq(reader: _LayerReader, format: Format, group_size: int) -> StoredMatrix:
    words = reader.read("qweight", torch.int32, None, None).numpy()
    inputs, outputs = 8 * words.shape[0], words.shape[1]
    scales = reader.read("scales", torch.float16, None, outputs).numpy()
    reader.check(outputs % 8 == 0, f"qweight has {outputs} columns")
    zeros = reader.read("qzeros", torch.int32, len(scales), outputs // 8).numpy()

    group_of_input = np.zeros(inputs, np.int64)
    if reader.has("g_idx"):
        group_of_input = reader.read("g_idx", torch.int64, inputs).numpy()
    if not group_of_input.any():  # some writers leave g_idx out or fill it with zeros, and then groups are runs
        if group_size <= 0:  # the only sizes that such writers had are powers of two, and the whole layer
            group_size = 2 ** (-(-inputs // len(scales)) - 1).bit_length()
        reader.check(-(-inputs // group_size) == len(scales), f"scales has no row for each {group_size} inputs")
        group_of_input = np.arange(inputs) // group_size
    reader.check(
        group_of_input.min() >= 0 and group_of_input.max() < len(scales), "g_idx names a group that scales lacks"
    )
    return StoredMatrix(format, words, 4 * np.arange(inputs), group_of_input, np.full(len(scales), 4), zeros, scales)


def place_in_group(sorted_groups: Indexes) -> Indexes:
    """For each item, how many of its group come before it."""
    return np.arange(len(sorted_groups)) - np.searchsorted(sorted_groups, sorted_groups)

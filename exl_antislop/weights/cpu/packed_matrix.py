"""A quantised matrix in the layout of the CPU kernel, and the steps that multiply by it."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from ..matrix import StoredMatrix, Words
from ..reading import place_in_group
from . import product, tiles
from .kernels import Step
from .memory import Floats, aligned_zeros
from .plans import Plan
from .processors import Processor
from .tiles import BLOCK

_Number = TypeVar("_Number", bound=np.generic)
# A thread reads a long run of weights fastest, but there must be enough runs for the threads to end together.
_MOST_BYTES_IN_CHUNK = 2**20
_LEAST_CHUNKS_FOR_A_THREAD = 4


@dataclass(frozen=True)
class _Section:
    """The rows of one width, group after group, each group padded to whole blocks."""

    bits: int
    input_of_row: Words  # -1 for padding
    group_of_block: Words
    weights: Words

    @property
    def blocks(self) -> int:
        return len(self.group_of_block)


class PackedMatrix:
    """It takes about as much memory as its tensors take in the file. `width` is its outputs, padded to 32."""

    def __init__(self, stored: StoredMatrix, bias: Floats | None, processor: Processor, threads: int) -> None:
        self.processor, self.format = processor, stored.format
        self.inputs, self.width = stored.inputs, -(-stored.outputs // 32) * 32
        self._least_chunks = _LEAST_CHUNKS_FOR_A_THREAD * threads
        words = _padded(stored.words, self.width)
        widths = np.unique(stored.bits_of_group[stored.group_of_input]).tolist()
        self._sections = [self._lay_out(stored, words, bits, threads) for bits in widths]
        self._groups = len(stored.bits_of_group)
        self._nibbles = _by_tile(_padded(stored.nibbles, self.width // 8), processor.tile_columns // 8)
        self._scales: NDArray[np.floating]
        if stored.format == "exl2":
            self._scales = stored.scales.astype(np.float32)
        else:
            self._scales = _by_tile(_padded(stored.scales, self.width), processor.tile_columns)
        self._no_bias = np.zeros(self.width, np.float32)
        self._bias = self._no_bias if bias is None else _padded(bias[None], self.width)

    def scratch_size(self, rows: int) -> int:
        """How many words `rounding` writes."""
        return sum(self._rounded_size(section, rows) for section in self._sections)

    def rounding(self, inputs: Floats, rows: int, scratch: Words) -> list[Step]:
        """The steps that must precede `multiplying`. They may run side by side."""
        steps = []
        for section, rounded in zip(self._sections, self._divide(scratch, rows), strict=True):
            chunks = -(-rows // self.processor.tile_rows) * -(-section.blocks // product.BLOCKS_ROUNDED_AT_ONCE)
            arguments = (inputs, section.input_of_row, rounded, rows, self.inputs, section.blocks, section.bits)
            steps.append(product.round_activations.step(self.processor, chunks, *arguments))
        return steps

    def multiplying(self, scratch: Words, rows: int, outputs: Floats, accumulate: bool = False) -> list[Step]:
        """The steps that write `rows` × `width` results to `outputs`, or add them. They must run one after another."""
        steps: list[Step] = []
        tile_count = self.width // self.processor.tile_columns
        for section, rounded in zip(self._sections, self._divide(scratch, rows), strict=True):
            is_first = not steps
            chunks = max(self._least_chunks, section.weights.nbytes * -(-rows // 2) // _MOST_BYTES_IN_CHUNK)
            tiles_in_chunk = max(1, tile_count // chunks)
            step = product.multiply.step(
                self.processor,
                -(-tile_count // tiles_in_chunk),
                section.weights,
                self._nibbles,
                self._scales,
                section.group_of_block,
                self._bias if is_first else self._no_bias,
                rounded,
                outputs,
                rows,
                self.width,
                section.blocks,
                self._groups,
                tiles_in_chunk,
                int(accumulate or not is_first),
                bits=section.bits,
                format=self.format,
            )
            steps.append(step)
        return steps

    def multiply(self, inputs: Floats, threads: int) -> Floats:
        """The (rows, width) product of contiguous (rows, inputs) activations, as a call of its own."""
        rows = len(inputs)
        scratch = np.empty(self.scratch_size(rows), np.int32)
        outputs = np.empty((rows, self.width), np.float32)
        products = [[step] for step in self.multiplying(scratch, rows, outputs)]
        Plan(self.processor, [self.rounding(inputs, rows, scratch), *products]).run(threads)
        return outputs

    def _rounded_size(self, section: _Section, rows: int) -> int:
        together = self.processor.tile_rows
        return -(-rows // together) * together * section.blocks * product.RECORD

    def _divide(self, scratch: Words, rows: int) -> list[Words]:
        parts = []
        for section in self._sections:
            size = self._rounded_size(section, rows)
            parts.append(scratch[:size])
            scratch = scratch[size:]
        return parts

    def _lay_out(self, stored: StoredMatrix, words: Words, bits: int, threads: int) -> _Section:
        inputs = np.lexsort((stored.first_bit_of_input, stored.group_of_input))
        inputs = inputs[stored.bits_of_group[stored.group_of_input[inputs]] == bits]
        groups = stored.group_of_input[inputs]
        blocks_in_group = -(-np.bincount(groups) // BLOCK)
        group_of_block = np.repeat(np.arange(len(blocks_in_group), dtype=np.int32), blocks_in_group)
        blocks = len(group_of_block)

        rows = BLOCK * np.searchsorted(group_of_block, groups) + place_in_group(groups)
        input_of_row = np.full(blocks * BLOCK, -1, np.int32)
        input_of_row[rows] = inputs
        first_bits = np.zeros(blocks * BLOCK, np.int64)  # padding repeats some weight, which meets a zero activation
        first_bits[rows] = stored.first_bit_of_input[inputs]

        weights = aligned_zeros(blocks * bits * self.width, np.int32)
        arguments = (words, first_bits, weights, blocks, self.width, len(words))
        Plan(self.processor, [[tiles.lay_out.step(self.processor, blocks, *arguments, bits=bits)]]).run(threads)
        return _Section(bits, input_of_row, group_of_block, weights)


def _padded(array: NDArray[_Number], columns: int) -> NDArray[_Number]:
    if array.shape[1] == columns:
        return np.ascontiguousarray(array)
    return np.pad(array, ((0, 0), (0, columns - array.shape[1])))


def _by_tile(array: NDArray[_Number], columns: int) -> NDArray[_Number]:
    """A copy in which each tile's columns, for every group, lie together."""
    return array.reshape(len(array), -1, columns).transpose(1, 0, 2).copy()

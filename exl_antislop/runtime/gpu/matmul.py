"""Products with packed weights. One launch takes several matrices that share an input, of every expert."""

# mypy: allow-untyped-decorators

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from numpy.typing import NDArray
from triton.language import tensor as Tensor

from ..checkpoint import Floats
from ..spec import Activation
from . import pointwise
from .device import Gpu
from .experts import Routing
from .formats import (
    ALIGNMENT,
    BIASES,
    BLOCK,
    BLOCKS,
    CHUNK,
    CHUNKS,
    FIELDS,
    FIRST_STRIP,
    INPUT_OF_PLACE,
    INPUT_SCALES,
    OUTPUT_SCALES,
    OUTPUTS,
    PLACE_OF_INPUT,
    STRIP,
    STRIPS,
    Packed,
    array_of,
    number_in,
    padded,
)
from .pointwise import ACTIVATIONS, HEADROOM, PIECE, activate, is_last_to_arrive, rotate

_MAX_SPLITS, _MIN_ROWS_FOR_DOT = tl.constexpr(8), tl.constexpr(16)
_MIN_CHUNKS_IN_SPLIT = 2
_STRIPS_FOR_EACH_MULTIPROCESSOR = 3  # in a step, so that some load while others compute


class Normed(NamedTuple):
    """An RMS norm of whole rows that is yet to be computed."""

    x: torch.Tensor
    weights: torch.Tensor
    epsilon: float


class Gated(NamedTuple):
    """activation(gate) × x, yet to be computed."""

    x: torch.Tensor
    gate: torch.Tensor
    activation: Activation


class Prepared(NamedTuple):
    """One product's inputs, as (parts, rows, places) float16."""

    x: torch.Tensor


Input = torch.Tensor | Normed | Gated | Prepared


@dataclass(frozen=True)
class Part:
    """A matrix of a product, and its sizes without padding."""

    packed: Packed
    inputs: int
    outputs: int
    bias: Floats | None = None


class Product:
    """`experts` has each expert's parts, which all share a loop. A dense layer is one expert."""

    def __init__(self, gpu: Gpu, experts: Sequence[Sequence[Part]], top_k: int = 1, in_ram: bool = False) -> None:
        self._gpu, first = gpu, experts[0]
        every = [part.packed for parts in experts for part in parts]
        self._loop, self._is_rotated = every[0].loop, every[0].rotation is not None
        if any(packed.loop is not self._loop for packed in every):
            raise NotImplementedError("the experts of one layer are in different formats")
        strips = [padded(part.outputs, STRIP) // STRIP.value for part in first]
        starts = np.cumsum([0, *strips]).tolist()
        self._columns = [(start * STRIP.value, part.outputs) for start, part in zip(starts, first, strict=False)]
        self._width = starts[-1] * STRIP.value
        self._part_of_strip = gpu.send(np.repeat(np.arange(len(first), dtype=np.int32), strips))
        self._places = max(len(packed.input_of_place) for packed in every)
        self._is_streamed = in_ram and len(experts) == 1  # of experts, only the chosen ones cross the bus
        is_padded = any(len(packed.input_of_place) != first[0].inputs for packed in every)
        # Whether the kernel that makes its inputs can put them in their places.
        self.takes_scattered = not (self._is_rotated or self._is_streamed or is_padded)
        wanted = _STRIPS_FOR_EACH_MULTIPROCESSOR * gpu.properties.multi_processor_count / (starts[-1] * top_k)
        self._splits = max(1, min(round(wanted), every[0].chunks // _MIN_CHUNKS_IN_SPLIT, _MAX_SPLITS.value))

        data, table = _join((part, start) for parts in experts for part, start in zip(parts, starts, strict=False))
        self._data, self._table = gpu.pin(data) if in_ram else gpu.send(data), gpu.send(table)

    def empty_input(self, rows: int) -> Prepared:
        """Room for its inputs."""
        return Prepared(self._gpu.empty(len(self._columns), rows, self._places, dtype=torch.float16))

    def scatter_arguments(self, prepared: Prepared) -> tuple[object, ...]:
        """What `scatter` takes first, if this product `takes_scattered`."""
        return prepared.x, self._places, self._data, self._table

    def __call__(
        self, x: Input, is_step: bool, add_to: torch.Tensor | None = None, routing: Routing | None = None
    ) -> list[torch.Tensor]:
        """Each part's results. With `routing`, they have a row for each pair, and `x` for each pair or token."""
        result = self._multiply(x, is_step, routing, add_to)
        return [result[:, first : first + count] for first, count in self._columns]

    def gated(
        self, x: Input, is_step: bool, activation: Activation, following: "Product", routing: Routing | None = None
    ) -> Input:
        """activation(the first part) × the second, for the `following` product."""
        if self._is_rotated or not following.takes_scattered or not is_step:
            gate, up = self(x, is_step, routing=routing)
            return Gated(up, gate, activation)
        prepared = following.empty_input(_rows_of(x, routing))
        self._multiply(x, is_step, routing, None, ACTIVATIONS[activation], following.scatter_arguments(prepared))
        return prepared

    def _multiply(
        self,
        x: Input,
        is_step: bool,
        routing: Routing | None,
        add_to: torch.Tensor | None,
        activation: int = 0,
        scattering: tuple[object, ...] = (),
    ) -> torch.Tensor:
        gpu, tile, rows = self._gpu, self._gpu.tiles[is_step], _rows_of(x, routing)
        data = self._data.to(gpu.device, non_blocking=True) if self._is_streamed else self._data
        prepared = x if isinstance(x, Prepared) else self._prepare(x, data, routing, is_step)
        result = gpu.empty(rows, self._width)
        added = result if add_to is None else add_to
        row_tiles = len(routing.expert_of_tile) if routing else -(-rows // tile.rows)
        column_tiles = self._width // tile.columns
        arrivals = gpu.counts(row_tiles * column_tiles * (is_step or self._is_rotated))
        gpu.launch(
            _multiply,
            (row_tiles, column_tiles, self._splits if is_step else 1),
            *(result, self._width, rows, prepared.x, self._places),
            *(data, self._table, self._part_of_strip, len(self._columns)),
            *((routing.expert_of_tile, routing.pairs_of_tile, 1) if routing else (arrivals, arrivals, 0)),
            *(self._splits, gpu.empty(self._splits, rows, self._width) if is_step else result, arrivals),
            *(added, added.stride(0), int(add_to is not None), activation),
            *(scattering or self.scatter_arguments(prepared)),
            LOOP=self._loop,
            ROTATED=self._is_rotated,
            SPREAD=is_step,
            ROWS=tile.rows,
            COLUMNS=tile.columns,
            num_warps=tile.warps,
            num_stages=tile.stages,
            **({} if gpu.is_amd else {"maxnreg": 255}),  # left to itself, ptxas spills a few to stay at 128
        )
        return result

    def _prepare(
        self, x: torch.Tensor | Normed | Gated, data: torch.Tensor, routing: Routing | None, is_step: bool
    ) -> Prepared:
        gpu, rows, numbers = self._gpu, _rows_of(x, routing), x if isinstance(x, torch.Tensor) else x.x
        prepared, width = self.empty_input(rows), numbers.shape[1]
        factors: tuple[object, ...] = (numbers, 0, 0.0, 0)
        if isinstance(x, Normed):
            factors = (x.weights, 0, float(x.epsilon), 0)
        elif isinstance(x, Gated):
            factors = (x.gate, x.gate.stride(0), 0.0, ACTIVATIONS[x.activation])
        at_once = pointwise.rows_at_once(width)
        gpu.launch(
            pointwise.prepare,
            (-(-rows // at_once), len(self._columns), -(-self._places // PIECE.value) if is_step else 1),
            *(prepared.x, self._places, data, self._table),
            *((routing.experts, routing.experts.shape[1]) if routing else (gpu.counts(0), 0)),
            *(rows, numbers, numbers.stride(0), width, rows // max(1, len(numbers)), *factors),
            NORM_WIDTH=triton.next_power_of_2(width) if isinstance(x, Normed) else 0,
            ROTATED=self._is_rotated,
            ROWS=at_once,
        )
        return prepared


def _rows_of(x: Input, routing: Routing | None) -> int:
    return routing.experts.numel() if routing else (x if isinstance(x, torch.Tensor) else x.x).shape[-2]


def _join(parts: Iterable[tuple[Part, int]]) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    """All the arrays of some parts as one, and each part's entry. A part comes with its first strip."""
    pieces: list[NDArray[np.uint8]] = []
    entries, start = [], 0
    for part, first_strip in parts:
        entry, packed = np.zeros(FIELDS.value, np.int64), _completed(part, first_strip)
        entry[list(packed.numbers)] = list(packed.numbers.values())
        for field, array in packed.arrays.items():
            entry[field] = start
            pieces += [array.reshape(-1).view(np.uint8), np.zeros(-array.nbytes % (4 * ALIGNMENT.value), np.uint8)]
            start += -(-array.nbytes // (4 * ALIGNMENT.value))
        entries.append(entry)
    return np.concatenate(pieces).view(np.int32), np.stack(entries)


def _completed(part: Part, first_strip: int) -> Packed:
    """With the fields that every format has."""
    packed, width = part.packed, padded(part.outputs, STRIP)
    order = np.where(packed.input_of_place < part.inputs, packed.input_of_place, -1)
    scales, biases = np.full(width, HEADROOM.value, np.float32), np.zeros(width, np.float32)
    arrays: dict[int, NDArray[Any]] = {OUTPUT_SCALES.value: scales, BIASES.value: biases}
    arrays[INPUT_OF_PLACE.value] = order.astype(np.int32)
    if part.bias is not None:
        biases[: part.outputs] = part.bias
    if packed.rotation:
        arrays[INPUT_SCALES.value] = packed.rotation[0]
        scales *= packed.rotation[1]
    else:
        arrays[PLACE_OF_INPUT.value] = np.argsort(order).astype(np.int32)
    numbers = {OUTPUTS.value: part.outputs, STRIPS.value: width // STRIP.value, FIRST_STRIP.value: first_strip}
    numbers |= {BLOCKS.value: len(order) // BLOCK.value, CHUNKS.value: packed.chunks}
    return replace(packed, arrays=packed.arrays | arrays, numbers=packed.numbers | numbers)


@triton.jit
def scatter(
    prepared: Tensor,
    stride: Tensor,
    data: Tensor,
    entry: Tensor,
    row: Tensor,
    index: Tensor,
    values: Tensor,
    mask: Tensor,
) -> None:
    """Put values in their places among a product's inputs, as `prepare` would."""
    place = tl.load(array_of(data, entry + PLACE_OF_INPUT, tl.int32) + index, mask, 0)
    tl.store(prepared + row * stride + place, values * (1 / HEADROOM), mask)


@triton.jit
def _sum_split(
    split: Tensor,
    splits: Tensor,
    data: Tensor,
    entry: Tensor,
    columns: Tensor,
    x: Tensor,
    live: Tensor,
    LOOP: tl.constexpr,
) -> Tensor:
    """One piece of each of a tile's sums, as (columns, rows)."""
    chunks = number_in(entry + CHUNKS)
    first, end = split * chunks // splits, (split + 1) * chunks // splits
    if x.shape[1] < _MIN_ROWS_FOR_DOT:
        apart = tl.zeros((columns.shape[0], CHUNK, x.shape[1]), tl.float32)
        sums = tl.sum(LOOP(apart, data, entry, columns, x, live, first, end), 1)
    else:
        sums = LOOP(tl.zeros((columns.shape[0], x.shape[1]), tl.float32), data, entry, columns, x, live, first, end)
    return sums


@triton.jit
def _add_splits(partials: Tensor, stride: Tensor, splits: Tensor, live: Tensor, SPREAD: tl.constexpr) -> Tensor:
    total = tl.load(partials, live, 0.0, cache_modifier=".cg")
    if SPREAD and splits > 1:
        for split in tl.static_range(1, _MAX_SPLITS):
            total += tl.load(partials + split * stride, tl.where(live, splits, 0) > split, 0.0, cache_modifier=".cg")
    return total


@triton.jit
def _finish(sums: Tensor, data: Tensor, entry: Tensor, column: Tensor, ROTATED: tl.constexpr) -> Tensor:
    if ROTATED:
        sums = rotate(sums)
    scales = tl.load(array_of(data, entry + OUTPUT_SCALES, tl.float32) + column)
    return sums * scales + tl.load(array_of(data, entry + BIASES, tl.float32) + column)


@triton.jit(do_not_specialize=["rows", "parts", "is_routed", "splits", "adds", "activation"])
def _multiply(
    result: Tensor,
    width: Tensor,
    rows: Tensor,
    prepared: Tensor,
    places: Tensor,
    data: Tensor,
    table: Tensor,
    part_of_strip: Tensor,
    parts: Tensor,
    expert_of_tile: Tensor,
    pairs_of_tile: Tensor,
    is_routed: Tensor,
    splits: Tensor,
    partials: Tensor,
    arrivals: Tensor,
    add_to: Tensor,
    add_stride: Tensor,
    adds: Tensor,
    activation: Tensor,
    next_prepared: Tensor,
    next_places: Tensor,
    next_data: Tensor,
    next_table: Tensor,
    LOOP: tl.constexpr,
    ROTATED: tl.constexpr,
    SPREAD: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """`result` has the parts side by side. With an activation, the first gates the second, for the next product."""
    expert = tl.load(expert_of_tile + tl.program_id(0), is_routed > 0, 0)
    if expert < 0:
        return
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    if is_routed > 0:
        row = tl.load(pairs_of_tile + row)
    part = tl.load(part_of_strip + tl.program_id(1) * COLUMNS // STRIP)
    entry = table + (expert * parts + part) * FIELDS
    first_strip = number_in(entry + FIRST_STRIP)
    own_tile = tl.program_id(1) - first_strip * (STRIP // COLUMNS)
    columns = own_tile * COLUMNS + tl.arange(0, COLUMNS)

    x, live = prepared + (part * rows + row[None, :]).to(tl.int64) * places, row[None, :] < rows
    if SPREAD:
        sums = _sum_split(tl.program_id(2), splits, data, entry, columns, x, live, LOOP)
    else:
        sums = tl.zeros((COLUMNS, ROWS), tl.float32)
        for split in range(splits):
            sums += _sum_split(split, splits, data, entry, columns, x, live, LOOP)
    values, row, column = tl.trans(sums), row[:, None], columns[None, :]
    live, start = row < rows, row.to(tl.int64) * width + first_strip * STRIP

    if SPREAD or ROTATED:
        pieces, counts = tl.num_programs(2), arrivals + tl.program_id(0) * tl.num_programs(1)
        tl.store(partials + tl.program_id(2) * rows * width + start + column, values, live)
        count, expected = counts + tl.program_id(1), pieces
        if ROTATED:  # the rotation needs a whole strip
            strip = own_tile * COLUMNS // STRIP
            column = strip * STRIP + tl.arange(0, STRIP)[None, :]
            count, expected = counts + first_strip + strip, pieces * (STRIP // COLUMNS)
        elif activation > 0:
            if is_last_to_arrive(counts + own_tile, 2 * pieces):
                gates, entry = partials + row * width + column, table + expert * 2 * FIELDS
                gate = _finish(_add_splits(gates, rows * width, pieces, live, True), data, entry, column, False)
                ups = _add_splits(gates + number_in(entry + STRIPS) * STRIP, rows * width, pieces, live, True)
                gated = activate(gate, activation) * _finish(ups, data, entry + FIELDS, column, False)
                inside = live & (column < number_in(entry + OUTPUTS))
                index = tl.broadcast_to(column, (ROWS, COLUMNS))
                scatter(next_prepared, next_places, next_data, next_table + expert * FIELDS, row, index, gated, inside)
            return
        if not is_last_to_arrive(count, expected):
            return
        values = _add_splits(partials + start + column, rows * width, pieces, live, SPREAD)
    values = _finish(values, data, entry, column, ROTATED)
    if adds > 0:
        values += tl.load(add_to + row * add_stride + column, live & (column < number_in(entry + OUTPUTS)), 0.0)
    tl.store(result + start + column, values, live)

"""Rounds weights to EXL2's grid and packs them, with a search for each scale."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ..cpu import maths
from ..cpu.code import Array, Code
from ..cpu.compiler import Kernel
from ..cpu.plan import ONCE, Plan, Stage, Step
from ..cpu.processors import chosen_processor
from ..cpu.values import FLOAT, INT32, Value

GROUP = 32  # inputs that share a scale
COLUMNS = 32  # outputs are padded to a multiple of this
_ROOTS = 16  # a scale is its group's step × the square of a root from 1 to this
_SMALLEST_STEP = 2**-24  # float16's
_WEIGHTS_AT_ONCE = 2**20  # few enough to stay in the processor's cache
# Roots to try below the one that just covers a column. The narrower the grid, the more it gains by clipping.
_ROOTS_BELOW = {2: 5, 3: 3, 4: 2, 5: 1, 6: 1, 8: 1}

Tensors = dict[str, NDArray[Any]]


class Groups(NamedTuple):
    """Rounded groups of one width."""

    bits: int
    inputs: torch.Tensor  # which of the matrix's they hold, in order
    words: torch.Tensor  # (groups × bits, outputs)
    codes: torch.Tensor  # (groups, outputs / 8)
    steps: torch.Tensor


class Feedback(NamedTuple):
    """What rounding one group with error feedback takes."""

    targets: torch.Tensor  # its weights, moved to make up for the errors of earlier groups
    shares: torch.Tensor  # [i, j]: how much of input j's error goes to input i
    importance: torch.Tensor  # of each input's error
    errors: torch.Tensor  # is filled with the weights less their rounded values


def round_to_exl2(weights: torch.Tensor, bits: int) -> dict[str, torch.Tensor]:
    """The tensors for a linear layer's (outputs, inputs) weights, from those alone. GROUP must divide `inputs`."""
    # Inputs with large weights go together, so that they do not coarsen the scales of the others.
    sizes = sum(part.float().square().sum(0) for part in weights.split(_WEIGHTS_AT_ONCE // weights.shape[1] + 1))
    order = torch.argsort(torch.as_tensor(sizes), descending=True, stable=True)
    rows = by_input(weights)
    parts = order.split(GROUP * max(1, _WEIGHTS_AT_ONCE // (GROUP * rows.shape[1])))
    return pack([round_groups(inputs, rows.index_select(0, inputs).float(), bits) for inputs in parts])


def by_input(weights: torch.Tensor) -> torch.Tensor:
    """(outputs, inputs) weights with a row for each input, padded as EXL2 has them."""
    outputs, inputs = weights.shape
    rows = weights.new_empty(inputs, outputs + -outputs % COLUMNS)
    rows[:, outputs:] = 0
    for first in range(0, outputs, 256):  # a transposition in strips stays in the cache
        strip = weights[first : first + 256]
        rows[:, first : first + len(strip)] = strip.T.contiguous()
    return rows


def round_groups(inputs: torch.Tensor, rows: torch.Tensor, bits: int, feedback: Feedback | None = None) -> Groups:
    """Round the float32 `rows` of these inputs, which are whole groups. With `feedback` they are one group."""
    count, width, middle = len(rows) // GROUP, rows.shape[1], 2 ** (bits - 1)
    targets = (feedback.targets if feedback else rows).view(count, GROUP, width)
    covering = torch.maximum(targets.amax(1) / (middle - 0.75), targets.amin(1) / -(middle + 0.25))
    steps = (covering.amax(1) / _ROOTS**2).half().clamp(min=_SMALLEST_STEP)
    roots = (covering / steps[:, None]).sqrt_().round_()
    words = torch.empty(count * bits, width, dtype=torch.int32)

    arrays = (rows, *(feedback or [rows] * len(Feedback._fields)), steps.float(), roots, words)
    processor, tiles = chosen_processor(), width // COLUMNS
    sizes = (tiles, bits, _ROOTS_BELOW[bits])
    call = _round_tile.bind(processor, *(array.numpy() for array in arrays), *sizes, feeds_back=feedback is not None)
    Plan(processor, torch.get_num_threads(), [Stage(ONCE, [Step(call, count * tiles)])]).run()
    codes = (roots.to(torch.uint8) - 1).view(count, -1, 2)
    return Groups(bits, inputs, words, (codes[..., 0] | codes[..., 1] << 4).view(torch.int32), steps)


def pack(parts: Sequence[Groups]) -> dict[str, torch.Tensor]:
    """A matrix's tensors, named without their prefix. ExLlamaV2's kernels take the widest groups first."""
    parts = sorted(parts, key=lambda part: -part.bits)
    widths = np.repeat([part.bits for part in parts], [len(part.steps) for part in parts])
    return {
        "q_weight": torch.cat([part.words for part in parts]),
        "q_scale": torch.cat([part.codes for part in parts]),
        "q_scale_max": torch.cat([part.steps for part in parts]) * _ROOTS**2,
        "q_groups": torch.from_numpy(np.stack((widths, widths.cumsum() - widths), 1)).flatten().short(),
        "q_invperm": torch.argsort(torch.cat([part.inputs for part in parts])).int(),
    }


@Kernel
def _round_tile(
    code: Code,
    chunk: Value,
    /,
    weights: Array,
    targets: Array,
    shares: Array,
    importance: Array,
    errors: Array,
    steps: Array,
    roots: Array,
    words: Array,
    tiles: Value,
    bits: Value,
    roots_below: Value,
    *,
    feeds_back: bool,
) -> None:
    """Some columns of one group. Their `roots` are those that just cover them, and are replaced by the best nearby.

    With no calibration, an error in a large weight counts for more, since a model depends most on those.
    """
    group, column, width = chunk // tiles, chunk % tiles * COLUMNS, tiles * COLUMNS
    own, aims, missed, packed = (code.scratch(FLOAT, GROUP * COLUMNS) for _ in range(4))
    middle = (code.index(1) << (bits - 1)).to(FLOAT)

    def row_of(array: Array, row: Value) -> Value:
        return array.load(row * COLUMNS, COLUMNS)

    squares = code.variable(code.zeros(COLUMNS))
    with code.range(0, GROUP) as row:
        place = (group * GROUP + row) * width + column
        weight = weights.load(place, COLUMNS)
        own.store(row * COLUMNS, weight)
        aims.store(row * COLUMNS, targets.load(place, COLUMNS))
        squares.value += weight * weight

    def scale_of(root: Value) -> tuple[Value, Value]:
        """In float16, as the readers have it; and its inverse."""
        scale = maths.from_halves(code, maths.to_halves(code, root * root * steps.load(group)))
        return scale, 1.0 / scale

    def round_row(row: Value, scale: Value, inverse: Value) -> tuple[Value, Value]:
        """Its levels, and what their errors cost."""
        aim, weight = code.variable(row_of(aims, row)), row_of(own, row)
        if feeds_back:
            with code.range(0, row) as earlier:
                aim.value += row_of(missed, earlier) * shares.load(row * GROUP + earlier)
        levels = maths.nearest_integer((aim.value * inverse).at_least(middle * -1.0).at_most(middle - 1.0))
        rounded = levels.to(FLOAT) * scale
        missed.store(row * COLUMNS, weight - rounded)
        error = aim.value - rounded
        return levels, error * error * (importance.load(row) if feeds_back else weight * weight + squares.value / GROUP)

    covering = roots.load(chunk * COLUMNS, COLUMNS)
    best, least_cost = code.variable(covering.like(_ROOTS)), code.variable(covering.like(np.inf))
    with code.range(roots_below * -1, 2) as change:
        root = (covering + change.to(FLOAT)).at_least(1.0).at_most(_ROOTS)
        scale, cost = scale_of(root), code.variable(code.zeros(COLUMNS))
        with code.range(0, GROUP) as row:
            cost.value += round_row(row, *scale)[1]
        best.value = root.where(cost.value < least_cost.value, best.value)
        least_cost.value = cost.value.at_most(least_cost.value)
    roots.store(chunk * COLUMNS, best.value)

    stream, scale = packed.view(INT32), scale_of(best.value)  # little-endian bits down each column
    stream.store(0, code.zeros(COLUMNS, INT32))
    with code.range(0, GROUP) as row:
        levels = round_row(row, *scale)[0] + middle.to(INT32)
        word, shift = row * bits >> 5, (row * bits & 31).to(INT32)
        stream.store(word * COLUMNS, row_of(stream, word) | levels << shift)
        stream.store((word + 1) * COLUMNS, levels >> 1 >> (shift.like(31) - shift))
        if feeds_back:
            errors.store(row * width + column, row_of(missed, row))
    with code.range(0, bits) as word:
        words.store((group * bits + word) * width + column, row_of(stream, word))

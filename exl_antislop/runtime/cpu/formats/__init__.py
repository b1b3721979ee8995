"""How each kind of matrix lies in memory, and the kernels that decode it."""

from collections.abc import Callable
from typing import Any

from ...formats.base import Matrix
from ...formats.exl3 import TrellisMatrix
from ...formats.grouped import GroupedMatrix
from ...formats.plain import PlainMatrix
from ..matmul import Section
from ..memory import Machine
from . import grouped, plain, trellis

_LAYOUTS: dict[type[Matrix], Callable[[Any, int, Machine], list[Section]]] = {
    PlainMatrix: plain.lay_out,
    GroupedMatrix: grouped.lay_out,
    TrellisMatrix: trellis.lay_out,
}


def lay_out(matrix: Matrix, inputs: int, machine: Machine) -> list[Section]:
    """Copy a matrix out of its file. Of its inputs, those after the first `inputs` are padding."""
    return _LAYOUTS[type(matrix)](matrix, inputs, machine)

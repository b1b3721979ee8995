"""One projection on its own, for a model that something else runs."""

from ..checkpoint import Floats
from ..loader import Projection
from .formats import lay_out
from .matmul import CpuMatrix, Product, Rows, Tensor
from .memory import Machine
from .plan import Plan, Stage


class CpuLinear:
    """It takes about as much memory as its tensors take in the file."""

    def __init__(self, projection: Projection, inputs: int, outputs: int, machine: Machine) -> None:
        self.inputs, self.outputs, self._machine = inputs, outputs, machine
        matrix = CpuMatrix(lay_out(projection.matrix, inputs, machine), outputs, projection.bias)
        self._product = Product([matrix], machine.processor, machine.threads)

    def __call__(self, numbers: Floats) -> Floats:
        """From (rows, inputs) activations to (rows, outputs)."""
        rows = Rows(len(numbers))
        rows.resize(len(numbers))
        x, records, result = (
            Tensor.new(rows, width) for width in (self.inputs, self._product.record_words, self.outputs)
        )
        x.numbers(len(numbers))[:] = numbers
        steps = (
            self._product.prepare(x, rows.in_order, rows, records.memory),
            self._product.multiply(records.memory, result, False),
        )
        Plan(self._machine.processor, self._machine.threads, [Stage(rows.group_count, [step]) for step in steps]).run()
        return result.numbers(len(numbers))

"""Projections on their own, for a model that something else runs."""

import torch

from ..loader import Projection
from .checks import check_format
from .device import MAX_STEP_ROWS, Gpu
from .formats import lay_out
from .matmul import Part, Product


class GpuLinear:
    """It takes about as much VRAM as its tensors take in the file."""

    def __init__(self, part: Part, gpu: Gpu) -> None:
        self.inputs, self.outputs, self._device = part.inputs, part.outputs, gpu.device
        self._product = Product(gpu, [[part]])

    def __call__(self, numbers: torch.Tensor) -> torch.Tensor:
        """From (rows, inputs) float32 activations to (rows, outputs)."""
        with torch.cuda.device(self._device):
            return self._product(numbers.contiguous(), is_step=len(numbers) <= MAX_STEP_ROWS)[0].contiguous()


class GpuLinears:
    """Makes them for one GPU, and checks each format there when it first comes."""

    def __init__(self, index: int) -> None:
        self._gpu, self._checked = Gpu(torch.device("cuda", index)), set[object]()

    def make(self, projection: Projection, inputs: int, outputs: int) -> GpuLinear:
        """Any adapter is left out."""
        with torch.cuda.device(self._gpu.device):
            packed = lay_out(projection.matrix, self._gpu)
            if packed.loop not in self._checked:
                check_format(self._gpu, projection.matrix)
                self._checked.add(packed.loop)
            return GpuLinear(Part(packed, inputs, outputs, projection.bias), self._gpu)

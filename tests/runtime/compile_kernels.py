"""Compiles the Triton kernels for cards that need not be here. A process that interprets them cannot.

The product's own calls are made, so their arguments are typed and specialised as on a card. Nothing is launched.
"""

import itertools
from types import SimpleNamespace
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget

from exl_antislop.runtime.gpu.blocks import BlockMatrix
from exl_antislop.runtime.gpu.compiled import TritonProducts

# Each target gets both kernels, for some zero point shift and number of rows.
TARGETS = [
    (GPUTarget("cuda", 75, 32), None, 1),  # GTX 16 and RTX 20
    (GPUTarget("cuda", 86, 32), 1, 3),  # RTX 30
    (GPUTarget("cuda", 120, 32), 0, 1),  # RTX 50
    (GPUTarget("hip", "gfx1100", 32), None, 1),  # Radeon RX 7900
]
_DEVICES = itertools.count()  # Triton keeps a target for each device


def compile_in_place_of_launch(kernel, grid):
    def compile_only(*arguments, **keywords):
        compiled = kernel.warmup(*arguments, grid=grid, **keywords)
        print(compiled.metadata.target.arch, compiled.kernel[1:4].decode())

    return compile_only


def compile_for(target, zero_point_shift, rows):
    device = next(_DEVICES)
    driver = SimpleNamespace(
        get_current_target=lambda: target, get_current_device=lambda: device, get_current_stream=lambda _: 0
    )
    triton.runtime.driver.set_active(driver)
    words = torch.zeros((4, 32), dtype=torch.int32)
    matrix = BlockMatrix(128, zero_point_shift, words, words, words.half(), words, words)
    TritonProducts().multiply(matrix, torch.zeros(rows, 128))
    TritonProducts().decode(matrix, range(32))


if __name__ == "__main__":
    with mock.patch.object(triton.JITFunction, "__getitem__", compile_in_place_of_launch):
        for case in TARGETS:
            compile_for(*case)

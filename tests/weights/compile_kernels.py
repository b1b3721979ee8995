"""Compiles the Triton kernels for cards that need not be here. A process that interprets them cannot."""

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from exl_antislop.weights.gpu import compiled, kernels

POINTERS = dict.fromkeys(("words", "nibbles", "table", "input_of_place"), "*i32")
POINTERS |= {"gathered": "*fp32", "results": "*fp32", "weights": "*fp16", "scales": "*fp16"}
# Each target gets both kernels, with a zero point shift and a number of rows.
TARGETS = [
    (GPUTarget("cuda", 75, 32), None, 1),  # GTX 16 and RTX 20
    (GPUTarget("cuda", 86, 32), 1, compiled.ROWS_AT_ONCE),  # RTX 30
    (GPUTarget("cuda", 120, 32), 0, 1),  # RTX 50
    (GPUTarget("hip", "gfx1100", 32), None, 1),  # Radeon RX 7900
]


def compile_for(target, kernel, tile, **constants):
    constants |= {"BLOCKS": tile.blocks, "COLUMNS": tile.columns}
    signature = {name: "constexpr" if name in constants else POINTERS.get(name, "i32") for name in kernel.arg_names}
    aligned = {(n,): [["tt.divisibility", 16]] for n, name in enumerate(signature) if name in (*POINTERS, "width")}
    source = ASTSource(kernel, signature, constants, aligned)
    binary = triton.compile(source, target=target, options={"num_warps": tile.warps}).kernel
    print(target.arch, binary[1:4].decode())


if __name__ == "__main__":
    for target, shift, rows in TARGETS:
        compile_for(target, kernels.multiply, compiled.PRODUCT_TILE, ZERO_POINT_SHIFT=shift, ROWS=rows)
        compile_for(target, kernels.decode, compiled.DECODING_TILE, ZERO_POINT_SHIFT=shift)

"""Compiles the kernels for GPUs that need not be here, and counts their registers and spills.

The product's own calls are made, at a 7B model's widths, so that their arguments are typed and specialised as on a GPU.
Nothing is launched. A process that interprets Triton cannot do this.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

from exl_antislop.runtime.families import read_spec
from exl_antislop.runtime.formats.base import Matrix
from exl_antislop.runtime.formats.exl3 import CODEBOOKS, TrellisMatrix
from exl_antislop.runtime.formats.grouped import GroupedMatrix, ScalesAndZeros, SquaredCodes
from exl_antislop.runtime.formats.plain import PlainMatrix
from exl_antislop.runtime.gpu import experts, gated_delta
from exl_antislop.runtime.gpu.attention import AttentionLayer, PassInputs
from exl_antislop.runtime.gpu.device import Gpu
from exl_antislop.runtime.gpu.formats import lay_out
from exl_antislop.runtime.gpu.matmul import Normed, Part, Product
from exl_antislop.runtime.gpu.pointwise import rms_norm
from exl_antislop.runtime.rope import Rope
from exl_antislop.runtime.spec import Attention, GatedDelta, MoE, parts

TARGETS = {
    "sm_75": GPUTarget("cuda", 75, 32),  # GTX 16 and RTX 20
    "sm_86": GPUTarget("cuda", 86, 32),  # RTX 30
    "sm_90": GPUTarget("cuda", 90, 32),  # H100
    "sm_120": GPUTarget("cuda", 120, 32),  # RTX 50
    "gfx1100": GPUTarget("hip", "gfx1100", 32),  # Radeon RX 7900
}
_SHARED_KIB = {"sm_75": 64, "sm_86": 99, "sm_90": 227, "sm_120": 99, "gfx1100": 64}
_WIDTH = 4096
_CONFIG = {"model_type": "qwen3_5_moe_text", "hidden_size": _WIDTH, "num_hidden_layers": 4, "vocab_size": 32_000}
_CONFIG |= {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 4096}
_CONFIG |= {"intermediate_size": 14336, "num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768}
_CONFIG |= {"linear_num_key_heads": 16, "linear_num_value_heads": 32, "linear_conv_kernel_dim": 4}
_CONFIG |= {"linear_key_head_dim": 128, "linear_value_head_dim": 128, "shared_expert_intermediate_size": 768}


class Usage(NamedTuple):
    """Of one compiled kernel."""

    name: str
    registers: int
    spilled_bytes: int
    shared_bytes: int


class _Compiler(Gpu):
    """Its tensors are in RAM, and its launches only compile."""

    def __init__(self, name: str) -> None:
        target = TARGETS[name]
        major = 11 if target.backend == "hip" else target.arch // 10
        super().__init__(torch.device("cpu"), SimpleNamespace(multi_processor_count=64, major=major, gcnArchName=name))
        self.usages: list[Usage] = []
        device = list(TARGETS).index(name)  # Triton keeps a target for each device
        triton.runtime.driver.set_active(
            SimpleNamespace(
                get_current_target=lambda: target, get_current_device=lambda: device, get_current_stream=int
            )
        )

    def _launch(self, kernel: Any, grid: tuple[int, ...], /, *arguments: object, **named: object) -> None:
        self.usages.append(_usage(kernel.warmup(*arguments, grid=grid, **named)))


def _usage(compiled: Any) -> Usage:
    if assembly := compiled.asm.get("amdgcn"):
        found = re.findall(r"\.(?:private_segment_fixed_size|vgpr_count): +(\d+)", assembly)[::-1]
    else:
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "k.cubin").write_bytes(compiled.asm["cubin"])
            report = subprocess.check_output(
                [triton.knobs.nvidia.cuobjdump.path, "-res-usage", f"{scratch}/k.cubin"], text=True
            )
        found = re.findall(r"(?:REG|STACK):(\d+)", report)
    return Usage(compiled.name, int(found[0]), int(found[1]), compiled.metadata.shared)


def _matrix(format: str) -> Matrix:
    """Only its format bears on the kernel."""
    if format in CODEBOOKS:
        return TrellisMatrix(np.zeros((8, 8, 32), np.int32), CODEBOOKS[format], *np.ones((2, 128), np.float32))
    if format == "plain":
        return PlainMatrix(np.zeros((128, 128), np.float16))
    words, scales = np.zeros((16, 128), np.int32), np.ones((1, 128), np.float16)
    scaling = SquaredCodes(words[:1, :16], scales[:, 0]) if format == "exl2" else ScalesAndZeros(scales, words[:1, :16])
    return GroupedMatrix(words, 4 * np.arange(128), np.zeros(128, np.int64), np.array([4]), scaling)


def _product(format: str, gpu: Gpu) -> Product:
    return Product(gpu, [[Part(lay_out(_matrix(format), gpu), 128, 128)]])


def _multiply(format: str, gpu: Gpu, is_step: bool) -> None:
    _product(format, gpu)(Normed(gpu.empty(1, _WIDTH), gpu.empty(_WIDTH), 1e-6), is_step)


def _attend(gpu: Gpu, is_step: bool, is_8_bit: bool = False, scatters: bool = True, **changes: Any) -> None:
    spec = replace(next(parts(read_spec(_CONFIG | {"model_type": "qwen3"}), Attention)), **changes)
    numbers, x = torch.zeros((1, 16), dtype=torch.int32), gpu.empty(1, _WIDTH)
    inputs = PassInputs(numbers, 1, numbers, numbers, numbers, numbers, dict.fromkeys(parts(spec, Rope), x))
    layer = AttentionLayer(gpu, spec, numbers.short(), is_8_bit, inputs, x)
    layer.attend(layer.rotate_and_store(x, x, x, x), x, is_step, _product("plain", gpu) if scatters else None)


def _others(gpu: Gpu, is_step: bool) -> None:
    spec, x, spans = read_spec(_CONFIG), gpu.empty(1, _WIDTH), torch.zeros((1, 3), dtype=torch.int32)
    routing = experts.route(gpu, next(parts(spec, MoE)), x, x, gpu.tiles[is_step].rows)
    experts.combine(gpu, routing, x, x)
    gated_delta.convolve(gpu, spans, x, x, gpu.empty(4, _WIDTH))
    gated_delta.delta_rule(gpu, next(parts(spec, GatedDelta)), spans, x, x, x, x, x)
    rms_norm(gpu, x, x[0], 1e-6)
    rms_norm(gpu, x, x[0, :128], 1e-6)
    _product("plain", gpu)(x, is_step)


CASES: dict[str, Callable[[Gpu, bool], None]] = {
    **{format: partial(_multiply, format) for format in ("exl2", "gptq", "mul1", "mcg", "plain")},
    "fp16-cache": _attend,
    "q8-cache": partial(_attend, is_8_bit=True),
    "gated-256": partial(_attend, scatters=False, head_dim=256, output_gate=True, softcap=50.0, window=4096),
    "no-rope-96": partial(_attend, head_dim=96, kv_heads=32, rope=None, q_norm=None, k_norm=None),
    "others": _others,
}


def main() -> int:
    """Print a line for each kernel. It fails if one of a step's spills, or any takes too much shared memory."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--passes", nargs="+", choices=("step", "prompt"), default=["step", "prompt"])
    args, failed = parser.parse_args(), False
    for target in args.targets:
        for case, kind in ((case, kind) for case in args.cases for kind in args.passes):
            gpu = _Compiler(target)
            CASES[case](gpu, kind == "step")
            for usage in gpu.usages:
                failed |= usage.shared_bytes > 1024 * _SHARED_KIB[target] or (
                    kind == "step" and usage.spilled_bytes > 0
                )
                sizes = f"{usage.registers} registers, {usage.spilled_bytes} bytes spilled, {usage.shared_bytes} shared"
                print(f"{target:<8}{case:<11}{kind:<7}{usage.name:<18}{sizes}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())

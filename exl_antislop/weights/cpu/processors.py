"""The kinds of processor that the kernels are tuned for, and which of them this machine can run."""

import platform
from dataclasses import dataclass
from functools import cache
from typing import Literal

import llvmlite.binding as llvm


@dataclass(frozen=True)
class Processor:
    """A set of instructions, and the sizes that suit its registers."""

    name: str
    features: tuple[str, ...]  # as LLVM names them
    byte_product: Literal["vpdpbusd", "vpmaddubsw", "plain"]
    lanes: int  # 32-bit numbers in a register
    tile_columns: int  # a matrix product works on this many outputs at once,
    tile_rows: int  # for up to this many rows
    converts_halves: bool = True


_AVX2 = ("avx", "avx2", "fma", "f16c")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")
_IS_ARM = platform.machine().lower() in ("arm64", "aarch64")

# The best comes first.
PROCESSORS = (
    Processor("AVX-512 VNNI", (*_AVX512, "avx512vnni"), "vpdpbusd", lanes=16, tile_columns=32, tile_rows=8),
    Processor("AVX-VNNI", (*_AVX2, "avxvnni"), "vpdpbusd", lanes=8, tile_columns=16, tile_rows=4),
    Processor("AVX2", _AVX2, "vpmaddubsw", lanes=8, tile_columns=16, tile_rows=4),
    Processor("portable", (), "plain", lanes=4, tile_columns=8, tile_rows=2, converts_halves=_IS_ARM),
)


@cache
def usable_processors() -> tuple[Processor, ...]:
    """Those whose instructions this machine has, best first. The portable one is always among them."""
    present = llvm.get_host_cpu_features()
    return tuple(processor for processor in PROCESSORS if all(present.get(name) for name in processor.features))

"""The kinds of processor that the kernels are tuned for, and what this machine has."""

import ctypes
import os
import platform
from dataclasses import dataclass
from functools import cache
from typing import Literal

import llvmlite.binding as llvm
import psutil

from ...errors import LoadError

_CHOICE = "EXL_ANTISLOP_CPU"
_AT_HWCAP, _HWCAP_DOT_PRODUCT = 16, 1 << 20


@dataclass(frozen=True)
class Processor:
    """A set of instructions, and the sizes that suit its registers."""

    name: str
    features: tuple[str, ...]  # as LLVM names them
    dot_product: Literal["vpdpbusd", "vpmaddubsw", "sdot", "plain"]
    lanes: int  # 32-bit numbers in a register
    registers: int
    converts_halves: bool = True

    @property
    def is_x86(self) -> bool:
        """Whether it has at least AVX2."""
        return "avx2" in self.features


_AVX2 = ("avx", "avx2", "fma", "f16c")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")
_IS_ARM = platform.machine().lower() in ("arm64", "aarch64")

# The best comes first.
PROCESSORS = (
    Processor("AVX-512 VNNI", (*_AVX512, "avx512vnni"), "vpdpbusd", lanes=16, registers=32),
    Processor("AVX-VNNI", (*_AVX2, "avxvnni"), "vpdpbusd", lanes=8, registers=16),
    Processor("AVX2", _AVX2, "vpmaddubsw", lanes=8, registers=16),
    Processor("NEON", ("neon", "dotprod"), "sdot", lanes=4, registers=32),
    Processor("portable", (), "plain", lanes=4, registers=16, converts_halves=_IS_ARM),
)


@cache
def usable_processors() -> tuple[Processor, ...]:
    """Those whose instructions this machine has, best first. The portable one is always among them."""
    present = _host_features()
    return tuple(processor for processor in PROCESSORS if present.issuperset(processor.features))


def _host_features() -> set[str]:
    if not _IS_ARM:
        return {name for name, is_present in llvm.get_host_cpu_features().items() if is_present}
    # LLVM does not find Arm's dot product. Every Mac has it, and Linux tells.
    if platform.system() == "Linux":
        has_dot_product = ctypes.CDLL(None).getauxval(_AT_HWCAP) & _HWCAP_DOT_PRODUCT
    else:
        has_dot_product = platform.system() == "Darwin"
    return {"neon", "dotprod"} if has_dot_product else set()


def chosen_processor() -> Processor:
    """The best one, unless the environment names another."""
    usable = {processor.name: processor for processor in usable_processors()}
    name = os.environ.get(_CHOICE) or next(iter(usable))
    if name not in usable:
        raise LoadError(f"{_CHOICE} is {name!r}, and this machine has only {', '.join(map(repr, usable))}")
    return usable[name]


def default_threads() -> int:
    """One for each physical core that the process may use, unless OMP_NUM_THREADS says how many."""
    given = os.environ.get("OMP_NUM_THREADS", "")
    if given.isdecimal() and int(given):
        return int(given)
    cores = psutil.cpu_count(logical=False) or 1
    return min(cores, len(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else cores

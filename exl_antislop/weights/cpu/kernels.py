"""Turns a function that writes code into machine code, once for each processor and set of constants."""

import inspect
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm
import numpy as np
from numpy.typing import NDArray

from .code import POINTER, Array, Code
from .processors import Processor
from .values import FLOAT, INT16, INT32, INT64, Type, Value

Argument = NDArray[np.generic] | int

# 16-bit floats come as their bits, since not every processor has instructions for them.
_KINDS = {"float32": FLOAT, "float16": INT16, "int16": INT16, "int32": INT32, "int64": INT64}
_KIND_OF = {np.dtype(name): kind for name, kind in _KINDS.items()}
_NUMBER = "number"
_compiling = threading.Lock()
_machine_code: list[object] = []  # it is freed with the object that compiled it


@dataclass(frozen=True)
class Step:
    """A call of a kernel, in `chunks` parts that may run in any order, on any thread."""

    function: int
    chunks: int
    arguments: tuple[Argument, ...]


class Kernel:
    """Decorates a function `(code, chunk, *arguments, **constants)` that writes the code for one chunk.

    An argument is known when the kernel runs: the function gets an `Array` for a contiguous numpy array, and a `Value`
    for an integer. A constant is known when it is compiled, and comes as it is.
    """

    def __init__(self, write: Callable[..., None]) -> None:
        self._write = write
        self._signature = inspect.signature(write)
        self._compiled: dict[Hashable, int] = {}

    def step(self, processor: Processor, chunks: int, *given: Argument, **named: Argument | Hashable) -> Step:
        """A call with these arguments and constants, given as the function's own parameters after `chunk` are."""
        bound = self._signature.bind("code", "chunk", *given, **named)
        arguments, constants = bound.args[2:], bound.kwargs
        kinds = tuple(_NUMBER if isinstance(each, int) else _KIND_OF[each.dtype] for each in arguments)
        key = (processor.name, kinds, *constants.items())
        if key not in self._compiled:
            code = Code(processor)
            self._write(code, code.named(Type(INT64), "%chunk"), *_parameters(code, kinds), **constants)
            with _compiling:
                self._compiled[key] = _compile(code, self._write.__name__)
        return Step(self._compiled[key], chunks, arguments)


def _parameters(code: Code, kinds: tuple[str, ...]) -> list[Array | Value]:
    passed = Array(code, code.named(POINTER, "%arguments"), INT64)
    parameters: list[Array | Value] = []
    for index, kind in enumerate(kinds):
        number = passed.load(index)
        parameters.append(number if kind == _NUMBER else code.array_at(number, kind))
    return parameters


def _compile(code: Code, name: str) -> int:
    """The address of the compiled function."""
    features = ",".join(f"+{feature}" for feature in code.processor.features)
    machine = _native_target().create_target_machine(features=features, opt=3, jit=True)
    module = llvm.parse_assembly(code.module(name))
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    # The kernels choose their own vectors and unroll their own loops.
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = False
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    _machine_code.append(engine)
    return int(engine.get_function_address(name))


@cache
def _native_target() -> llvm.Target:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple())

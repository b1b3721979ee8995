"""Turns a function that writes code into machine code, once for each processor and set of constants."""

import hashlib
import inspect
import logging
import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numpy as np
import platformdirs
from numpy.typing import NDArray

from ...errors import AntislopError
from ...files import replacing
from .code import POINTER, Array, Code
from .processors import Processor
from .values import FLOAT, INT8, INT16, INT32, INT64, Type, Value

Argument = NDArray[Any] | int | float

# 16-bit floats come as their bits, since not every processor has instructions for them.
_KINDS = {"float32": FLOAT, "float16": INT16, "uint16": INT16, "int16": INT16}
_KINDS |= {"uint8": INT8, "int32": INT32, "int64": INT64}
_KIND_OF: dict[object, str] = {np.dtype(name): kind for name, kind in _KINDS.items()}
_WHOLE, _REAL = "whole number", "real number"
_CHECKSUM_BYTES = 32
_compiling = threading.Lock()
_machine_code: list[object] = []  # it is freed with the object that loaded it

logger = logging.getLogger("exl_antislop")


class Call:
    """A compiled kernel and its arguments, whose arrays it keeps alive."""

    __slots__ = ("_arguments", "_packed", "addresses")

    def __init__(self, function: int, arguments: list[Argument]) -> None:
        self._arguments = arguments
        self._packed = np.array([_as_word(argument) for argument in arguments], np.int64)
        self.addresses = (function, address_of(self._packed))  # what `Code.invoke` takes


def address_of(array: NDArray[Any]) -> int:
    """Where an array starts. Kernels know nothing of strides, so it must be contiguous."""
    if not array.flags.c_contiguous:
        raise ValueError("a kernel's array must be contiguous")
    return int(array.__array_interface__["data"][0])


def _as_word(argument: Argument) -> int:
    if isinstance(argument, np.ndarray):
        return address_of(argument)
    return int(np.float32(argument).view(np.int32)) if isinstance(argument, float) else argument


class Kernel:
    """Decorates a function `(code, *numbers, /, *arguments, **constants)` that writes a kernel's code.

    The numbers come from whoever runs it: a plan gives one, the number of a chunk of the work. An argument is given
    when the kernel is bound: the function gets an `Array` for a numpy array, and a `Value` for a number. A constant
    is known when it is compiled, and comes as it is.
    """

    def __init__(self, write: Callable[..., None]) -> None:
        parameters = inspect.signature(write).parameters.values()
        self._write = write
        self._numbers = sum(each.kind is each.POSITIONAL_ONLY for each in parameters) - 1
        self._names = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
        self._compiled: dict[Hashable, int] = {}

    def bind(self, processor: Processor, *given: Argument, **named: Any) -> Call:
        """A call with these arguments and constants."""
        arguments = [*given, *(named.pop(name) for name in self._names[len(given) :])]
        kinds = tuple(_kind_of(argument) for argument in arguments)
        key = (processor.name, kinds, *named.items())
        if key not in self._compiled:
            module = self.module(processor, kinds, named)
            with _compiling:
                self._compiled[key] = _load(module, self._write.__name__, processor)
        return Call(self._compiled[key], arguments)

    def module(self, processor: Processor, kinds: tuple[str, ...], constants: dict[str, Any]) -> str:
        """Its code, as LLVM's text."""
        code = Code(processor)
        numbers = [code.named(Type(INT64), f"%number{index}") for index in range(self._numbers)]
        passed = Array(code, code.named(POINTER, "%arguments"), INT64)
        arguments = [_unpack(code, passed.load(index), kind) for index, kind in enumerate(kinds)]
        self._write(code, *numbers, *arguments, **constants)
        return code.module(self._write.__name__, self._numbers)


def _kind_of(argument: Argument) -> str:
    if isinstance(argument, np.ndarray):
        return _KIND_OF[argument.dtype]
    return _REAL if isinstance(argument, float) else _WHOLE


def _unpack(code: Code, word: Value, kind: str) -> Array | Value:
    if kind == _WHOLE:
        return word
    return word.to(INT32).view(FLOAT) if kind == _REAL else code.array_at(word, kind)


def _load(module: str, name: str, processor: Processor) -> int:
    """The address of the function, which is compiled unless an earlier run has done that."""
    machine = target_machine(processor)
    recipe = "\n".join([llvmlite.__version__, machine.triple, *processor.features, module])
    file = cache_folder() / f"{name}-{hashlib.sha256(recipe.encode()).hexdigest()[:32]}"
    machine_code = _read_cached(file)
    if machine_code is None:
        machine_code = machine.emit_object(optimise(module, machine))
        try:
            file.parent.mkdir(0o700, parents=True, exist_ok=True)
            with replacing(file) as opened:
                opened.write(hashlib.sha256(machine_code).digest() + machine_code)
        except (OSError, AntislopError) as error:
            logger.debug("a kernel will be compiled again at the next start: %s", error)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(machine_code))
    engine.finalize_object()
    _machine_code.append(engine)
    return int(engine.get_function_address(name))


def cache_folder() -> Path:
    """Where compiled kernels are kept."""
    return platformdirs.user_cache_path("exl-antislop") / "kernels"


def _read_cached(file: Path) -> bytes | None:
    with suppress(OSError):
        stored = file.read_bytes()
        if hashlib.sha256(stored[_CHECKSUM_BYTES:]).digest() == stored[:_CHECKSUM_BYTES]:
            return stored[_CHECKSUM_BYTES:]
    return None


def optimise(text: str, machine: llvm.TargetMachine) -> llvm.ModuleRef:
    """The kernels choose their own vectors and unroll their own loops, so LLVM does neither."""
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = False
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return module


def target_machine(processor: Processor) -> llvm.TargetMachine:
    """This machine, with just the instructions of `processor`."""
    features = ",".join(f"+{feature}" for feature in processor.features)
    return _native_target().create_target_machine(features=features, opt=3, jit=True)


@cache
def _native_target() -> llvm.Target:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple())

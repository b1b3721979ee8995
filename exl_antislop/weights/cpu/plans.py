"""Runs many kernel calls on all cores, in one call from Python.

Threads take chunks as they get to them, and wait only for chunks that another has begun. So a thread that wakes late,
or shares its core with another program, holds up the others by one chunk at most.
"""

import ctypes
import queue
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from .code import NOTHING, Array, Code
from .kernels import Kernel, Step
from .processors import Processor
from .values import INT64, Type, Value

Stage = Sequence[Step]  # steps that do not depend on each other

# The columns of a plan's table, which has a row for each step.
_FUNCTION, _ARGUMENTS, _CHUNKS, _CHUNKS_BEFORE, _COLUMNS = range(5)
_CACHE_LINE = 8  # 64-bit numbers
_SPINS_BEFORE_YIELDING = 20_000
_NATIVE_CALL = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)  # it lets go of the interpreter's lock

if sys.platform == "win32":
    _yield_core = ctypes.windll.kernel32.SwitchToThread
else:
    _yield_core = ctypes.CDLL(None).sched_yield
_YIELD_CORE = ctypes.cast(_yield_core, ctypes.c_void_p).value or 0


class Plan:
    """Stages, each of which starts when the one before has ended. It keeps their arrays alive, and can be rerun."""

    def __init__(self, processor: Processor, stages: Iterable[Stage]) -> None:
        self._steps: list[Step] = []
        rows: list[list[int]] = []
        arguments: list[int] = []
        self._chunks = 0
        for stage in stages:
            for step in stage:
                rows.append([step.function, len(arguments), step.chunks, self._chunks])
                arguments += [each if isinstance(each, int) else each.ctypes.data for each in step.arguments]
            self._steps += stage
            self._chunks += sum(step.chunks for step in stage)
        self._arguments = np.array(arguments, np.int64)
        self._table = np.array(rows, np.int64)
        self._runner = _NATIVE_CALL(_work_through.step(processor, 1, self._table, self._arguments, 0, 0, 0).function)

    def run(self, threads: int) -> None:
        """Run every step, and return when all have ended."""
        # The counters are new each time, so that a helper who is late for one run cannot disturb the next.
        counters = np.zeros(_CACHE_LINE + len(self._steps), np.int64)
        work = partial(self._take_part, counters)
        _HELPERS.ask(work, threads - 1)
        work()

    def _take_part(self, counters: NDArray[np.int64]) -> None:
        passed = (self._table.ctypes.data, self._arguments.ctypes.data, len(self._steps), self._chunks, _YIELD_CORE)
        self._runner((ctypes.c_int64 * len(passed))(*passed), counters.ctypes.data)


@Kernel
def _work_through(
    code: Code, address: Value, table: Array, arguments: Array, steps: Value, all_chunks: Value, yield_core: Value
) -> None:
    """What each thread runs. In the place of a chunk's number, it gets the address of the run's counters."""
    finished = code.array_at(address, INT64)
    claimed = finished.at(_CACHE_LINE)
    with code.range(0, steps) as step:
        row = table.at(step * _COLUMNS)
        _wait_until(code, finished, row.load(_CHUNKS_BEFORE), yield_core)
        function = code.array_at(row.load(_FUNCTION), INT64).pointer
        done_here = code.variable(code.index(0))
        with code.repeat() as loop:
            chunk = _add_atomically(code, claimed.at(step), code.index(1))
            loop.leave_if(chunk >= row.load(_CHUNKS))
            code.write(NOTHING, f"call void {function.name}({arguments.at(row.load(_ARGUMENTS)).pointer}, {chunk})")
            done_here.value += 1
        _add_atomically(code, finished, done_here.value)
    _wait_until(code, finished, all_chunks, yield_core)


def _wait_until(code: Code, counter: Array, goal: Value, yield_core: Value) -> None:
    spins = code.variable(code.index(0))
    with code.repeat() as loop:
        loop.leave_if(code.write(Type(INT64), f"load atomic i64, {counter.pointer} acquire, align 8") >= goal)
        spins.value += 1
        with code.when(spins.value > _SPINS_BEFORE_YIELDING):
            code.write(NOTHING, f"call void {code.array_at(yield_core, INT64).pointer.name}()")


def _add_atomically(code: Code, counter: Array, amount: Value) -> Value:
    """The counter's value before."""
    return code.write(Type(INT64), f"atomicrmw add {counter.pointer}, {amount} acq_rel")


class _Helpers:
    """Threads that sleep between plans. They are started as they are first needed."""

    def __init__(self) -> None:
        self._requests: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._started = 0

    def ask(self, work: Callable[[], None], count: int) -> None:
        while self._started < count:
            self._started += 1
            threading.Thread(target=self._serve, name="kernel", daemon=True).start()
        for _ in range(count):
            self._requests.put(work)

    def _serve(self) -> None:
        while True:
            self._requests.get()()


_HELPERS = _Helpers()

"""Runs many kernel calls on all cores, in one call from Python.

Each thread starts on a share of a stage's chunks that lie together, so that it reads one long run of weights, and then
takes what the others have not got to. So a thread that wakes late, or shares its core with another program, holds up
the others by one chunk at most.
"""

import ctypes
import queue
import sys
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .code import NOTHING, SCRATCH_BYTES, Array, Code
from .compiler import Call, Kernel, address_of
from .memory import aligned_zeros
from .processors import Processor
from .values import INT64, Type, Value

Count = NDArray[np.int64]  # of one number, which may change between runs, or be written by an earlier stage
ONCE: Count = np.ones(1, np.int64)

_STAGE_COUNT, _STAGE_FIRST_STEP, _STAGE_CHUNKS, _STAGE_COLUMNS = range(4)
_STEP_FUNCTION, _STEP_ARGUMENTS, _STEP_FIRST, _STEP_END, _STEP_COLUMNS = range(5)
_SPINS_BEFORE_YIELDING = 20_000
# Such a call lets go of the interpreter's lock.
_NATIVE_CALL = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)

if sys.platform == "win32":
    _yield_core = ctypes.windll.kernel32.SwitchToThread
else:
    _yield_core = ctypes.CDLL(None).sched_yield
_YIELD_CORE = ctypes.cast(_yield_core, ctypes.c_void_p).value or 0


class Step(NamedTuple):
    """A call that is made for each of `chunks` × its stage's `times`, in any order and on any thread."""

    call: Call
    chunks: int = 1


class Stage(NamedTuple):
    """Steps that do not depend on each other."""

    times: Count
    steps: Sequence[Step]


class Plan:
    """Stages, each of which starts when the one before has ended. It keeps their arrays alive, and can be rerun."""

    def __init__(self, processor: Processor, threads: int, stages: Sequence[Stage]) -> None:
        self._threads, self._stages = threads, stages
        stage_rows: list[list[int]] = []
        step_rows: list[list[int]] = []
        for count, steps in stages:
            stage_rows.append([address_of(count), len(step_rows), sum(step.chunks for step in steps)])
            first = 0
            for call, chunks in steps:
                step_rows.append([*call.addresses, first, first + chunks])
                first += chunks
        tables = np.array(stage_rows, np.int64), np.array(step_rows, np.int64)
        self._call = _work_through.bind(processor, *tables, threads, _YIELD_CORE)
        self._runner = _NATIVE_CALL(self._call.addresses[0])

    def run(self, stages: int | None = None) -> None:
        """Run every stage, or just the first `stages`, and return when they have ended."""
        stages = len(self._stages) if stages is None else stages
        # The counters are new each time, so that a helper who is late for one run cannot disturb the next.
        counters = np.zeros((2 + self._threads) * stages, np.int64)
        _HELPERS.ask([partial(self._take_part, thread, stages, counters) for thread in range(1, self._threads)])
        self._take_part(0, stages, counters)

    def _take_part(self, thread: int, stages: int, counters: NDArray[np.int64]) -> None:
        self._runner(self._call.addresses[1], _SCRATCH.address, thread, stages, address_of(counters))


@Kernel
def _work_through(
    code: Code,
    thread: Value,
    stage_count: Value,
    address: Value,
    /,
    stages: Array,
    steps: Array,
    threads: Value,
    yield_core: Value,
) -> None:
    """What each thread runs. A stage has a counter for its size, one of finished chunks, and one for each share."""
    counters = code.array_at(address, INT64)
    with code.range(0, stage_count) as index:
        stage, finished = stages.at(index * _STAGE_COLUMNS), counters.at(index * 2 + 1)
        count = _agree_on(code, counters.at(index * 2), code.array_at(stage.load(_STAGE_COUNT), INT64))
        total = count * stage.load(_STAGE_CHUNKS)
        done_here = code.variable(code.index(0))
        with code.range(thread, thread + threads) as turn:
            owner = turn % threads
            first, end = ((total * (owner + offset) + threads - 1) // threads for offset in (0, 1))
            claimed = counters.at((owner + 2) * stage_count + index)
            with code.repeat() as loop:
                loop.leave_if(first + _read_atomically(code, claimed) >= end)
                chunk = first + _add_atomically(code, claimed, code.index(1))
                loop.leave_if(chunk >= end)
                _run_chunk(code, steps.at(stage.load(_STAGE_FIRST_STEP) * _STEP_COLUMNS), chunk, count)
                done_here.value += 1
        with code.when(done_here.value > 0):
            _add_atomically(code, finished, done_here.value)
        _wait_until(code, finished, total, yield_core)


def _agree_on(code: Code, agreed: Array, count: Array) -> Value:
    """The count as the first thread to arrive saw it. By the time that a late one looks, it may have changed."""
    with code.when(_read_atomically(code, agreed).equals(0)):
        seen = _read_atomically(code, count) + 1
        code.write(Type("{i64, i1}"), f"cmpxchg {agreed.pointer}, i64 0, {seen} acq_rel acquire")
    return _read_atomically(code, agreed) - 1


def _run_chunk(code: Code, steps: Array, chunk: Value, count: Value) -> None:
    offset = code.variable(code.index(0))
    with code.repeat() as loop:
        loop.leave_if(chunk < steps.load(offset.value + _STEP_END) * count)
        offset.value += _STEP_COLUMNS
    step = steps.at(offset.value)
    code.invoke(step.load(_STEP_FUNCTION), step.load(_STEP_ARGUMENTS), chunk - step.load(_STEP_FIRST) * count)


def _wait_until(code: Code, counter: Array, goal: Value, yield_core: Value) -> None:
    spins = code.variable(code.index(0))
    with code.repeat() as loop:
        loop.leave_if(_read_atomically(code, counter) >= goal)
        spins.value += 1
        with code.when(spins.value > _SPINS_BEFORE_YIELDING):
            code.write(NOTHING, f"call void {code.array_at(yield_core, INT64).pointer.name}()")


def _read_atomically(code: Code, counter: Array) -> Value:
    return code.write(Type(INT64), f"load atomic i64, {counter.pointer} acquire, align 8")


def _add_atomically(code: Code, counter: Array, amount: Value) -> Value:
    """The counter's value before."""
    return code.write(Type(INT64), f"atomicrmw add {counter.pointer}, {amount} acq_rel")


class _Scratch(threading.local):
    def __init__(self) -> None:
        self._memory = aligned_zeros(SCRATCH_BYTES, np.uint8)
        self.address = address_of(self._memory)


class _Helpers:
    """Threads that sleep between plans. They are started as they are first needed."""

    def __init__(self) -> None:
        self._requests: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._started = 0

    def ask(self, works: Sequence[Callable[[], None]]) -> None:
        while self._started < len(works):
            self._started += 1
            threading.Thread(target=self._serve, name="kernel", daemon=True).start()
        for work in works:
            self._requests.put(work)

    def _serve(self) -> None:
        while True:
            self._requests.get()()


_SCRATCH = _Scratch()
_HELPERS = _Helpers()

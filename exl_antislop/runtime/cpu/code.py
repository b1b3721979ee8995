"""The body of a kernel, as LLVM's text: memory, variables, loops and calls."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count

from .processors import Processor
from .values import BITS, FLOAT, INT8, INT32, INT64, Operand, Type, Value

POINTER = Type("ptr")
NOTHING = Type("void")
SCRATCH_BYTES = 2**20
_CACHE_LINE_BITS = 512
PREFETCH_BYTES = 6144


class Code:
    """A function that is being written. Python's own loops and conditions run while writing, and so unroll."""

    def __init__(self, processor: Processor) -> None:
        self.processor = processor
        self._variables: list[str] = []
        self._lines: list[str] = []
        self._declarations: set[str] = set()
        self._numbers = count()
        self._scratch_used = 0

    def module(self, name: str, numbers: int) -> str:
        """The finished function. It takes an array of arguments, its thread's scratch memory, and some numbers."""
        parameters = ["ptr %arguments", "ptr %scratch", *(f"i64 %number{index}" for index in range(numbers))]
        header = f"define void @{name}({', '.join(parameters)}) #0 {{"
        attributes = 'attributes #0 = { nounwind "min-legal-vector-width"="512" }'
        body = [*self._variables, *self._lines]
        return "\n".join([*sorted(self._declarations), header, *body, "ret void", "}", attributes])

    def write(self, type: Type, instruction: str) -> Value:
        """Add an instruction, and return its result."""
        name = f"%v{next(self._numbers)}"
        self._lines.append(instruction if type == NOTHING else f"{name} = {instruction}")
        return Value(self.write, type, name)

    def named(self, type: Type, name: str) -> Value:
        """A parameter or a literal."""
        return Value(self.write, type, name)

    def constant(self, kind: str, numbers: Sequence[float]) -> Value:
        """A vector of these numbers, or a single number."""
        type = Type(kind, len(numbers))
        return self.named(type, type.literal(numbers))

    def index(self, number: Operand) -> Value:
        """A Python integer as a 64-bit one. A value stays as it is."""
        return number if isinstance(number, Value) else self.constant(INT64, [number])

    def call(self, intrinsic: str, result: Type, *arguments: Value) -> Value:
        """Call one of LLVM's built-in functions."""
        self._declarations.add(f"declare {result} @{intrinsic}({', '.join(str(a.type) for a in arguments)})")
        return self.write(result, f"call {result} @{intrinsic}({', '.join(map(str, arguments))})")

    def invoke(self, function: Value, arguments: Value, *numbers: Operand) -> None:
        """Call another kernel, given its address and that of its arguments. It gets the same scratch memory."""
        pointer, passed = (self.array_at(address, INT64).pointer for address in (function, arguments))
        parameters = ", ".join(map(str, [passed, "ptr %scratch", *map(self.index, numbers)]))
        self.write(NOTHING, f"call void {pointer.name}({parameters})")

    def scratch(self, kind: str, count: int) -> "Array":
        """Room for `count` numbers of the thread's own. Kernels that call each other find their first at one place."""
        start, self._scratch_used = (
            self._scratch_used,
            self._scratch_used + -(-count * BITS[kind] // _CACHE_LINE_BITS) * 64,
        )
        if self._scratch_used > SCRATCH_BYTES:
            raise MemoryError("a kernel needs more scratch memory than a thread has")
        return Array(self, self.named(POINTER, "%scratch"), INT8).at(start).view(kind)

    def zeros(self, lanes: int, kind: str = FLOAT) -> Value:
        """A vector of them."""
        return self.constant(kind, [0] * lanes)

    def array_at(self, address: Value, kind: str) -> "Array":
        """The memory at an address."""
        return Array(self, self.write(POINTER, f"inttoptr {address} to ptr"), kind)

    def variable(self, initial: Value) -> "Variable":
        """A value that a loop may change. LLVM keeps it in registers where they suffice."""
        pointer = self.named(POINTER, f"%variable{next(self._numbers)}")
        self._variables.append(f"{pointer.name} = alloca {initial.type}")
        variable = Variable(self, pointer, initial.type)
        variable.value = initial
        return variable

    @contextmanager
    def repeat(self) -> Iterator["Loop"]:
        """Run the body until it leaves."""
        start, end = self._label(), self._label()
        self._lines += [f"br label %{start}", f"{start}:"]
        yield Loop(self, end)
        self._lines += [f"br label %{start}", f"{end}:"]

    @contextmanager
    def range(self, start: Operand, stop: Operand, step: int = 1) -> Iterator[Value]:
        """Run the body for each number of a range."""
        counter = self.variable(self.index(start))
        with self.repeat() as loop:
            number = counter.value
            loop.leave_if(number >= stop)
            yield number
            counter.value = number + step

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """Run the body only if `condition` holds."""
        end = self._label()
        self.jump_if(condition.like(1) - condition, end)
        yield
        self._lines += [f"br label %{end}", f"{end}:"]

    def jump_if(self, condition: Value, label: str) -> None:
        """Go to `label` if `condition` holds, and else go on."""
        onward = self._label()
        self._lines += [f"br {condition}, label %{label}, label %{onward}", f"{onward}:"]

    def _label(self) -> str:
        return f"label{next(self._numbers)}"


class Loop:
    """A loop that is being written."""

    def __init__(self, code: Code, end: str) -> None:
        self._code, self._end = code, end

    def leave_if(self, condition: Value) -> None:
        """End the loop here if `condition` holds."""
        self._code.jump_if(condition, self._end)


class Variable:
    """Read and assign its `value`."""

    def __init__(self, code: Code, pointer: Value, type: Type) -> None:
        self._code, self._pointer, self._type = code, pointer, type

    @property
    def value(self) -> Value:
        """What was last assigned."""
        return self._code.write(self._type, f"load {self._type}, {self._pointer}")

    @value.setter
    def value(self, new: Value) -> None:
        self._code.write(NOTHING, f"store {new}, {self._pointer}")


class Array:
    """Numbers of one kind in memory. Indexes are not checked, and a vector needs no alignment."""

    def __init__(self, code: Code, pointer: Value, kind: str) -> None:
        self._code, self.pointer, self.kind = code, pointer, kind

    def at(self, index: Operand) -> "Array":
        """The array from `index` on."""
        moved = self._code.write(POINTER, f"getelementptr {self.kind}, {self.pointer}, {self._code.index(index)}")
        return Array(self._code, moved, self.kind)

    def view(self, kind: str) -> "Array":
        """The same memory, as numbers of another kind."""
        return Array(self._code, self.pointer, kind)

    @property
    def address(self) -> Value:
        """Where it starts, as a number."""
        return self._code.write(Type(INT64), f"ptrtoint {self.pointer} to i64")

    def load(self, index: Operand, lanes: int = 1) -> Value:
        """The number at `index`, or the vector that starts there."""
        type = Type(self.kind, lanes)
        return self._code.write(type, f"load {type}, {self.at(index).pointer}, align {BITS[self.kind] // 8}")

    def store(self, index: Operand, value: Value) -> None:
        """Write a number or a vector."""
        self._code.write(NOTHING, f"store {value}, {self.at(index).pointer}, align {BITS[self.kind] // 8}")

    def gather(self, indexes: "Array", lanes: int) -> Value:
        """The numbers at the first `lanes` indexes. Single loads are quicker than most processors' gather."""
        vector = self._code.zeros(lanes, self.kind)
        for lane in range(lanes):
            number = self.load(indexes.load(lane).to(INT64, unsigned=True))
            vector = self._code.write(vector.type, f"insertelement {vector}, {number}, i32 {lane}")
        return vector

    def prefetch(self, count: int) -> None:
        """Start to fetch its first `count` numbers. It does no harm if they do not exist."""
        reading, keep, is_data = (self._code.constant(INT32, [number]) for number in (0, 3, 1))
        for index in range(0, count, _CACHE_LINE_BITS // BITS[self.kind]):
            self._code.call("llvm.prefetch.p0", NOTHING, self.at(index).pointer, reading, keep, is_data)

    def prefetch_ahead(self, count: int) -> None:
        """For a loop that reads `count` numbers from here on in each turn: fetch those of a later turn."""
        self.at(PREFETCH_BYTES * 8 // BITS[self.kind]).prefetch(count)

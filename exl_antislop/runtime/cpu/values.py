"""Numbers and vectors in a kernel. Each operator writes the LLVM instruction that computes its result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

FLOAT, HALF = "float", "half"
BOOL, INT8, INT16, INT32, INT64 = "i1", "i8", "i16", "i32", "i64"
BITS = {FLOAT: 32, HALF: 16, BOOL: 1, INT8: 8, INT16: 16, INT32: 32, INT64: 64}


@dataclass(frozen=True)
class Type:
    """A number of one of the kinds above, or a vector of `lanes` of them."""

    kind: str
    lanes: int = 1

    def __str__(self) -> str:
        return self.kind if self.lanes == 1 else f"<{self.lanes} x {self.kind}>"

    @property
    def is_float(self) -> bool:
        """Whether it holds floating-point numbers."""
        return self.kind in (FLOAT, HALF)

    @property
    def suffix(self) -> str:
        """Its name within the name of an LLVM intrinsic, such as v16f32."""
        number = f"{'f' if self.is_float else 'i'}{BITS[self.kind]}"
        return number if self.lanes == 1 else f"v{self.lanes}{number}"

    def literal(self, numbers: Sequence[float]) -> str:
        """A constant with these numbers in its lanes."""
        if self.is_float:  # LLVM takes a float as the bits of the same number in double precision
            texts = [hex(np.float64(np.float32(number)).view(np.uint64)) for number in numbers]
        else:
            texts = [str(int(number)) for number in numbers]
        if self.lanes == 1:
            return texts[0]
        return "<" + ", ".join(f"{self.kind} {text}" for text in texts) + ">"


class Value:
    """A result. In an operation, a number stands for a vector with that number in every lane.

    Integers are signed, except that `>>` brings in zeros.
    """

    def __init__(self, write: Callable[[Type, str], "Value"], type: Type, name: str) -> None:
        self._write, self.type, self.name = write, type, name

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __add__(self, other: "Operand") -> "Value":
        return self._operate("add", "fadd contract", other)

    def __sub__(self, other: "Operand") -> "Value":
        return self._operate("sub", "fsub contract", other)

    def __mul__(self, other: "Operand") -> "Value":
        return self._operate("mul", "fmul contract", other)

    def __truediv__(self, other: "Operand") -> "Value":
        return self._operate("", "fdiv", other)

    def __rtruediv__(self, number: float) -> "Value":
        return self.like(number) / self

    def __floordiv__(self, other: "Operand") -> "Value":
        return self._operate("udiv", "", other)

    def __mod__(self, other: "Operand") -> "Value":
        return self._operate("urem", "", other)

    def __and__(self, other: "Operand") -> "Value":
        return self._operate("and", "", other)

    def __or__(self, other: "Operand") -> "Value":
        return self._operate("or", "", other)

    def __xor__(self, other: "Operand") -> "Value":
        return self._operate("xor", "", other)

    def __lshift__(self, other: "Operand") -> "Value":
        return self._operate("shl", "", other)

    def __rshift__(self, other: "Operand") -> "Value":
        return self._operate("lshr", "", other)

    def __lt__(self, other: "Operand") -> "Value":
        return self._operate("icmp slt", "fcmp olt", other, gives=BOOL)

    def __gt__(self, other: "Operand") -> "Value":
        return self._operate("icmp sgt", "fcmp ogt", other, gives=BOOL)

    def __ge__(self, other: "Operand") -> "Value":
        return self._operate("icmp sge", "fcmp oge", other, gives=BOOL)

    def equals(self, other: "Operand") -> "Value":
        """Whether they are equal, lane by lane."""
        return self._operate("icmp eq", "fcmp oeq", other, gives=BOOL)

    def signed_shift(self, distance: int) -> "Value":
        """`>>`, bringing in copies of the sign."""
        return self._operate("ashr", "", distance)

    def where(self, condition: "Value", otherwise: "Operand") -> "Value":
        """This value in the lanes where `condition` holds."""
        return self._write(self.type, f"select {condition}, {self}, {self.like(otherwise)}")

    def at_least(self, floor: "Operand") -> "Value":
        """The larger of the two, lane by lane."""
        return self.where(self > floor, floor)

    def at_most(self, ceiling: "Operand") -> "Value":
        """The smaller of the two, lane by lane."""
        return self.where(self < ceiling, ceiling)

    def to(self, kind: str, unsigned: bool = False) -> "Value":
        """The same numbers as another kind. A narrower integer keeps the low bits."""
        if kind == self.type.kind:
            return self
        target = Type(kind, self.type.lanes)
        widens = BITS[kind] > BITS[self.type.kind]
        if self.type.is_float and not target.is_float:
            operation = "fptosi"
        elif self.type.is_float:
            operation = "fpext" if widens else "fptrunc"
        elif target.is_float:
            operation = "sitofp"
        else:
            operation = ("zext" if unsigned else "sext") if widens else "trunc"
        return self._write(target, f"{operation} {self} to {target}")

    def view(self, kind: str) -> "Value":
        """The same bits, read as another kind."""
        target = Type(kind, self.type.lanes * BITS[self.type.kind] // BITS[kind])
        return self._write(target, f"bitcast {self} to {target}")

    def lane(self, index: int) -> "Value":
        """One number of a vector."""
        return self._write(Type(self.type.kind), f"extractelement {self}, i32 {index}")

    def pick(self, lanes: Sequence[int], then: "Value | None" = None) -> "Value":
        """A vector of the given lanes. Those past the end come from `then`."""
        vector, vector_type = self.name, str(self.type)
        if self.type.lanes == 1:
            vector_type = f"<1 x {self.type.kind}>"
            vector = self._write(self.type, f"insertelement {vector_type} poison, {self}, i32 0").name
        second = "poison" if then is None else then.name
        order = Type(INT32, len(lanes))
        instruction = f"shufflevector {vector_type} {vector}, {vector_type} {second}, {order} {order.literal(lanes)}"
        return self._write(Type(self.type.kind, len(lanes)), instruction)

    def spread(self, lanes: int) -> "Value":
        """A number in every lane of a vector."""
        return self if self.type.lanes == lanes else self.pick([0] * lanes)

    def like(self, other: "Operand") -> "Value":
        """`other`, with as many lanes as this value."""
        if isinstance(other, Value):
            return other.spread(self.type.lanes)
        return Value(self._write, self.type, self.type.literal([other] * self.type.lanes))

    def _operate(self, on_integers: str, on_floats: str, other: "Operand", gives: str | None = None) -> "Value":
        left = self
        if isinstance(other, Value) and self.type.lanes == 1:
            left = self.spread(other.type.lanes)
        operation = on_floats if self.type.is_float else on_integers
        result = Type(gives or self.type.kind, left.type.lanes)
        return self._write(result, f"{operation} {left}, {left.like(other).name}")


Operand = Value | int | float

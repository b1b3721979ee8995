"""Sums of products of unsigned bytes (weights) and signed bytes (activations), with each processor's instruction."""

from .code import Code
from .values import INT8, INT16, INT32, Type, Value

_LARGEST_ACTIVATION = 127
_LARGEST_INT16 = 2**15 - 1


class ByteSums:
    """One register of 32-bit sums. `add` gives each lane the four products of its bytes."""

    def __init__(self, code: Code, initial: Value, bits: int) -> None:
        self._code, self._sums, self._bits = code, initial, bits
        self._words = initial.type
        self._shorts = Type(INT16, 2 * initial.type.lanes)
        self._pairs: list[Value] = []  # 16-bit sums of two products each, not yet in `_sums`

    def add(self, weights: Value, activations: Value) -> None:
        """Both are given as 32-bit lanes."""
        if self._code.processor.byte_product == "vpdpbusd":
            intrinsic = f"llvm.x86.avx512.vpdpbusd.{32 * self._words.lanes}"
            self._sums = self._code.call(intrinsic, self._words, self._sums, weights, activations)
        elif self._bits == 8:  # a pair of such products overflows 16 bits, so the nibbles go apart
            low = self._pair_sums(weights & 0x0F0F0F0F, activations)
            high = self._pair_sums((weights >> 4) & 0x0F0F0F0F, activations)
            self._sums += self._widen(low) + self._widen(high, factor=16)
        else:
            self._pairs.append(self._pair_sums(weights, activations))
            largest_pair = 2 * (2**self._bits - 1) * _LARGEST_ACTIVATION
            if (len(self._pairs) + 1) * largest_pair > _LARGEST_INT16:
                self._carry()

    def result(self) -> Value:
        """The sums."""
        self._carry()
        return self._sums

    def _carry(self) -> None:
        if self._pairs:
            self._sums += self._widen(sum(self._pairs[1:], self._pairs[0]))
            self._pairs = []

    def _pair_sums(self, weights: Value, activations: Value) -> Value:
        if self._code.processor.byte_product == "vpmaddubsw":
            return self._code.call(
                "llvm.x86.avx2.pmadd.ub.sw", self._shorts, weights.view(INT8), activations.view(INT8)
            )
        weights = weights.view(INT16)
        even, odd = self._signed_halves(activations.view(INT16), 8)
        return (weights & 0xFF) * even + (weights >> 8) * odd

    def _widen(self, pairs: Value, factor: int = 1) -> Value:
        """Add neighbouring 16-bit lanes into 32-bit ones."""
        if self._code.processor.byte_product == "vpmaddubsw":
            return self._code.call("llvm.x86.avx2.pmadd.wd", self._words, pairs, pairs.like(factor))
        even, odd = self._signed_halves(pairs.view(INT32), 16)
        return (even + odd) * factor

    def _signed_halves(self, lanes: Value, half: int) -> tuple[Value, Value]:
        """The low and the high `half` bits of each lane, with their signs."""
        distance = lanes.like(half).name
        low = self._code.write(lanes.type, f"ashr {lanes << half}, {distance}")
        return low, self._code.write(lanes.type, f"ashr {lanes}, {distance}")

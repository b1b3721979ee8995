"""EXL3: trellis-coded weights between two Hadamard rotations.

The weights are diag(input scales) · H · inner · H · diag(output scales), where H is the normalised Hadamard matrix in
blocks of 128. `inner` is cut into tiles of 16 × 16. A tile is a ring of bits, and each of its 256 steps takes the last
16 bits so far as a state, which a codebook hashes to a weight.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from ..checkpoint import Floats
from .base import LayerTensors, Matrix, PackedFormat

TILE = 16
HADAMARD = 128
_HALF_RATES = (1.5, 2.5, 3.5)


def place_of_step(step: int) -> tuple[int, int]:
    """The input and the output, within its tile, whose weight a step gives."""
    return (step >> 2 & 6) | (step & 1) | (step << 2 & 8), step >> 5 | (step << 1 & 8)


@dataclass(frozen=True)
class ByteSum:
    """A codebook in which a weight is `lowest` + `unit` × the sum of the hash's four bytes."""

    multiplier: int = 0x83DCD12D
    increment: int = 0
    unit: float = 1774 / 2**18
    lowest: float = -442 / 2**7

    def weights(self, hashes: NDArray[np.uint32]) -> NDArray[np.floating]:
        """The weight for each hash."""
        sums: NDArray[np.float64] = hashes.view(np.uint8).reshape(-1, 4).sum(1, dtype=np.float64)
        return self.lowest + self.unit * sums


@dataclass(frozen=True)
class HalfSum:
    """A codebook in which each half of the hash, masked and flipped, is a float16, and a weight is their sum."""

    multiplier: int
    increment: int = 0
    mask: int = 0x8FFF
    flip: int = 0x3B60

    def weights(self, hashes: NDArray[np.uint32]) -> NDArray[np.floating]:
        """The weight for each hash."""
        halves = (hashes.view(np.uint16) & self.mask ^ self.flip).view(np.float16)
        return halves[0::2].astype(np.float64) + halves[1::2]


Codebook = ByteSum | HalfSum
CODEBOOKS: dict[str, Codebook] = {"mul1": ByteSum(), "mcg": HalfSum(0xCBAC1FED), "3inst": HalfSum(89226354, 64248484)}


@cache
def _weight_of_state(codebook: Codebook) -> NDArray[np.float16]:
    hashes = np.arange(2**16, dtype=np.uint32) * np.uint32(codebook.multiplier) + np.uint32(codebook.increment)
    return codebook.weights(hashes).astype(np.float16)


@cache
def hadamard_matrix() -> Floats:
    """H, for one block."""
    signs = np.ones((1, 1), np.float32)
    while len(signs) < HADAMARD:
        signs = np.block([[signs, signs], [signs, -signs]])
    return signs / np.float32(HADAMARD**0.5)


@dataclass(frozen=True, eq=False)
class TrellisMatrix(Matrix):
    """`rings` is (inputs / 16, outputs / 16, words). A ring's 32-bit words are read from their top bit."""

    rings: NDArray[np.int32]
    codebook: Codebook
    input_scales: Floats
    output_scales: Floats

    @property
    def inputs(self) -> int:
        return len(self.input_scales)

    @property
    def outputs(self) -> int:
        return len(self.output_scales)

    @property
    def bits(self) -> float:
        """For each weight."""
        return int(self.rings.shape[2]) * 32 / TILE**2

    def inner(self) -> NDArray[np.float16]:
        """The (inputs, outputs) weights between the rotations."""
        words = self.rings.view(np.uint32)
        tiles = np.empty((len(words), TILE, words.shape[1], TILE), np.float16)
        for step in range(TILE**2):
            word, last_bit = divmod(int((step + 1) * self.bits) - 1, 32)
            window = words[..., word - 1].astype(np.int64) << 32 | words[..., word]
            row, column = place_of_step(step)
            tiles[:, row, :, column] = _weight_of_state(self.codebook)[window >> (31 - last_bit) & 0xFFFF]
        return tiles.reshape(self.inputs, self.outputs)

    def decode(self) -> Floats:
        rotated = hadamard_matrix() @ self.inner().astype(np.float32).reshape(-1, HADAMARD, self.outputs)
        weights = (rotated.reshape(-1, HADAMARD) @ hadamard_matrix()).reshape(self.inputs, self.outputs)
        return self.input_scales[:, None] * weights * self.output_scales


class Exl3(PackedFormat):
    """As ExLlamaV3's converter writes it."""

    parts = ("trellis", "suh", "svh", "su", "sv", "mcg", "mul1")
    input_multiple = output_multiple = HADAMARD

    def read(self, tensors: LayerTensors) -> TrellisMatrix:
        trellis = tensors.read("trellis", ("I16",), None, None, None)
        inputs, outputs, bits = TILE * trellis.shape[0], TILE * trellis.shape[1], trellis.shape[2] / TILE
        tensors.check(inputs % HADAMARD == outputs % HADAMARD == 0, f"trellis is for {inputs} by {outputs} weights")
        tensors.check(bits in range(1, 9) or bits in _HALF_RATES, f"trellis has {bits:g} bits a weight")
        named = [name for name in CODEBOOKS if tensors.has(name)] or ["3inst"]
        tensors.check(len(named) == 1, f"it names the codebooks {' and '.join(named)}")
        scales = _read_scales(tensors, "su", inputs), _read_scales(tensors, "sv", outputs)
        return TrellisMatrix(trellis.view(np.int32), CODEBOOKS[named[0]], *scales)


def _read_scales(tensors: LayerTensors, signs: str, count: int) -> Floats:
    """Early files have only signs, as bits."""
    if tensors.has(f"{signs}h") or not tensors.has(signs):
        return tensors.read_scales(f"{signs}h", count).astype(np.float32)
    negative = np.unpackbits(tensors.read(signs, ("I16",), count // 16).view(np.uint8), bitorder="little")
    return 1 - 2 * negative.astype(np.float32)

"""Rotary position embeddings (RoPE): every kind that a config names, and what --rope-scale and --rope-alpha mean."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from ..errors import LoadError
from ..fields import MAX_WHOLE, Number, Whole, build
from .errors import Unsupported

Frequencies = NDArray[np.float64]
Factor = Annotated[Number, Field(gt=0, le=1e9)]

_SAME_AS = {
    "su": "longrope",
    "dynamic": "default",  # it scales only beyond the trained context
    "mrope": "default",  # it differs only for images
}


@dataclass(frozen=True)
class RopeScaling:
    """Two ways to stretch RoPE over a longer context."""

    linear: float  # positions are divided by it
    alpha: float  # NTK-aware: the slowest rotation is divided by it, and the fastest stays

    def theta_factor(self, width: int) -> float:
        """What `alpha` multiplies RoPE's base by, where `width` numbers of each head are rotated."""
        return float(self.alpha ** (width / (width - 2)))

    def divisors(self, pairs: int) -> Frequencies:
        """What each frequency is divided by."""
        return self.linear * self.theta_factor(2 * pairs) ** (np.arange(pairs) / pairs)

    def check_applies_to(self, kind: str | None) -> None:
        """Refuse a model whose type of RoPE is not "default". None stands for a model without."""
        flag = "--rope-scale" if self.linear != 1 else "--rope-alpha"
        if kind is None:
            raise LoadError(f"{flag} does not apply to this model, which has no RoPE that can be scaled")
        if kind != "default":
            raise LoadError(f"{flag} does not apply to this model, whose RoPE has a scaling of its own ({kind})")


class RopeParameters(BaseModel):
    """A config's `rope_parameters`."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    rope_type: str = "default"
    rope_theta: Number = Field(gt=1, le=1e18)
    partial_rotary_factor: Number = Field(default=1.0, gt=0, le=1)
    max_position_embeddings: Whole = Field(ge=2, le=MAX_WHOLE)
    original_max_position_embeddings: Whole = Field(ge=2, le=MAX_WHOLE)
    factor: Factor | None = None
    attention_factor: Factor | None = None
    low_freq_factor: Factor = 1.0
    high_freq_factor: Factor = 4.0
    beta_fast: Factor = 32.0
    beta_slow: Factor = 1.0
    mscale: Number = Field(default=0.0, ge=0, le=100)
    mscale_all_dim: Number = Field(default=0.0, ge=0, le=100)
    truncate: bool = True
    short_factor: tuple[Factor, ...] = ()
    long_factor: tuple[Factor, ...] = ()
    llama_4_scaling_beta: Number = Field(default=0.0, ge=0, le=100)

    @property
    def stretch(self) -> float:
        """How many times the original context the model was tuned for."""
        return self.factor or self.max_position_embeddings / self.original_max_position_embeddings


@dataclass(frozen=True)
class Rope:
    """The rotation of heads of `head_dim` numbers. Number i is paired with number i + width / 2."""

    parameters: RopeParameters
    head_dim: int
    context: int = 0  # LongRoPE takes one set of factors for the whole cache, by the length that it must hold
    scaling: RopeScaling | None = None

    @property
    def kind(self) -> str:
        """Its `rope_type`."""
        return self.parameters.rope_type

    @property
    def width(self) -> int:
        """How many of a head's leading numbers are rotated."""
        if self.kind == "proportional":  # its pairs span the head, and the slower ones stand still
            return self.head_dim
        return int(self.head_dim * self.parameters.partial_rotary_factor)

    @property
    def is_long(self) -> bool:
        """Whether it takes LongRoPE's factors for a long context."""
        return self.kind == "longrope" and self.context > self.parameters.original_max_position_embeddings

    def table(self, positions: NDArray[np.integer]) -> NDArray[np.float32]:
        """A row for each position: the cosines, then the sines, and last a factor for the query alone."""
        frequencies, magnitude = self._rotation
        angles = positions[:, None] * frequencies
        query_factor = 1 + self.parameters.llama_4_scaling_beta * np.log1p(
            positions[:, None] // self.parameters.original_max_position_embeddings
        )
        return np.hstack((np.cos(angles) * magnitude, np.sin(angles) * magnitude, query_factor), dtype=np.float32)

    @cached_property
    def _rotation(self) -> tuple[Frequencies, float]:
        unscaled = self.parameters.rope_theta ** (-np.arange(0, self.width, 2) / self.width)
        frequencies, magnitude = _KINDS[self.kind](self, unscaled)
        if self.scaling:
            frequencies = frequencies / self.scaling.divisors(len(frequencies))
        return frequencies, magnitude


def read_rope(given: Mapping[str, object], head_dim: int) -> Rope:
    """Check a config's parameters, which must include the model's `max_position_embeddings`."""
    named = str(given.get("rope_type") or given.get("type") or "default")
    known = {name: value for name, value in given.items() if name in RopeParameters.model_fields and value is not None}
    known.setdefault("original_max_position_embeddings", known["max_position_embeddings"])
    parameters = build(RopeParameters, known | {"rope_type": _SAME_AS.get(named, named)})
    rope = Rope(parameters, head_dim)
    if rope.kind not in _KINDS:
        raise Unsupported(f"it has no RoPE of the type {named!r}")
    if rope.width < 2 or rope.width % 2:
        raise LoadError(f"RoPE turns pairs of numbers, and would get {rope.width} of each head")
    if rope.kind == "longrope" and {len(parameters.short_factor), len(parameters.long_factor)} != {rope.width // 2}:
        raise LoadError(f"short_factor and long_factor must have {rope.width // 2} numbers each")
    if rope.kind == "llama3" and parameters.low_freq_factor >= parameters.high_freq_factor:
        raise LoadError("low_freq_factor must be less than high_freq_factor")
    return rope


def _linear(rope: Rope, frequencies: Frequencies) -> tuple[Frequencies, float]:
    return frequencies / (rope.parameters.factor or 1), 1.0


def _proportional(rope: Rope, frequencies: Frequencies) -> tuple[Frequencies, float]:
    turning = np.arange(len(frequencies)) < int(rope.parameters.partial_rotary_factor * rope.head_dim // 2)
    return _linear(rope, frequencies * turning)


def _slowed(frequencies: Frequencies, share: Frequencies, factor: float) -> Frequencies:
    """Each frequency, moved by its `share` of the way to being divided by `factor`."""
    return frequencies * (1 + np.clip(share, 0, 1) * (1 / factor - 1))


def _llama3(rope: Rope, frequencies: Frequencies) -> tuple[Frequencies, float]:
    given = rope.parameters
    turns = frequencies * given.original_max_position_embeddings / math.tau
    share = (given.high_freq_factor - turns) / (given.high_freq_factor - given.low_freq_factor)
    return _slowed(frequencies, share, given.stretch), 1.0


def _yarn(rope: Rope, frequencies: Frequencies) -> tuple[Frequencies, float]:
    given = rope.parameters

    def pair_that_makes(turns: float) -> float:
        return math.log(given.original_max_position_embeddings / (turns * math.tau), given.rope_theta) * rope.width / 2

    def magnitude(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(given.stretch, 1))

    first, last = pair_that_makes(given.beta_fast), pair_that_makes(given.beta_slow)
    if given.truncate:
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, rope.width - 1)
    share = (np.arange(len(frequencies), dtype=np.float64) - first) / (last - first or 0.001)
    usual = magnitude(1)
    if given.mscale and given.mscale_all_dim:
        usual = magnitude(given.mscale) / magnitude(given.mscale_all_dim)
    return _slowed(frequencies, share, given.stretch), given.attention_factor or usual


def _longrope(rope: Rope, frequencies: Frequencies) -> tuple[Frequencies, float]:
    given = rope.parameters
    original = given.original_max_position_embeddings
    divisors = given.long_factor if rope.is_long else given.short_factor
    usual = math.sqrt(1 + math.log(max(given.stretch, 1), original))
    return frequencies / np.array(divisors), given.attention_factor or usual


_KINDS: dict[str, Callable[[Rope, Frequencies], tuple[Frequencies, float]]] = {
    "default": lambda _, frequencies: (frequencies, 1.0),
    "linear": _linear,
    "proportional": _proportional,
    "llama3": _llama3,
    "yarn": _yarn,
    "longrope": _longrope,
}

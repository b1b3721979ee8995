"""The settings that decide which token is drawn. A field here is a setting in Python, every protocol and `--set`."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, StrictBool

from .. import limits
from ..errors import shown
from ..fields import MAX_WHOLE, Number, Whole, strings, token_ids

GREEDY_BELOW = 1e-5  # the lowest temperature that is applied

Count = Annotated[Whole, Field(ge=0, le=MAX_WHOLE)]
Fraction = Annotated[Number, Field(ge=0, le=1)]


def _logit_bias(value: object) -> dict[int, float]:
    """JSON writes the token ids as strings, and some clients send [id, amount] pairs."""
    bias = None
    if isinstance(value, Iterable):
        with suppress(TypeError, ValueError, OverflowError):
            bias = {int(token): float(amount) for token, amount in dict(value).items()}
    if bias is None:
        raise ValueError(f"must map token ids to numbers, got {shown(value)}")
    for amount in bias.values():
        if not -100 <= amount <= 100:
            raise ValueError(f"must hold numbers between -100 and 100, got {amount}")
    return bias


def _sequence_breakers(value: object) -> tuple[str, ...]:
    return strings(value, limits.STOPS)


def _unset_by_zero(default: float) -> BeforeValidator:
    """TabbyAPI and its clients write 0 for a DRY setting that they leave alone."""
    return BeforeValidator(lambda value: default if value == 0 and value is not False else value)


class SamplerSettings(BaseModel):
    """Validated once, then only read. docs/settings.md explains each field."""

    model_config = ConfigDict(frozen=True, extra="forbid", arbitrary_types_allowed=True, defer_build=True)

    seed: Whole | None = Field(default=None, ge=-(2**63), le=2**64)

    # Penalties
    repetition_penalty: Number = Field(default=1.0, ge=0.01, le=100)
    frequency_penalty: Number = Field(default=0.0, ge=-10, le=10)
    presence_penalty: Number = Field(default=0.0, ge=-10, le=10)
    penalty_range: Count = 0
    dry_multiplier: Number = Field(default=0.0, ge=0, le=100)
    dry_base: Annotated[Number, _unset_by_zero(1.75)] = Field(default=1.75, ge=1, le=10)
    dry_allowed_length: Annotated[Whole, _unset_by_zero(2)] = Field(default=2, ge=1, le=50)
    dry_range: Count = 0
    dry_sequence_breakers: Annotated[tuple[str, ...], PlainValidator(_sequence_breakers)] = ("\n", ":", '"', "*")

    # Biases
    logit_bias: Annotated[dict[int, float], PlainValidator(_logit_bias)] = {}
    banned_tokens: Annotated[tuple[int, ...], PlainValidator(token_ids)] = ()
    ignore_eos: StrictBool = False
    min_tokens: Count = 0
    adjustment_strength: Number = Field(default=20.0, ge=0, le=10_000)

    # Temperature and filters
    temperature: Number = Field(default=1.0, ge=0, le=100)
    temperature_last: StrictBool = False
    dynatemp_range: Number = Field(default=0.0, ge=0, le=100)
    dynatemp_exponent: Number = Field(default=1.0, ge=0, le=100)
    smoothing_factor: Number = Field(default=0.0, ge=0, le=100)
    smoothing_curve: Number = Field(default=1.0, ge=1, le=10)
    top_n_sigma: Number = Field(default=0.0, ge=0, le=100)
    top_k: Count = 0
    top_p: Fraction = 1.0
    min_p: Fraction = 0.0
    top_a: Fraction = 0.0
    tfs: Fraction = 1.0
    typical_p: Fraction = 1.0
    xtc_probability: Fraction = 0.0
    xtc_threshold: Fraction = 0.1
    mirostat_mode: Whole = Field(default=0, ge=0, le=2)
    mirostat_tau: Number = Field(default=5.0, ge=0, le=100)
    mirostat_eta: Number = Field(default=0.1, ge=0, le=10)
    adaptive_target: Fraction = 0.0
    adaptive_decay: Number = Field(default=0.9, ge=0, le=0.99)

    @property
    def is_greedy(self) -> bool:
        """Whether the best token is always taken."""
        return self.temperature + self.dynatemp_range < GREEDY_BELOW

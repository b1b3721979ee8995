"""Field checks whose errors name the field, the range and the value given."""

import difflib
import numbers
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, PlainValidator, ValidationError

from .errors import InvalidRequest, shown

Model = TypeVar("Model", bound=BaseModel)


def listed(value: object) -> list[Any]:
    """A field's items. A lone item stands for a list of one."""
    return list(value) if isinstance(value, (list, tuple, set, frozenset)) else [value]


def check(holds: Callable[[Any], bool], expected: str) -> PlainValidator:
    """A validator that passes a value on unchanged, or says what was `expected`."""

    def validate(value: Any) -> Any:
        if not holds(value):
            raise ValueError(f"must be {expected}, got {shown(value)}")
        return value

    return PlainValidator(validate)


def is_whole(value: object) -> bool:
    """True for integers of any library, but not for booleans."""
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def number(low: float, high: float) -> PlainValidator:
    """A real number from `low` to `high`."""
    return _ranged(float, "a number", low, high)


def whole(low: int, high: int = 2**31) -> PlainValidator:
    """An integer from `low` to `high`. JSON writers may spell one as 40.0."""
    return _ranged(int, "a whole number", low, high)


def _ranged(kind: type, name: str, low: float, high: float) -> PlainValidator:
    def validate(value: Any) -> Any:
        if isinstance(value, bool) or not isinstance(value, numbers.Real) or (kind is int and value % 1):
            raise ValueError(f"must be {name}, got {shown(value)}")
        amount: Any = value
        if not low <= amount <= high:
            raise ValueError(f"must be between {low} and {high}, got {shown(value)}")
        return kind(value)

    return PlainValidator(validate)


def one_of(*choices: str) -> PlainValidator:
    """One of a few names."""
    return check(lambda value: isinstance(value, str) and value in choices, " or ".join(map(repr, choices)))


FLAG = check(lambda value: isinstance(value, bool), "true or false")
TEXT = check(lambda value: isinstance(value, str), "a string")


def build(model: type[Model], values: Mapping[str, Any]) -> Model:
    """Validate `values` as `model`. None stands for a field's default."""
    for name in values:
        if name not in model.model_fields:
            close = difflib.get_close_matches(name[:60], model.model_fields, n=1, cutoff=0.75)
            raise InvalidRequest(f"unknown field {shown(name)}" + (f"; did you mean {close[0]!r}?" if close else ""))
    try:
        return model(**{name: value for name, value in values.items() if value is not None})
    except ValidationError as failure:
        error = failure.errors(include_url=False, include_input=False)[0]
    cause = error.get("ctx", {}).get("error", "is required" if error["type"] == "missing" else error["msg"])
    if not error["loc"]:
        raise InvalidRequest(str(cause))
    raise InvalidRequest(f"{error['loc'][0]}{':' if isinstance(cause, InvalidRequest) else ''} {cause}")

"""Field types for pydantic models, and errors that name the field, the range and the value given.

Declare a field as in `top_k: Whole = Field(default=0, ge=0, le=100)`, and validate with `build`.
"""

import difflib
import numbers
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from types import UnionType
from typing import Annotated, Any, SupportsIndex, TypeGuard, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, PlainValidator, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from . import limits
from .errors import InvalidRequest, shown

Model = TypeVar("Model", bound=BaseModel)
Item = TypeVar("Item")
# Values on their way to a function that validates them, to be passed with **.
Keywords = dict[str, Any]

MAX_WHOLE = 2**31  # the upper bound of a count that has no natural one

_EXPECTED_TYPES = {"bool_type": "true or false", "string_type": "a string"}
_OUT_OF_RANGE = ("greater_than_equal", "less_than_equal", "float_type")  # the last is a number too large for a float


@dataclass(frozen=True)
class Metavar:
    """How a flag's help writes its value."""

    text: str


def is_whole(value: object) -> TypeGuard[SupportsIndex]:
    """True for integers of any library, but not for booleans."""
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def _as_number(value: object) -> object:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise ValueError(f"must be a number, got {shown(value)}")
    return value


def _as_whole(value: object) -> int:
    if is_whole(value):
        return int(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value % 1:
        raise ValueError(f"must be a whole number, got {shown(value)}")
    return int(float(value))


# pydantic's strict mode refuses 40.0 and numpy's integers, and its lax mode takes True and "40".
Number = Annotated[float, BeforeValidator(_as_number)]
Whole = Annotated[int, BeforeValidator(_as_whole)]


def listed(value: object) -> list[object]:
    """A field's items. A lone item stands for a list of one."""
    if isinstance(value, (list, tuple, set, frozenset)):
        return list(value)
    return [value]


def items(value: object, holds: Callable[[object], TypeGuard[Item]], expected: str, most: int) -> tuple[Item, ...]:
    """A field's items, if there are at most `most` and each is as `expected`."""
    given = listed(value)
    limits.check("items", len(given), most)
    checked = []
    for item in given:
        if not holds(item):
            raise ValueError(f"must hold {expected}, got {shown(item)}")
        checked.append(item)
    return tuple(checked)


def _is_string(value: object) -> TypeGuard[str]:
    return isinstance(value, str)


def strings(value: object, most: int) -> tuple[str, ...]:
    """A field's strings."""
    return items(value, _is_string, "strings", most)


def token_ids(value: object) -> tuple[int, ...]:
    """A field's token ids, as Python's own integers."""
    return tuple(int(item) for item in items(value, is_whole, "token ids", limits.PROMPT_CHARACTERS))


def check(holds: Callable[[object], bool], expected: str) -> PlainValidator:
    """A validator that passes a value on unchanged, or says what was `expected`."""

    def validate(value: object) -> object:
        if not holds(value):
            raise ValueError(f"must be {expected}, got {shown(value)}")
        return value

    return PlainValidator(validate)


def build(model: type[Model], values: Mapping[str, object]) -> Model:
    """Validate `values` as `model`, or raise InvalidRequest. None stands for a field's default."""
    for name in values:
        if name not in model.model_fields:
            raise InvalidRequest(f"unknown field {shown(name)}{suggestion(name, model.model_fields)}")
    given = {name: value for name, value in values.items() if value is not None}
    try:
        return model.model_validate(given)
    except ValidationError as failure:
        error = failure.errors(include_url=False, include_input=False)[0]
    raise InvalidRequest(_describe(error, model, given))


def suggestion(name: object, known: Iterable[str]) -> str:
    """The end of an error about a misspelt name, or nothing if no known name is close."""
    similar = difflib.get_close_matches(str(name)[:60], list(known), n=1, cutoff=0.75)
    return f"; did you mean {similar[0]!r}?" if similar else ""


def _describe(error: ErrorDetails, model: type[BaseModel], given: Mapping[str, object]) -> str:
    """One of pydantic's errors, in our words."""
    kind = error["type"]
    context = error.get("ctx", {})
    if not error["loc"]:  # it is about several fields together
        return str(context.get("error", error["msg"]))
    name = str(error["loc"][0])
    if kind == "missing":
        return f"{name} is required"
    if kind == "value_error":
        cause = context["error"]
        # A validator's own message goes on from the field's name. An InvalidRequest is a whole sentence.
        return f"{name}: {cause}" if isinstance(cause, InvalidRequest) else f"{name} {cause}"
    expected = _EXPECTED_TYPES.get(kind)
    if kind == "literal_error":
        expected = context["expected"]
    elif kind in _OUT_OF_RANGE:
        expected = _range_of(model.model_fields[name])
    if expected is None:
        return f"{name}: {error['msg']}, got {shown(given[name])}"
    return f"{name} must be {expected}, got {shown(given[name])}"


def _range_of(field: FieldInfo) -> str | None:
    lows = [constraint.ge for constraint in field.metadata if hasattr(constraint, "ge")]
    highs = [constraint.le for constraint in field.metadata if hasattr(constraint, "le")]
    if lows and highs:
        return f"between {lows[0]} and {highs[0]}"
    return None


def plain_type(annotation: object) -> object:
    """The type inside `Annotated[...]` and `... | None`."""
    while get_origin(annotation) in (Annotated, Union, UnionType):
        annotation = get_args(annotation)[0]
    return annotation

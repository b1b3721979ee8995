"""A frame or a body, as a JSON object."""

import asyncio
from typing import Annotated

from exl_antislop.errors import InvalidRequest, shown
from exl_antislop.fields import check
from exl_antislop.files import parse_json
from exl_antislop.limits import IMPOSSIBLE_LOGPROB

JsonObject = dict[str, object]
# Fields of a pydantic model, whose contents are read by hand.
ObjectField = Annotated[JsonObject, check(lambda value: isinstance(value, dict), "an object")]
ListField = Annotated[list[object], check(lambda value: isinstance(value, list), "a list")]

_INLINE_BYTES = 32_768


async def parse_message(data: str | bytes) -> JsonObject:
    """Parse a client's message. A large one is parsed off the event loop."""
    if len(data) < _INLINE_BYTES:
        value = parse_json(data)
    else:
        value = await asyncio.to_thread(parse_json, data)
    if not isinstance(value, dict):
        raise InvalidRequest(f"expected a JSON object, got {shown(value)}")
    return value


def text_field(value: object) -> str:
    """A message's `text`."""
    if not isinstance(value, str):
        raise InvalidRequest(f"text must be a string, got {type(value).__name__}")
    return value


def finite_logprob(logprob: float) -> float:
    """JSON cannot spell the minus infinity of an impossible token."""
    return logprob if logprob > IMPOSSIBLE_LOGPROB else IMPOSSIBLE_LOGPROB

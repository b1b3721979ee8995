"""A frame or a body, as a JSON object."""

import asyncio
from typing import Any

from exl_antislop.errors import InvalidRequest, shown
from exl_antislop.files import parse_json

_INLINE_BYTES = 32_768


async def parse_message(data: str | bytes) -> dict[str, Any]:
    """Parse a client's message. A large one is parsed off the event loop."""
    value = parse_json(data) if len(data) < _INLINE_BYTES else await asyncio.to_thread(parse_json, data)
    if not isinstance(value, dict):
        raise InvalidRequest(f"expected a JSON object, got {shown(value)}")
    return value

"""What a route needs from a request: the service, who is asking, and the body."""

import asyncio

from fastapi import Request
from starlette.requests import ClientDisconnect, HTTPConnection

from exl_antislop import AntislopError
from exl_antislop.limits import MESSAGE_BYTES

from ..access import Caller, identify, joined_headers
from ..json_messages import JsonObject, parse_message
from ..service import Service


def service_of(connection: HTTPConnection) -> Service:
    """The service that this application was made for."""
    service: Service = connection.app.state.service
    return service


def client_of(connection: HTTPConnection) -> Caller:
    """Over HTTP, an address counts as one client."""
    query = connection.scope["query_string"].decode("latin-1")
    peer = connection.client.host if connection.client else ""
    return identify(peer, joined_headers(connection.headers.items()), query)


async def read_body(request: Request, may_be_empty: bool = False) -> JsonObject:
    """The body as a JSON object."""
    data = await read_bytes(request)
    return {} if may_be_empty and not data else await parse_message(data)


async def read_bytes(request: Request) -> bytes:
    """The body, if it is small enough and arrives in time."""
    too_large = AntislopError(f"the body is too large: the limit is {MESSAGE_BYTES:,} bytes", "too_large")
    if int(request.headers.get("content-length", 0)) > MESSAGE_BYTES:
        raise too_large
    data = bytearray()
    try:
        async with asyncio.timeout(service_of(request).config.stall_seconds):
            async for chunk in request.stream():
                data += chunk
                if len(data) > MESSAGE_BYTES:
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        raise AntislopError("the body did not arrive in time", "timeout") from None
    return bytes(data)

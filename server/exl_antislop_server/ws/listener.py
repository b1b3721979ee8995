"""The websocket port."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import suppress

from websockets.asyncio.server import Server, ServerConnection, serve
from websockets.exceptions import ConnectionClosed
from websockets.http11 import Request, Response

from exl_antislop import AntislopError
from exl_antislop.limits import MESSAGE_BYTES

from .. import access
from ..connections import ACCEPTED_AT_ONCE, Connections
from ..service import Service
from .connection import Connection


async def listen(service: Service, connections: Connections, listener: socket.socket) -> Server:
    """Start serving on a bound socket."""

    class CountedConnection(ServerConnection):
        def connection_made(self, transport: asyncio.BaseTransport) -> None:
            super().connection_made(transport)
            connections.opened(transport)

        def connection_lost(self, exc: Exception | None) -> None:
            connections.stop_expecting(self.transport)
            super().connection_lost(exc)

    def guard(peer: ServerConnection, request: Request) -> Response | None:
        connections.stop_expecting(peer.transport)
        headers, query = _headers_and_query(request)
        if "upgrade" not in headers:
            return peer.respond(426, "This is the websocket port. The page and the OpenAI API are on --port.\n")
        try:
            access.check_origin(service.config, headers)
            access.check_key(service.config, headers, query)
        except AntislopError as error:
            return peer.respond(401 if error.code == "unauthorized" else 403, f"{error}\n")
        return None

    async def handle(peer: ServerConnection) -> None:
        async def frames() -> AsyncIterator[str | bytes]:
            with suppress(ConnectionClosed):
                async for data in peer:
                    yield data

        async def send(text: str) -> None:
            try:
                await peer.send(text)
            except ConnectionClosed:
                raise ConnectionError from None

        assert peer.request
        caller = access.identify(peer.remote_address[0], *_headers_and_query(peer.request))
        await Connection(service, caller, send).serve(frames())
        peer.transport.abort()  # it is closed already, or stalled, and then a closing handshake would wait for ever

    # Blocking clients often answer no pings between their requests, so a missing pong must not drop them.
    return await serve(
        handle,
        sock=listener,
        backlog=ACCEPTED_AT_ONCE,
        create_connection=CountedConnection,
        process_request=guard,
        max_size=MESSAGE_BYTES,
        max_queue=4,
        compression=None,
        ping_timeout=None,
        close_timeout=2,
    )


def _headers_and_query(request: Request) -> tuple[dict[str, str], str]:
    return access.joined_headers(request.headers.raw_items()), request.path.partition("?")[2]

"""The HTTP port."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakValueDictionary

import uvicorn
from starlette.types import Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from exl_antislop.limits import MESSAGE_BYTES

from ..connections import ACCEPTED_AT_ONCE, Connections
from ..service import Service
from .app import create_app


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # both ports must stop together, so the signals are ours


def http_server(service: Service, connections: Connections) -> uvicorn.Server:
    """A server that is yet to be started.

    uvicorn has no time limit for a request's headers. So asyncio's own callbacks tell `connections` when one opens and
    ends, and the application's call tells it that headers have arrived.
    """
    app = create_app(service)
    by_ends: WeakValueDictionary[tuple[object, object], asyncio.BaseTransport] = WeakValueDictionary()
    requests: Counter[asyncio.BaseTransport] = Counter()  # the next may begin before the last one's call has returned

    class Protocol(H11Protocol):
        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._counted = transport
            peer, own = (transport.get_extra_info(name) or () for name in ("peername", "sockname"))
            by_ends[peer[:2], own[:2]] = transport
            connections.opened(transport)

        def connection_lost(self, exc: Exception | None) -> None:
            connections.stop_expecting(self._counted)
            super().connection_lost(exc)

    async def watched_app(scope: Scope, receive: Receive, send: Send) -> None:
        transport = by_ends.get((scope["client"], scope["server"]))
        if transport is None:  # it has closed already
            return
        connections.stop_expecting(transport)
        requests[transport] += 1
        try:
            await app(scope, receive, send)
        finally:
            requests[transport] -= 1
            if not requests[transport]:
                del requests[transport]
                if not transport.is_closing():
                    connections.expect_request(transport)

    config = uvicorn.Config(
        watched_app,
        http=Protocol,
        backlog=ACCEPTED_AT_ONCE,
        lifespan="off",
        proxy_headers=False,  # `access` reads them, for both ports
        log_config=None,
        access_log=False,
        ws="websockets-sansio",
        ws_max_size=MESSAGE_BYTES,
        ws_per_message_deflate=False,
        ws_ping_timeout=None,
        timeout_graceful_shutdown=2,
    )
    return _Server(config)

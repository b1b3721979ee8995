"""The HTTP port."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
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
    """A server that is yet to be started."""

    class Protocol(H11Protocol):
        """uvicorn has no time limit for a request's headers."""

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            connections.opened(transport)

        def handle_events(self) -> None:
            super().handle_events()
            is_websocket = self.transport.get_protocol() is not self
            if is_websocket or (self.cycle and not self.cycle.response_complete):
                connections.stop_expecting(self.transport)

        def on_response_complete(self) -> None:
            connections.expect_request(self.transport)
            super().on_response_complete()

        def connection_lost(self, exc: Exception | None) -> None:
            connections.stop_expecting(self.transport)
            super().connection_lost(exc)

    config = uvicorn.Config(
        create_app(service),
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

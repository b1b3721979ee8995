"""Starts both ports, and stops them in good order."""

import asyncio
import ipaddress
import logging
import signal
import socket
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager

from exl_antislop.errors import AntislopError

from .config.options import Config
from .connections import Connections, allowed_connections
from .http.listener import http_server
from .models.catalog import ModelSpec
from .service import Service
from .ws.listener import listen

logger = logging.getLogger("exl_antislop")


def run(service: Service, first_model: ModelSpec | None) -> None:
    """Serve until Ctrl-C or SIGTERM. The ports are taken first, so that a clash shows before a long load."""
    config = service.config
    with ExitStack() as stack:
        ws_socket = stack.enter_context(bind(config, config.ws_port, "--ws-port"))
        http_socket = stack.enter_context(bind(config, config.port, "--port"))
        stack.callback(service.models.close)
        service.load_embedding_model()
        if first_model:
            service.load_first(first_model)
        asyncio.run(_until_signalled(service, ws_socket, http_socket))


def bind(config: Config, port: int, flag: str) -> socket.socket:
    """A listening socket. Beyond loopback, that takes a key or the operator's word."""
    try:
        places = socket.getaddrinfo(config.host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        family, _, _, _, address = min(places, key=lambda place: place[0] != socket.AF_INET)
        if not (ipaddress.ip_address(address[0]).is_loopback or config.api_key or config.allow_no_key):
            raise AntislopError(
                f"--host {config.host} lets other machines in. Set --api-key or EXL_ANTISLOP_API_KEY, "
                "or pass --allow-no-key if everyone on that network may use the model"
            )
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        reason = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise AntislopError(f"cannot listen on {config.host}:{port}: {reason}. Change {flag} or --host") from None
    # Accepted sockets inherit these. A token must not wait for a full packet, and a dead peer must be noticed.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(4000 * config.stall_seconds))
    return listener


@asynccontextmanager
async def serving(service: Service, ws_socket: socket.socket, http_socket: socket.socket) -> AsyncIterator[None]:
    """Serve on both sockets while the block runs."""
    connections = Connections(allowed_connections(), service.config.stall_seconds)
    http = http_server(service, connections)
    async with await listen(service, connections, ws_socket):
        http_task = asyncio.create_task(http.serve([http_socket]))
        upkeep = asyncio.create_task(service.keep_up())
        try:
            yield
        finally:
            upkeep.cancel()
            http.should_exit = True
            await http_task


async def _until_signalled(service: Service, ws_socket: socket.socket, http_socket: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    stop = asyncio.Event()
    hurry = asyncio.Event()

    def on_signal(number: int) -> None:
        if number == signal.SIGINT or stop.is_set():
            hurry.set()
        stop.set()

    for number in (signal.SIGINT, signal.SIGTERM):
        try:
            loop.add_signal_handler(number, on_signal, number)
        except NotImplementedError:  # Windows
            signal.signal(number, lambda caught, _: loop.call_soon_threadsafe(on_signal, caught))
    async with serving(service, ws_socket, http_socket):
        card = service.models.card
        model = f"{card.name} ({card.backend}, {card.max_seq_len} tokens)" if card else "no model yet"
        places = (_url("ws", ws_socket), _url("http", http_socket))
        print(f"Serving {model} on", *places, flush=True)
        await stop.wait()
        logger.info("Stopping")
        await service.drain(service.config.grace, hurry)


def _url(scheme: str, listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"

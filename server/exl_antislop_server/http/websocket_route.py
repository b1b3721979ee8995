"""The websocket protocol on the HTTP port too, so that the page and a proxy need only one address."""

from collections.abc import AsyncIterator

from fastapi import APIRouter, WebSocket, WebSocketDisconnect

from ..ws.connection import Connection
from .dependencies import client_of, service_of

router = APIRouter()


@router.websocket("/ws")
async def websocket(peer: WebSocket) -> None:
    """Serve one connection until it closes."""

    async def frames() -> AsyncIterator[str | bytes]:
        while (message := await peer.receive())["type"] == "websocket.receive":
            yield message.get("text") or message.get("bytes") or ""

    async def send(text: str) -> None:
        try:
            await peer.send_text(text)
        except (WebSocketDisconnect, RuntimeError):
            raise ConnectionError from None

    await peer.accept()
    await Connection(service_of(peer), client_of(peer), send).serve(frames())

"""Small websocket clients for an exl-antislop server. They yield the same events as `Engine`, and need no torch."""

from .asynchronous import AsyncClient
from .blocking import Client

__all__ = ["AsyncClient", "Client"]

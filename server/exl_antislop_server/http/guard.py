"""Checks every HTTP request and websocket handshake before any route sees it."""

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from exl_antislop import AntislopError

from .. import access
from ..config.options import Config
from .errors import error_response
from .games.routes import GAME_PATHS


class Guard:
    """ASGI middleware. The health check and the page's own files need no key, and the game routes check their own."""

    def __init__(self, app: ASGIApp, config: Config) -> None:
        self._app = app
        self._config = config

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            self._check(scope)
        except AntislopError as error:
            if scope["type"] == "websocket":
                await send({"type": "websocket.close"})
            else:
                await error_response(error, scope["path"])(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _check(self, scope: Scope) -> None:
        headers = access.joined_headers(Headers(scope=scope).items())
        access.check_origin(self._config, headers)
        if scope["type"] == "websocket":
            access.check_key(self._config, headers, scope["query_string"].decode("latin-1"))
        elif not _is_public(scope["path"]) and not (self._config.games and scope["path"] in GAME_PATHS):
            access.check_key(self._config, headers)


def _is_public(path: str) -> bool:
    return path in ("/", "/health") or path.startswith("/page/")

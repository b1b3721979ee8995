"""Checks every HTTP request and websocket handshake before any route sees it."""

from fastapi.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from exl_antislop import AntislopError

from .. import access
from ..config import Config
from .bodies import error_body


def error_response(error: AntislopError) -> JSONResponse:
    """An error as OpenAI's clients expect it."""
    status, body = error_body(error)
    body["error"]["message"] = str(error).encode(errors="backslashreplace").decode()
    return JSONResponse(body, status, {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}}.get(status))


class Guard:
    """ASGI middleware. The health check and the page's own files need no key."""

    def __init__(self, app: ASGIApp, config: Config) -> None:
        self._app, self._config = app, config

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        is_socket, path = scope["type"] == "websocket", scope["path"]
        try:
            access.check_origin(self._config, headers)
            if is_socket or not (path in ("/", "/health") or path.startswith("/page/")):
                access.check_key(self._config, headers, scope["query_string"].decode("latin-1") if is_socket else "")
        except AntislopError as error:
            await (send({"type": "websocket.close"}) if is_socket else error_response(error)(scope, receive, send))
        else:
            await self._app(scope, receive, send)

"""The HTTP routes."""

import asyncio
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from fastapi import APIRouter, FastAPI, Request, WebSocket, WebSocketDisconnect
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import FileResponse, JSONResponse, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, HTTPConnection

import exl_antislop
from exl_antislop.errors import AntislopError, shown

from ..config import MESSAGE_BYTES
from ..messages import parse_message
from ..service import Service
from ..ws.connection import Connection
from .calls import parse_call
from .completions import Completion
from .guard import Guard, error_response

_PAGE, _ENGINE = Path(__file__).parents[1] / "page", Path(exl_antislop.__file__).parent
_PAGE_FILES = {
    path.name: path
    for path in (*_PAGE.iterdir(), *_ENGINE.glob("translate/overlay.[jc]s*"), _ENGINE / "slop" / "builtin.txt")
}
_MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".txt": "text/plain"}
_PAGE_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'",
    "cache-control": "no-cache",
}

router = APIRouter()


def create_app(service: Service) -> FastAPI:
    """The application for one service."""
    app = FastAPI(openapi_url=None)  # its documentation pages load from a CDN
    app.state.service = service
    app.include_router(router)
    app.add_exception_handler(AntislopError, _on_error)
    app.add_exception_handler(HTTPException, _on_error)
    app.add_exception_handler(Exception, _on_error)
    app.add_middleware(Guard, config=service.config)
    origins = [origin.rstrip("/").lower() for origin in service.config.allowed_origins]
    app.add_middleware(CORSMiddleware, allow_origins=origins, allow_methods=["*"], allow_headers=["*"])
    return app


async def _on_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        code = "method_not_allowed" if error.status_code == 405 else "not_found"
        error = AntislopError(f"there is no {request.method} {shown(request.url.path)}", code)
    if not isinstance(error, AntislopError):
        error = AntislopError("the server failed on this request; its log has the details", "internal_error")
    return error_response(error)


def _service(connection: HTTPConnection) -> Service:
    service: Service = connection.app.state.service
    return service


def _client(request: Request) -> str | None:
    return request.client.host if request.client else None


async def _body(request: Request) -> dict[str, Any]:
    too_large = AntislopError(f"the body is too large: the limit is {MESSAGE_BYTES:,} bytes", "too_large")
    if int(request.headers.get("content-length", 0)) > MESSAGE_BYTES:
        raise too_large
    data = bytearray()
    try:
        async with asyncio.timeout(_service(request).config.stall_seconds):
            async for chunk in request.stream():
                data += chunk
                if len(data) > MESSAGE_BYTES:
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        raise AntislopError("the body did not arrive in time", "timeout") from None
    return await parse_message(bytes(data))


@router.post("/v1/completions")
@router.post("/v1/chat/completions")
async def complete(request: Request) -> Response:
    """OpenAI's two completion routes."""
    call = parse_call(await _body(request), chat=request.url.path.endswith("/chat/completions"))
    return Completion(_service(request), call, _client(request))


@router.get("/v1/models")
@router.get("/v1/model/list")
async def list_models(request: Request) -> dict[str, Any]:
    """The one model, as a list."""
    return {"object": "list", "data": [await loaded_model(request)]}


@router.get("/v1/model")
async def loaded_model(request: Request) -> dict[str, Any]:
    """The one model, with its context length where TabbyAPI's clients look for it."""
    service = _service(request)
    card = {"id": service.engine.model, "object": "model", "created": service.started}
    return card | {"owned_by": "exl-antislop", "parameters": {"max_seq_len": service.engine.max_seq_len}}


@router.get("/v1/models/{name:path}")
async def named_model(request: Request, name: str) -> dict[str, Any]:
    """The one model, by name."""
    card = await loaded_model(request)
    if name != card["id"]:
        raise AntislopError(f"the model {shown(name)} is not loaded; {card['id']} is", "not_found")
    return card


@router.post("/v1/token/encode")
async def encode(request: Request) -> dict[str, Any]:
    """TabbyAPI's token count. No BOS is added unless `add_bos_token` asks for it."""
    body = await _body(request)
    tokens = await _service(request).tokenize(_client(request), body.get("text"), body.get("add_bos_token") is True)
    return {"tokens": tokens, "length": len(tokens)}


@router.get("/health")
async def health(request: Request) -> Response:
    """200 while the server takes work, and 503 with the reason when it does not."""
    service = _service(request)
    status = "shutting_down" if service.draining else "ok" if service.engine.status().healthy else "model_failed"
    return JSONResponse({"status": status}, 200 if status == "ok" else 503)


@router.get("/metrics")
async def metrics(request: Request) -> Response:
    """For Prometheus."""
    return Response(_service(request).metrics.render(), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@router.get("/")
@router.get("/page/{name}")
async def page(request: Request) -> Response:
    """The page and its files, from a fixed list."""
    path = _PAGE_FILES.get(request.path_params.get("name", "index.html"))
    if path is None:
        raise HTTPException(404)
    return FileResponse(path, headers=_PAGE_HEADERS, media_type=_MEDIA_TYPES.get(path.suffix))


@router.websocket("/ws")
async def websocket(peer: WebSocket) -> None:
    """The websocket protocol on this port too, so that the page and a proxy need only one address."""

    async def frames() -> AsyncIterator[str | bytes]:
        while (message := await peer.receive())["type"] == "websocket.receive":
            yield message.get("text") or message.get("bytes") or ""

    async def send(text: str) -> None:
        try:
            await peer.send_text(text)
        except (WebSocketDisconnect, RuntimeError):
            raise ConnectionError from None

    await peer.accept()
    await Connection(_service(peer), send).serve(frames())

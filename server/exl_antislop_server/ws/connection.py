"""One websocket connection: it reads frames, runs each request as a task of its own, and owns those tasks."""

import asyncio
import json
import logging
from collections.abc import AsyncIterable, Awaitable, Callable
from typing import Any

from exl_antislop.errors import AntislopError, InvalidRequest, shown

from ..config import ID_LENGTH, REQUESTS_PER_CONNECTION
from ..messages import parse_message
from ..service import Service, cancel
from . import actions, dialects
from .exchange import Exchange, Frame

logger = logging.getLogger("exl_antislop")


class Connection:
    """`send` raises ConnectionError once the peer is gone."""

    def __init__(self, service: Service, send: Callable[[str], Awaitable[None]]) -> None:
        self._service, self._send_text = service, send
        self._running: dict[Exchange, Frame] = {}  # with the envelope that its replies repeat
        self._answering = asyncio.Lock()

    async def serve(self, frames: AsyncIterable[str | bytes]) -> None:
        """Answer frames until the peer leaves or stops reading. Either one cancels all its requests."""
        try:
            async with asyncio.TaskGroup() as tasks:
                async for data in frames:
                    await self._accept(data, tasks)
                raise ConnectionError
        except* ConnectionError:
            pass

    async def _accept(self, data: str | bytes, tasks: asyncio.TaskGroup) -> None:
        envelope: Frame = {"request_id": None}
        try:
            request = await parse_message(data)
            if handler := dialects.handler_for(request):
                envelope = {name: request.pop(name) for name in dialects.ENVELOPE if name in request}
                if envelope.get("action") == "stop":
                    for other in self._running:
                        cancel(other.cancelled)
            else:
                action, request_id = request.pop("action", None), _request_id(request)
                if action == "cancel":
                    for other, its_envelope in self._running.items():
                        if its_envelope.get("request_id") == request_id:
                            cancel(other.cancelled)
                    return
                # An older dialect's envelope also holds its action, so its ids need not differ from any other.
                if {"request_id": request_id} in self._running.values():
                    raise InvalidRequest(f"request_id {shown(request_id)} is already in flight")
                envelope = {"request_id": request_id}
                handler = actions.handler_for(action)
            if len(self._running) >= REQUESTS_PER_CONNECTION and envelope.get("action") != "stop":
                message = f"too many requests in flight on this connection: the limit is {REQUESTS_PER_CONNECTION}"
                raise AntislopError(message, "overloaded")
        except AntislopError as error:
            await self._send(envelope | _error(error))
            return

        async def reply(frame: Frame) -> None:
            await self._send(envelope | frame)

        exchange = Exchange(self._service, self, request, reply, self._answering)
        self._running[exchange] = envelope
        tasks.create_task(self._run(handler, exchange))

    async def _run(self, handler: Callable[[Exchange], Awaitable[Frame]], exchange: Exchange) -> None:
        try:
            last = await handler(exchange)
        except AntislopError as error:
            last = _error(error)
        except ConnectionError:
            raise
        except Exception:
            logger.exception("a request failed")
            last = _error(AntislopError("the server failed on this request; its log has the details", "internal_error"))
        try:
            await exchange.reply(last)
        finally:
            del self._running[exchange]  # only now, so that a client that does not read cannot pile up replies

    async def _send(self, frame: Frame) -> None:
        await self._service.within_stall_time(self._send_text(json.dumps(frame)))


def _request_id(request: Frame) -> str | int:
    value: Any = request.pop("request_id", None)
    if type(value) not in (str, int) or len(str(value)) > ID_LENGTH:
        raise InvalidRequest(
            f"request_id must be a string of at most {ID_LENGTH} characters or an integer, got {shown(value)}"
        )
    return value  # type: ignore[no-any-return]


def _error(error: AntislopError) -> Frame:
    return {"event": "error", "code": error.code, "message": str(error)}

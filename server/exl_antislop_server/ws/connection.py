"""One websocket connection: it reads frames, runs each request as a task of its own, and owns those tasks."""

import asyncio
import json
import logging
from collections.abc import AsyncIterable, Awaitable, Callable
from dataclasses import replace

from exl_antislop.errors import AntislopError, InvalidRequest, shown

from ..access import Caller
from ..json_messages import JsonObject, parse_message
from ..limits import ID_LENGTH, REQUESTS_PER_CONNECTION
from ..service import Service
from ..ticket import cancel
from . import actions, dialects
from .exchange import Exchange, Handler
from .frames import error_frame

logger = logging.getLogger("exl_antislop")


class Connection:
    """`send` raises ConnectionError once the peer is gone."""

    def __init__(self, service: Service, caller: Caller, send: Callable[[str], Awaitable[None]]) -> None:
        self._service = service
        self._caller = replace(caller, turn=object())  # each connection has a turn of its own
        self._send_text = send
        self._running: list[Exchange] = []
        self._in_order = asyncio.Lock()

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
        envelope: JsonObject = {"request_id": None}
        try:
            request = await parse_message(data)
            if request.get("action") == "cancel":
                self._cancel(_take_request_id(request))
                return
            handler = dialects.handler_for(request)
            if handler:
                envelope = {name: request.pop(name) for name in dialects.ENVELOPE if name in request}
            else:
                envelope = self._unused_envelope(_take_request_id(request))
                handler = actions.handler_for(request.pop("action", None))
            if envelope.get("action") == "stop":
                self._cancel_all()
            elif len(self._running) >= REQUESTS_PER_CONNECTION:
                message = f"too many requests in flight on this connection: the limit is {REQUESTS_PER_CONNECTION}"
                raise AntislopError(message, "overloaded")
        except AntislopError as error:
            await self._send(envelope | error_frame(error))
            return
        exchange = Exchange(self._service, self._caller, request, envelope, self._send, self._in_order)
        self._running.append(exchange)
        tasks.create_task(self._run(handler, exchange))

    def _unused_envelope(self, request_id: str | int) -> JsonObject:
        """An older dialect's envelope also holds its action, so its ids need not differ from any other."""
        envelope: JsonObject = {"request_id": request_id}
        if any(exchange.envelope == envelope for exchange in self._running):
            raise InvalidRequest(f"request_id {shown(request_id)} is already in flight")
        return envelope

    def _cancel(self, request_id: str | int) -> None:
        for exchange in self._running:
            if exchange.envelope.get("request_id") == request_id:
                cancel(exchange.cancelled)

    def _cancel_all(self) -> None:
        for exchange in self._running:
            cancel(exchange.cancelled)

    async def _run(self, handler: Handler, exchange: Exchange) -> None:
        try:
            last = await handler(exchange)
        except AntislopError as error:
            last = error_frame(error)
        except ConnectionError:
            raise
        except Exception:
            logger.exception("a request failed")
            message = "the server failed on this request; its log has the details"
            last = error_frame(AntislopError(message, "internal_error"))
        try:
            await exchange.reply(last)
        finally:
            self._running.remove(exchange)  # only now, so that a client that does not read cannot pile up replies

    async def _send(self, frame: JsonObject) -> None:
        await self._service.within_stall_time(self._send_text(json.dumps(frame)))


def _take_request_id(request: JsonObject) -> str | int:
    value = request.pop("request_id", None)
    if isinstance(value, bool) or not isinstance(value, (str, int)) or len(str(value)) > ID_LENGTH:
        raise InvalidRequest(
            f"request_id must be a string of at most {ID_LENGTH} characters or an integer, got {shown(value)}"
        )
    return value

"""A response that takes a while to make, and so must notice a client that leaves or stops reading."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress

import anyio
from fastapi.responses import Response
from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.types import Message, Receive, Scope, Send

from exl_antislop import AntislopError

from ..json_messages import JsonObject
from ..service import Service
from ..ticket import Withdrawn, cancel

SendEvent = Callable[[JsonObject | str], Awaitable[None]]


class Reply:
    """Sends one JSON body or one stream of events. `cancelled` completes when the client has gone."""

    def __init__(self, service: Service, scope: Scope, send: Send) -> None:
        self.cancelled: asyncio.Future[None] = asyncio.Future()
        self.has_started = False
        self._service = service
        self._scope = scope
        self._send_message = send
        self._disconnected = asyncio.Event()

    async def watch(self, receive: Receive) -> None:
        """Wait for the client to leave."""
        while (await receive())["type"] != "http.disconnect":
            pass
        self._disconnected.set()
        cancel(self.cancelled)

    async def send_json(self, body: JsonObject, warnings: Sequence[str]) -> None:
        """Send the whole response."""
        await self._deliver(Response(json.dumps(body), headers=_headers("application/json", warnings)))

    async def send(self, response: Response, warnings: Sequence[str] = ()) -> None:
        """Send a whole response that is not a JSON object."""
        response.headers.update(_headers(response.headers["content-type"], warnings))
        await self._deliver(response)

    @asynccontextmanager
    async def event_stream(self, warnings: Sequence[str], named: bool = False) -> AsyncIterator[SendEvent]:
        """Start a stream of server-sent events. Sending one waits for the client to take the one before.

        If they are `named`, an event's name is its `type`, or else "message".
        """
        writer, reader = anyio.create_memory_object_stream[ServerSentEvent]()

        async def send_event(data: JsonObject | str) -> None:
            name = str(data.get("type", "message")) if named and isinstance(data, dict) else None
            text = data if isinstance(data, str) else json.dumps(data)
            with suppress(anyio.BrokenResourceError):  # the client has gone, and `cancelled` says so
                await writer.send(ServerSentEvent(text, event=name, sep="\n"))

        # Many clients split the stream at "\n\n" and parse every part, so there is no "\r" and no ping.
        response = EventSourceResponse(reader, headers=_headers("text/event-stream", warnings), sep="\n", ping=0)
        delivery = asyncio.create_task(self._deliver(response))
        try:
            yield send_event
        finally:
            writer.close()
            await delivery

    async def _deliver(self, response: Response) -> None:
        self.has_started = True
        try:
            await response(self._scope, self._receive, self._send)
        except ConnectionError:
            cancel(self.cancelled)

    async def _receive(self) -> Message:
        await self._disconnected.wait()
        return {"type": "http.disconnect"}

    async def _send(self, message: Message) -> None:
        await self._service.within_stall_time(self._send_message(message))


class DeferredResponse(Response):
    """Calls `respond` when the response is due, and for that long watches the connection."""

    def __init__(self, service: Service, respond: Callable[[Reply], Awaitable[None]]) -> None:
        super().__init__()
        self._service = service
        self._respond = respond

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        reply = Reply(self._service, scope, send)
        watcher = asyncio.create_task(reply.watch(receive))
        try:
            with suppress(ConnectionError, Withdrawn):  # nobody is left to tell
                await self._respond(reply)
        except AntislopError:
            if not reply.has_started:  # otherwise it was the stream's last event
                raise
        finally:
            watcher.cancel()


def _headers(content_type: str, warnings: Sequence[str]) -> dict[str, str]:
    headers = {"content-type": content_type, "cache-control": "no-cache", "x-accel-buffering": "no"}
    if warnings:
        headers["x-antislop-warnings"] = json.dumps(warnings).replace("\x7f", "")  # JSON leaves this one unescaped
    return headers

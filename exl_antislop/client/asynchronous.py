"""The asyncio client."""

import asyncio
import itertools
import json
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress

import websockets.asyncio.client
from websockets.exceptions import ConnectionClosed

from ..errors import AntislopError
from ..generation.events import Done, Event
from ..ocr.pages import Translation
from . import protocol
from .protocol import DEFAULT_URL, Frame, Regions, connection_errors, connection_options


class AsyncClient:
    """An asyncio client. Use it with `async with`; many requests may share it at once."""

    def __init__(self, url: str = DEFAULT_URL, *, api_key: str | None = None) -> None:
        self._url = url
        self._api_key = api_key
        self._ids = itertools.count()
        self._inboxes: dict[str, asyncio.Queue[Frame]] = {}

    async def __aenter__(self) -> "AsyncClient":
        with connection_errors(self._url):
            self._socket = await websockets.asyncio.client.connect(self._url, **connection_options(self._api_key))
        self._reader = asyncio.create_task(self._read())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._socket.close()
        await self._reader

    async def stream(
        self, prompt: str | Sequence[int] | None = None, **settings: object
    ) -> AsyncGenerator[Event, None]:
        """Yield Released, Held and Rewound events, and then Done. Closing the iterator cancels the request."""
        async with aclosing(self._request("generate", prompt=prompt, **settings)) as replies:
            async for frame in replies:
                if event := protocol.event_in(frame):
                    yield event

    async def generate(self, prompt: str | Sequence[int] | None = None, **settings: object) -> Done:
        """Run a request to its end."""
        return protocol.done_in(await self._answer("generate", prompt=prompt, **settings))

    async def translate(
        self, regions: Regions, source_language: str, target_language: str, **options: object
    ) -> AsyncGenerator[Translation, None]:
        """Yield one Translation for each region, in order."""
        request = protocol.translation_request(regions, source_language, target_language) | options
        async with aclosing(self._request("translate", **request)) as replies:
            async for frame in replies:
                if region := protocol.translation_in(frame):
                    yield region

    async def tokenize(self, text: str) -> list[int]:
        """The token ids of `text`."""
        return list((await self._answer("tokenize", text=text))["tokens"])

    async def info(self) -> Frame:
        """The server's `model`, `backend` and `max_seq_len`."""
        return protocol.payload_of(await self._answer("info"))

    async def _answer(self, action: str, **values: object) -> Frame:
        return [frame async for frame in self._request(action, **values)][-1]

    async def _request(self, action: str, **values: object) -> AsyncGenerator[Frame, None]:
        request_id = str(next(self._ids))
        inbox = self._inboxes[request_id] = asyncio.Queue()
        try:
            with connection_errors(self._url):
                await self._socket.send(protocol.encode_request(action, request_id, values))
            while (frame := protocol.unless_error(await inbox.get()))["event"] != "done":
                yield frame
            yield frame
        except (GeneratorExit, asyncio.CancelledError):
            with suppress(ConnectionClosed):
                await self._socket.send(protocol.encode_request("cancel", request_id, {}))
            raise
        finally:
            del self._inboxes[request_id]

    async def _read(self) -> None:
        try:
            with connection_errors(self._url):
                while True:
                    frame = json.loads(await self._socket.recv())
                    for request_id in protocol.addressees(frame, self._inboxes):
                        self._inboxes[request_id].put_nowait(frame)
        except AntislopError as error:
            for inbox in self._inboxes.values():
                inbox.put_nowait({"event": "error", "code": error.code, "message": str(error)})

"""Small websocket clients for an exl-antislop server. They yield the same events as `Engine`, and need no torch."""

import asyncio
import itertools
import json
from collections.abc import AsyncGenerator, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, aclosing, closing, contextmanager, suppress
from dataclasses import fields
from typing import Any

import websockets.asyncio.client
import websockets.sync.client
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from .errors import AntislopError, InvalidRequest, shown
from .generation.events import Done, Event, Held, Logprob, Released, Rewound, Usage
from .ocr.pages import Region, Translation, translation_from

__all__ = ["AsyncClient", "Client"]

_DEFAULT_URL = "ws://127.0.0.1:8080"
_Frame = dict[str, Any]
_Regions = Sequence[Region | Mapping[str, Any]]


class Client:
    """A blocking client, for one request at a time. Use it as a context manager, or call `close`."""

    def __init__(self, url: str = _DEFAULT_URL, *, api_key: str | None = None) -> None:
        self._url, self._ids = url, itertools.count()
        self._closing = ExitStack()
        with _reaching(url):
            self._socket = self._closing.enter_context(websockets.sync.client.connect(url, **_options(api_key)))

    def stream(self, prompt: str | Sequence[int] | None = None, **settings: Any) -> Generator[Event, None, None]:
        """Yield Released, Held and Rewound events, and then Done. Closing the iterator cancels the request."""
        with closing(self._request("generate", prompt=prompt, **settings)) as frames:
            yield from filter(None, map(_event, frames))

    def generate(self, prompt: str | Sequence[int] | None = None, **settings: Any) -> Done:
        """Run a request to its end."""
        return _done(self._answer("generate", prompt=prompt, **settings))

    def translate(
        self, regions: _Regions, source_language: str, target_language: str, **options: Any
    ) -> Generator[Translation, None, None]:
        """Yield one Translation for each region, in order."""
        request = _translation(regions, source_language, target_language) | options
        with closing(self._request("translate", **request)) as frames:
            yield from filter(None, map(_region, frames))

    def tokenize(self, text: str) -> list[int]:
        """The token ids of `text`."""
        return list(self._answer("tokenize", text=text)["tokens"])

    def info(self) -> dict[str, Any]:
        """The server's `model`, `backend` and `max_seq_len`."""
        return _payload(self._answer("info"))

    def close(self) -> None:
        """Disconnect, which cancels what is running."""
        self._closing.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _answer(self, action: str, **values: Any) -> _Frame:
        return list(self._request(action, **values))[-1]

    def _request(self, action: str, **values: Any) -> Generator[_Frame, None, None]:
        request_id = str(next(self._ids))
        with _reaching(self._url):
            self._socket.send(_encoded(action, request_id, values))
            try:
                while True:
                    frame = json.loads(self._socket.recv())
                    if frame["request_id"] in (request_id, None):  # others are the end of a cancelled request
                        yield _checked(frame)
                        if frame["event"] == "done":
                            return
            except (GeneratorExit, KeyboardInterrupt):
                with suppress(ConnectionClosed):
                    self._socket.send(_encoded("cancel", request_id, {}))
                raise


class AsyncClient:
    """An asyncio client. Use it with `async with`; many requests may share it at once."""

    def __init__(self, url: str = _DEFAULT_URL, *, api_key: str | None = None) -> None:
        self._url, self._api_key, self._ids = url, api_key, itertools.count()
        self._inboxes: dict[str, asyncio.Queue[_Frame]] = {}

    async def __aenter__(self) -> "AsyncClient":
        with _reaching(self._url):
            self._socket = await websockets.asyncio.client.connect(self._url, **_options(self._api_key))
        self._reader = asyncio.create_task(self._read())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._socket.close()
        await self._reader

    async def stream(self, prompt: str | Sequence[int] | None = None, **settings: Any) -> AsyncGenerator[Event, None]:
        """Yield Released, Held and Rewound events, and then Done. Closing the iterator cancels the request."""
        async with aclosing(self._request("generate", prompt=prompt, **settings)) as frames:
            async for frame in frames:
                if event := _event(frame):
                    yield event

    async def generate(self, prompt: str | Sequence[int] | None = None, **settings: Any) -> Done:
        """Run a request to its end."""
        return _done(await self._answer("generate", prompt=prompt, **settings))

    async def translate(
        self, regions: _Regions, source_language: str, target_language: str, **options: Any
    ) -> AsyncGenerator[Translation, None]:
        """Yield one Translation for each region, in order."""
        request = _translation(regions, source_language, target_language) | options
        async with aclosing(self._request("translate", **request)) as frames:
            async for frame in frames:
                if region := _region(frame):
                    yield region

    async def tokenize(self, text: str) -> list[int]:
        """The token ids of `text`."""
        return list((await self._answer("tokenize", text=text))["tokens"])

    async def info(self) -> dict[str, Any]:
        """The server's `model`, `backend` and `max_seq_len`."""
        return _payload(await self._answer("info"))

    async def _answer(self, action: str, **values: Any) -> _Frame:
        return [frame async for frame in self._request(action, **values)][-1]

    async def _request(self, action: str, **values: Any) -> AsyncGenerator[_Frame, None]:
        request_id = str(next(self._ids))
        inbox = self._inboxes[request_id] = asyncio.Queue()
        try:
            with _reaching(self._url):
                await self._socket.send(_encoded(action, request_id, values))
            while (frame := _checked(await inbox.get()))["event"] != "done":
                yield frame
            yield frame
        except (GeneratorExit, asyncio.CancelledError):
            with suppress(ConnectionClosed):
                await self._socket.send(_encoded("cancel", request_id, {}))
            raise
        finally:
            del self._inboxes[request_id]

    async def _read(self) -> None:
        try:
            with _reaching(self._url):
                while True:
                    frame = json.loads(await self._socket.recv())
                    # An error with no id belongs to one of the requests, and nobody can tell which.
                    for request_id in list(self._inboxes) if frame["request_id"] is None else [frame["request_id"]]:
                        if request_id in self._inboxes:
                            self._inboxes[request_id].put_nowait(frame)
        except AntislopError as error:
            for inbox in self._inboxes.values():
                inbox.put_nowait({"event": "error", "code": error.code, "message": str(error)})


@contextmanager
def _reaching(url: str) -> Iterator[None]:
    try:
        yield
    except InvalidStatus as error:
        reason = bytes(error.response.body).decode(errors="replace").strip()[:200]
        reason = reason or f"{error}. On the HTTP port, the websocket is at /ws"
        raise AntislopError(f"{url} refused the connection: {reason}", "connection_failed") from None
    except ConnectionClosed as error:
        raise AntislopError(f"the connection to {url} was lost: {error}", "connection_failed") from None
    except (OSError, WebSocketException) as error:
        raise AntislopError(f"cannot reach {url}: {error}", "connection_failed") from None


def _options(api_key: str | None) -> dict[str, Any]:
    headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
    return {"additional_headers": headers, "max_size": None, "compression": None}


def _encoded(action: str, request_id: str, values: Mapping[str, Any]) -> str:
    given = {name: value for name, value in values.items() if value is not None}
    return json.dumps({"action": action, "request_id": request_id, **given}, default=_plain)


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Region):
        return vars(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, (set, frozenset)):
        return list(value)
    raise InvalidRequest(f"{shown(value)} cannot be sent as JSON")


def _translation(regions: _Regions, source_language: str, target_language: str) -> dict[str, Any]:
    return {"regions": regions, "source_language": source_language, "target_language": target_language}


def _checked(frame: _Frame) -> _Frame:
    if frame["event"] == "error":
        raise AntislopError(frame["message"], frame["code"])
    return frame


def _payload(frame: _Frame) -> _Frame:
    return {name: value for name, value in frame.items() if name not in ("request_id", "event")}


def _event(frame: _Frame) -> Event | None:
    match frame["event"]:
        case "released":
            logprobs = _logprobs(frame.get("logprobs", ()))
            return Released(frame["text"], tuple(entry.token for entry in logprobs), logprobs)
        case "held":
            return Held(frame["text"])
        case "rewound":
            return Rewound(frame["text"], frame["match"])
    return _done(frame) if frame["event"] == "done" else None


def _done(frame: _Frame) -> Done:
    usage = Usage(*(frame["usage"][field.name] for field in fields(Usage)))
    return Done(frame["text"], frame["finish_reason"], usage, _logprobs(frame.get("prompt_logprobs", ())))


def _logprobs(entries: Sequence[_Frame]) -> tuple[Logprob, ...]:
    return tuple(Logprob(entry["token"], entry["logprob"], tuple(map(tuple, entry["top"]))) for entry in entries)


def _region(frame: _Frame) -> Translation | None:
    if frame.get("finish_reason") == "cancelled":
        raise AntislopError("the server stopped before the page was translated", "shutting_down")
    return translation_from(frame) if frame["event"] == "region" else None

"""The blocking client."""

import itertools
import json
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing, suppress

import websockets.sync.client
from websockets.exceptions import ConnectionClosed

from ..generation.events import Done, Event
from ..ocr.pages import Translation
from . import protocol
from .protocol import DEFAULT_URL, Frame, Regions, connection_errors, connection_options


class Client:
    """A blocking client, for one thread. Use it as a context manager, or call `close`."""

    def __init__(self, url: str = DEFAULT_URL, *, api_key: str | None = None) -> None:
        self._url = url
        self._ids = itertools.count()
        self._inboxes: dict[str, deque[Frame]] = {}
        self._closing = ExitStack()
        with connection_errors(url):
            self._socket = self._closing.enter_context(
                websockets.sync.client.connect(url, **connection_options(api_key))
            )

    def stream(self, prompt: str | Sequence[int] | None = None, **settings: object) -> Generator[Event, None, None]:
        """Yield Released, Held and Rewound events, and then Done. Closing the iterator cancels the request."""
        with closing(self._request("generate", prompt=prompt, **settings)) as replies:
            yield from filter(None, map(protocol.event_in, replies))

    def generate(self, prompt: str | Sequence[int] | None = None, **settings: object) -> Done:
        """Run a request to its end."""
        return protocol.done_in(self._answer("generate", prompt=prompt, **settings))

    def translate(
        self, regions: Regions, source_language: str, target_language: str, **options: object
    ) -> Generator[Translation, None, None]:
        """Yield one Translation for each region, in order."""
        request = protocol.translation_request(regions, source_language, target_language) | options
        with closing(self._request("translate", **request)) as replies:
            yield from filter(None, map(protocol.translation_in, replies))

    def tokenize(self, text: str) -> list[int]:
        """The token ids of `text`."""
        return list(self._answer("tokenize", text=text)["tokens"])

    def info(self) -> Frame:
        """The server's `model`, `backend` and `max_seq_len`."""
        return protocol.payload_of(self._answer("info"))

    def close(self) -> None:
        """Disconnect, which cancels what is running."""
        self._closing.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _answer(self, action: str, **values: object) -> Frame:
        return list(self._request(action, **values))[-1]

    def _request(self, action: str, **values: object) -> Generator[Frame, None, None]:
        request_id = str(next(self._ids))
        inbox = self._inboxes[request_id] = deque()
        try:
            with connection_errors(self._url):
                self._socket.send(protocol.encode_request(action, request_id, values))
            while (frame := protocol.unless_error(self._next_frame(inbox)))["event"] != "done":
                yield frame
            yield frame
        except (GeneratorExit, KeyboardInterrupt):
            with suppress(ConnectionClosed):
                self._socket.send(protocol.encode_request("cancel", request_id, {}))
            raise
        finally:
            del self._inboxes[request_id]

    def _next_frame(self, inbox: deque[Frame]) -> Frame:
        """Other requests' frames are kept for them, since a call may be made inside a stream's loop."""
        while not inbox:
            with connection_errors(self._url):
                frame = json.loads(self._socket.recv())
            for request_id in protocol.addressees(frame, self._inboxes):
                self._inboxes[request_id].append(frame)
        return inbox.popleft()

"""How both clients connect, and what they say when they cannot."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypedDict

from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from ..errors import AntislopError

DEFAULT_URL = "ws://127.0.0.1:8080"

_PING_TIMEOUT = 120  # in seconds. A server that loads a model on a busy machine can miss the usual 20


class _ConnectionOptions(TypedDict):
    additional_headers: dict[str, str]
    max_size: None
    compression: None
    ping_timeout: float


def connection_options(api_key: str | None) -> _ConnectionOptions:
    """The keywords for either of the websockets package's `connect` functions."""
    headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
    return {"additional_headers": headers, "max_size": None, "compression": None, "ping_timeout": _PING_TIMEOUT}


@contextmanager
def connection_errors(url: str) -> Iterator[None]:
    """Turn a failure to reach `url` into an AntislopError."""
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

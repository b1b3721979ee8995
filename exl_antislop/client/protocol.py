"""The websocket protocol as both clients speak it: connection options and errors, requests and replies."""

import dataclasses
import json
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypedDict

from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from .. import limits
from ..errors import AntislopError, InvalidRequest, shown
from ..generation.events import (
    Done,
    Event,
    Held,
    Logprob,
    Preference,
    Reasoning,
    Released,
    Rewound,
    ToolCall,
    ToolCallDelta,
    Usage,
)
from ..ocr.pages import Region, Translation, translation_from

DEFAULT_URL = "ws://127.0.0.1:8080"

_PING_TIMEOUT = 120  # in seconds. A server that loads a model on a busy machine can miss the usual 20

Frame = dict[str, Any]  # parsed JSON
Regions = Sequence[Region | Mapping[str, object]]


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


def encode_request(action: str, request_id: str, values: Mapping[str, object]) -> str:
    """A request's frame. One that is too large is refused here, since the server could only drop the connection."""
    given = {name: value for name, value in values.items() if value is not None}
    if with_notes := getattr(given.get("glossary"), "with_notes", None):
        given["glossary"] = with_notes()  # as a mapping, what `load_glossary` read would lose its notes
    if (match := getattr(given.get("slop_phrases"), "match", "word")) != "word":
        given.setdefault("match", match)  # as a mapping, a list would lose its own way of matching
    request = {"action": action, "request_id": request_id, **given}
    text = json.dumps(request, default=_as_json, ensure_ascii=False, separators=(",", ":"))
    data = text.encode(errors="backslashreplace")  # half of a surrogate pair becomes its JSON escape
    limits.check("bytes in the request", len(data), limits.MESSAGE_BYTES)
    return data.decode()


def _as_json(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Region):
        return vars(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, (set, frozenset)):
        return list(value)
    raise InvalidRequest(f"{shown(value)} cannot be sent as JSON")


def translation_request(regions: Regions, source_language: str, target_language: str) -> Frame:
    """The required fields of a `translate` request."""
    return {"regions": regions, "source_language": source_language, "target_language": target_language}


def addressees(frame: Frame, in_flight: Collection[str]) -> list[str]:
    """The requests that a frame is for. The end of a cancelled request is for none."""
    request_id = frame["request_id"]
    if request_id is None:  # an error that belongs to one of them, and nobody can tell which
        return list(in_flight)
    return [request_id] if request_id in in_flight else []


def unless_error(frame: Frame) -> Frame:
    """The frame itself. An error is raised."""
    if frame["event"] == "error":
        error = AntislopError(frame["message"], frame["code"])
        error.text = frame.get("text")
        raise error
    return frame


def payload_of(frame: Frame) -> Frame:
    """A reply without its envelope."""
    return {name: value for name, value in frame.items() if name not in ("request_id", "event")}


def event_in(frame: Frame) -> Event | None:
    """A generation's event, or None for a kind of frame that this client does not know."""
    match frame["event"]:
        case "released":
            logprobs = _logprobs(frame.get("logprobs", ()))
            return Released(frame["text"], tuple(entry.token for entry in logprobs), logprobs)
        case "reasoning":
            return Reasoning(frame["text"])
        case "tool_call":
            return _tool_call(frame)
        case "tool_call_delta":
            return ToolCallDelta(frame["index"], frame["id"], frame["name"], frame["arguments"])
        case "held":
            return Held(frame["text"])
        case "rewound":
            return Rewound(frame["text"], frame["match"])
        case "done":
            return done_in(frame)
    return None


def done_in(frame: Frame) -> Done:
    """A generation's last event."""
    known = {field.name for field in dataclasses.fields(Usage)}  # an older server sends fewer, and a newer one more
    usage = Usage(**{name: count for name, count in frame["usage"].items() if name in known})
    return Done(
        frame["text"],
        frame["finish_reason"],
        usage,
        prompt_logprobs=_logprobs(frame.get("prompt_logprobs", ())),
        reasoning=frame.get("reasoning", ""),
        tool_calls=tuple(map(_tool_call, frame.get("tool_calls", ()))),
        preferences=tuple(
            Preference(one["context"], one["rejected"], tuple(one["accepted"]), one["match"])
            for one in frame.get("preferences", ())
        ),
        stop=frame.get("stop"),
        warnings=tuple(frame.get("warnings", ())),
    )


def _tool_call(fields: Frame) -> ToolCall:
    return ToolCall(fields["name"], fields["arguments"], fields["id"])


def translation_in(frame: Frame) -> Translation | None:
    """The region that a frame finishes, if it finishes one."""
    if frame.get("finish_reason") == "cancelled":
        raise AntislopError("the server stopped before the page was translated", "shutting_down")
    return translation_from(frame) if frame["event"] == "region" else None


def _logprobs(entries: Sequence[Frame]) -> tuple[Logprob, ...]:
    logprobs = []
    for entry in entries:
        top = tuple((token, _logprob(number)) for token, number in entry["top"])
        logprobs.append(Logprob(entry["token"], _logprob(entry["logprob"]), top))
    return tuple(logprobs)


def _logprob(number: float) -> float:
    return -math.inf if number == limits.IMPOSSIBLE_LOGPROB else number

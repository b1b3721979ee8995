"""Events and errors, as the frames of our own protocol."""

from collections.abc import Sequence
from dataclasses import asdict

from exl_antislop import AntislopError, Held, Reasoning, Released, Rewound, ToolCall, ToolCallDelta
from exl_antislop.generation.events import Event, Logprob, other_parts

from ..json_messages import JsonObject, finite_logprob


def event_frame(event: Event) -> JsonObject:
    """A generation's event."""
    match event:
        case Released():
            return {"event": "released", "text": event.text} | _logprobs_field("logprobs", event.logprobs)
        case Reasoning():
            return {"event": "reasoning", "text": event.text}
        case ToolCall():
            return {"event": "tool_call"} | asdict(event)
        case ToolCallDelta():
            return {"event": "tool_call_delta"} | asdict(event)
        case Held():
            return {"event": "held", "text": event.text}
        case Rewound():
            return {"event": "rewound", "text": event.text, "match": event.match}
    ending: JsonObject = {
        "event": "done",
        "text": event.text,
        "finish_reason": event.finish_reason,
        "usage": asdict(event.usage),
    }
    if event.stop is not None:
        ending["stop"] = event.stop
    return ending | other_parts(event) | _logprobs_field("prompt_logprobs", event.prompt_logprobs)


def error_frame(error: AntislopError) -> JsonObject:
    """A request's failure."""
    return {"event": "error", **error.details()}


def warnings_field(warnings: Sequence[str]) -> JsonObject:
    """What a request's last frame gains if there is something to warn of."""
    return {"warnings": warnings} if warnings else {}


def _logprobs_field(name: str, scores: Sequence[Logprob]) -> JsonObject:
    entries = []
    for score in scores:
        top = [[token, finite_logprob(logprob)] for token, logprob in score.top]
        entries.append({"token": score.token, "logprob": finite_logprob(score.logprob), "top": top})
    return {name: entries} if entries else {}

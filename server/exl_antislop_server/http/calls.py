"""An OpenAI request body, as the generations that it asks for."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel

from exl_antislop import limits
from exl_antislop.errors import InvalidRequest, shown
from exl_antislop.fields import FLAG, build, check, whole

from ..config import CHOICES
from ..foreign import to_settings

# These only label a request, or describe the client. There is one model, whatever `model` says.
_LABELS = ("model", "user", "metadata", "safety_identifier", "prompt_cache_key", "api_type", "api_server", "num_ctx")
# Ignoring one of these would answer a different question, so they are refused unless they ask for nothing.
_REFUSED: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("tools", "functions"), ([],)),
    **dict.fromkeys(("tool_choice", "function_call"), ("none", "auto")),
    **dict.fromkeys(("audio", "prediction", "web_search_options"), ()),
    "parallel_tool_calls": (True, False),
    "modalities": (["text"],),
    "suffix": ("",),
}


class _Shape(BaseModel):
    """The fields that shape the response, and not the text."""

    stream: Annotated[bool, FLAG] = False
    stream_options: Annotated[dict[str, Any], check(lambda value: isinstance(value, dict), "an object")] = {}
    n: Annotated[int, whole(1, CHOICES)] = 1
    best_of: Annotated[int | None, whole(1)] = None
    echo: Annotated[bool, FLAG] = False
    top_logprobs: Annotated[int | None, whole(0, 20)] = None
    n_probs: Annotated[int | None, whole(0, 20)] = None
    truncation_length: Annotated[int, whole(0)] = 0


@dataclass(frozen=True)
class Call:
    """`choices` holds the settings of each generation: `n` for the first prompt, then `n` for the next."""

    chat: bool
    choices: list[dict[str, Any]]
    n: int
    stream: bool
    include_usage: bool
    echo: bool
    truncation_length: int
    warnings: list[str]


def parse_call(body: dict[str, Any], chat: bool) -> Call:
    """Sort a body's fields into the response's shape and the engine's settings."""
    body = {name: value for name, value in body.items() if value is not None and name not in _LABELS}
    for name, neutral in _REFUSED.items():
        if name in body and body.pop(name) not in neutral:
            raise InvalidRequest(f"{name} is not supported")
    shape = build(_Shape, {name: body.pop(name) for name in _Shape.model_fields if name in body})
    if shape.best_of not in (None, 1, shape.n):
        raise InvalidRequest("best_of is supported only when it equals n")
    source = "messages" if chat else "prompt"
    if source not in body:
        raise InvalidRequest(f"{source} is required")
    inputs = [_messages(body.pop(source))] if chat else _prompts(body.pop(source))
    limits.check("choices (n times the prompts)", len(inputs) * shape.n, CHOICES)

    wanted = body.pop("logprobs", None)
    if isinstance(wanted, bool) or wanted is None:
        wanted = shape.top_logprobs or 0 if wanted else shape.top_logprobs or shape.n_probs or None
    if "prompt_logprobs" in body:
        raise InvalidRequest("prompt_logprobs is not supported here; use echo with logprobs")
    if shape.truncation_length and not all(isinstance(given, str) for given in inputs):
        body["truncation_length"] = shape.truncation_length  # only text can be cut, so this earns its warning
    settings, warnings = to_settings(body)
    settings |= {"logprobs": wanted, "prompt_logprobs": shape.echo and wanted is not None}
    if shape.echo and chat:
        raise InvalidRequest("echo is for /v1/completions only")
    if shape.stream and settings["prompt_logprobs"]:
        raise InvalidRequest("echo with logprobs cannot be streamed")
    seed = settings.get("seed")
    seeds = [{"seed": seed + index} if type(seed) is int else {} for index in range(shape.n)]
    choices = [settings | {source: given} | own for given in inputs for own in seeds]
    include_usage = bool(shape.stream_options.get("include_usage"))
    return Call(chat, choices, shape.n, shape.stream, include_usage, shape.echo, shape.truncation_length, warnings)


def _prompts(prompt: Any) -> list[Any]:
    several = isinstance(prompt, list) and prompt and isinstance(prompt[0], (str, list))
    return list(prompt) if several else [prompt]


def _messages(messages: Any) -> Any:
    if not isinstance(messages, list):
        raise InvalidRequest(f"messages must be a list, got {shown(messages)}")
    return [_message(message) if isinstance(message, dict) else message for message in messages]


def _message(message: dict[str, Any]) -> dict[str, Any]:
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "\n".join(map(_text_part, content))
    role = "system" if message.get("role") == "developer" else message.get("role")
    return {name: value for name, value in message.items() if value is not None} | {"role": role, "content": content}


def _text_part(part: Any) -> str:
    match part:
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": kind} if kind != "text":
            raise InvalidRequest(f"messages: content parts of type {shown(kind)} are not supported, only text")
    raise InvalidRequest(f'messages: a content part must be {{"type": "text", "text": ...}}, got {shown(part)}')

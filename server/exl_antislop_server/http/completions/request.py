"""An OpenAI request body, as the generations that it asks for."""

from collections.abc import Mapping
from dataclasses import dataclass

from pydantic import BaseModel, Field, StrictBool

from exl_antislop import limits
from exl_antislop.errors import InvalidRequest, shown
from exl_antislop.fields import MAX_WHOLE, Whole, build

from ...aliases import resolve_aliases, without_reply_parts
from ...json_messages import JsonObject, ObjectField
from ...limits import CHOICES
from ..chat_parts import text_of

# These describe the request or the client, and are no settings.
USER_FIELDS = ("user", "safety_identifier", "cache_salt")
_LABELS = ("model", *USER_FIELDS, "metadata", "prompt_cache_key", "api_type", "api_server", "num_ctx")
# Ignoring one of these would answer a different question, so they are refused unless they ask for nothing.
_HARMLESS_VALUES: dict[str, tuple[object, ...]] = {
    "functions": ([],),
    "function_call": ("none", "auto"),
    **dict.fromkeys(("audio", "prediction", "web_search_options"), ()),
    "modalities": (["text"],),
}


class _ResponseShape(BaseModel):
    """The fields that shape the response, and not the text."""

    stream: StrictBool = False
    stream_options: ObjectField = {}
    n: Whole = Field(default=1, ge=1, le=CHOICES)
    best_of: Whole | None = Field(default=None, ge=1, le=MAX_WHOLE)
    echo: StrictBool = False
    include_reasoning: StrictBool = True
    top_logprobs: Whole | None = Field(default=None, ge=0, le=20)
    n_probs: Whole | None = Field(default=None, ge=0, le=20)


@dataclass(frozen=True)
class CompletionRequest:
    """A request to either completion route."""

    chat: bool
    model: object
    user: object
    choices: list[JsonObject]  # each generation's settings: `n` for the first prompt, then `n` for the next
    n: int
    stream: bool
    include_usage: bool
    echo: bool
    include_reasoning: bool
    wants_logprobs: bool
    from_sillytavern: bool  # in its TabbyAPI mode, where it reads `text_offset` in a way of its own
    warnings: list[str]


def parse_completion_request(body: JsonObject, chat: bool) -> CompletionRequest:
    """Sort a body's fields into the response's shape and the engine's settings."""
    fields = {name: value for name, value in body.items() if value is not None and name not in _LABELS}
    refuse_unsupported(fields, _HARMLESS_VALUES)
    if "prompt_logprobs" in fields:
        raise InvalidRequest("prompt_logprobs is not supported here; use echo with logprobs")
    shape = build(_ResponseShape, {name: fields.pop(name, None) for name in _ResponseShape.model_fields})
    inputs = _take_inputs(fields, chat)
    limits.check("choices (n times the prompts)", len(inputs) * shape.n, CHOICES)
    alternatives = _logprob_alternatives(fields.pop("logprobs", None), shape)
    wants_logprobs = alternatives is not None
    if shape.best_of not in (None, 1, shape.n):
        raise InvalidRequest("best_of is supported only when it equals n")
    if shape.echo and chat:
        raise InvalidRequest("echo is for /v1/completions only")
    if shape.echo and wants_logprobs and shape.stream:
        raise InvalidRequest("echo with logprobs cannot be streamed")
    if shape.echo and fields.get("suffix"):
        raise InvalidRequest("echo cannot be combined with suffix")
    if fields.get("tools") and not chat:
        raise InvalidRequest("tools is not supported here; use /v1/chat/completions")

    resolved = resolve_aliases(fields)
    if not chat:
        resolved = without_reply_parts(resolved)
    elif resolved.settings.get("skip_special_tokens") is not False:  # or else the client wants to see the tags
        resolved.settings.setdefault("split_reasoning", True)
    if chat:
        resolved.settings.setdefault("stream_tool_calls", shape.stream)
    settings = resolved.settings | {"logprobs": alternatives, "prompt_logprobs": shape.echo and wants_logprobs}
    return CompletionRequest(
        chat=chat,
        model=body.get("model"),
        user=end_user(body),
        choices=[_for_choice(settings | given, index) for given in inputs for index in range(shape.n)],
        n=shape.n,
        stream=shape.stream,
        include_usage=bool(shape.stream_options.get("include_usage")),
        echo=shape.echo,
        include_reasoning=shape.include_reasoning,
        wants_logprobs=wants_logprobs,
        from_sillytavern=body.get("api_type") == "tabby",
        warnings=resolved.warnings,
    )


def end_user(body: JsonObject) -> object:
    """What tells one of a client's users from another, so that they share no cached prompt."""
    return [body[name] for name in USER_FIELDS if body.get(name)]


def refuse_unsupported(fields: JsonObject, harmless_values: Mapping[str, tuple[object, ...]]) -> None:
    """Take these fields out, and raise if one asks for anything."""
    for name, harmless in harmless_values.items():
        if name in fields and fields.pop(name) not in harmless:
            raise InvalidRequest(f"{name} is not supported")


def _logprob_alternatives(logprobs: object, shape: _ResponseShape) -> object:
    """Our `logprobs` setting. Completions give the count itself, and chats a switch with `top_logprobs`."""
    if logprobs is True:
        return shape.top_logprobs or 0
    if logprobs is False or logprobs is None:
        return shape.top_logprobs or shape.n_probs or None
    return logprobs


def _for_choice(settings: JsonObject, index: int) -> JsonObject:
    """Choice `index` of a prompt uses `seed + index`. JSON writers may spell a whole number as 7.0."""
    seed = settings.get("seed")
    if isinstance(seed, float) and seed.is_integer():
        seed = int(seed)
    if type(seed) is int:
        return settings | {"seed": seed + index}
    return settings


def _take_inputs(fields: JsonObject, chat: bool) -> list[JsonObject]:
    """The `messages` setting, or a `prompt` setting for each prompt."""
    name = "messages" if chat else "prompt"
    if name not in fields:
        raise InvalidRequest(f"{name} is required")
    given = fields.pop(name)
    if chat:
        return [{"messages": plain_messages(given)}]
    if isinstance(given, list) and given and isinstance(given[0], (str, list)):
        return [{"prompt": prompt} for prompt in given]
    return [{"prompt": given}]


def plain_messages(messages: object) -> list[object]:
    """OpenAI's messages, as the `messages` setting takes them."""
    if not isinstance(messages, list):
        raise InvalidRequest(f"messages must be a list, got {shown(messages)}")
    return [_message(message) if isinstance(message, dict) else message for message in messages]


def _message(message: JsonObject) -> JsonObject:
    """A message as chat templates expect it."""
    plain = {name: value for name, value in message.items() if value is not None}
    plain["content"] = text_of(plain.get("content"), "messages")
    if plain.get("role") == "developer":
        plain["role"] = "system"
    return plain

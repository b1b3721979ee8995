"""A Responses body, as the engine's settings."""

import base64
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field, StrictBool, StrictStr

from exl_antislop.errors import InvalidRequest, shown
from exl_antislop.fields import MAX_WHOLE, Whole, build

from ...aliases import resolve_aliases
from ...json_messages import JsonObject, ListField, ObjectField
from ..chat_parts import Conversation, function_tool, hosted_tools_warning, text_of
from ..completions.request import USER_FIELDS, refuse_unsupported

_LABELS = (
    *("model", *USER_FIELDS, "metadata", "client_metadata", "stream_options", "max_tool_calls"),
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
)
_HARMLESS_VALUES: dict[str, tuple[object, ...]] = {"background": (False,), "conversation": (), "prompt": ()}
_PACKED_THOUGHT = "thought:"
_FREE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


class Fields(BaseModel):
    """The fields whose form is this API's own."""

    input: object = None
    instructions: StrictStr | None = None
    previous_response_id: StrictStr | None = None
    stream: StrictBool = False
    store: StrictBool = True
    include: ListField = []
    tools: ListField = []
    tool_choice: object = None
    reasoning: ObjectField = {}
    text: ObjectField = {}
    max_output_tokens: Whole | None = Field(default=None, ge=0, le=MAX_WHOLE)
    top_logprobs: Whole = Field(default=0, ge=0, le=20)
    truncation: Literal["auto", "disabled"] = "disabled"


class ClientTool(NamedTuple):
    """How a client knows a tool. The model knows each as a function with one name."""

    name: str
    namespace: str | None = None
    takes_free_text: bool = False  # a "custom" tool, whose text the model gives as the argument `input`


@dataclass(frozen=True)
class ResponsesRequest:
    """`settings` lack `messages`, which may need a stored response."""

    body: JsonObject
    fields: Fields
    settings: JsonObject
    tools: dict[str, ClientTool]  # by the model's name for each
    warnings: list[str]

    @property
    def items(self) -> list[object]:
        """The `input`, as a list."""
        given = self.fields.input
        if isinstance(given, str):
            return [{"role": "user", "content": given}]
        if not isinstance(given, list) and (given is not None or not self.fields.previous_response_id):
            raise InvalidRequest(f"input must be a string or a list of items, got {shown(given)}")
        return given or []


def parse_request(body: JsonObject) -> ResponsesRequest:
    """Any field that is not this API's own may be one of our settings."""
    others = {name: value for name, value in body.items() if value is not None and name not in _LABELS}
    refuse_unsupported(others, _HARMLESS_VALUES)
    fields = build(Fields, {name: others.pop(name, None) for name in Fields.model_fields})
    tools = _Tools()
    for tool in fields.tools:
        tools.add(tool)
    wants_logprobs = fields.top_logprobs or "message.output_text.logprobs" in fields.include
    translated = {
        "tools": tools.functions,
        "tool_choice": _tool_choice(fields.tool_choice),
        "split_reasoning": True,
        "stream_tool_calls": fields.stream,
        "reasoning_effort": fields.reasoning.get("effort"),
        "response_format": fields.text.get("format"),
        "max_tokens": fields.max_output_tokens,
        "logprobs": fields.top_logprobs if wants_logprobs else None,
        "truncation_length": MAX_WHOLE if fields.truncation == "auto" else None,
    }
    resolved = resolve_aliases(others | {name: value for name, value in translated.items() if value is not None})
    warnings = resolved.warnings + hosted_tools_warning(tools.hosted)
    if fields.text.get("verbosity") not in (None, "medium"):
        warnings.append("text.verbosity is not supported, and is ignored")
    return ResponsesRequest(body, fields, resolved.settings, tools.by_name, warnings)


class _Tools:
    def __init__(self) -> None:
        self.functions: list[JsonObject] = []
        self.by_name: dict[str, ClientTool] = {}
        self.hosted: list[str] = []

    def add(self, tool: object, namespace: str | None = None) -> None:
        match tool:
            case {"type": "function", "name": str(name), **others}:
                parameters, strict = others.get("parameters"), others.get("strict")
                self._offer(ClientTool(name, namespace), others.get("description"), parameters, strict)
            case {"type": "custom", "name": str(name), **others}:
                description = others.get("description") or ""
                match others:
                    case {"format": {"definition": str(grammar)}}:
                        description = f"{description}\nThe input follows this grammar:\n{grammar}"
                self._offer(ClientTool(name, namespace, takes_free_text=True), description, _FREE_TEXT)
            case {"type": "namespace", "name": str(name), "tools": list(members)} if namespace is None:
                for member in members:
                    self.add(member, name)
            case {"type": str(kind)} if kind not in ("function", "custom", "namespace"):
                self.hosted.append(kind)
            case _:
                raise InvalidRequest(f'tools must hold {{"type": "function", "name": ...}}, got {shown(tool)}')

    def _offer(self, tool: ClientTool, description: object, parameters: object, strict: object = None) -> None:
        name = _models_name(tool.name, tool.namespace)
        self.by_name[name] = tool
        self.functions.append(function_tool(name, description, parameters, strict))


def _models_name(name: str, namespace: object) -> str:
    return f"{str(namespace).removesuffix('__')}__{name}" if namespace else name


def _tool_choice(given: object) -> object:
    match given:
        case {"type": "function" | "custom", "name": str(name), **others}:
            return {"type": "function", "function": {"name": _models_name(name, others.get("namespace"))}}
        case {"type": "allowed_tools", "mode": mode, "tools": list(allowed)}:
            return {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": list(map(_tool_choice, allowed))}}
        case {"type": kind}:
            raise InvalidRequest(f"tool_choice must name a function, since this server runs no {shown(kind)} tool")
    return given


def messages_of(instructions: str | None, items: Sequence[object]) -> list[JsonObject]:
    """A conversation's items, as the `messages` setting."""
    conversation = Conversation()
    if instructions:
        conversation.say("system", instructions)
    for item in items:
        match item:
            case {"type": "reasoning", **others}:
                conversation.think(_thought_in(others))
            case {"type": "function_call", "call_id": str(call_id), "name": str(name), **others}:
                conversation.call(call_id, _models_name(name, others.get("namespace")), others.get("arguments"))
            case {"type": "custom_tool_call", "call_id": str(call_id), "name": str(name), "input": text, **others}:
                conversation.call(call_id, _models_name(name, others.get("namespace")), {"input": text})
            case {"type": "function_call_output" | "custom_tool_call_output", "call_id": str(call_id), **others}:
                conversation.answer(call_id, text_of(others.get("output"), "input"))
            case {"role": role, "content": content}:
                conversation.say(role, text_of(content, "input"))
            case _:
                raise InvalidRequest(f"input must hold messages, reasoning, calls and their output, got {shown(item)}")
    return conversation.messages


def packed_thought(text: str) -> str:
    """For `encrypted_content`, the one part of a thought that some clients send back. It is opaque, but no secret."""
    return _PACKED_THOUGHT + base64.b64encode(text.encode()).decode()


def _thought_in(item: dict[object, object]) -> str:
    packed = item.get("encrypted_content")
    if isinstance(packed, str) and packed.startswith(_PACKED_THOUGHT):
        with suppress(ValueError):
            return base64.b64decode(packed.removeprefix(_PACKED_THOUGHT)).decode()
    return text_of(item.get("content") or item.get("summary"), "input")

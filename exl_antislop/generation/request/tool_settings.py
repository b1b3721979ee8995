"""Validates the settings for conversations and tools, which come in OpenAI's form."""

import json
from collections.abc import Mapping
from typing import NamedTuple, TypeGuard

from ... import limits
from ...errors import shown
from ...fields import items
from ...text.tools.calls import Tool
from ...tokenizers.chat import RESERVED_VARIABLES
from ...tokenizers.conversation import Message, thought_of

_NAME_LENGTH = 128
_NAME_PUNCTUATION = "_-.:/"


class ToolChoice(NamedTuple):
    """Which tools the model is offered, and whether it must call one."""

    required: bool = False
    names: tuple[str, ...] | None = None  # None for all of them
    once: bool = False


def _is_object(item: object) -> TypeGuard[Mapping[str, object]]:
    return isinstance(item, Mapping)


def tools(value: object) -> tuple[Tool, ...]:
    """The `tools` setting."""
    checked = tuple(_tool(item) for item in items(value, _is_object, "objects", limits.TOOLS))
    names = set()
    for tool in checked:
        if tool.name in names:
            raise ValueError(f"has two functions named {shown(tool.name)}")
        names.add(tool.name)
    _check_size([tool.definition for tool in checked])
    return checked


def _tool(item: Mapping[str, object]) -> Tool:
    function = item.get("function")
    if item.get("type", "function") != "function" or not isinstance(function, Mapping):
        raise ValueError(f'must hold {{"type": "function", "function": {{"name": ...}}}}, got {shown(item)}')
    name = function.get("name")
    if not _is_name(name):
        raise ValueError(f"must name each function with letters, digits and {_NAME_PUNCTUATION}, got {shown(name)}")
    parameters = function.get("parameters") or {"type": "object", "properties": {}}
    if not isinstance(parameters, Mapping):
        raise ValueError(f"must give the parameters of {name} as a JSON schema, got {shown(parameters)}")
    # Templates read all three, and fail on one that is missing.
    complete = {**function, "description": function.get("description") or "", "parameters": parameters}
    return Tool(name, parameters, {"type": "function", "function": complete})


def _is_name(name: object) -> TypeGuard[str]:
    if not isinstance(name, str) or not 0 < len(name) <= _NAME_LENGTH:
        return False
    return all(character.isalnum() or character in _NAME_PUNCTUATION for character in name)


def tool_choice(value: object) -> ToolChoice:
    """The `tool_choice` setting."""
    match value:
        case "auto" | "required":
            return ToolChoice(required=value == "required")
        case "none":
            return ToolChoice(names=())
        case {"type": "allowed_tools", "allowed_tools": {"mode": "auto" | "required" as mode, "tools": list(allowed)}}:
            return ToolChoice(mode == "required", tuple(_chosen_name(item) for item in allowed))
    return ToolChoice(required=True, names=(_chosen_name(value),), once=True)


def _chosen_name(value: object) -> str:
    match value:
        case {"function": {"name": str(name)}}:
            return name
    raise ValueError(
        f'must be "auto", "none", "required" or {{"type": "function", "function": {{"name": ...}}}}, got {shown(value)}'
    )


def template_variables(value: object) -> dict[str, object]:
    """The `chat_template_kwargs` setting."""
    if not isinstance(value, Mapping) or not all(isinstance(name, str) for name in value):
        raise ValueError(f"must be an object, got {shown(value)}")
    for name in value:
        if name in RESERVED_VARIABLES:
            raise ValueError(f"cannot set {shown(name)}, which comes from the request itself")
    _check_size(value)
    return dict(value)


def _check_size(value: object) -> None:
    try:
        characters = len(json.dumps(value, ensure_ascii=False))
    except (TypeError, RecursionError):
        raise ValueError(f"must hold only what JSON can, got {shown(value)}") from None
    limits.check("characters", characters, limits.PROMPT_CHARACTERS)


def messages(value: object) -> tuple[Message, ...]:
    """The `messages` setting. A message that only calls tools gets an empty content."""
    checked = items(value, _is_message, 'objects with a string "role" and "content"', limits.MESSAGES)
    if not checked:
        raise ValueError("must hold at least one message")
    for message in checked:
        calls = message.get("tool_calls")
        if calls and not (isinstance(calls, (list, tuple)) and all(map(_is_call, calls))):
            raise ValueError(f'must hold tool_calls as [{{"function": {{"name": ...}}}}], got {shown(calls)}')
    return tuple({**message, "content": message.get("content") or ""} for message in checked)


def _is_message(item: object) -> TypeGuard[Message]:
    if not isinstance(item, Mapping) or not isinstance(item.get("role"), str):
        return False
    if item.get("content") is None:
        return bool(item.get("tool_calls") or thought_of(item))
    return isinstance(item["content"], str)


def _is_call(item: object) -> bool:
    match item:
        case {"function": {"name": str()}} | {"name": str()}:
            return True
    return False

"""Fits a conversation, as clients write it, to what a chat template can read."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from ..text.tools.calls import ID_LENGTH, ToolCall
from ..text.tools.formats import ToolFormat, tool_format

Message = Mapping[str, Any]  # a string "role" and "content", and whatever else a template reads

_THOUGHT_FIELDS = ("reasoning_content", "reasoning", "thinking")  # each template reads one of these


def in_form_for(template: str, messages: Sequence[Message]) -> list[Message]:
    """The messages, with their thoughts and calls where and how `template` looks for them."""
    calls = tool_format(template)
    conversation = [_as_templates_read_it(message, calls) for message in messages]
    if calls and (calls.in_content or "tool_calls" not in template):
        return [_with_calls_as_text(message, calls) for message in conversation]
    return conversation


def in_strict_turns(messages: Sequence[Message], with_system: bool) -> list[Message]:
    """At most one system message, then the user and the assistant by turns. Later system messages are the user's."""
    turns: list[Message] = []
    for message in messages:
        last_role = turns[-1]["role"] if turns else None
        at_start = last_role in (None, "system")
        role = message["role"]
        if role == "system" and not (with_system and at_start):
            role = "user"
        if role == "assistant" and at_start:
            turns.append({"role": "user", "content": ""})
        if role == last_role and role != "tool" and "tool_calls" not in turns[-1]:
            message = {**message, "content": turns.pop()["content"] + "\n\n" + message["content"]}
        turns.append({**message, "role": role})
    return turns


def loses_system_messages(prompt: str, messages: Sequence[Message]) -> bool:
    """Whether a template that expects one system message, at the start, has dropped any of the others."""
    if not any(message["role"] == "system" for message in messages[1:]):
        return False
    position = 0
    for message in messages:
        if message["role"] == "system":
            position = prompt.find(message["content"].strip(), position)
            if position < 0:
                return True
    return False


def _as_templates_read_it(message: Message, calls: ToolFormat | None) -> Message:
    """Clients write OpenAI's form, with null for what is absent. Templates ask whether a key is there."""
    fields = {name: value for name, value in message.items() if value is not None}
    for name in _THOUGHT_FIELDS:
        if message.get(name):
            fields = dict.fromkeys(_THOUGHT_FIELDS, message[name]) | fields
    if fields.pop("tool_calls", None):
        fields["tool_calls"] = [_call_for(calls, call) for call in message["tool_calls"]]
    if calls and calls.short_ids and "tool_call_id" in fields:
        fields["tool_call_id"] = _short_id(fields["tool_call_id"])
    return fields


def _call_for(calls: ToolFormat | None, call: Message) -> Message:
    if not isinstance(call.get("function"), Mapping):  # transformers' own form, in which templates take it as it is
        return call
    arguments = call["function"].get("arguments") or {}
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):  # another model's broken call is shown as it was
            arguments = json.loads(arguments)
    adapted = {"type": "function", **call, "function": {**call["function"], "arguments": arguments}}
    if calls and calls.short_ids:
        adapted["id"] = _short_id(call.get("id"))
    return adapted


def _with_calls_as_text(message: Message, calls: ToolFormat) -> Message:
    """Some templates, such as LFM2's, expect a past call in the message's content, and would drop it otherwise."""
    fields = dict(message)
    made = []
    for call in fields.pop("tool_calls", ()):
        match call:
            case {"function": {"name": str(name), "arguments": dict(arguments)}}:
                made.append(ToolCall(name, arguments))
    return fields | {"content": message["content"] + calls.written(made)} if made else message


def _short_id(call_id: object) -> str:
    if isinstance(call_id, str) and len(call_id) == ID_LENGTH:
        return call_id
    return hashlib.sha256(ascii(call_id).encode()).hexdigest()[:ID_LENGTH]

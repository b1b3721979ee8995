"""Fits a conversation, as clients write it, to what a chat template can read."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count, takewhile
from typing import Any

from ..text.reasoning import HARMONY, reasoning_format
from ..text.tools.calls import ID_LENGTH, ToolCall
from ..text.tools.formats import HERMES, ToolFormat, tool_format
from ..text.tools.parsers import start_of_object

Message = Mapping[str, Any]  # a string "role" and "content", and whatever else a template reads

_THOUGHT_FIELDS = ("reasoning_content", "reasoning", "thinking")  # each template reads one of these
# Without this, a model that was not trained on results repeats its call.
_AFTER_A_RESULT = "Now answer in plain words, unless you need a different tool."


def forms_for(template: str, messages: Sequence[Message]) -> Iterator[list[Message]]:
    """Ever plainer forms of a conversation, with its thoughts and calls where and how `template` looks for them.

    Role-play front ends send several system messages, and let the assistant speak first. And a model may have written
    what its own template refuses, which must not end the chat.
    """
    known = tool_format(template)
    calls = known or HERMES
    conversation = _with_ids_for(calls, [_as_templates_read_it(message, calls) for message in messages])
    if calls.separator is None:
        conversation = _with_one_call_a_turn(conversation)
    if reasoning_format(template) is HARMONY:
        conversation = [_for_harmony(message) for message in conversation]
    as_text = [_with_calls_as_text(message, calls) for message in conversation]
    plain = [_as_plain_turn(message) for message in as_text if message["content"] or message["role"] != "assistant"]
    forms = [conversation, as_text, plain]
    if known is None:
        forms = [plain] if any(map(_is_about_tools, conversation)) else [conversation, plain]
    elif calls.in_content or "tool_calls" not in template:
        forms = [as_text, plain]
    for index, form in enumerate(forms):
        if form not in forms[:index]:
            yield form
            yield in_strict_turns(form, with_system=True)
            yield in_strict_turns(form, with_system=False)


def with_tools_described(messages: Sequence[Message], tools: Sequence[Message], template: str) -> list[Message]:
    """For a template that lists no tools: the system message lists them, and shows how a call is written."""
    example = (tool_format(template) or HERMES).written([ToolCall("tool_name", {"parameter": "value"})])
    listing = "\n".join(json.dumps(tool.get("function", tool), ensure_ascii=False) for tool in tools)
    description = (
        f"You can call these tools:\n<tools>\n{listing}\n</tools>\n\n"
        f"To call a tool, write exactly this form, and then wait for its result:\n{example}\n\n"
        "If no tool is needed, answer as usual."
    )
    first, *rest = messages
    if first["role"] == "system":
        return [{**first, "content": f"{first['content']}\n\n{description}"}, *rest]
    return [{"role": "system", "content": description}, *messages]


def thought_of(message: Message) -> str:
    """A message's reasoning, under whichever name it has that."""
    return next((message[name] for name in _THOUGHT_FIELDS if isinstance(message.get(name), str) and message[name]), "")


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


def _as_templates_read_it(message: Message, calls: ToolFormat) -> Message:
    """Clients write OpenAI's form, with null for what is absent. Templates ask whether a key is there."""
    fields = {name: value for name, value in message.items() if value is not None}
    if thought := thought_of(message):
        fields = dict.fromkeys(_THOUGHT_FIELDS, thought) | fields
    if fields.pop("tool_calls", None):
        fields["tool_calls"] = [_call_for(calls, call) for call in message["tool_calls"]]
    return fields


def _call_for(calls: ToolFormat, call: Message) -> Message:
    function = call["function"] if isinstance(call.get("function"), Mapping) else call  # or transformers' own form
    arguments = function.get("arguments") or {}
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):
            arguments = json.loads(arguments, strict=False)
    if not isinstance(arguments, Mapping) and calls.pairs:  # a broken call is shown as it was, where a format can
        arguments = start_of_object(str(arguments))
    return {"type": "function", **call, "function": {**function, "arguments": arguments}}


def _with_ids_for(calls: ToolFormat, messages: list[Message]) -> list[Message]:
    """Mistral's templates take ids of one length alone, and Kimi's write them as part of the call."""
    if calls.ids == "any":
        return messages
    numbers = count()
    new_ids: dict[str, str] = {}

    def renamed(call: Message) -> Message:
        if calls.ids == "short":
            return {**call, "id": _short_id(call.get("id"))}
        new_id = new_ids[str(call.get("id"))] = f"functions.{call['function']['name']}:{next(numbers)}"
        return {**call, "id": new_id}

    conversation = []
    for message in messages:
        if "tool_calls" in message:
            message = {**message, "tool_calls": [renamed(call) for call in message["tool_calls"]]}
        if "tool_call_id" in message:
            old = message["tool_call_id"]
            new = _short_id(old) if calls.ids == "short" else new_ids.get(str(old), old)
            message = {**message, "tool_call_id": new}
        conversation.append(message)
    return conversation


def _short_id(call_id: object) -> str:
    if isinstance(call_id, str) and len(call_id) == ID_LENGTH:
        return call_id
    return hashlib.sha256(ascii(call_id).encode()).hexdigest()[:ID_LENGTH]


def _with_one_call_a_turn(messages: list[Message]) -> list[Message]:
    """A message with several calls becomes one for each, followed by its result."""
    turns: list[Message] = []
    unread = messages[::-1]
    while unread:
        message = unread.pop()
        if len(message.get("tool_calls", ())) < 2:
            turns.append(message)
            continue
        results = list(takewhile(lambda later: later["role"] == "tool", reversed(unread)))
        del unread[len(unread) - len(results) :]
        for call in message["tool_calls"]:
            turns.append({**message, "tool_calls": [call]})
            message = {"role": "assistant", "content": ""}
            if own := [result for result in results if result.get("tool_call_id") == call.get("id")]:
                turns.append(own[0])
                results.remove(own[0])
        turns += results
    return turns


def _for_harmony(message: Message) -> Message:
    """gpt-oss's template refuses its own headers in a text, and a call that has both a thought and a preamble."""
    if message["role"] != "assistant":
        return message
    thought, content = thought_of(message), message["content"]
    for header in (HARMONY.opener, HARMONY.answer_header):
        thought, content = thought.replace(header, ""), content.replace(header, "")
    if "tool_calls" in message and thought and content:
        thought, content = f"{thought}\n\n{content}", ""
    return {**message, "content": content, **(dict.fromkeys(_THOUGHT_FIELDS, thought) if thought else {})}


def _with_calls_as_text(message: Message, calls: ToolFormat) -> Message:
    """Some templates, such as LFM2's, expect a past call in the message's content, and would drop it otherwise."""
    if "tool_calls" not in message:
        return message
    fields = dict(message)
    made = []
    for call in fields.pop("tool_calls"):
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        made.append(ToolCall(name, arguments if isinstance(arguments, dict) else start_of_object(str(arguments))))
    return fields | {"content": message["content"] + calls.written(made)}


def _is_about_tools(message: Message) -> bool:
    return message["role"] == "tool" or "tool_calls" in message


def _as_plain_turn(message: Message) -> Message:
    """Only what every template takes. A tool's result is the user's to tell."""
    if message["role"] == "tool":
        return {"role": "user", "content": f"The tool returned:\n{message['content']}\n\n{_AFTER_A_RESULT}"}
    no_thought = {"reasoning_content": ""} if message["role"] == "assistant" else {}  # some templates insist on one
    return {"role": message["role"], "content": message["content"], **no_thought}

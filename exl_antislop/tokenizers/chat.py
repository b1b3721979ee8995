"""Chat templates: from a conversation to a prompt."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from .. import limits
from ..errors import InvalidRequest, first_line
from ..text.thoughts import HARMONY, ThoughtFormat, thought_format
from ..text.tools.calls import ID_LENGTH, ToolCall
from ..text.tools.formats import ToolFormat, tool_format

Message = Mapping[str, Any]  # a string "role" and "content", and whatever else a template reads

# What a request cannot set as a template's variable: the renderer's own arguments.
RESERVED_VARIABLES = frozenset(
    {
        *("messages", "conversations", "chat_template", "tools", "compiled_template"),
        *("add_generation_prompt", "continue_final_message", "return_assistant_tokens_mask"),
    }
)
# Many quantised folders list only the base model's EOS, and would run on past the end of a chat turn.
_TURN_ENDS = (
    *("<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<end_of_turn>", "<turn|>", "<|end|>", "<|end_of_text|>"),
    *("<|return|>", "<|call|>", "<|observation|>", "<|tool_response>"),
)
_THOUGHT_FIELDS = ("reasoning_content", "reasoning", "thinking")  # each template reads one of these


def render(template: str | None, messages: Sequence[Message], variables: Mapping[str, object]) -> str:
    """The prompt for a conversation. If the assistant spoke last, it goes on from there."""
    if not template:
        raise InvalidRequest("this model has no chat template; send a prompt, or load it with --chat-template")
    characters = sum(len(message["content"]) for message in messages)
    limits.check("characters in the messages", characters, limits.PROMPT_CHARACTERS)
    calls = tool_format(template)
    conversation = [_as_templates_read_it(message, calls) for message in messages]
    if calls and "tool_calls" not in template:
        conversation = [_with_calls_as_text(message, calls) for message in conversation]
    begun = reply_so_far(messages)
    if begun is None:
        return _run(template, conversation, variables, continues=False)
    if not begun:
        return _run(template, conversation[:-1], variables, continues=False)
    thoughts = thought_format(template)
    if thoughts.opener not in begun and thoughts.closer not in begun:
        return _run(template, conversation, variables, continues=True)
    # Many templates drop or rewrite a message's thought, so this one goes after the generation prompt as it is.
    prompt = _run(template, conversation[:-1], variables, continues=False)
    if begun.lstrip().startswith(thoughts.opener):
        prompt = prompt.removesuffix(thought_tags_at_end(prompt, thoughts))
    return prompt + begun


def reply_so_far(messages: Sequence[Message]) -> str | None:
    """The text that the reply continues, or None if the last message is not one to continue."""
    last = messages[-1]
    if last["role"] != "assistant" or last.get("tool_calls"):
        return None
    return str(last["content"]) if last["content"].strip() else ""


def thought_tags_at_end(prompt: str, thoughts: ThoughtFormat) -> str:
    """The ending of a prompt with which its template opens a thought, or writes an empty one."""
    head = prompt
    for tag in (thoughts.closer, thoughts.opener):
        if head.rstrip().endswith(tag):
            head = head.rstrip().removesuffix(tag)
    return prompt[len(head) :]


def _run(template: str, conversation: Sequence[Message], variables: Mapping[str, object], continues: bool) -> str:
    from transformers.utils.chat_template_utils import render_jinja_template  # in Jinja's immutable sandbox

    try:
        prompts, _ = render_jinja_template(
            conversations=[conversation],
            chat_template=template,
            add_generation_prompt=not continues,
            continue_final_message=continues,
            **variables,
        )
    except Exception as error:  # a template is a program, and may raise anything
        raise InvalidRequest(f"the model's chat template refuses these messages: {first_line(error)}") from None
    return str(prompts[0])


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
    if calls and calls.arguments_as_text:
        if not isinstance(arguments, str):
            arguments = json.dumps(arguments, ensure_ascii=False, default=str)
    elif isinstance(arguments, str):
        with suppress(ValueError, RecursionError):  # another model's broken call is shown as it was
            arguments = json.loads(arguments)
    adapted = {"type": "function", **call, "function": {**call["function"], "arguments": arguments}}
    if calls and calls.short_ids:
        adapted["id"] = _short_id(call.get("id"))
    return adapted


def _with_calls_as_text(message: Message, calls: ToolFormat) -> Message:
    """Some templates, such as LFM2's, expect a past call in the message's content, and would drop it otherwise."""
    made = []
    for call in message.get("tool_calls", ()):
        match call:
            case {"function": {"name": str(name), "arguments": dict(arguments)}}:
                made.append(ToolCall(name, arguments))
    return {**message, "content": message["content"] + calls.written(made)} if made else message


def _short_id(call_id: object) -> str:
    if isinstance(call_id, str) and len(call_id) == ID_LENGTH:
        return call_id
    return hashlib.sha256(ascii(call_id).encode()).hexdigest()[:ID_LENGTH]


def default_template(stored: str | Mapping[str, str] | list[Mapping[str, str]] | None) -> str | None:
    """The template for plain chats. A model stores one, or several by name, as a mapping or as a list."""
    if isinstance(stored, list):
        stored = {entry["name"]: entry["template"] for entry in stored}
    if isinstance(stored, Mapping):
        return stored.get("default")
    return stored


def turn_ends(template: str | None) -> list[str]:
    """The names of the well-known control tokens with which `template` ends a turn."""
    return [name for name in _TURN_ENDS if template and name in template]


def message_ends(template: str | None) -> list[str]:
    """The names of control tokens that end a turn elsewhere, but only a part of the reply under `template`."""
    return [HARMONY.closer] if template and thought_format(template) is HARMONY else []

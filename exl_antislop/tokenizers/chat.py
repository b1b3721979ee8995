"""Chat templates: from a conversation to a prompt."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from .. import limits
from ..errors import InvalidRequest
from ..text.reasoning import HARMONY, THINK, ReasoningFormat, reasoning_format
from ..text.tools.formats import native_tools
from .conversation import Message, forms_for, loses_system_messages, thought_of, with_tools_described
from .jinja import run_template

# What a request cannot set as a template's variable: the renderer's own arguments.
RESERVED_VARIABLES = frozenset(
    {"messages", "tools", "chat_template", "add_generation_prompt", "continue_final_message"}
)
_CONTINUE_HERE = "CONTINUE_THE_REPLY_HERE"
# Many quantised folders list only the base model's EOS, and would run on past the end of a chat turn.
_TURN_ENDS = (
    *("<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<end_of_turn>", "<turn|>", "<|end|>", "<|end_of_text|>"),
    *("<|return|>", "<|call|>", "<|observation|>", "<|tool_response>"),
)
_TURN_STARTS = ("<|im_start|>", "<|start_header_id|>", "<start_of_turn>", "<|turn>", "<|start_of_role|>", "<|user|>")
_QUESTION: Message = {"role": "user", "content": "THE_QUESTION"}
_ANSWERED: Sequence[Message] = (_QUESTION, {"role": "assistant", "content": "ANSWER", "reasoning_content": "THOUGHT"})


class ThoughtSpacing(NamedTuple):
    """The white space that a template writes around a thought's tags. A model is lost without it."""

    after_opener: str = ""
    before_closer: str = ""
    after_closer: str = ""


def render(template: str | None, messages: Sequence[Message], variables: Mapping[str, object]) -> str:
    """The prompt for a conversation. If the assistant spoke last, it goes on from there."""
    if not template:
        raise InvalidRequest("this model has no chat template; send a prompt, or load it with --chat-template")
    characters = sum(len(message["content"]) for message in messages)
    limits.check("characters in the messages", characters, limits.PROMPT_CHARACTERS)
    begun = reply_so_far(template, messages)
    tools = variables.get("tools")
    if isinstance(tools, list) and not native_tools(template):
        messages = with_tools_described(messages, tools, template)
        variables = {**variables, "tools": None}
    if begun is None:
        return _run(template, messages, variables, continues=False)
    if not begun:
        return _run(template, messages[:-1], variables, continues=False)
    thoughts = reasoning_format(template)
    if thoughts.opener not in begun and thoughts.closer not in begun:
        return _run(template, messages, variables, continues=True)
    # Many templates drop or rewrite a message's thought, so this one goes after the generation prompt as it is.
    prompt = _run(template, messages[:-1], variables, continues=False)
    if begun.lstrip().startswith(thoughts.opener):
        prompt = prompt.removesuffix(thought_tags_at_end(prompt, thoughts))
    return prompt + begun


def reply_so_far(template: str, messages: Sequence[Message]) -> str | None:
    """The text that the reply continues, or None if the last message is not one to continue."""
    last = messages[-1]
    if last["role"] != "assistant" or last.get("tool_calls"):
        return None
    if last["content"].strip():
        return str(last["content"])
    if thought := thought_of(last):
        thoughts = reasoning_format(template)
        return thoughts.opener + thought_spacing(template, thoughts).after_opener + thought
    return ""


@lru_cache(maxsize=8)
def thought_spacing(template: str, thoughts: ReasoningFormat) -> ThoughtSpacing:
    """As the template writes a past thought or, failing that, the empty one with which it turns thinking off."""
    unthinking = _trial(template, [_QUESTION], enable_thinking=False)
    opener, closer = re.escape(thoughts.opener), re.escape(thoughts.closer)
    if found := re.search(rf"{opener}(\s*)THOUGHT(\s*){closer}(\s*)", _trial(template, _ANSWERED, False)):
        return ThoughtSpacing(*found.groups())
    if found := re.search(rf"{opener}(\s?)(\s*){closer}(\s*)\Z", unthinking):
        return ThoughtSpacing(found[1], found[2] or found[1], found[3])
    return ThoughtSpacing("\n", "\n", "\n\n") if thoughts is THINK else ThoughtSpacing()


def thought_tags_at_end(prompt: str, thoughts: ReasoningFormat) -> str:
    """The ending of a prompt with which its template opens a thought, or writes an empty one."""
    head = prompt
    for tag in (thoughts.closer, thoughts.opener):
        if head.rstrip().endswith(tag):
            head = head.rstrip().removesuffix(tag)
    return prompt[len(head) :]


def _run(template: str, messages: Sequence[Message], variables: Mapping[str, object], continues: bool) -> str:
    """Run the template on the most faithful form of the conversation that it takes whole."""
    refusals = []
    for conversation in forms_for(template, _with_thoughts_of_calls(template, messages)):
        try:
            prompt = _run_once(template, conversation, variables, continues)
        except InvalidRequest as refusal:
            refusals.append(refusal)
        else:
            if not loses_system_messages(prompt, conversation):
                return prompt
    raise refusals[0] if refusals else InvalidRequest("the model's chat template drops some of the system messages")


def _with_thoughts_of_calls(template: str, messages: Sequence[Message]) -> Sequence[Message]:
    """Where a template reads only content, the calls since the user last spoke get their thoughts there.

    SmolLM3, shown that it made a call without thinking, often repeats the call or writes nonsense.
    """
    if not _requirements_of(template).thoughts_in_content:
        return messages
    thoughts = reasoning_format(template)
    spacing = thought_spacing(template, thoughts)
    opener, closer = (
        thoughts.opener + spacing.after_opener,
        spacing.before_closer + thoughts.closer + spacing.after_closer,
    )
    shown = list(messages)
    for index, message in reversed(list(enumerate(messages))):
        if message["role"] == "user":
            break
        if message.get("tool_calls") and (thought := thought_of(message).strip()):
            shown[index] = {**message, "content": opener + thought + closer + message["content"]}
    return shown


def _run_once(template: str, conversation: Sequence[Message], variables: Mapping[str, object], continues: bool) -> str:
    if continues:
        *earlier, last = conversation
        conversation = [*earlier, {**last, "content": last["content"] + _CONTINUE_HERE + " "}]
    needs = _requirements_of(template)
    if needs.content_parts:
        conversation = [_in_parts(message) for message in conversation]
    if needs.list_of_tools:
        variables = {**variables, "tools": variables.get("tools") or []}
    rendered = run_template(template, {**variables, "messages": conversation, "add_generation_prompt": not continues})
    if not continues:
        return rendered
    prompt, mark, rest = rendered.rpartition(_CONTINUE_HERE)
    if not mark:
        raise InvalidRequest("the model's chat template drops the last message, so it cannot be continued")
    return prompt if rest.startswith(" ") else prompt.rstrip()  # a template that trims a message trims this one too


class _Requirements(NamedTuple):
    """What a template cannot do without."""

    content_parts: bool = False  # a vision model's loops over them, and finds none in a string
    list_of_tools: bool = False
    thoughts_in_content: bool = False  # its model thinks, but it has no field for that, nor for calls


@lru_cache(maxsize=8)
def _requirements_of(template: str) -> _Requirements:
    def shows_the_question(message: Message, **variables: object) -> bool:
        return _QUESTION["content"] in _trial(template, [message], **variables)

    if shows_the_question(_QUESTION):
        thinks = reasoning_format(template).opener in template
        reads_fields = "tool_calls" in template or "THOUGHT" in _trial(template, _ANSWERED, False)
        return _Requirements(thoughts_in_content=thinks and not reads_fields)
    return _Requirements(shows_the_question(_in_parts(_QUESTION)), shows_the_question(_QUESTION, tools=[]))


def _trial(template: str, messages: Sequence[Message], opens_a_reply: object = True, /, **variables: object) -> str:
    """What the template makes of a made-up chat, or nothing if it refuses that."""
    given = {"messages": messages, "add_generation_prompt": opens_a_reply, "bos_token": "", "eos_token": ""}
    with suppress(InvalidRequest):
        return run_template(template, given | variables)
    return ""


def _in_parts(message: Message) -> Message:
    content = message["content"]
    return {**message, "content": [{"type": "text", "text": content}]} if isinstance(content, str) else message


def turn_ends(template: str | None) -> list[str]:
    """The names of the well-known control tokens with which `template` ends a turn."""
    return [name for name in _TURN_ENDS if template and name in template]


def turn_starts(template: str) -> list[str]:
    """The same for the tokens with which it starts a turn, before the speaker's role."""
    return [name for name in _TURN_STARTS if name in template]


def message_ends(template: str | None) -> list[str]:
    """The names of control tokens that end a turn elsewhere, but only a part of the reply under `template`."""
    return [HARMONY.closer] if template and reasoning_format(template) is HARMONY else []

"""Chat templates: from a conversation to a prompt."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from .. import limits
from ..errors import InvalidRequest
from ..text.thoughts import HARMONY, ThoughtFormat, thought_format
from .conversation import Message, in_form_for, in_strict_turns, loses_system_messages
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


def render(template: str | None, messages: Sequence[Message], variables: Mapping[str, object]) -> str:
    """The prompt for a conversation. If the assistant spoke last, it goes on from there."""
    if not template:
        raise InvalidRequest("this model has no chat template; send a prompt, or load it with --chat-template")
    characters = sum(len(message["content"]) for message in messages)
    limits.check("characters in the messages", characters, limits.PROMPT_CHARACTERS)
    conversation = in_form_for(template, messages)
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
    """Run the template on the conversation as it is or, if it cannot take that, on one in stricter turns.

    Role-play front ends send several system messages, and then let the assistant speak first.
    """
    refusal = InvalidRequest("the model's chat template drops some of the system messages")
    try:
        prompt = _run_once(template, conversation, variables, continues)
        if not loses_system_messages(prompt, conversation):
            return prompt
    except InvalidRequest as error:
        refusal = error
    for with_system in (True, False):
        with suppress(InvalidRequest):
            return _run_once(template, in_strict_turns(conversation, with_system), variables, continues)
    raise refusal


def _run_once(template: str, conversation: Sequence[Message], variables: Mapping[str, object], continues: bool) -> str:
    if not continues:
        return run_template(template, {**variables, "messages": conversation, "add_generation_prompt": True})
    *earlier, last = conversation
    marked = [*earlier, {**last, "content": last["content"] + _CONTINUE_HERE + " "}]
    rendered = run_template(template, {**variables, "messages": marked, "add_generation_prompt": False})
    prompt, mark, rest = rendered.rpartition(_CONTINUE_HERE)
    if not mark:
        raise InvalidRequest("the model's chat template drops the last message, so it cannot be continued")
    return prompt if rest.startswith(" ") else prompt.rstrip()  # a template that trims a message trims this one too


def turn_ends(template: str | None) -> list[str]:
    """The names of the well-known control tokens with which `template` ends a turn."""
    return [name for name in _TURN_ENDS if template and name in template]


def message_ends(template: str | None) -> list[str]:
    """The names of control tokens that end a turn elsewhere, but only a part of the reply under `template`."""
    return [HARMONY.closer] if template and thought_format(template) is HARMONY else []

"""Chat templates: from a conversation to a prompt."""

from collections.abc import Mapping, Sequence
from typing import Any

from .. import limits
from ..errors import InvalidRequest, first_line

Message = Mapping[str, Any]  # a string "role" and "content", and whatever else a template reads

# Many quantised folders list only the base model's EOS, and would run on past the end of a chat turn.
_TURN_ENDS = ("<|im_end|>", "<|eot_id|>", "<end_of_turn>", "<|end|>")


def render(template: str | None, messages: Sequence[Message], variables: Mapping[str, object]) -> str:
    """The prompt for a conversation. If the assistant spoke last, it goes on from there."""
    if not template:
        raise InvalidRequest("this model has no chat template; send a prompt, or load it with --chat-template")
    characters = sum(len(message["content"]) for message in messages)
    limits.check("characters in the messages", characters, limits.PROMPT_CHARACTERS)
    from transformers.utils.chat_template_utils import render_jinja_template  # in Jinja's immutable sandbox

    conversation = list(messages)
    continues = False
    if conversation[-1]["role"] == "assistant":
        if conversation[-1]["content"].strip():
            continues = True
        else:
            conversation.pop()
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

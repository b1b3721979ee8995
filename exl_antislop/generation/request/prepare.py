"""Checks settings against a model, and tokenises the prompt. This happens off the model thread."""

from collections.abc import Collection
from dataclasses import dataclass

from ...errors import InvalidRequest
from ...tokenizers.base import Tokenizer
from .prompt import tokenise_prompt
from .reply import Reply, calling_for, check_room_for_tools, reply_for, template_variables, warnings_for
from .settings import Settings


@dataclass(frozen=True)
class Request:
    """Settings that have been checked against a model, with the prompt as its tokens."""

    settings: Settings
    prompt: list[int]
    max_tokens: int  # clipped to the room that the prompt leaves
    # Token healing: the prompt's last token, which is not in `prompt`, and which the first new token must start with.
    healed: bytes
    reply: Reply
    warnings: tuple[str, ...]
    trimming: str | None = None  # the one of those that says that the prompt was cut


def prepare_request(settings: Settings, tokenizer: Tokenizer, max_seq_len: int) -> Request:
    """Tokenise the prompt, and check the request against the model."""
    calling = calling_for(settings, tokenizer)
    warnings = warnings_for(settings, tokenizer, calling)
    if calling and settings.messages is not None:
        check_room_for_tools(settings, tokenizer, calling, max_seq_len)
    variables = template_variables(settings, calling)
    tokenised = tokenise_prompt(settings, tokenizer, max_seq_len, lambda chat: tokenizer.render_chat(chat, variables))
    prompt = tokenised.tokens
    if tokenised.trimming:
        warnings += (tokenised.trimming,)
        if settings.prompt is not None:  # whoever echoes it must see what the model saw
            settings = settings.model_copy(update={"prompt": tuple(prompt)})
    _check_token_ids("prompt", prompt, tokenizer)
    _check_token_ids("stop", settings.stop_tokens, tokenizer)
    _check_token_ids("logit_bias", settings.logit_bias, tokenizer)
    _check_token_ids("banned_tokens", settings.banned_tokens, tokenizer)
    reply = reply_for(settings, tokenizer, prompt, calling)
    healed = b""
    if settings.token_healing and len(prompt) > 1 and prompt[-1] not in tokenizer.control_ids:
        healed = tokenizer.piece(prompt.pop())
    max_tokens = max_seq_len - len(prompt)
    if settings.max_tokens is not None:
        max_tokens = min(max_tokens, settings.max_tokens)
    return Request(settings, prompt, max_tokens, healed, reply, warnings, tokenised.trimming)


def _check_token_ids(name: str, tokens: Collection[int], tokenizer: Tokenizer) -> None:
    if not tokens:
        return
    for token in (min(tokens), max(tokens)):
        if not 0 <= token < tokenizer.size:
            raise InvalidRequest(f"{name} holds token {token}, but this model's are 0 to {tokenizer.size - 1}")

"""Checks settings against a model, and tokenises the prompt. This happens off the model thread."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from ..errors import InvalidRequest
from ..tokenizers.base import Tokenizer
from .reply import Reply, calling_for, reply_for, template_variables, warnings_for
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


def prepare_request(settings: Settings, tokenizer: Tokenizer, max_seq_len: int) -> Request:
    """Tokenise the prompt, and check the request against the model."""
    calling = calling_for(settings, tokenizer)
    prompt = _prompt_tokens(settings, tokenizer, template_variables(settings, calling))
    _check_token_ids("prompt", prompt, tokenizer)
    _check_token_ids("stop", settings.stop_tokens, tokenizer)
    _check_token_ids("logit_bias", settings.logit_bias, tokenizer)
    _check_token_ids("banned_tokens", settings.banned_tokens, tokenizer)
    if len(prompt) >= max_seq_len:
        raise InvalidRequest(
            f"the prompt has {len(prompt)} tokens, and the context holds {max_seq_len} with the reply; "
            "shorten the prompt or raise --max-seq-len",
            "context_length_exceeded",
        )
    reply = reply_for(settings, tokenizer, prompt, calling)
    healed = b""
    if settings.token_healing and len(prompt) > 1 and prompt[-1] not in tokenizer.control_ids:
        healed = tokenizer.piece(prompt.pop())
    max_tokens = max_seq_len - len(prompt)
    if settings.max_tokens is not None:
        max_tokens = min(max_tokens, settings.max_tokens)
    return Request(settings, prompt, max_tokens, healed, reply, warnings_for(settings, tokenizer, calling))


def _prompt_tokens(settings: Settings, tokenizer: Tokenizer, variables: Mapping[str, object]) -> list[int]:
    if settings.messages is not None:
        tokens = tokenizer.encode(tokenizer.render_chat(settings.messages, variables))  # a template writes its own BOS
    elif isinstance(settings.prompt, str):
        tokens = tokenizer.encode(settings.prompt, add_bos=settings.add_bos_token)
    else:
        tokens = list(settings.prompt or ())
    if tokens:
        return tokens
    if tokenizer.bos_id is None:
        raise InvalidRequest("the prompt is empty, and this model has no BOS token to start from")
    return [tokenizer.bos_id]


def _check_token_ids(name: str, tokens: Collection[int], tokenizer: Tokenizer) -> None:
    if not tokens:
        return
    for token in (min(tokens), max(tokens)):
        if not 0 <= token < tokenizer.size:
            raise InvalidRequest(f"{name} holds token {token}, but this model's are 0 to {tokenizer.size - 1}")

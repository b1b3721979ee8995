"""A request's prompt as tokens. A text far past the context is never tokenised whole, which would take gigabytes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .. import limits
from ..errors import InvalidRequest
from ..tokenizers.base import Tokenizer
from ..tokenizers.conversation import Message
from .settings import Settings
from .trimming import last_tokens, newest_turns

RenderChat = Callable[[Sequence[Message]], str]

_CHARACTERS_A_TOKEN = 8  # a first guess, which is doubled while it proves too low
_SHORTEST_SAMPLE = 16_384  # in characters. A shorter text is tokenised whole
_TOKENS_AT_A_CUT = 256  # a sample may end inside a word, and so have a few tokens that the whole text lacks


@dataclass(frozen=True)
class Prompt:
    """Tokens that leave room for a reply. `trimming` says what was cut, if anything was."""

    tokens: list[int]
    trimming: str | None = None


def tokenise_prompt(settings: Settings, tokenizer: Tokenizer, max_seq_len: int, render: RenderChat) -> Prompt:
    """Trim the prompt if `truncation_length` asks for that. Otherwise refuse one that does not fit."""
    length = _allowed_length(settings, max_seq_len)
    if settings.messages is not None:
        prompt = _chat_prompt(settings, tokenizer, render, length, max_seq_len)
    elif length is not None:
        prompt = _trimmed_prompt(settings.prompt or (), settings.add_bos_token, tokenizer, length)
    elif isinstance(settings.prompt, str):
        prompt = Prompt(_encode_or_refuse(settings.prompt, settings.add_bos_token, tokenizer, max_seq_len))
    else:
        prompt = Prompt(list(settings.prompt or ()))
    if len(prompt.tokens) >= max_seq_len:
        raise _too_long(str(len(prompt.tokens)), max_seq_len)
    if prompt.tokens:
        return prompt
    if tokenizer.bos_id is None:
        raise InvalidRequest("the prompt is empty, and this model has no BOS token to start from")
    return Prompt([tokenizer.bos_id])


def _allowed_length(settings: Settings, max_seq_len: int) -> int | None:
    """How long a trimmed prompt may be. A reply of no stated or no possible length gets half of the context."""
    if not settings.truncation_length:
        return None
    reply = settings.max_tokens
    if not reply or reply >= max_seq_len - 1:
        reply = max_seq_len // 2
    return min(settings.truncation_length, max_seq_len - reply)


def _chat_prompt(
    settings: Settings, tokenizer: Tokenizer, render: RenderChat, length: int | None, max_seq_len: int
) -> Prompt:
    """Most templates write the BOS themselves. Those exported for llama.cpp leave it to the tokenizer."""

    def fits(chat: Sequence[Message]) -> bool:
        return length is None or not is_longer(render(chat), length, tokenizer, settings.add_bos_token)

    messages = settings.messages or ()
    kept = messages if fits(messages) else newest_turns(messages, fits)
    tokens = _encode_or_refuse(render(kept), settings.add_bos_token, tokenizer, max_seq_len)
    if len(kept) == len(messages):
        return Prompt(tokens)
    dropped = len(messages) - len(kept)
    return Prompt(tokens, f"the chat is longer than {length} tokens, so its oldest {dropped} messages are left out")


def _trimmed_prompt(given: str | Sequence[int], add_bos: bool, tokenizer: Tokenizer, length: int) -> Prompt:
    """A BOS stays in front, since models go wrong without it."""
    if isinstance(given, str):
        tokens = _encode_ending(given, add_bos, tokenizer, at_least=2 * length + _TOKENS_AT_A_CUT)
    else:
        tokens = list(given)
    if len(tokens) <= length:
        return Prompt(tokens)
    bos = tokens[:1] if tokens[0] == tokenizer.bos_id else []
    kept = bos + last_tokens(tokens[len(bos) :], length - len(bos))
    return Prompt(kept, f"the prompt is longer than {length} tokens, so its start is cut off and {len(kept)} are kept")


def _encode_ending(text: str, add_bos: bool, tokenizer: Tokenizer, at_least: int) -> list[int]:
    """The text's tokens or, if it has many more than `at_least`, its BOS and those of its end."""
    limits.check("characters in the text", len(text), limits.PROMPT_CHARACTERS)
    for size in _sample_sizes(text, at_least):
        ending = tokenizer.encode(text[-size:])
        if len(ending) >= at_least:
            first = tokenizer.encode(text[:_TOKENS_AT_A_CUT], add_bos)[:1]
            return first + ending if first == [tokenizer.bos_id] else ending
    return tokenizer.encode(text, add_bos)


def _encode_or_refuse(text: str, add_bos: bool, tokenizer: Tokenizer, max_seq_len: int) -> list[int]:
    if _is_surely_longer(text, max_seq_len, tokenizer):
        raise _too_long(f"more than {max_seq_len}", max_seq_len)
    return tokenizer.encode(text, add_bos)


def is_longer(text: str, length: int, tokenizer: Tokenizer, add_bos: bool = True) -> bool:
    """Whether `text` has more than `length` tokens."""
    return _is_surely_longer(text, length, tokenizer) or len(tokenizer.encode(text, add_bos)) > length


def _is_surely_longer(text: str, length: int, tokenizer: Tokenizer) -> bool:
    """Whether the start of a long text already has more than `length` tokens."""
    limits.check("characters in the text", len(text), limits.PROMPT_CHARACTERS)
    enough = length + _TOKENS_AT_A_CUT
    return any(len(tokenizer.encode(text[:size])) > enough for size in _sample_sizes(text, enough))


def _sample_sizes(text: str, tokens: int) -> list[int]:
    """Ever larger numbers of characters that may hold this many tokens, while they are far below the text's."""
    sizes = []
    size = max(_SHORTEST_SAMPLE, tokens * _CHARACTERS_A_TOKEN)
    while 2 * size <= len(text):
        sizes.append(size)
        size *= 2
    return sizes


def _too_long(count: str, max_seq_len: int) -> InvalidRequest:
    return InvalidRequest(
        f"the prompt has {count} tokens, and the context holds {max_seq_len} with the reply; "
        "shorten the prompt, set truncation_length, or raise --max-seq-len",
        "context_length_exceeded",
    )

"""A request's prompt as tokens, trimmed if the request allows that.

A text far past the context is never tokenised whole, which would take gigabytes.

Whatever follows a cut must be prefilled again. A cut that moved with every turn of a chat would leave nothing of the
KV cache to reuse, so it stays in one place for as long as the rest fits, and then jumps. The places depend on the text
around them, and not on their distance from the start, since a front end may be dropping old messages too.
"""

import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from ... import limits
from ...errors import InvalidRequest
from ...tokenizers.base import Tokenizer
from ...tokenizers.conversation import Message
from .settings import Settings

RenderChat = Callable[[Sequence[Message]], str]

_CHARACTERS_PER_TOKEN = 8  # a first guess, which is doubled while it proves too low
_SHORTEST_SAMPLE = 16_384  # in characters. A shorter text is tokenised whole
_BOUNDARY_TOKENS = 256  # a sample may end inside a word, and so have a few tokens that the whole text lacks

_SHORTEST_STEPPED = 64  # in tokens. A shorter prompt is cheap to prefill, and keeps all that fits
_TOKENS_RANKED = 32  # enough that a speaker's name or a stock phrase does not make two places alike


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
        tokens = _encode_ending(given, add_bos, tokenizer, at_least=2 * length + _BOUNDARY_TOKENS)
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
            first = tokenizer.encode(text[:_BOUNDARY_TOKENS], add_bos)[:1]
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
    enough = length + _BOUNDARY_TOKENS
    return any(len(tokenizer.encode(text[:size])) > enough for size in _sample_sizes(text, enough))


def _sample_sizes(text: str, tokens: int) -> list[int]:
    """Ever larger numbers of characters that may hold this many tokens, while they are far below the text's."""
    sizes = []
    size = max(_SHORTEST_SAMPLE, tokens * _CHARACTERS_PER_TOKEN)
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


def last_tokens(tokens: Sequence[int], length: int) -> list[int]:
    """The end of `tokens`: at most `length` of them, and at least half that."""
    earliest = max(0, len(tokens) - length)
    if earliest == 0 or length < _SHORTEST_STEPPED:
        return list(tokens[earliest:])
    places = range(max(0, earliest - length), len(tokens))
    ranks = [hash(tuple(tokens[place : place + _TOKENS_RANKED])) for place in places]
    return list(tokens[places[_lasting_cut(places, ranks, places.index(earliest), room=length)] :])


def newest_turns(messages: Sequence[Message], fits: Callable[[Sequence[Message]], bool]) -> list[Message]:
    """A chat that does not fit, without its oldest turns. The opening system messages and the last turn always stay.

    A turn starts at a user's message, so a tool's result is never parted from its call.
    """
    opening = next((index for index, message in enumerate(messages) if message["role"] != "system"), len(messages))
    starts = [opening] + [index for index in range(opening + 1, len(messages)) if messages[index]["role"] == "user"]

    def from_turn(turn: int) -> list[Message]:
        return [*messages[:opening], *messages[starts[turn] :]]

    earliest = bisect_left(range(len(starts) - 1), True, key=lambda turn: fits(from_turn(turn)))
    texts = [_text_of(messages[start:end]) for start, end in pairwise([*starts, len(messages)])]
    *places, end = accumulate(map(len, texts), initial=0)
    ranks = [zlib.crc32(text.encode(errors="replace")) for text in texts]
    return from_turn(_lasting_cut(places, ranks, earliest, room=end - places[earliest]))


def _text_of(messages: Sequence[Message]) -> str:
    return "".join(message["content"] + "\n" for message in messages)


def _lasting_cut(places: Sequence[int], ranks: Sequence[int], earliest: int, room: int) -> int:
    """The index of the place to cut at: the first from `earliest` on that ranks below all its neighbours.

    Ranks are hashes, so such places lie about a third of the `room` apart. No cut gives up more than half of it.
    """
    reach = room // 6
    latest = bisect_right(places, places[earliest] + room // 2) - 1
    for index in range(earliest, latest + 1):
        after = range(index + 1, bisect_right(places, places[index] + reach))
        before = range(bisect_left(places, places[index] - reach), index)
        if all(ranks[other] > ranks[index] for other in after) and all(ranks[other] > ranks[index] for other in before):
            return index
    # Text that repeats itself has no such place. The step is a power of two, so that it does not follow the room.
    step = 2 ** (room // 4).bit_length()
    previous = places[max(0, earliest - 1)]
    return min(latest, max(earliest, bisect_left(places, (previous // step + 1) * step)))

"""Fill-in-the-middle: the prompt with which a code model writes the text between a `prompt` and a `suffix`."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

from cachetools import cached

from ..errors import InvalidRequest
from ..generation.request.settings import Settings
from ..tokenizers.base import Tokenizer


class _Markers(NamedTuple):
    """The names of a family's tokens. A format with no `middle` puts the suffix first, and goes on from the prefix."""

    prefix: str
    suffix: str
    middle: str | None


_FORMATS = (
    _Markers("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"),  # Qwen, CodeGemma, Granite 4
    _Markers("<fim_prefix>", "<fim_suffix>", "<fim_middle>"),  # StarCoder, Granite Code
    _Markers("<fim-prefix>", "<fim-suffix>", "<fim-middle>"),  # SantaCoder
    _Markers("<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"),  # DeepSeek
    _Markers("<|code_prefix|>", "<|code_suffix|>", "<|code_middle|>"),  # GLM
    _Markers("▁<PRE>", "▁<SUF>", "▁<MID>"),  # Code Llama
    _Markers("[PREFIX]", "[SUFFIX]", None),  # Codestral
)
# A model ends the middle with one of these, or with a marker, and its config often lists none of them as EOS.
_ENDS = ("<|endoftext|>", "<|fim_pad|>", "<|file_sep|>", "<|repo_name|>", "<file_sep>", "<|file_separator|>", "▁<EOT>")


def as_infill(settings: Settings, tokenizer: Tokenizer, max_seq_len: int) -> Settings:
    """Settings whose prompt holds the suffix too, and which stop at the end of the middle."""
    if not isinstance(settings.prompt, str):
        raise InvalidRequest("suffix needs a prompt that is text")
    for name in ("token_healing", "prompt_logprobs"):
        if getattr(settings, name):
            raise InvalidRequest(f"{name} cannot be combined with suffix")
    ids = _marker_ids(tokenizer)
    markers = next((one for one in _FORMATS if all(name in ids for name in one if name)), None)
    if markers is None:
        raise InvalidRequest("suffix needs a model with fill-in-the-middle tokens, and this one has none")
    start = tokenizer.encode("", settings.add_bos_token)
    prefix, suffix = tokenizer.encode(settings.prompt), _without_added_space(settings.suffix, tokenizer)
    if settings.truncation_length:
        reply = settings.max_tokens if settings.max_tokens and settings.max_tokens < max_seq_len else max_seq_len // 2
        room = max(0, min(settings.truncation_length, max_seq_len - reply) - len(start) - len(markers))
        suffix = suffix[: max(room // 4, room - len(prefix))]  # the text next to the gap matters most
        prefix = prefix[max(0, len(prefix) + len(suffix) - room) :]
    before, after = [ids[markers.prefix], *prefix], [ids[markers.suffix], *suffix]
    prompt = start + ([*before, *after, ids[markers.middle]] if markers.middle else after + before)
    ends = [ids[name] for name in (*markers, *_ENDS) if name in ids]
    update = {"prompt": tuple(prompt), "suffix": "", "truncation_length": 0, "stop": (*settings.stop, *ends)}
    return settings.model_copy(update=update)


@cached(WeakKeyDictionary(), key=lambda tokenizer: tokenizer)
def _marker_ids(tokenizer: Tokenizer) -> dict[str, int]:
    """The markers that a vocabulary has. Not every tokenizer counts them as control tokens, or spells ▁ alike."""
    names = [name for one in _FORMATS for name in one if name] + list(_ENDS)
    by_piece = {spelling.encode(): name for name in names for spelling in (name, name.replace("▁", " "))}
    return {by_piece[piece]: token for token, piece in enumerate(tokenizer.pieces) if piece in by_piece}


def _without_added_space(text: str, tokenizer: Tokenizer) -> list[int]:
    """SentencePiece puts a space before a text, and a suffix must go on from the middle exactly."""
    tokens = tokenizer.encode(text)
    if tokenizer.decode(tokens) == f" {text}":
        return tokenizer.spell(tokenizer.piece(tokens[0])[1:]) + tokens[1:]
    return tokens

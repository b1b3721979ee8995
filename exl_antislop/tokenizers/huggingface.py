"""Hugging Face's fast tokenizers, through the `tokenizers` package. Importing transformers would take seconds."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Self

import tokenizers

from ..errors import LoadError
from .base import EosIds, Tokenizer
from .config import TokenizerConfig, templates_by_name
from .token_bytes import byte_level_bytes, sentencepiece_bytes

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast

_TOKEN_OPTIONS = ("single_word", "lstrip", "rstrip", "normalized", "special")


class HuggingFaceTokenizer(Tokenizer):
    """Make one with `from_folder` or `from_transformers`."""

    def __init__(
        self,
        inner: tokenizers.Tokenizer,
        named_tokens: Mapping[str, str],
        templates: Mapping[str, str],
        model_size: int,
        eos: Iterable[EosIds],
    ) -> None:
        self._inner = inner
        inner.no_truncation()
        inner.no_padding()

        is_byte_level = "ByteLevel" in repr(inner.decoder)  # it may be one step of a sequence of decoders
        self._bytes_of_name = byte_level_bytes if is_byte_level else sentencepiece_bytes
        # Added tokens are written as plain text, except that SentencePiece's still have ▁ for a space.
        added = inner.get_added_tokens_decoder()
        self._known_pieces: dict[int, bytes] = {
            token: entry.content.encode() for token, entry in added.items() if entry.special or is_byte_level
        }

        ids = {role: inner.token_to_id(text) for role, text in named_tokens.items()}
        self.size = 1 + next(token for token in reversed(range(model_size)) if inner.id_to_token(token) is not None)
        self.bos_id = ids.get("bos_token")
        self.adds_bos = inner.encode("a").ids[:1] == [self.bos_id]
        self.control_ids = frozenset(token for token, entry in added.items() if entry.special and token < self.size)
        self.chat_template = templates.get("default")
        self.tool_template = templates.get("tool_use")
        self.template_variables = dict(named_tokens)
        self.eos_ids = self._all_eos_ids([ids.get("eos_token"), *eos])

    @classmethod
    def from_folder(cls, config: TokenizerConfig, model_size: int) -> Self:
        """tokenizer.json says how text is split, whatever class the config names. The config adds special tokens."""
        inner = tokenizers.Tokenizer.from_file(str(config.folder / "tokenizer.json"))
        named = _named_by_id(config, inner) | config.named_tokens
        _add_tokens(inner, config, special=[*named.values(), *config.special_tokens])
        tokenizer = cls(inner, named, config.templates, model_size, config.listed_ids("eos_token"))
        if isinstance(asks_for_bos := config.fields.get("add_bos_token"), bool):  # as llama.cpp reads a folder
            tokenizer.adds_bos = asks_for_bos
        return tokenizer

    @classmethod
    def from_transformers(cls, wrapped: "PreTrainedTokenizerFast", model_size: int, eos: Iterable[EosIds]) -> Self:
        """Works on a copy, so that the caller's tokenizer stays as it is."""
        if not hasattr(wrapped, "backend_tokenizer"):
            raise LoadError(f"{type(wrapped).__name__} is not a fast tokenizer; the model needs a tokenizer.json")
        inner = tokenizers.Tokenizer.from_str(wrapped.backend_tokenizer.to_str())
        named = {role: text for role, text in wrapped.special_tokens_map.items() if isinstance(text, str)}
        return cls(inner, named, templates_by_name(wrapped.chat_template), model_size, eos)

    def piece(self, token: int) -> bytes:
        if token not in self._known_pieces:
            self._known_pieces[token] = self._bytes_of_name(self._inner.id_to_token(token) or "")
        return self._known_pieces[token]

    def _encode(self, text: str) -> list[int]:
        (encoding,) = self._inner.encode_batch([text], add_special_tokens=False)  # this form frees the GIL
        return list(encoding.ids)


def _named_by_id(config: TokenizerConfig, inner: tokenizers.Tokenizer) -> dict[str, str]:
    """The BOS and EOS that the model's config gives, where the tokenizer's is silent, as GPT-2's is."""
    named = {}
    for role in {"bos_token", "eos_token"} - config.fields.keys():
        for token in config.listed_ids(role):
            if isinstance(token, int) and token >= 0 and (text := inner.id_to_token(token)):
                named[role] = text
    return named


def _add_tokens(inner: tokenizers.Tokenizer, config: TokenizerConfig, special: list[str]) -> None:
    """Add the tokens that the config has and tokenizer.json lacks, or describes otherwise."""
    stored = {entry.content: entry for entry in inner.get_added_tokens_decoder().values()}
    wanted = {}
    for entry in config.added_tokens.values():
        text = entry["content"]
        options = {name: entry[name] for name in _TOKEN_OPTIONS if name in entry}
        if text not in stored or any(getattr(stored[text], name) != value for name, value in options.items()):
            wanted[text] = tokenizers.AddedToken(text, **options or {"special": text in special})
    for text in special:
        if text not in stored:
            wanted.setdefault(text, tokenizers.AddedToken(text, special=True))
    if wanted:
        inner.add_tokens(list(wanted.values()))

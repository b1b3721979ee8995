"""Hugging Face's fast tokenizers."""

import json
from collections.abc import Iterable
from typing import TYPE_CHECKING

from ..errors import LoadError
from .base import EosEntry, Tokenizer
from .chat import default_template
from .token_bytes import byte_level_bytes, sentencepiece_bytes

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast


class HuggingFaceTokenizer(Tokenizer):
    """Works on a copy of a transformers tokenizer, so that the caller's stays as it is."""

    def __init__(self, wrapped: "PreTrainedTokenizerFast", model_size: int, eos: Iterable[EosEntry]) -> None:
        if not hasattr(wrapped, "backend_tokenizer"):
            raise LoadError(f"{type(wrapped).__name__} is not a fast tokenizer; the model needs a tokenizer.json")
        description = wrapped.backend_tokenizer.to_str()
        self._inner = type(wrapped.backend_tokenizer).from_str(description)
        self._inner.no_truncation()
        self._inner.no_padding()

        decoder = json.loads(description)["decoder"]
        is_byte_level = "ByteLevel" in json.dumps(decoder)  # it may be one step of a sequence of decoders
        self._bytes_of_name = byte_level_bytes if is_byte_level else sentencepiece_bytes
        # Added tokens are written as plain text, except that SentencePiece's still have ▁ for a space.
        added = self._inner.get_added_tokens_decoder()
        self._known_pieces: dict[int, bytes] = {
            token: entry.content.encode() for token, entry in added.items() if entry.special or is_byte_level
        }

        self.size = min(model_size, max(self._inner.get_vocab().values()) + 1)
        self.bos_id = wrapped.bos_token_id
        self.adds_bos = self._inner.encode("a").ids[:1] == [self.bos_id]
        self.control_ids = frozenset(token for token, entry in added.items() if entry.special and token < self.size)
        self.chat_template = default_template(wrapped.chat_template)
        self.template_variables = dict(wrapped.special_tokens_map)
        self.eos_ids = self._all_eos_ids([wrapped.eos_token_id, *eos])

    def piece(self, token: int) -> bytes:
        if token not in self._known_pieces:
            self._known_pieces[token] = self._bytes_of_name(self._inner.id_to_token(token) or "")
        return self._known_pieces[token]

    def _encode(self, text: str) -> list[int]:
        (encoding,) = self._inner.encode_batch([text], add_special_tokens=False)  # this form frees the GIL
        return list(encoding.ids)

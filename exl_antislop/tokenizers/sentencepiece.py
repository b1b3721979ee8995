"""Bare SentencePiece, for older EXL2 and GPTQ folders that have only tokenizer.model."""

import re

from .base import Tokenizer
from .config import TokenizerConfig
from .token_bytes import sentencepiece_bytes

# A model is a protobuf, in which a later field overrides an earlier one. These bytes say:
# normalizer_spec { add_dummy_prefix: false, remove_extra_whitespaces: false }
_LEAVE_SPACES_ALONE = bytes.fromhex("1a04 1800 2000")


class SentencePieceTokenizer(Tokenizer):
    """A tokenizer.model, with what the folder's configs say of it."""

    def __init__(self, config: TokenizerConfig, model_size: int) -> None:
        from sentencepiece import SentencePieceProcessor

        inner = SentencePieceProcessor(model_file=str(config.folder / "tokenizer.model"))
        self._inner = inner
        # SentencePiece puts a space before whatever it encodes. The config says where that is wanted.
        unspaced = SentencePieceProcessor(model_proto=inner.serialized_model_proto() + _LEAVE_SPACES_ALONE)
        self._at_the_start = unspaced if config.fields.get("add_prefix_space") is False else inner
        self._after_a_name = unspaced if config.fields.get("legacy") is False else self._at_the_start

        # SentencePiece never finds a control token or an added one in a text, so those are cut out by name first.
        described = config.added_tokens
        own = [token for token in range(len(inner)) if inner.is_control(token) or inner.is_unknown(token)]
        self._token_of_name: dict[str, int] = {inner.id_to_piece(token): token for token in own}
        self._token_of_name.update({entry["content"]: token for token, entry in described.items()})
        self._name_of_token = {token: name for name, token in self._token_of_name.items()}
        longest_first = sorted(self._token_of_name, key=len, reverse=True)
        self._any_name = re.compile("(" + "|".join(re.escape(name) for name in longest_first) + ")")

        bos_id = self._token_of_name.get(config.named_tokens.get("bos_token", ""), inner.bos_id())
        eos_id = self._token_of_name.get(config.named_tokens.get("eos_token", ""), inner.eos_id())
        ordinary = {token for token, entry in described.items() if not entry.get("special", True)}
        self.size = min(model_size, max(len(inner), max(self._name_of_token) + 1))
        self.bos_id = bos_id if bos_id >= 0 else None
        self.adds_bos = config.fields.get("add_bos_token", True)
        self.control_ids = frozenset(token for token in self._name_of_token if token < self.size) - ordinary
        self.chat_template = config.templates.get("default")
        self.tool_template = config.templates.get("tool_use")
        self.template_variables = {
            "bos_token": self._name_of_token.get(bos_id, ""),
            "eos_token": self._name_of_token.get(eos_id, ""),
        }
        self.eos_ids = self._all_eos_ids([eos_id, *config.listed_ids("eos_token")])

    def piece(self, token: int) -> bytes:
        if token in self._name_of_token:
            return self._name_of_token[token].encode()
        if token < len(self._inner):
            return sentencepiece_bytes(self._inner.id_to_piece(token))
        return b""  # a gap between the added tokens

    def _encode(self, text: str) -> list[int]:
        tokens: list[int] = []
        for part in self._any_name.split(text):
            if part in self._token_of_name:
                tokens.append(self._token_of_name[part])
            else:
                processor = self._after_a_name if tokens else self._at_the_start
                tokens += processor.encode(part)
        return tokens

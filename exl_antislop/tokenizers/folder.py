"""The tokenizers that come in model folders: Hugging Face's, and bare SentencePiece."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ..errors import LoadError
from ..models.inspection import read_config
from .base import Tokenizer

_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")
# Many quantised folders list only the base model's EOS, and would run on past the end of a chat turn.
_TURN_ENDS = ("<|im_end|>", "<|eot_id|>", "<end_of_turn>", "<|end|>")

# Byte-level BPE writes printable bytes as themselves, and the others as the code points from 256 up.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_OF = {256 + rank: byte for rank, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE)))}


def load_tokenizer(folder: Path, model_size: int) -> Tokenizer:
    """The tokenizer in `folder`, for a model that scores `model_size` tokens."""
    configs = [read_config(folder), read_config(folder, "generation_config.json")]
    eos = [config.get("eos_token_id") for config in (*configs, configs[0].get("text_config") or {})]
    if (folder / "tokenizer.model").is_file() and not (folder / "tokenizer.json").is_file():
        return SentencePieceTokenizer(folder, model_size, eos)
    if not any((folder / name).is_file() for name in ("tokenizer.json", "vocab.json")):
        raise LoadError(f"{folder} has neither tokenizer.json nor tokenizer.model")
    from transformers import AutoTokenizer

    return HuggingFaceTokenizer(AutoTokenizer.from_pretrained(folder), model_size, eos)


class _FolderTokenizer(Tokenizer):
    def _set_endings(self, listed: Iterable[int | list[int] | None]) -> None:
        """Collect every EOS id. Call it once `size`, `control_ids` and `chat_template` are known."""
        self.control_ids = frozenset(token for token in self.control_ids if token < self.size)
        ids = {token for item in listed for token in (item if isinstance(item, list) else [item])}
        in_template = {name.encode() for name in _TURN_ENDS if name in (self.chat_template or "")}
        ids |= {token for token in self.control_ids if self.piece(token) in in_template}
        self.eos_ids = frozenset(token for token in ids if token is not None and 0 <= token < self.size)


class HuggingFaceTokenizer(_FolderTokenizer):
    """Wraps a transformers fast tokenizer, without changing it."""

    def __init__(self, wrapped: Any, model_size: int, eos: Iterable[int | list[int] | None]) -> None:
        if not hasattr(wrapped, "backend_tokenizer"):
            raise LoadError(f"{type(wrapped).__name__} is not a fast tokenizer; the model needs a tokenizer.json")
        description = wrapped.backend_tokenizer.to_str()
        self._inner = type(wrapped.backend_tokenizer).from_str(description)
        self._inner.no_truncation()
        self._inner.no_padding()
        self._byte_level = "ByteLevel" in json.dumps(json.loads(description)["decoder"])
        added = self._inner.get_added_tokens_decoder()
        literal = {token: entry for token, entry in added.items() if entry.special or self._byte_level}
        self._pieces: dict[int, bytes] = {token: entry.content.encode() for token, entry in literal.items()}

        self.size = min(model_size, max(self._inner.get_vocab().values()) + 1)
        self.bos_id = wrapped.bos_token_id
        self.adds_bos = self._inner.encode("a").ids[:1] == [self.bos_id]
        self.control_ids = frozenset(token for token, entry in added.items() if entry.special)
        self.chat_template = _default_template(wrapped.chat_template)
        self.template_variables = dict(wrapped.special_tokens_map)
        self._set_endings([wrapped.eos_token_id, *eos])

    def piece(self, token: int) -> bytes:
        if token not in self._pieces:
            name = self._inner.id_to_token(token) or ""
            byte_level = self._byte_level and all(ord(c) < 256 or ord(c) in _BYTE_OF for c in name)
            self._pieces[token] = name.translate(_BYTE_OF).encode("latin-1") if byte_level else _spm_bytes(name)
        return self._pieces[token]

    def _encode(self, text: str) -> list[int]:
        return list(self._inner.encode_batch([text], add_special_tokens=False)[0].ids)  # this form frees the GIL


class SentencePieceTokenizer(_FolderTokenizer):
    """For older EXL2 and GPTQ folders, which have only tokenizer.model."""

    def __init__(self, folder: Path, model_size: int, eos: Iterable[int | list[int] | None]) -> None:
        from sentencepiece import SentencePieceProcessor

        self._inner = inner = SentencePieceProcessor(model_file=str(folder / "tokenizer.model"))
        config = read_config(folder, "tokenizer_config.json")
        listed = {int(token): entry for token, entry in config.get("added_tokens_decoder", {}).items()}
        own = {inner.id_to_piece(t): t for t in range(len(inner)) if inner.is_control(t) or inner.is_unknown(t)}
        self._named: dict[str, int] = own | read_config(folder, "added_tokens.json")
        self._named |= {entry["content"]: token for token, entry in listed.items()}
        self._names = {token: name for name, token in self._named.items()}
        self._splitter = re.compile(f"({'|'.join(map(re.escape, sorted(self._named, key=len, reverse=True)))})")

        names = {key: _content(config.get(key)) for key in ("bos_token", "eos_token")}
        bos_id = self._named.get(names["bos_token"], inner.bos_id())
        eos_id = self._named.get(names["eos_token"], inner.eos_id())
        template = folder / "chat_template.jinja"
        self.size = min(model_size, max(len(inner), max(self._names) + 1))
        self.bos_id = bos_id if bos_id >= 0 else None
        self.adds_bos = config.get("add_bos_token", True)
        self.control_ids = frozenset(token for token in self._names if listed.get(token, {}).get("special", True))
        self.chat_template = (
            template.read_text("utf-8") if template.is_file() else _default_template(config.get("chat_template"))
        )
        self.template_variables = {"bos_token": self._names.get(bos_id, ""), "eos_token": self._names.get(eos_id, "")}
        self._set_endings([eos_id, *eos])

    def piece(self, token: int) -> bytes:
        if token in self._names:
            return self._names[token].encode()
        return _spm_bytes(self._inner.id_to_piece(token)) if token < len(self._inner) else b""

    def _encode(self, text: str) -> list[int]:
        tokens: list[int] = []
        for part in self._splitter.split(text):
            tokens += [self._named[part]] if part in self._named else self._inner.encode(part)
        return tokens


def _spm_bytes(name: str) -> bytes:
    byte = _BYTE_TOKEN.fullmatch(name)
    return bytes.fromhex(byte[1]) if byte else name.replace("▁", " ").encode()


def _content(entry: Any) -> str:
    return str(entry["content"] if isinstance(entry, Mapping) else entry)


def _default_template(template: Any) -> str | None:
    if isinstance(template, list):
        template = {entry["name"]: entry["template"] for entry in template}
    return template.get("default") if isinstance(template, Mapping) else template

"""The tokenizer inside a GGUF file."""

import ctypes
import threading

from ...errors import AntislopError
from ...tokenizers.base import Tokenizer
from .library import ModelPointer, llama

_LONGEST_PIECE = 1024


class GgufTokenizer(Tokenizer):
    """Its vocabulary lives in the model's memory, so `close` it before the model is freed."""

    def __init__(self, model: ModelPointer) -> None:
        vocabulary = llama.llama_model_get_vocab(model)
        self._vocabulary = vocabulary
        self._in_use = threading.Lock()

        self.size = llama.llama_vocab_n_tokens(vocabulary)
        tokens = range(self.size)
        self.pieces = [self._read_piece(token) for token in tokens]
        self.control_ids = frozenset(token for token in tokens if llama.llama_vocab_is_control(vocabulary, token))

        bos_id = llama.llama_vocab_bos(vocabulary)  # -1 if there is none
        eos_id = llama.llama_vocab_eos(vocabulary)
        self.bos_id = bos_id if bos_id >= 0 else None
        self.adds_bos = llama.llama_vocab_get_add_bos(vocabulary)
        template = llama.llama_model_chat_template(model, None)
        self.chat_template = template.decode() if template else None
        tool_template = llama.llama_model_chat_template(model, b"tool_use")
        self.tool_template = tool_template.decode() if tool_template else None
        self.eos_ids = self._all_eos_ids(token for token in tokens if llama.llama_vocab_is_eog(vocabulary, token))
        self.template_variables = {"bos_token": self._name_of(bos_id), "eos_token": self._name_of(eos_id)}

    def close(self) -> None:
        """Wait until no other thread is tokenising, and refuse to from then on."""
        with self._in_use:
            self._vocabulary = None

    def piece(self, token: int) -> bytes:
        return self.pieces[token]

    def _encode(self, text: str) -> list[int]:
        data = text.encode()
        tokens = (llama.llama_token * (2 * len(data) + 2))()
        add_special, parse_special = False, True
        with self._in_use:
            if self._vocabulary is None:
                raise AntislopError("the engine is closed", "closed")
            count = llama.llama_tokenize(
                self._vocabulary, data, len(data), tokens, len(tokens), add_special, parse_special
            )
        return list(tokens[:count])

    def _read_piece(self, token: int) -> bytes:
        buffer = ctypes.create_string_buffer(_LONGEST_PIECE)
        spaces_to_strip, spell_special = 0, True
        length = llama.llama_token_to_piece(
            self._vocabulary, token, buffer, len(buffer), spaces_to_strip, spell_special
        )
        return buffer.raw[: max(length, 0)]

    def _name_of(self, token: int) -> str:
        return self.decode([token]) if token >= 0 else ""

"""What the engine needs of a tokenizer: text to ids, and each id's exact bytes."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import limits
from ..errors import InvalidRequest, first_line


class Tokenizer(ABC):
    """Safe to share between threads. `size` is the number of tokens that the model can also score."""

    size: int
    bos_id: int | None = None
    adds_bos: bool = False
    eos_ids: frozenset[int] = frozenset()
    control_ids: frozenset[int] = frozenset()
    chat_template: str | None = None
    template_variables: Mapping[str, Any] = {}

    @abstractmethod
    def piece(self, token: int) -> bytes:
        """A token's bytes, leading space included. For a control token, its name."""

    @abstractmethod
    def _encode(self, text: str) -> list[int]:
        """Tokenise with control tokens recognised and nothing added."""

    def encode(self, text: str, add_bos: bool = False) -> list[int]:
        """Tokenise `text`. With `add_bos`, a model that expects a BOS gets one. It never gets two."""
        limits.check("characters in the text", len(text), limits.PROMPT_CHARACTERS)
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InvalidRequest(f"the text has half of a surrogate pair at character {error.start}") from None
        tokens = self._encode(text)
        if add_bos and self.adds_bos and self.bos_id is not None:
            tokens.insert(0, self.bos_id)
        while tokens[:2] == [self.bos_id, self.bos_id]:
            del tokens[0]
        return tokens

    def decode(self, tokens: Sequence[int]) -> str:
        """The tokens' text, with control tokens spelled out."""
        return b"".join(map(self.piece, tokens)).decode(errors="replace")

    def has_added_bos(self, tokens: list[int], text: str) -> bool:
        """Whether `tokens` start with a BOS that `text` does not spell out."""
        return tokens[:1] == [self.bos_id] and not text.startswith(self.decode(tokens[:1]))

    def render_chat(self, messages: Sequence[Mapping[str, Any]]) -> str:
        """The prompt for a conversation. If the assistant spoke last, it goes on from there."""
        if not self.chat_template:
            raise InvalidRequest("this model has no chat template; send a prompt, or load it with --chat-template")
        limits.check("characters in the messages", sum(len(m["content"]) for m in messages), limits.PROMPT_CHARACTERS)
        from transformers.utils.chat_template_utils import render_jinja_template  # in Jinja's immutable sandbox

        continues = messages[-1]["role"] == "assistant" and bool(messages[-1]["content"].strip())
        if messages[-1]["role"] == "assistant" and not continues:
            messages = messages[:-1]
        conversation: Any = list(messages)
        try:
            rendered = render_jinja_template(
                conversations=[conversation],
                chat_template=self.chat_template,
                add_generation_prompt=not continues,
                continue_final_message=continues,
                **self.template_variables,
            )
        except Exception as error:  # a template is a program, and may raise anything
            raise InvalidRequest(f"the model's chat template refuses these messages: {first_line(error)}") from None
        return str(rendered[0][0])

    @cached_property
    def pieces(self) -> list[bytes]:
        """Every token's bytes."""
        return [self.piece(token) for token in range(self.size)]

    def starting_with(self, prefix: bytes) -> NDArray[np.bool_]:
        """Which text tokens begin with `prefix`."""
        allowed = np.array([piece.startswith(prefix) for piece in self.pieces])
        allowed[list(self.control_ids)] = False
        return allowed

    def spell(self, data: bytes) -> list[int]:
        """Text tokens for exactly these bytes, with no space put in front."""
        tokens = self._encode(data.decode(errors="ignore"))
        known = max(tokens, default=0) < self.size and self.control_ids.isdisjoint(tokens)
        if known and b"".join(map(self.piece, tokens)) == data:
            return tokens
        tokens = []
        while data:
            length = next((n for n in range(min(len(data), 32), 1, -1) if data[:n] in self._text_ids), 1)
            if data[:length] in self._text_ids:
                tokens.append(self._text_ids[data[:length]])
            data = data[length:]
        return tokens

    @cached_property
    def _text_ids(self) -> dict[bytes, int]:
        return {piece: token for token, piece in enumerate(self.pieces) if token not in self.control_ids}

"""What the engine needs of a tokenizer: text to ids, and each id's exact bytes."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from .. import limits
from ..errors import InvalidRequest
from . import chat
from .conversation import Message

# As a model's config writes it: one token id, several, or none.
EosIds = int | list[int] | None

_LONGEST_SPELLED_PIECE = 32


class Tokenizer(ABC):
    """Safe to share between threads. A subclass sets the attributes, and implements `piece` and `_encode`."""

    size: int  # how many tokens there are that the model can also score
    bos_id: int | None = None
    adds_bos: bool = False
    eos_ids: frozenset[int] = frozenset()
    control_ids: frozenset[int] = frozenset()  # tokens that give no text
    chat_template: str | None = None
    tool_template: str | None = None  # some models keep a second template, for chats with tools
    template_variables: Mapping[str, object] = {}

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
        if add_bos and self.adds_bos and self.bos_id is not None and not self._spells_bos(text):
            tokens.insert(0, self.bos_id)
        while tokens[:2] == [self.bos_id, self.bos_id]:
            del tokens[0]
        return tokens

    def decode(self, tokens: Sequence[int]) -> str:
        """The tokens' text, with control tokens spelled out."""
        return self._bytes_of(tokens).decode(errors="replace")

    def has_added_bos(self, tokens: list[int], text: str) -> bool:
        """Whether `tokens` start with a BOS that `text` does not spell out."""
        return tokens[:1] == [self.bos_id] and not text.startswith(self.decode(tokens[:1]))

    def render_chat(self, messages: Sequence[Message], variables: Mapping[str, object] | None = None) -> str:
        """The prompt for a conversation, through the model's template, which can read `variables`."""
        variables = {**self.template_variables, **(variables or {})}
        return chat.render(self.template_for(with_tools=bool(variables.get("tools"))), messages, variables)

    def template_for(self, with_tools: bool) -> str:
        """The chat template for a request with tools, or for one without. It is empty if there is none."""
        if with_tools and self.tool_template:
            return self.tool_template
        return self.chat_template or self.tool_template or ""

    def use_template(self, template: str) -> None:
        """Replace the chat template. The tokens with which the new one ends a turn then end the output too."""
        self.chat_template, self.tool_template = template, None
        self.eos_ids = self._all_eos_ids(self.eos_ids)

    @cached_property
    def control_tokens(self) -> dict[str, int]:
        """The control tokens' ids by name."""
        return {self.decode([token]): token for token in self.control_ids if self.piece(token)}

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
        are_text = all(token < self.size and token not in self.control_ids for token in tokens)
        if are_text and self._bytes_of(tokens) == data:
            return tokens
        return self._spell_greedily(data)

    def spell_markup(self, data: bytes, control_ids: Collection[int]) -> list[int]:
        """Like `spell`, but with these control tokens wherever `data` names one."""
        for token in control_ids:
            before, name, after = data.partition(self.piece(token))
            if name:
                return [*self.spell_markup(before, control_ids), token, *self.spell_markup(after, control_ids)]
        return self.spell(data) if data else []

    def _spells_bos(self, text: str) -> bool:
        """A template may have white space before its BOS."""
        return self.bos_id is not None and text.lstrip().startswith(self.decode([self.bos_id]) or "\0")

    def _spell_greedily(self, data: bytes) -> list[int]:
        """Take the longest token that fits, again and again. A byte that has no token is skipped."""
        tokens = []
        while data:
            length = min(len(data), _LONGEST_SPELLED_PIECE)
            while length > 1 and data[:length] not in self._text_tokens:
                length -= 1
            if data[:length] in self._text_tokens:
                tokens.append(self._text_tokens[data[:length]])
            data = data[length:]
        return tokens

    @cached_property
    def _text_tokens(self) -> dict[bytes, int]:
        return {piece: token for token, piece in enumerate(self.pieces) if token not in self.control_ids}

    def _bytes_of(self, tokens: Sequence[int]) -> bytes:
        return b"".join(self.piece(token) for token in tokens)

    def _all_eos_ids(self, entries: Iterable[EosIds]) -> frozenset[int]:
        """The listed EOS ids, and those that end a chat turn. It needs `size`, `control_ids` and `chat_template`."""
        ids: set[int] = set()
        for entry in entries:
            if isinstance(entry, list):
                ids.update(entry)
            elif entry is not None:
                ids.add(entry)
        named = self.control_tokens
        ids.update(named[name] for name in chat.turn_ends(self.chat_template) if name in named)
        ids.difference_update(named[name] for name in chat.message_ends(self.chat_template) if name in named)
        return frozenset(token for token in ids if token in range(self.size))

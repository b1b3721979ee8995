"""Tells a quote that ends a JSON string from one that the model meant to be inside it."""

from typing import NamedTuple

from ..backends.logits import Logits
from ..tokenizers.base import Tokenizer

RULE = "unescaped quote"


class _Place(NamedTuple):
    """Where the JSON stands after a token."""

    brackets: str = ""
    in_string: bool = False
    escaped: bool = False
    is_key: bool = False
    closed_value: bool = False


class Quotes:
    """A grammar reads every bare quote as the end of its string, and so cuts `He said "hi"` short.

    This holds the token that closes a string value for one step, and looks at what the model would
    write next if it were free. If that is prose, not JSON, the quote is rewound and escaped.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._places = [_Place()]

    @property
    def undecided(self) -> bool:
        """Whether the last token ends with the quote that closes a string value."""
        return self._places[-1].closed_value

    def meant_inside(self, free_logits: Logits) -> bool:
        """Whether the model, left alone, goes on as if the last quote had closed nothing."""
        token, _ = free_logits.best()
        following = b"" if token in self._tokenizer.control_ids else self._tokenizer.piece(token).strip()
        return self.undecided and following[:1] not in b",:}]`"

    def escaped(self, token: int) -> list[int]:
        """The tokens that spell `token` with a backslash before its last quote."""
        return self._tokenizer.spell(self._tokenizer.piece(token)[:-1] + b'\\"')

    def push(self, piece: bytes) -> None:
        """Move past a token."""
        brackets, in_string, escaped, is_key, closed = self._places[-1]
        for character in piece.decode("latin-1"):
            closed = False
            if escaped:
                escaped = False
            elif character == '"':
                closed = in_string and not is_key
                in_string = not in_string
            elif in_string:
                escaped = character == "\\"
            elif character in "{[]},:":
                brackets = brackets + character if character in "{[" else brackets
                brackets = brackets[:-1] if character in "]}" else brackets
                is_key = character != ":" and brackets.endswith("{")
        self._places.append(_Place(brackets, in_string, escaped, is_key, closed and bool(piece)))

    def truncate(self, tokens: int) -> None:
        """Go back to where only the first `tokens` tokens had been pushed."""
        del self._places[tokens + 1 :]

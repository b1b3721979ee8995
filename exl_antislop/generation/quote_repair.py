"""Tells a quote that ends a JSON string from one that the model meant to be inside it."""

from typing import NamedTuple

from ..logits import Logits
from ..tokenizers.base import Tokenizer

UNESCAPED_QUOTE = "unescaped quote"  # the `match` of such a rewind
_AFTER_A_VALUE = b",:}]`"  # the backtick closes a Markdown fence


class _JsonState(NamedTuple):
    """Where the JSON stands after a token."""

    open_brackets: str = ""
    in_string: bool = False
    after_backslash: bool = False
    in_key: bool = False
    just_closed_value: bool = False


class QuoteRepair:
    """A grammar reads every bare quote as the end of its string, and so cuts `He said "hi"` short.

    This holds the token that closes a string value for one step, and looks at what the model would
    write next if it were free. If that is prose, not JSON, the quote is rewound and escaped.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._states = [_JsonState()]

    @property
    def undecided(self) -> bool:
        """Whether the last token ends with the quote that closes a string value."""
        return self._states[-1].just_closed_value

    def copy(self) -> "QuoteRepair":
        """One that goes its own way from here."""
        other = QuoteRepair(self._tokenizer)
        other._states = self._states.copy()
        return other

    def meant_inside(self, free_logits: Logits) -> bool:
        """Whether the model, left alone, goes on as if the last quote had closed nothing."""
        if not self.undecided:
            return False
        token, _ = free_logits.best()
        if token in self._tokenizer.control_ids:
            return False
        following = self._tokenizer.piece(token).strip()
        return bool(following) and following[0] not in _AFTER_A_VALUE

    def escaped(self, token: int) -> list[int]:
        """The tokens that spell `token` with a backslash before its last quote."""
        return self._tokenizer.spell(self._tokenizer.piece(token)[:-1] + b'\\"')

    def push(self, text: str) -> None:
        """Move past a token, which added `text` to the answer."""
        open_brackets, in_string, after_backslash, in_key, _ = self._states[-1]
        just_closed_value = False
        for character in text:
            just_closed_value = False
            if after_backslash:
                after_backslash = False
            elif character == '"':
                just_closed_value = in_string and not in_key
                in_string = not in_string
            elif in_string:
                after_backslash = character == "\\"
            elif character == ":":
                in_key = False
            elif character in "{[]},":
                if character in "{[":
                    open_brackets += character
                elif character in "]}":
                    open_brackets = open_brackets[:-1]
                in_key = open_brackets.endswith("{")
        self._states.append(_JsonState(open_brackets, in_string, after_backslash, in_key, just_closed_value))

    def truncate(self, tokens: int) -> None:
        """Go back to where only the first `tokens` tokens had been pushed."""
        del self._states[tokens + 1 :]

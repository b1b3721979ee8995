"""What the translator must know of a model."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..engine.engine import Engine


def _as_paragraph(instructions: str) -> str:
    return instructions + "\n\n" if instructions else ""


class ModelProfile(NamedTuple):
    """Its context, how it counts tokens, how it takes instructions, and the texts of its control tokens."""

    max_seq_len: int
    count_tokens: Callable[[str], int]
    instruct: Callable[[str], str] = _as_paragraph
    control_texts: Sequence[str] = ()

    @classmethod
    def of(cls, engine: Engine) -> "ModelProfile":
        """A chat model gets the instructions as the user's turn, and the lines as the start of its reply."""
        tokenizer = engine.tokenizer

        def as_user_turn(instructions: str) -> str:
            return tokenizer.render_chat([{"role": "user", "content": instructions}])

        return cls(
            max_seq_len=engine.max_seq_len,
            count_tokens=lambda text: len(engine.tokenize(text)),
            instruct=as_user_turn if tokenizer.chat_template else _as_paragraph,
            control_texts=[tokenizer.decode([token]) for token in tokenizer.control_ids],
        )

    def plain(self, text: str) -> str:
        """A source as one line of ordinary text, which can neither end its line nor pose as a control token."""
        text = " ".join(text.encode(errors="replace").decode().split())
        for control in self.control_texts:
            if len(control) > 1 and control in text:
                text = text.replace(control, f"{control[0]} {control[1:]}")
        return text

"""The text that the engine writes around the model's answers."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ..errors import InvalidRequest, shown
from ..tokenizers.base import Tokenizer

DEFAULT_TEMPLATE = """\
Translate this {source_language} text into {target_language}, one line at a time.
{page}{glossary}

{source_language}: {source}
{target_language}: {translation}"""

_PLACEHOLDER = re.compile(r"\{(source_language|target_language|page|glossary|source)\}")


class Template(NamedTuple):
    """The instructions, and the text before and after each answer."""

    head: str
    before: str
    after: str

    @classmethod
    def parse(cls, text: object) -> "Template":
        """Split a template at its last blank line. The part after it is written once for each region."""
        head, _, entry = text.strip().rpartition("\n\n") if isinstance(text, str) else ("", "", "")
        before, slot, after = entry.partition("{translation}")
        if not slot or "{source}" not in before:
            raise InvalidRequest(f"the last paragraph must hold {{source}} and then {{translation}}; got {shown(text)}")
        return cls(head, before, after)


def fill(text: str, values: Mapping[str, str]) -> str:
    """Fill the placeholders in one sweep, so that braces in a user's text stay text."""
    return _PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), text)


class Model(NamedTuple):
    """What the translator must know of a model: its context, how it counts tokens, and how it takes instructions."""

    max_seq_len: int
    count: Callable[[str], int]
    instruct: Callable[[str], str] = lambda head: head + "\n\n" if head else ""
    control_texts: Sequence[str] = ()

    @classmethod
    def of(cls, tokenizer: Tokenizer, max_seq_len: int) -> "Model":
        """A chat model gets the instructions as the user's turn, and the frame as the start of its reply."""
        controls = [tokenizer.decode([token]) for token in tokenizer.control_ids]
        model = cls(max_seq_len, lambda text: len(tokenizer.encode(text)), control_texts=controls)
        if not tokenizer.chat_template:
            return model
        return model._replace(instruct=lambda head: tokenizer.render_chat([{"role": "user", "content": head}]))

    def plain(self, text: str) -> str:
        """A source as one line of ordinary text, which can neither end its slot nor pose as a control token."""
        text = " ".join(text.encode(errors="replace").decode().split())
        for control in self.control_texts:
            if len(control) > 1 and control in text:
                text = text.replace(control, f"{control[0]} {control[1:]}")
        return text

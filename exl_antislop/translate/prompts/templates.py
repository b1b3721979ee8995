"""The text that the translator writes around the model's answers."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ...errors import InvalidRequest, shown
from ..glossary.terms import Term

_PROMPTS = Path(__file__).parent
_PLACEHOLDER = re.compile(r"\{(\w+)\}")


class Template(NamedTuple):
    """The instructions, and the text before and after each answer."""

    instructions: str
    before: str
    after: str

    @classmethod
    def parse(cls, text: object) -> "Template":
        """Split a template at its last blank line. The part after it is written once for each region."""
        if isinstance(text, str):
            instructions, _, entry = text.strip().rpartition("\n\n")
            before, placeholder, after = entry.partition("{translation}")
            if placeholder and "{source}" in before:
                return cls(instructions, before, after)
        raise InvalidRequest(f"the last paragraph must hold {{source}} and then {{translation}}; got {shown(text)}")


DEFAULT_TEMPLATE = Template.parse((_PROMPTS / "page.txt").read_text("utf-8"))
CHAT_TEMPLATE = Template.parse((_PROMPTS / "chat.txt").read_text("utf-8"))
_GLOSSARY_HEADING, _GLOSSARY_LINE = (_PROMPTS / "glossary.txt").read_text("utf-8").splitlines()


def fill(text: str, values: Mapping[str, str]) -> str:
    """Fill the placeholders in one sweep, so that braces in a user's text stay text. Unknown ones stay too."""
    return _PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), text)


def glossary_paragraph(terms: Sequence[Term]) -> str:
    """What `{glossary}` stands for: a paragraph of its own, or nothing."""
    if not terms:
        return ""
    lines = [fill(_GLOSSARY_LINE, term._asdict()) + (f" ({term.note})" if term.note else "") for term in terms]
    return "\n\n" + "\n".join([_GLOSSARY_HEADING, *lines])

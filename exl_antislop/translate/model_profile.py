"""What the translator must know of a model."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ..engine.engine import Engine
from ..errors import InvalidRequest

Message = Mapping[str, object]
Prompt = str | Sequence[Message]
# Takes the messages, and more variables for the chat template.
ChatRenderer = Callable[[Sequence[Message], Mapping[str, object]], str]

_TOKENS_FOR_A_TURN = 6
_THINKING_TEMPLATE = re.compile(r"</think>|\[/THINK\]|<\|channel\|?>|enable_thinking")


class ModelProfile(NamedTuple):
    """Its context, how it counts tokens, its chat template if it has one, and the texts of its control tokens."""

    max_seq_len: int
    count_tokens: Callable[[str], int]
    chat_renderer: ChatRenderer | None = None
    control_texts: Sequence[str] = ()
    name: str = ""
    can_think: bool = False
    may_think: bool = False  # what the chat template is told
    takes_messages: bool = False  # it is on a server that applies the template itself
    batch_size: int = 1

    @classmethod
    def of(cls, engine: Engine) -> "ModelProfile":
        """The profile of the engine's model."""
        tokenizer = engine.tokenizer
        return cls(
            max_seq_len=engine.max_seq_len,
            count_tokens=lambda text: len(engine.tokenize(text)),
            chat_renderer=tokenizer.render_chat if tokenizer.chat_template else None,
            control_texts=[tokenizer.decode([token]) for token in tokenizer.control_ids],
            name=engine.model,
            can_think=_THINKING_TEMPLATE.search(tokenizer.chat_template or "") is not None,
            batch_size=engine.batch_size,
        )

    def render_chat(self, messages: Sequence[Message]) -> Prompt:
        """The prompt for a conversation. A model that cannot be told not to think is told to be brief."""
        if self.takes_messages:
            return messages
        if self.chat_renderer is None:
            raise InvalidRequest(
                "this model has no chat template; use the page preset, or load it with --chat-template"
            )
        effort = "medium" if self.may_think else "low"
        return self.chat_renderer(messages, {"enable_thinking": self.may_think, "reasoning_effort": effort})

    def instruct(self, instructions: str) -> str:
        """A chat model gets the instructions as the user's turn, so that what follows is the start of its reply."""
        if self.chat_renderer:
            return str(self.render_chat([{"role": "user", "content": instructions}]))
        return instructions + "\n\n" if instructions else ""

    def tokens_in(self, prompt: Prompt) -> int:
        """How much of the context a prompt takes."""
        if isinstance(prompt, str):
            return self.count_tokens(prompt)
        return sum(self.count_tokens(str(message["content"])) + _TOKENS_FOR_A_TURN for message in prompt)

    def plain(self, text: str) -> str:
        """A source as one line of ordinary text, which can neither end its line nor pose as a control token."""
        text = " ".join(text.encode(errors="replace").decode().split())
        for control in self.control_texts:
            if len(control) > 1 and control in text:
                text = text.replace(control, f"{control[0]} {control[1:]}")
        return text


def estimate_tokens(text: str) -> int:
    """For a model whose tokenizer is out of reach. It is seldom too low: most need half as many."""
    ascii_count = len(text.encode("ascii", "ignore"))
    return ascii_count // 3 + (len(text.encode(errors="replace")) - ascii_count) // 2 + 1

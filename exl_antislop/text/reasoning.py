"""How each family of models marks its reasoning."""

from collections.abc import Container
from dataclasses import dataclass


@dataclass(frozen=True)
class ReasoningFormat:
    """The tags around a thought. Each may be plain text, control tokens, or a mixture."""

    opener: str
    closer: str
    sign: str  # the token by which a template or a vocabulary shows that it uses this format
    # gpt-oss writes a reply as several messages, each with a header.
    turn_header: str = ""
    answer_header: str = ""
    loose_headers: tuple[str, ...] = ()  # each starts the header of an answer, which runs on to `header_end`
    header_end: str = ""

    @property
    def tags(self) -> tuple[str, ...]:
        """All of its markup."""
        return tuple(tag for tag in (self.opener, self.closer, self.turn_header, self.answer_header) if tag)


THINK = ReasoningFormat("<think>", "</think>", sign="</think>")  # Qwen, DeepSeek, GLM, LFM2.5, and most fine-tunes
HARMONY = ReasoningFormat(
    "<|channel|>analysis<|message|>",
    "<|end|>",
    sign="<|channel|>",
    turn_header="<|start|>assistant",
    answer_header="<|channel|>final<|message|>",
    loose_headers=("<|channel|>final", "<|channel|>commentary"),
    header_end="<|message|>",
)
_FORMATS = (
    HARMONY,
    ReasoningFormat("<|channel>thought", "<channel|>", sign="<channel|>"),  # Gemma 4
    ReasoningFormat("[THINK]", "[/THINK]", sign="[/THINK]"),  # Mistral
    ReasoningFormat("<seed:think>", "</seed:think>", sign="seed:think>"),  # Seed-OSS
    ReasoningFormat("<mm:think>", "</mm:think>", sign="</mm:think>"),  # MiniMax M3
    THINK,
)


def reasoning_format(template: str, control_tokens: Container[str] = ()) -> ReasoningFormat:
    """The format that the chat template writes, or else the one that has control tokens, or else `<think>`."""
    for signs in (template, control_tokens):
        for candidate in _FORMATS:
            if candidate.sign in signs:
                return candidate
    return THINK

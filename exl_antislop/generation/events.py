"""What a generation reports. Each protocol only formats these."""

from dataclasses import asdict, dataclass, field
from typing import Literal

from ..text.tools.calls import ToolCall as ToolCall  # these are events too
from ..text.tools.calls import ToolCallDelta as ToolCallDelta

FinishReason = Literal["stop", "length", "cancelled", "tool_calls"]


@dataclass(frozen=True, slots=True)
class Logprob:
    """A token's log-probability under the model alone, and the likeliest (token, logprob) at its position."""

    token: int
    logprob: float
    top: tuple[tuple[int, float], ...]


@dataclass(frozen=True, slots=True)
class Released:
    """Final text. `tokens` are those that are now wholly released, with their `logprobs` if asked for."""

    text: str
    tokens: tuple[int, ...] = ()
    logprobs: tuple[Logprob, ...] = ()


@dataclass(frozen=True, slots=True)
class Reasoning:
    """Final text of the model's thought. It comes only if the request splits that from the answer."""

    text: str


@dataclass(frozen=True, slots=True)
class Held:
    """The whole provisional tail. It replaces the last one, and every other event empties it."""

    text: str


@dataclass(frozen=True, slots=True)
class Rewound:
    """Text that was taken back before its release, and the phrase or pattern that caught it."""

    text: str
    match: str


@dataclass(frozen=True, slots=True)
class Preference:
    """A rewind as a training example: after `context`, the token `rejected` led into the ban `match`."""

    context: str  # the prompt, with its chat template, and the output so far
    rejected: str
    accepted: tuple[str, ...]  # tokens that the model found likely there, best first
    match: str


@dataclass(frozen=True, slots=True)
class Usage:
    """Token counts. `cached_tokens` is the part of the prompt that was not evaluated again."""

    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int
    discarded_tokens: int
    rewinds: int
    model_passes: int = field(default=0, compare=False)  # of the target model; with a draft, it varies from run to run


@dataclass(frozen=True, slots=True)
class Done:
    """The last event. `text` is every Released piece, joined, and `reasoning` every Reasoning piece."""

    text: str
    finish_reason: FinishReason
    usage: Usage
    prompt_logprobs: tuple[Logprob, ...] = field(default=(), repr=False)
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    warnings: tuple[str, ...] = ()
    stop: str | None = field(default=None, compare=False)  # the stop string that ended it, as the request spells it
    preferences: tuple[Preference, ...] = field(default=(), repr=False)  # if the request records its rewinds


def other_parts(done: Done) -> dict[str, object]:
    """The thought, the calls and the recorded rewinds, as fields of JSON. A reply that is all answer has none."""
    fields: dict[str, object] = {}
    if done.reasoning:
        fields["reasoning"] = done.reasoning
    if done.tool_calls:
        fields["tool_calls"] = [asdict(call) for call in done.tool_calls]
    if done.preferences:
        fields["preferences"] = [asdict(example) for example in done.preferences]
    return fields


Event = Released | Reasoning | ToolCall | ToolCallDelta | Held | Rewound | Done

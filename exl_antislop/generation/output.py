"""Turns what has become final into events, and keeps it for the closing one."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from ..text.tools.calls import ToolCall
from ..text.tools.formats import ToolCallConfig
from ..text.tools.streaming import CallStream
from ..text.transcript import Piece
from .events import Event, Logprob, Reasoning, Released


@dataclass(slots=True)
class _SettledToken:
    """A token that can no longer be rewound. It is reported once all of its text is released."""

    token: int
    text_end: int
    logprob: Logprob | None


class OutputCollector:
    """The released parts of one reply. Only the answer comes with its tokens."""

    def __init__(self, calling: ToolCallConfig | None = None) -> None:
        self._stream = CallStream(calling) if calling and calling.streams else None
        self.calls: list[ToolCall] = []
        self._unreported: deque[_SettledToken] = deque()
        self._answer: list[str] = []
        self._reasoning: list[str] = []

    @property
    def answer(self) -> str:
        """All the released text of the answer."""
        return "".join(self._answer)

    @property
    def reasoning(self) -> str:
        """All the released text of the thought."""
        return "".join(self._reasoning)

    def add_token(self, token: int, logprob: Logprob | None, text_end: int) -> None:
        """Keep of a settled token only what its event will need."""
        self._unreported.append(_SettledToken(token, text_end, logprob))

    def events_for(self, piece: Piece) -> Sequence[Event]:
        """The events for a piece that has been released. Markup has none."""
        tokens = []
        logprobs = []
        while self._unreported and self._unreported[0].text_end <= piece.end:
            settled = self._unreported.popleft()
            tokens.append(settled.token)
            if settled.logprob is not None:
                logprobs.append(settled.logprob)
        if piece.segment.part == "answer":
            self._answer.append(piece.text)
            return [Released(piece.text, tuple(tokens), tuple(logprobs))]
        if piece.segment.part == "reasoning":
            self._reasoning.append(piece.text)
            return [Reasoning(piece.text)]
        if piece.segment.part != "tool_calls":
            return []
        if piece.text:
            return self._stream.feed(piece.text) if self._stream else []
        events = self._stream.end_block() if self._stream else piece.segment.calls or ()
        self.calls += [event for event in events if isinstance(event, ToolCall)]
        return events

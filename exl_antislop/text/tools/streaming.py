"""Gives a call's arguments as JSON while the model writes them, whatever its own format is."""

from contextlib import suppress
from dataclasses import dataclass, field, replace

from .calls import ToolCall, ToolCallDelta, new_call_id
from .formats import ToolCallConfig
from .parsers import PartialCall
from .partial_json import as_json, completed, json_so_far

_GROWTH = 256  # a block is read again once it has grown by this fraction, which keeps the cost nearly linear


@dataclass
class _Sent:
    """What a client has been given of one call."""

    index: int
    name: str
    id: str = field(default_factory=new_call_id)
    arguments: str | None = None


class CallStream:
    """Takes the released text of a reply's calls, a block at a time."""

    def __init__(self, calling: ToolCallConfig) -> None:
        self._calling = calling
        self._calls_begun = 0
        self._block = ""
        self._read = 0
        self._sent: list[_Sent] = []

    def feed(self, text: str) -> list[ToolCallDelta]:
        """Add to the block that is open."""
        self._block += text
        has_grown = len(self._block) - self._read >= self._read // _GROWTH
        if not has_grown or not self._calling.format.tags_of(self._block):  # a ban may be holding the opener's end
            return []
        self._read = len(self._block)
        return self._deltas(self._calling.read(self._block, final=False).drafts, final=False)

    def end_block(self) -> list[ToolCallDelta | ToolCall]:
        """The last deltas, and then the calls that turned out whole."""
        drafts = self._calling.read(self._block, final=True).drafts
        events: list[ToolCallDelta | ToolCall] = [*self._deltas(drafts, final=True)]
        for draft, sent in zip(drafts, self._sent, strict=False):
            if draft.call and draft.name in self._calling.tools:
                events.append(replace(draft.call, id=sent.id))
        self._block, self._read, self._sent = "", 0, []
        return events

    def _deltas(self, drafts: list[PartialCall], final: bool) -> list[ToolCallDelta]:
        for draft in drafts[len(self._sent) :]:
            self._sent.append(_Sent(self._calls_begun, draft.name))
            self._calls_begun += 1
        deltas = []
        for draft, sent in zip(drafts, self._sent, strict=False):
            is_whole = draft.call is not None and (final or draft is not drafts[-1])
            more = _more_of(draft, sent.arguments or "", is_whole)
            if more or sent.arguments is None:
                sent.arguments = (sent.arguments or "") + more
                deltas.append(ToolCallDelta(sent.index, sent.id, sent.name, more))
        return deltas


def _more_of(draft: PartialCall, sent: str, is_whole: bool) -> str:
    """The text that takes `sent` on to the draft's arguments."""
    text = ""
    with suppress(ValueError, TypeError, RecursionError):  # what JSON cannot carry makes the call a broken one
        text = (as_json if is_whole else json_so_far)(draft.arguments).encode().decode()
    if text.startswith(sent):
        return text[len(sent) :]
    if not is_whole or completed(sent) == sent:
        return ""
    # The model gave a parameter twice. JSON lets the later of two pairs win, so all are sent again.
    closed = completed(sent)
    if not closed.startswith(sent):  # it ends with a number or a constant
        closed = completed(sent + ",")
    return closed[len(sent) : -1] + ", " + text[1:]

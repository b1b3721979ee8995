"""The parts of a reply: tells reasoning, answer and tool calls apart as the text arrives."""

from enum import Enum, auto
from typing import Literal, NamedTuple

from .thoughts import ThoughtFormat
from .tools.calls import ToolCall
from .tools.formats import ToolFormat
from .tools.readers import Tools, UnfinishedString

Part = Literal["answer", "reasoning", "tool_calls", "markup"]  # markup is tags and the white space after them

_LONGEST_GAP = 16  # of white space that is held in case a tag follows it


class Place(Enum):
    """Where a reply stands, which decides the tags that count there."""

    START = auto()  # a thought may open
    THOUGHT = auto()
    BEFORE_ANSWER = auto()
    ANSWER = auto()
    CALL = auto()
    AFTER_CALL = auto()
    END = auto()  # the one call that was allowed has been made


class Stretch(NamedTuple):
    """From `start` until the next stretch, the text belongs to `part`."""

    start: int
    part: Part
    calls: tuple[ToolCall, ...] = ()


class PartCursor(NamedTuple):
    """The splitter's view of the output. It never changes, so a rewind just takes an older one."""

    place: Place
    part: Part  # of the last text that was decided
    decided: int = 0  # how much of the output has been given its part
    pending: str = ""  # the rest: the possible start of a tag, or a call that is not complete
    searched: int = 0  # how much of a pending call is known not to hold its closer


class Calling(NamedTuple):
    """The calls that a reply may make."""

    format: ToolFormat
    tools: Tools
    parallel: bool


class Splitter:
    """Holds whatever could still become a tag. A call is held whole, since a malformed one is part of the answer."""

    def __init__(self, thoughts: ThoughtFormat | None, calling: Calling | None, structured: bool = False) -> None:
        """A `structured` answer follows a grammar, so no tag counts once it has begun."""
        self._calling = calling
        calls = dict.fromkeys(calling.format.openers if calling else (), Place.CALL)
        # For each place, its tags and where they lead.
        self._tags: dict[Place, dict[str, Place]] = {place: {} for place in Place}
        for place in (Place.START, Place.BEFORE_ANSWER, Place.AFTER_CALL):
            self._tags[place] |= calls
        if calling and not calling.format.only_at_start and not structured:
            self._tags[Place.ANSWER] |= calls
        if thoughts:
            self._tags[Place.START] |= {thoughts.opener: Place.THOUGHT, thoughts.closer: Place.BEFORE_ANSWER}
            self._tags[Place.THOUGHT][thoughts.closer] = Place.BEFORE_ANSWER
        if thoughts and thoughts.turn_header:
            headers = {thoughts.turn_header: Place.START} | dict.fromkeys(thoughts.answer_headers, Place.ANSWER)
            self._tags[Place.START] |= headers
            self._tags[Place.BEFORE_ANSWER] |= headers
            if not structured:
                self._tags[Place.ANSWER][thoughts.closer] = Place.BEFORE_ANSWER

    @property
    def tags(self) -> set[str]:
        """Every tag that counts somewhere."""
        return {tag for tags in self._tags.values() for tag in tags}

    def begin(self, reply_so_far: str) -> PartCursor:
        """The cursor at the start of the output. The prompt may have begun the reply, or opened its thought."""
        cursor, _ = self.advance(PartCursor(Place.START, "answer"), reply_so_far)
        if cursor.place in (Place.CALL, Place.END):
            return PartCursor(Place.ANSWER, "answer")
        return PartCursor(cursor.place, cursor.part)

    def expects(self, cursor: PartCursor, control_text: str) -> bool:
        """Whether a control token is markup here, and so must be read as text."""
        if cursor.place is Place.CALL:
            return True
        continued = cursor.pending.lstrip() + control_text
        return any(tag.startswith((control_text, continued)) for tag in self._tags[cursor.place])

    def advance(self, cursor: PartCursor, text: str, final: bool = False) -> tuple[PartCursor, list[Stretch]]:
        """Read `text`, and return the stretches that it starts. If `final`, nothing stays pending."""
        stretches: list[Stretch] = []
        cursor = cursor._replace(pending=cursor.pending + text)
        while cursor.pending:
            after, calls = self._step(cursor, final)
            if after.place is cursor.place and after.decided == cursor.decided:
                return after, stretches
            if after.part != cursor.part or calls:
                stretches.append(Stretch(cursor.decided, after.part, calls))
            cursor = after
        return cursor, stretches

    def _step(self, cursor: PartCursor, final: bool) -> tuple[PartCursor, tuple[ToolCall, ...]]:
        """Decide the first piece of the pending text, or move to another place. If it can do neither, it waits."""
        if cursor.place is Place.CALL:
            return self._in_call(cursor, final)
        if cursor.place is Place.END:
            return _take(cursor, len(cursor.pending), "markup"), ()
        gap = len(cursor.pending) - len(cursor.pending.lstrip())
        if gap and cursor.part == "markup":
            return _take(cursor, gap, "markup"), ()
        if cursor.place in (Place.THOUGHT, Place.ANSWER):
            return self._in_prose(cursor, final), ()
        return self._between_parts(cursor, gap, final), ()

    def _between_parts(self, cursor: PartCursor, gap: int, final: bool) -> PartCursor:
        """Only white space may come before a tag here. Anything else starts the answer."""
        rest = cursor.pending[gap:]
        tags = self._tags[cursor.place] if gap <= _LONGEST_GAP else {}
        for tag, target in tags.items():
            if rest.startswith(tag):
                length = gap if target is Place.CALL else gap + len(tag)
                return _take(cursor, length, "markup")._replace(place=target)
        if not final and any(tag.startswith(rest) for tag in tags):
            return cursor
        if tags and not rest and cursor.place is Place.AFTER_CALL:
            return _take(cursor, gap, "markup")
        return cursor._replace(place=Place.ANSWER)

    def _in_prose(self, cursor: PartCursor, final: bool) -> PartCursor:
        """In a thought or an answer, a tag may come anywhere."""
        tags = self._tags[cursor.place]
        for tag, target in tags.items():
            if cursor.pending.startswith(tag):
                length = 0 if target is Place.CALL else len(tag)
                return _take(cursor, length, "markup")._replace(place=target)
        prose = min((_text_before(tag, cursor.pending, final) for tag in tags), default=len(cursor.pending))
        return _take(cursor, prose, "reasoning" if cursor.place is Place.THOUGHT else "answer")

    def _in_call(self, cursor: PartCursor, final: bool) -> tuple[PartCursor, tuple[ToolCall, ...]]:
        assert self._calling
        call_format, tools, parallel = self._calling
        closer = call_format.closer
        pending = cursor.pending
        searched = cursor.searched
        while True:
            end = pending.find(closer, searched) if closer else -1
            if end < 0 and not final:
                return cursor._replace(searched=max(searched, len(pending) - len(closer))), ()
            block = pending if end < 0 else pending[:end]
            length = len(pending) if end < 0 else end + len(closer)
            try:
                calls = call_format.calls_in(block, tools)
            except ValueError as error:
                if isinstance(error, UnfinishedString) and end >= 0:
                    searched = length
                    continue
                return _take(cursor, length, "answer")._replace(place=Place.ANSWER), ()
            after = _take(cursor, length, "tool_calls")
            if parallel:
                return after._replace(place=Place.AFTER_CALL), calls
            return after._replace(place=Place.END), calls[:1]


def _take(cursor: PartCursor, length: int, part: Part) -> PartCursor:
    """Give the first `length` pending characters to `part`."""
    if not length:
        return cursor
    return PartCursor(cursor.place, part, cursor.decided + length, cursor.pending[length:])


def _text_before(tag: str, text: str, final: bool) -> int:
    """How much of `text` lies before `tag`, or before an ending that could still become it."""
    start = text.find(tag[0])
    while start >= 0:
        if text.startswith(tag, start) or (not final and tag.startswith(text[start:])):
            return start
        start = text.find(tag[0], start + 1)
    return len(text)

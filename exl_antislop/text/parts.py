"""The parts of a reply: tells reasoning, answer and tool calls apart as the text arrives."""

import copy
from enum import Enum, auto
from typing import Literal, NamedTuple

from .reasoning import ReasoningFormat
from .tools.calls import ToolCall
from .tools.formats import Reading, ToolCallConfig
from .tools.parsers import UnfinishedString

Part = Literal["answer", "reasoning", "tool_calls", "markup"]  # markup is tags and the white space after them

_LONGEST_GAP = 16  # of white space that is held in case a tag follows it
_LONGEST_HEADER = 256  # of a message, or of a call up to the end of its name


class Place(Enum):
    """Where a reply stands, which decides the tags that count there."""

    START = auto()  # a thought may open
    THOUGHT = auto()
    BEFORE_ANSWER = auto()
    HEADER = auto()  # of the answer
    ANSWER = auto()
    CALL = auto()
    AFTER_CALL = auto()
    END = auto()  # the one call that was allowed has been made


class ReplySegment(NamedTuple):
    """From `start` until the next segment, the text belongs to `part`."""

    start: int
    part: Part
    calls: tuple[ToolCall, ...] | None = None  # if a block of calls ends at `start`, those that it made


class PartCursor(NamedTuple):
    """The splitter's view of the output. It never changes, so a rewind just takes an older one."""

    place: Place
    part: Part  # of the last text that was decided
    decided: int = 0  # how much of the output has been given its part
    pending: str = ""  # the rest: the possible start of a tag, or a call that is not complete
    searched: int = 0  # how much of the open block of calls is known not to hold its end
    streamed: str = ""  # the start of that block, if it has been given its part already


class _Step(NamedTuple):
    cursor: PartCursor
    calls: tuple[ToolCall, ...] | None = None


class ReplyParser:
    """Holds whatever could still become a tag.

    A call is held whole, since a malformed one is part of the answer. One that is streamed is held until its name.
    """

    def __init__(
        self, thoughts: ReasoningFormat | None, calling: ToolCallConfig | None, structured: bool = False
    ) -> None:
        """A `structured` answer follows a grammar, so no tag counts once it has begun."""
        self._thoughts = thoughts
        self._calling = calling
        self._structured = structured
        # For each place, its tags and where they lead. Of two that fit, the first is taken.
        self._tags: dict[Place, dict[str, Place]] = {place: {} for place in Place}
        if calling:
            openers = {tags.opener: Place.CALL for tags in calling.format.tags}
            places = [Place.START, Place.BEFORE_ANSWER, Place.AFTER_CALL]
            if not calling.format.only_if and not structured:
                places += [Place.ANSWER, Place.THOUGHT]
            for place in places:
                self._tags[place] |= openers
            stray_closers = [tags.closer for tags in calling.format.tags if not tags.are_content]
            self._tags[Place.AFTER_CALL] |= dict.fromkeys(stray_closers, Place.AFTER_CALL)
        if thoughts:
            # Until its answer begins, a model may close a thought twice, or open another.
            for place in (Place.START,) if structured else (Place.START, Place.BEFORE_ANSWER):
                self._tags[place] |= {thoughts.opener: Place.THOUGHT, thoughts.closer: Place.BEFORE_ANSWER}
            self._tags[Place.THOUGHT][thoughts.closer] = Place.BEFORE_ANSWER
        if thoughts and thoughts.turn_header:
            headers = {thoughts.turn_header: Place.START} | dict.fromkeys(thoughts.loose_headers, Place.HEADER)
            self._tags[Place.START] |= headers
            self._tags[Place.BEFORE_ANSWER] |= headers
            self._tags[Place.AFTER_CALL][thoughts.closer] = Place.BEFORE_ANSWER
            if not structured:
                self._tags[Place.ANSWER][thoughts.closer] = Place.BEFORE_ANSWER

    @property
    def tags(self) -> set[str]:
        """Every tag that counts somewhere."""
        return {tag for tags in self._tags.values() for tag in tags}

    def after_a_forced_close(self) -> "ReplyParser":
        """One for a model that was cut short, and may write the tags of its thought again. They are no answer."""
        assert self._thoughts
        other = copy.copy(self)
        other._tags = self._tags.copy()
        if not self._thoughts.turn_header:  # there, the same tags also stand between the answer and a call
            for place in (Place.BEFORE_ANSWER,) if self._structured else (Place.BEFORE_ANSWER, Place.ANSWER):
                other._tags[place] = self._tags[place] | dict.fromkeys(self._thoughts.tags, place)
        return other

    def begin(self, reply_so_far: str) -> PartCursor:
        """The cursor at the start of the output. The prompt may have begun the reply, or opened its thought."""
        cursor, _ = self.advance(PartCursor(Place.START, "answer"), reply_so_far)
        if cursor.place in (Place.CALL, Place.END):
            return PartCursor(Place.ANSWER, "answer")
        return PartCursor(cursor.place, cursor.part)

    def expects(self, cursor: PartCursor, control_text: str) -> bool:
        """Whether a control token is markup here, and so must be read as text."""
        if cursor.place in (Place.CALL, Place.HEADER) or self._may_be_a_call(cursor):
            return True
        continued = cursor.pending.lstrip() + control_text
        return any(
            tag.startswith((control_text, continued)) or (target is Place.HEADER and continued.startswith(tag))
            for tag, target in self._tags[cursor.place].items()
        )

    def advance(self, cursor: PartCursor, text: str, final: bool = False) -> tuple[PartCursor, list[ReplySegment]]:
        """Read `text`, and return the segments that it starts. If `final`, nothing stays pending."""
        segments: list[ReplySegment] = []
        cursor = cursor._replace(pending=cursor.pending + text)
        while cursor.pending or (final and cursor.streamed):
            after, calls = self._step(cursor, final)
            if after.place is cursor.place and after.decided == cursor.decided:
                return after, segments
            if after.part != cursor.part:
                segments.append(ReplySegment(cursor.decided, after.part))
            if calls is not None:
                segments.append(ReplySegment(after.decided, after.part, calls))
            cursor = after
        return cursor, segments

    def _step(self, cursor: PartCursor, final: bool) -> _Step:
        """Decide the first piece of the pending text, or move to another place. If it can do neither, it waits."""
        if cursor.place is Place.CALL:
            return self._in_call(cursor, final)
        if cursor.place is Place.END:
            return _Step(_take(cursor, len(cursor.pending), "markup"))
        if cursor.place is Place.HEADER:
            return _Step(self._in_header(cursor, final))
        gap = len(cursor.pending) - len(cursor.pending.lstrip())
        if gap and cursor.part == "markup":
            return _Step(_take(cursor, gap, "markup"))
        if self._may_be_a_call(cursor):
            return _Step(self._at_call_in_thought(cursor, final))
        if cursor.place in (Place.THOUGHT, Place.ANSWER):
            return _Step(self._in_prose(cursor, final))
        return _Step(self._between_parts(cursor, gap, final))

    def _between_parts(self, cursor: PartCursor, gap: int, final: bool) -> PartCursor:
        """Only white space may come before a tag here. Anything else starts the answer."""
        rest = cursor.pending[gap:]
        tags = self._tags[cursor.place] if gap <= _LONGEST_GAP else {}
        for tag, target in tags.items():
            if rest.startswith(tag):
                length = gap if target is Place.CALL else gap + len(tag)
                return _take(cursor, length, "markup")._replace(place=target)
            if not final and tag.startswith(rest):
                return cursor
        if tags and not rest and cursor.place is Place.AFTER_CALL:
            return _take(cursor, gap, "markup")
        return cursor._replace(place=Place.ANSWER)

    def _in_header(self, cursor: PartCursor, final: bool) -> PartCursor:
        """A header may say more than its channel, as `<|channel|>final <|constrain|>JSON<|message|>` does."""
        assert self._thoughts
        header, end, _ = cursor.pending[:_LONGEST_HEADER].partition(self._thoughts.header_end)
        if not end and not final and len(header) < _LONGEST_HEADER:
            return cursor
        return _take(cursor, len(header + end) if end else 0, "markup")._replace(place=Place.ANSWER)

    def _in_prose(self, cursor: PartCursor, final: bool) -> PartCursor:
        """In a thought or an answer, a tag may come anywhere."""
        tags = self._tags[cursor.place]
        for tag, target in tags.items():
            if cursor.pending.startswith(tag):
                length = 0 if target is Place.CALL else len(tag)
                return _take(cursor, length, "markup")._replace(place=target)
        prose = min((_text_before(tag, cursor.pending, final) for tag in tags), default=len(cursor.pending))
        return _take(cursor, prose, "reasoning" if cursor.place is Place.THOUGHT else "answer")

    def _may_be_a_call(self, cursor: PartCursor) -> bool:
        if cursor.place is not Place.THOUGHT or not cursor.pending:
            return False
        return any(to is Place.CALL and cursor.pending.startswith(tag) for tag, to in self._tags[cursor.place].items())

    def _at_call_in_thought(self, cursor: PartCursor, final: bool) -> PartCursor:
        """Calls that end the reply count, though the model forgot to close its thought. Others are only drafts."""
        assert self._calling and self._thoughts
        as_thought = _take(cursor, 1, "reasoning")
        if self._thoughts.closer in cursor.pending:
            return as_thought
        tags = self._tags[Place.AFTER_CALL]
        rest = cursor.pending
        while self._calling.format.tags_of(rest):
            length, reading = self._block_at_start(rest, 0, final)
            if reading is None:
                return cursor if len(rest) < _LONGEST_HEADER or self._names_a_tool(rest) else as_thought
            if reading.error:
                return as_thought
            rest = rest[length:].lstrip()
            stray = next((tag for tag, to in tags.items() if to is Place.AFTER_CALL and rest.startswith(tag)), "")
            rest = rest.removeprefix(stray).lstrip()
        if final:
            return as_thought if rest else cursor._replace(place=Place.CALL)
        return cursor if any(tag.startswith(rest) for tag in tags) else as_thought

    def _in_call(self, cursor: PartCursor, final: bool) -> _Step:
        assert self._calling
        only_if = self._calling.format.only_if
        text = cursor.streamed + cursor.pending
        if only_if and not only_if.match(text, partial=True):
            return _Step(cursor._replace(place=Place.ANSWER))
        length, reading = self._block_at_start(text, cursor.searched, final)
        is_streamed = bool(cursor.streamed) or (self._calling.streams and self._names_a_tool(text[:length]))
        if reading is None and not is_streamed:
            return _Step(cursor._replace(searched=length))
        if reading is None:
            return _Step(_take(cursor, len(cursor.pending), "tool_calls")._replace(searched=length, streamed=text))
        if reading.error and not is_streamed:
            return _Step(_take(cursor, length, "answer")._replace(place=Place.ANSWER))
        after = _take(cursor, length - len(cursor.streamed), "tool_calls")
        place = Place.AFTER_CALL if self._calling.parallel else Place.END
        return _Step(after._replace(place=place, searched=0, streamed=""), reading.calls)

    def _block_at_start(self, text: str, searched: int, final: bool) -> tuple[int, Reading | None]:
        """The length of the block that `text` starts with and, if it has ended, what it holds."""
        assert self._calling
        tags = self._calling.format.tags_of(text)
        assert tags
        start = max(len(tags.opener), searched - len(tags.closer) + 1)
        while (found := text.find(tags.closer, start)) >= 0:
            start = found + len(tags.closer)
            reading = self._calling.read(text[:start])
            if not reading.error or not (tags.are_content or isinstance(reading.error, UnfinishedString)):
                return start, reading
        return len(text), self._calling.read(text) if final else None

    def _names_a_tool(self, block: str) -> bool:
        assert self._calling
        drafts = self._calling.read(block[:_LONGEST_HEADER], final=False).drafts
        return bool(drafts) and drafts[0].name in self._calling.tools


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

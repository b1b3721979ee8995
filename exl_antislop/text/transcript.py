"""A generation's output: tokens with their text offsets, what is released, and what is still held."""

import copy
from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .. import limits
from .checks import CheckCursor, Checks
from .detokenizer import decode
from .matches import Match
from .parts import Part, PartCursor, Place, ReplyParser, ReplySegment

_ALL_ANSWER = PartCursor(Place.ANSWER, "answer")


class Piece(NamedTuple):
    """Text that has become final, and the segment of the reply that it belongs to. An empty one ends some calls."""

    text: str
    end: int
    segment: ReplySegment


class _Mark(NamedTuple):
    """Everything known after one token. Marks never change, so a rewind only drops the later ones."""

    length: int  # of the text so far, markup included, in whole characters
    unfinished: bytes  # the start of a character that a later token must finish
    parts: PartCursor
    segments: Sequence[ReplySegment]  # those that this token started
    checks: CheckCursor  # of the last segment
    ended: bool = False

    @property
    def reach(self) -> int:
        """The end of the last character in which this token has a byte."""
        return self.length + 1 if self.unfinished else self.length


class Transcript:
    """Passes each token through decoding, the parts of the reply, stops and bans, and knows what may be released.

    After `push`, either `truncate` for a match or `release`. Tokens are counted from the first
    generated one, and offsets from its first character.
    """

    def __init__(
        self,
        checks: Mapping[Part, Checks],
        before: str = "",
        splitter: ReplyParser | None = None,
        reply_so_far: str = "",
    ) -> None:
        """The prompt ends with the text `before`. Without a `splitter`, all the text is the answer."""
        self.settled = 0  # how many tokens can no longer be rewound
        self.released = 0  # the length of the released text, markup included
        self._held = ""  # the text after that
        self._checks = checks
        self.has_bans = any(part.bans for part in checks.values())
        self._splitter = splitter
        parts = splitter.begin(reply_so_far) if splitter else _ALL_ANSWER
        self._segments = deque([ReplySegment(0, parts.part)])  # those of settled tokens, until they are wholly released
        # The mark after the last settled token, and then one for each token that can still be rewound.
        self._marks = [_Mark(0, b"", parts, (), checks[parts.part].begin(0, before))]

    @property
    def held(self) -> str:
        """The text that is not released yet, short of a call that is under way."""
        parts = self._marks[-1].parts
        if parts.place is not Place.CALL:
            return self._held
        return self._held[: max(0, parts.decided - len(parts.streamed) - self.released)]

    @property
    def reach(self) -> int:
        """How much text must be released for the last token to be wholly released."""
        return self._marks[-1].reach

    @property
    def parts(self) -> PartCursor:
        """Where the reply stands after the last token."""
        return self._marks[-1].parts

    @property
    def inside_character(self) -> bool:
        """Whether the last token left a character unfinished."""
        return bool(self._marks[-1].unfinished)

    @property
    def last_answer_text(self) -> str:
        """What the last token, which has just been pushed, added to the answer."""
        before, last = self._marks[-2:]
        if last.parts.place is not Place.ANSWER or last.parts.part != "answer":
            return ""
        return self._slice(max(before.length - len(before.parts.pending), last.checks.start), last.length)

    @property
    def ended(self) -> bool:
        """Whether the last token ends the output, if it is not rewound."""
        return self._marks[-1].ended

    @property
    def stopped(self) -> bool:
        """Whether a stop string ended it, or the one tool call that was allowed."""
        last = self._marks[-1]
        return last.checks.stop is not None or last.parts.place is Place.END

    @property
    def stop(self) -> str | None:
        """The stop string that ended it."""
        return self._marks[-1].checks.stop

    def is_markup(self, control_text: str) -> bool:
        """Whether a control token that came next would be part of a tag or a call, and so is to be pushed as text."""
        return self._splitter is not None and self._splitter.expects(self.parts, control_text)

    def note_forced_close(self) -> None:
        """The thought is about to be closed for the model."""
        assert self._splitter
        self._splitter = self._splitter.after_a_forced_close()

    def push(self, piece: bytes, control_text: str = "", is_last: bool = False) -> list[Match]:
        """Add a token's bytes, or a control token's text, and return the bans that it completes."""
        before = self._marks[-1]
        text, unfinished = decode(before.unfinished, piece, is_last)
        self._held += text
        parts = before.parts
        segments: Sequence[ReplySegment] = ()
        checks = before.checks
        matches: list[Match] = []
        if self._splitter:
            parts, segments = self._splitter.advance(parts, text, final=is_last or bool(control_text))
            is_last = is_last or parts.place is Place.END
            checks, matches, segments = self._close_stretches(before, segments)
            text = self._slice(segments[-1].start if segments else before.parts.decided, parts.decided)
        if not checks.stop:
            checks, found = self._checks[parts.part].advance(checks, text, control_text, final=is_last)
            matches += found
        length = self.released + len(self._held)
        self._marks.append(_Mark(length, unfinished, parts, segments, checks, is_last or bool(checks.stop)))
        return matches

    def token_at(self, offset: int) -> int:
        """The token that a ban starting at `offset` replaces: its own, or else the first that is not settled."""
        unsettled = len(self._marks) - 1
        return self.settled + min(self._unsettled_before(offset), unsettled - 1)

    def truncate(self, tokens: int) -> str:
        """Keep the first `tokens` tokens, and return the text that is dropped."""
        del self._marks[tokens - self.settled + 1 :]
        kept = self._marks[-1].length - self.released
        dropped = self._held[kept:]
        self._held = self._held[:kept]
        return dropped

    def release(self, hold: int = 0) -> tuple[list[Piece], list[int]]:
        """Settle the tokens that no ban can replace any more. Returns the text now final, and each one's reach.

        The last `hold` tokens stay rewindable in any case, unless the output has ended.
        """
        last = self._marks[-1]
        count = len(self._marks) - 1 if last.ended else self._settleable(hold)
        reaches = []
        for mark in self._marks[1 : count + 1]:
            reaches.append(mark.reach)
            self._segments += mark.segments
        del self._marks[:count]
        self.settled += count
        # Only what was cleared *before* the first rewindable token is safe: a redraw may yet finish a tag or a stop.
        pieces = self._release_up_to(self._marks[0].checks.cleared)
        if last.ended:
            self._held = ""
        return pieces, reaches

    def copy(self) -> "Transcript":
        """One that goes its own way from here."""
        other = copy.copy(self)
        other._segments = self._segments.copy()
        other._marks = self._marks.copy()
        return other

    def _settleable(self, hold: int) -> int:
        """How many of the unsettled tokens no rewind can need."""
        marks = self._marks
        count = len(marks) - 1 - hold
        if not self.has_bans:
            return count
        last = marks[-1]
        count = min(count, self._unsettled_before(self._checks[last.parts.part].earliest_possible_ban(last.checks)))
        # A dead end may back up through any token that releases nothing, such as the possible start of a stop.
        fewest = max(0, count - limits.HELD_FOR_DEAD_ENDS)
        while count > fewest and marks[count - 1].checks.cleared == marks[count].checks.cleared:
            count -= 1
        return count

    def _close_stretches(
        self, before: _Mark, segments: Sequence[ReplySegment]
    ) -> tuple[CheckCursor, list[Match], Sequence[ReplySegment]]:
        """Check to its end each segment that a new one follows. A stop in one of them drops the rest."""
        checks, part, read = before.checks, before.parts.part, before.parts.decided
        matches: list[Match] = []
        for index, segment in enumerate(segments):
            checks, found = self._checks[part].advance(checks, self._slice(read, segment.start), final=True)
            matches += found
            if checks.stop:
                return checks, matches, segments[:index]
            part, read = segment.part, segment.start
            checks = self._checks[part].begin(read, before="\n")
        return checks, matches, segments

    def _release_up_to(self, safe: int) -> list[Piece]:
        pieces = []
        segments = self._segments
        while True:
            while len(segments) > 1 and segments[1].start <= self.released:
                segments.popleft()
                if segments[0].calls is not None:
                    pieces.append(Piece("", self.released, segments[0]))
            if self.released >= safe:
                return pieces
            end = min(safe, segments[1].start) if len(segments) > 1 else safe
            length = end - self.released
            pieces.append(Piece(self._held[:length], end, segments[0]))
            self._held = self._held[length:]
            self.released = end

    def _unsettled_before(self, offset: int) -> int:
        """How many of the unsettled tokens lie wholly before `offset`."""
        for index in range(1, len(self._marks)):
            if self._marks[index].reach > offset:
                return index - 1
        return len(self._marks) - 1

    def _slice(self, start: int, end: int) -> str:
        return self._held[start - self.released : end - self.released]

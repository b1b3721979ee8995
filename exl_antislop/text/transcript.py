"""A generation's output: tokens with their text offsets, what is released, and what is still held."""

from typing import NamedTuple

from .bans import BanCursor, Bans
from .decoder import decode
from .matches import Match
from .stops import StopCursor, StopMatcher


class _Mark(NamedTuple):
    """Everything known after one token. Marks never change, so a rewind only drops the later ones."""

    length: int
    unfinished: bytes
    stops: StopCursor
    bans: BanCursor  # its offset is how far the stops have cleared the text
    ended: bool = False
    stopped: bool = False

    @property
    def reach(self) -> int:
        """The end of the last character in which this token has a byte."""
        return self.length + bool(self.unfinished)


class Transcript:
    """Passes each token through decoding, stops and bans, and knows what may be released.

    After `push`, either `truncate` for a match or `release`. Tokens are counted from the first
    generated one. Those before `settled` can no longer be rewound.
    """

    def __init__(self, stops: StopMatcher, bans: Bans, before: str = "") -> None:
        self._stops, self._bans = stops, bans
        self._marks = [_Mark(0, b"", (), bans.begin(before))]  # the first stands before token `settled`
        self._pieces: list[str] = []
        self._released = 0
        self.settled = 0
        self.held = ""

    @property
    def text(self) -> str:
        """All the released text."""
        return "".join(self._pieces)

    @property
    def released(self) -> int:
        """The length of the released text."""
        return self._released

    @property
    def reach(self) -> int:
        """How much text must be released for the last token to be wholly released."""
        return self._marks[-1].reach

    @property
    def ended(self) -> bool:
        """Whether the last token ends the output, if it is not rewound."""
        return self._marks[-1].ended

    @property
    def stopped(self) -> bool:
        """Whether a stop string ended it."""
        return self._marks[-1].stopped

    def push(self, piece: bytes, control: str = "", is_last: bool = False) -> list[Match]:
        """Add a token's bytes, or a control token's text, and return the bans that it completes."""
        before = self._marks[-1]
        text, unfinished = decode(before.unfinished, piece, is_last)
        self.held += text
        length = before.length + len(text)
        stops, stop = self._stops.advance(before.stops, text, before.length)
        if control and stop is None:
            stops, stop = self._stops.advance_unseen(stops, control, length)
        ended = is_last or stop is not None
        cleared = stop if stop is not None else stops[0][0] if stops and not is_last else length
        bans, matches = self._bans.advance(before.bans, self._slice(before.bans.offset, cleared), ended)
        self._marks.append(_Mark(length, unfinished, stops, bans, ended, stop is not None))
        return matches

    def token_at(self, offset: int) -> int:
        """The token that a ban starting at `offset` replaces: its own, or else the first that is not settled."""
        return self.settled + min(self._live_token_at(offset), len(self._marks) - 2)

    def truncate(self, tokens: int) -> str:
        """Keep the first `tokens` tokens, and return the text that is dropped."""
        del self._marks[tokens - self.settled + 1 :]
        keep = self._marks[-1].length - self._released
        self.held, dropped = self.held[:keep], self.held[keep:]
        return dropped

    def release(self, hold_last: bool = False) -> tuple[str, list[int]]:
        """Settle the tokens that no ban can replace any more. Returns the text now final, and each one's reach."""
        live = len(self._marks) - 1
        count = live if self.ended else min(self._first_rewindable(), live - hold_last)
        reaches = [mark.reach for mark in self._marks[1 : count + 1]]
        del self._marks[:count]
        self.settled += count
        # Only what the stops had cleared *before* the first rewindable token is safe: a redraw may yet finish one.
        text = self._slice(self._released, self._marks[0].bans.offset)
        if text:
            self._pieces.append(text)
            self._released += len(text)
        self.held = "" if self.ended else self.held[len(text) :]
        return text, reaches

    def _first_rewindable(self) -> int:
        last = self._marks[-1]
        if not self._bans:
            return len(self._marks) - 1
        # Text that the stops hold fires no ban yet, but its tokens must stay rewindable for either outcome:
        # a stop that ends the output there, or none.
        cursor, matches = last.bans, []
        for start, _ in last.stops:
            cursor, found = self._bans.advance(cursor, self._slice(cursor.offset, start))
            matches += found + self._bans.advance(cursor, "", final=True)[1]
        cursor, found = self._bans.advance(cursor, self._slice(cursor.offset, last.length))
        return self._live_token_at(min([cursor.undecided, *(match.start for match in matches + found)]))

    def _live_token_at(self, offset: int) -> int:
        for index in range(1, len(self._marks)):
            if self._marks[index].reach > offset:
                return index - 1
        return len(self._marks) - 1

    def _slice(self, start: int, end: int) -> str:
        return self.held[start - self._released : end - self._released]

"""A generation's output: tokens with their text offsets, what is released, and what is still held."""

from typing import NamedTuple

from .bans import BanCursor, Bans
from .decoder import decode
from .matches import Match
from .stops import StopCursor, StopMatcher


class _Mark(NamedTuple):
    """Everything known after one token. Marks never change, so a rewind only drops the later ones."""

    length: int  # of the text so far, in whole characters
    unfinished: bytes  # the start of a character that a later token must finish
    stops: StopCursor
    bans: BanCursor  # its offset is how far the stops have cleared the text
    ended: bool = False
    stopped: bool = False

    @property
    def reach(self) -> int:
        """The end of the last character in which this token has a byte."""
        return self.length + 1 if self.unfinished else self.length


class Transcript:
    """Passes each token through decoding, stops and bans, and knows what may be released.

    After `push`, either `truncate` for a match or `release`. Tokens are counted from the first
    generated one, and offsets from its first character.
    """

    def __init__(self, stops: StopMatcher, bans: Bans, before: str = "") -> None:
        self.settled = 0  # how many tokens can no longer be rewound
        self.released = 0  # the length of the released text
        self.held = ""  # the text after that
        self._stops = stops
        self._bans = bans
        self._released_pieces: list[str] = []
        # The mark after the last settled token, and then one for each token that can still be rewound.
        self._marks = [_Mark(length=0, unfinished=b"", stops=(), bans=bans.begin(before))]

    @property
    def text(self) -> str:
        """All the released text."""
        return "".join(self._released_pieces)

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

    def push(self, piece: bytes, control_text: str = "", is_last: bool = False) -> list[Match]:
        """Add a token's bytes, or a control token's text, and return the bans that it completes."""
        before = self._marks[-1]
        text, unfinished = decode(before.unfinished, piece, is_last)
        self.held += text
        length = before.length + len(text)

        stops, stop_start = self._stops.advance(before.stops, text, before.length)
        if control_text and stop_start is None:
            stops, stop_start = self._stops.advance_unseen(stops, control_text, length)
        stopped = stop_start is not None
        ended = is_last or stopped

        # The bans see only text that cannot be part of a stop.
        if stop_start is not None:
            cleared = stop_start
        elif stops and not is_last:
            cleared = stops[0].start
        else:
            cleared = length
        bans, matches = self._bans.advance(before.bans, self._slice(before.bans.offset, cleared), final=ended)
        self._marks.append(_Mark(length, unfinished, stops, bans, ended, stopped))
        return matches

    def token_at(self, offset: int) -> int:
        """The token that a ban starting at `offset` replaces: its own, or else the first that is not settled."""
        unsettled = len(self._marks) - 1
        return self.settled + min(self._unsettled_before(offset), unsettled - 1)

    def truncate(self, tokens: int) -> str:
        """Keep the first `tokens` tokens, and return the text that is dropped."""
        del self._marks[tokens - self.settled + 1 :]
        kept = self._marks[-1].length - self.released
        dropped = self.held[kept:]
        self.held = self.held[:kept]
        return dropped

    def release(self, hold_last: bool = False) -> tuple[str, list[int]]:
        """Settle the tokens that no ban can replace any more. Returns the text now final, and each one's reach."""
        ended = self.ended
        count = len(self._marks) - 1
        if hold_last and not ended:
            count -= 1
        if self._bans and not ended:
            count = min(count, self._unsettled_before(self._earliest_possible_ban()))
        reaches = [mark.reach for mark in self._marks[1 : count + 1]]
        del self._marks[:count]
        self.settled += count
        # Only what the stops had cleared *before* the first rewindable token is safe: a redraw may yet finish one.
        text = self._slice(self.released, self._marks[0].bans.offset)
        if text:
            self._released_pieces.append(text)
            self.released += len(text)
        self.held = "" if ended else self.held[len(text) :]
        return text, reaches

    def _earliest_possible_ban(self) -> int:
        """The first offset at which a match may yet turn out to start.

        Text that the stops hold fires no ban yet, but its tokens must stay rewindable for either
        outcome: a stop that ends the output there, or none.
        """
        last = self._marks[-1]
        cursor = last.bans
        matches: list[Match] = []
        for stop in last.stops:
            cursor, on_the_way = self._bans.advance(cursor, self._slice(cursor.offset, stop.start))
            _, if_it_stops = self._bans.advance(cursor, "", final=True)
            matches += on_the_way + if_it_stops
        cursor, if_none_stops = self._bans.advance(cursor, self._slice(cursor.offset, last.length))
        earliest = cursor.undecided
        for match in matches + if_none_stops:
            earliest = min(earliest, match.start)
        return earliest

    def _unsettled_before(self, offset: int) -> int:
        """How many of the unsettled tokens lie wholly before `offset`."""
        for index in range(1, len(self._marks)):
            if self._marks[index].reach > offset:
                return index - 1
        return len(self._marks) - 1

    def _slice(self, start: int, end: int) -> str:
        return self.held[start - self.released : end - self.released]

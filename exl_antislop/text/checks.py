"""The stops and then the bans, over one segment of a reply."""

from typing import NamedTuple

from .bans import BanCursor, Bans
from .matches import Match
from .stops import StopCursor, StopMatcher


class CheckCursor(NamedTuple):
    """How far a segment has been checked. It never changes, so a rewind just takes an older one."""

    start: int  # of the segment, from which the bans count their offsets
    stops: StopCursor
    bans: BanCursor
    uncleared: str = ""  # the text that the stops hold, which the bans have not seen
    stop: str | None = None  # the one that ended the segment

    @property
    def cleared(self) -> int:
        """The end of the text that can be no part of a stop."""
        return self.start + self.bans.offset


class Checks:
    """The stops and bans that apply to one part of a reply."""

    def __init__(self, stops: StopMatcher, bans: Bans) -> None:
        self._stops = stops
        self.bans = bans

    def begin(self, start: int, before: str) -> CheckCursor:
        """The cursor for a segment that starts at `start`, after the text `before`, as `Bans.begin` takes it."""
        return CheckCursor(start, (), self.bans.begin(before))

    def advance(
        self, cursor: CheckCursor, text: str, control_text: str = "", final: bool = False
    ) -> tuple[CheckCursor, list[Match]]:
        """Read `text` and then a control token's, and return the bans completed. If `final`, the segment ends here."""
        first = cursor.cleared
        uncleared = cursor.uncleared + text
        end = first + len(uncleared)
        stops, stop = self._stops.advance(cursor.stops, text, end - len(text))
        if control_text and stop is None:
            stops, stop = self._stops.advance_unseen(stops, control_text, end)

        # The bans see only text that cannot be part of a stop.
        if stop is not None:
            cleared = stop.start
        elif stops and not final:
            cleared = stops[0].start
        else:
            cleared = end
        bans, matches = self.bans.advance(cursor.bans, uncleared[: cleared - first], final=final or stop is not None)
        if matches and cursor.start:
            matches = [
                match._replace(start=match.start + cursor.start, end=match.end + cursor.start) for match in matches
            ]
        return CheckCursor(
            cursor.start, stops, bans, uncleared[cleared - first :], stop.text if stop else None
        ), matches

    def earliest_possible_ban(self, cursor: CheckCursor) -> int:
        """The first offset at which a match may yet turn out to start.

        Text that the stops hold fires no ban yet, but its tokens must stay rewindable for either
        outcome: a stop that ends the output there, or none.
        """
        bans = cursor.bans
        if not cursor.stops:
            return cursor.start + bans.undecided
        first = cursor.cleared
        read = 0
        matches: list[Match] = []
        for stop in cursor.stops:
            bans, on_the_way = self.bans.advance(bans, cursor.uncleared[read : stop.start - first])
            _, if_it_stops = self.bans.advance(bans, "", final=True)
            matches += on_the_way + if_it_stops
            read = stop.start - first
        bans, if_none_stops = self.bans.advance(bans, cursor.uncleared[read:])
        earliest = bans.undecided
        for match in matches + if_none_stops:
            earliest = min(earliest, match.start)
        return cursor.start + earliest

"""Stop strings: hold back whatever could still become one."""

from collections.abc import Iterable
from enum import Enum
from typing import NamedTuple

import pygtrie

from ..errors import InvalidRequest, shown


class PartialStop(NamedTuple):
    """A stop that is under way."""

    start: int
    matched: str


class Stop(NamedTuple):
    """A stop that has ended, as it was given."""

    start: int
    text: str


StopCursor = tuple[PartialStop, ...]  # earliest first


class StopStatus(Enum):
    """What `StopBuffer.append_check` says of a text."""

    CONTINUE = 1
    WAITING = 2
    STOP = 3


class StopMatcher:
    """Compiled stop strings. A position in them is an immutable cursor, so a rewind just takes an older one."""

    def __init__(self, stops: Iterable[str], case_sensitive: bool) -> None:
        self._fold = str if case_sensitive else str.casefold
        folded = {self._fold(stop): stop for stop in stops if stop}
        self._trie = pygtrie.CharTrie(folded)
        self._initials = {stop[0] for stop in folded}

    def advance(self, cursor: StopCursor, text: str, offset: int) -> tuple[StopCursor, Stop | None]:
        """Read `text`, which starts at `offset`. Returns the new cursor, and the stop if one ended."""
        if not cursor and self._initials.isdisjoint(self._fold(text)):
            return (), None
        for position, character in enumerate(text, offset):
            cursor, stop = self._step(cursor, character, position)
            if stop is not None:
                return (), stop
        return cursor, None

    def advance_unseen(self, cursor: StopCursor, text: str, offset: int) -> tuple[StopCursor, Stop | None]:
        """Read a control token's text, which takes no room in the output.

        A stop may run through that text, and it may also close over the gap that the token leaves.
        """
        through = cursor
        for character in text:
            through, stop = self._step(through, character, offset)
            if stop is not None:
                return (), stop
        return tuple(sorted({*cursor, *through})), None

    def _step(self, cursor: StopCursor, character: str, position: int) -> tuple[StopCursor, Stop | None]:
        key = self._fold(character)
        if key[0] in self._initials:
            cursor = (*cursor, PartialStop(position, ""))
        survivors = []
        for start, matched in cursor:  # earliest first, so the longest stop wins
            node = self._trie.has_node(matched + key)
            if node & pygtrie.Trie.HAS_VALUE:
                return (), Stop(start, self._trie[matched + key])
            if node:
                survivors.append(PartialStop(start, matched + key))
        return tuple(survivors), None


class StopBuffer:
    """Filters a stream of text so that no part of a stop string gets through.

    Call `feed` with each chunk until `stopped` is true or the stream ends, then `flush`.
    Of several stops, the one that ends first wins, and of those the longest.
    """

    def __init__(self, stop_sequences: str | Iterable[str], case_sensitive: bool = False) -> None:
        stops = [stop_sequences] if isinstance(stop_sequences, str) else list(stop_sequences)
        for stop in stops:
            if not isinstance(stop, str):
                raise InvalidRequest(f"a stop sequence must be a string, got {shown(stop)}")
        self._matcher = StopMatcher(stops, case_sensitive)
        self._cursor: StopCursor = ()
        self._released = 0
        self._held = ""
        self._stopped = False

    @property
    def held(self) -> str:
        """The text that could still become a stop."""
        return self._held

    @property
    def stopped(self) -> bool:
        """Whether a stop has been seen. From then on nothing is released."""
        return self._stopped

    def feed(self, chunk: str) -> str:
        """Add a chunk, and return the text that is now safe to release."""
        if self._stopped:
            return ""
        text = self._held + chunk
        self._cursor, stop = self._matcher.advance(self._cursor, chunk, self._released + len(self._held))
        if stop is not None:
            self._stopped = True
            self._held = ""
            return text[: stop.start - self._released]
        safe = self._cursor[0].start - self._released if self._cursor else len(text)
        self._released += safe
        self._held = text[safe:]
        return text[:safe]

    def flush(self) -> str:
        """Return the held text: the stream has ended, so it was no stop after all."""
        text = self._held
        self._held = ""
        self._cursor = ()
        return text

    def append_check(self, text: str) -> StopStatus:
        """Say whether `text` contains a stop, ends in the start of one, or neither. Keeps no state."""
        cursor, stop = self._matcher.advance((), text, 0)
        if stop is not None:
            return StopStatus.STOP
        return StopStatus.WAITING if cursor else StopStatus.CONTINUE

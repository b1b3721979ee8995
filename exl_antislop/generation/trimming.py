"""Cuts the oldest part off a prompt that is too long, in large steps.

Whatever follows a cut must be prefilled again. A cut that moved with every turn of a chat would leave nothing of the
KV cache to reuse, so it stays in one place for as long as the rest fits, and then jumps. The places depend on the text
around them, and not on their distance from the start, since a front end may be dropping old messages too.
"""

import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise

from ..tokenizers.conversation import Message

_SHORTEST_STEPPED = 64  # in tokens. A shorter prompt is cheap to prefill, and keeps all that fits
_TOKENS_RANKED = 32  # enough that a speaker's name or a stock phrase does not make two places alike


def last_tokens(tokens: Sequence[int], length: int) -> list[int]:
    """The end of `tokens`: at most `length` of them, and at least half that."""
    earliest = max(0, len(tokens) - length)
    if earliest == 0 or length < _SHORTEST_STEPPED:
        return list(tokens[earliest:])
    places = range(max(0, earliest - length), len(tokens))
    ranks = [hash(tuple(tokens[place : place + _TOKENS_RANKED])) for place in places]
    return list(tokens[places[_lasting_cut(places, ranks, places.index(earliest), room=length)] :])


def newest_turns(messages: Sequence[Message], fits: Callable[[Sequence[Message]], bool]) -> list[Message]:
    """A chat that does not fit, without its oldest turns. The opening system messages and the last turn always stay.

    A turn starts at a user's message, so a tool's result is never parted from its call.
    """
    opening = next((index for index, message in enumerate(messages) if message["role"] != "system"), len(messages))
    starts = [opening] + [index for index in range(opening + 1, len(messages)) if messages[index]["role"] == "user"]

    def from_turn(turn: int) -> list[Message]:
        return [*messages[:opening], *messages[starts[turn] :]]

    earliest = bisect_left(range(len(starts) - 1), True, key=lambda turn: fits(from_turn(turn)))
    texts = [_text_of(messages[start:end]) for start, end in pairwise([*starts, len(messages)])]
    *places, end = accumulate(map(len, texts), initial=0)
    ranks = [zlib.crc32(text.encode(errors="replace")) for text in texts]
    return from_turn(_lasting_cut(places, ranks, earliest, room=end - places[earliest]))


def _text_of(messages: Sequence[Message]) -> str:
    return "".join(message["content"] + "\n" for message in messages)


def _lasting_cut(places: Sequence[int], ranks: Sequence[int], earliest: int, room: int) -> int:
    """The index of the place to cut at: the first from `earliest` on that ranks below all its neighbours.

    Ranks are hashes, so such places lie about a third of the `room` apart. No cut gives up more than half of it.
    """
    reach = room // 6
    latest = bisect_right(places, places[earliest] + room // 2) - 1
    for index in range(earliest, latest + 1):
        after = range(index + 1, bisect_right(places, places[index] + reach))
        before = range(bisect_left(places, places[index] - reach), index)
        if all(ranks[other] > ranks[index] for other in after) and all(ranks[other] > ranks[index] for other in before):
            return index
    # Text that repeats itself has no such place. The step is a power of two, so that it does not follow the room.
    step = 2 ** (room // 4).bit_length()
    previous = places[max(0, earliest - 1)]
    return min(latest, max(earliest, bisect_left(places, (previous // step + 1) * step)))

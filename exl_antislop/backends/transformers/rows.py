"""Every feed of a pass as one run of rows, with no padding."""

from collections.abc import Sequence
from typing import NamedTuple

from ..base import Feed


class Rows(NamedTuple):
    """Each row's token and its position in its slot, and which rows need logits."""

    tokens: list[int]
    positions: list[int]
    scored: list[int]


def lay_end_to_end(feeds: Sequence[Feed]) -> Rows:
    """The feeds' rows, in order."""
    rows = Rows([], [], [])
    for feed in feeds:
        cached = len(feed.slot.tokens)
        rows.tokens.extend(feed.tokens)
        rows.positions.extend(range(cached, cached + len(feed.tokens)))
        rows.scored.extend(range(len(rows.tokens) - feed.scored, len(rows.tokens)))
    return rows

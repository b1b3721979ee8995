"""Matches the items of a list to those of its earlier version, in linear time."""

from collections import defaultdict, deque
from collections.abc import Hashable, Mapping, Sequence
from difflib import SequenceMatcher

_LEAST_LIKENESS = 0.6


def match_items(
    old: Sequence[Hashable], new: Sequence[Hashable], hints: tuple[Sequence[Hashable], Sequence[Hashable]] | None = None
) -> dict[int, int]:
    """For each new item that an old one equals, that one's index. `hints`, such as ids, tell equal items apart.

    This is Heckel's diff: items that occur once are anchors, and the others follow their neighbours.
    """
    if hints is None and list(old) == list(new):
        return {index: index for index in range(len(new))}
    matches: dict[int, int] = {}
    taken: set[int] = set()

    def pair(new_index: int, old_index: int) -> None:
        is_free = new_index not in matches and old_index not in taken
        if is_free and 0 <= new_index < len(new) and 0 <= old_index < len(old) and new[new_index] == old[old_index]:
            matches[new_index] = old_index
            taken.add(old_index)

    def pair_alike(old_keys: Sequence[Hashable], new_keys: Sequence[Hashable], only_unique: bool) -> None:
        places: defaultdict[Hashable, tuple[deque[int], deque[int]]] = defaultdict(lambda: (deque(), deque()))
        for index, key in enumerate(old_keys):
            if index not in taken:
                places[key][1].append(index)
        for index, key in enumerate(new_keys):
            if index not in matches:
                places[key][0].append(index)
        for new_places, old_places in places.values():
            if not only_unique or len(new_places) == len(old_places) == 1:
                for both in zip(new_places, old_places, strict=False):
                    pair(*both)

    def spread() -> None:
        for step, indices in ((1, range(len(new))), (-1, reversed(range(len(new))))):
            for index in indices:
                if index in matches:
                    pair(index + step, matches[index] + step)

    if hints:
        pair_alike(list(zip(old, hints[0], strict=True)), list(zip(new, hints[1], strict=True)), only_unique=True)
    pair_alike(old, new, only_unique=True)
    pair_alike(_with_neighbours(old), _with_neighbours(new), only_unique=True)
    spread()
    pair(0, 0)
    pair(len(new) - 1, len(old) - 1)
    spread()
    pair_alike(old, new, only_unique=False)
    return matches


def most_alike(text: str, others: Mapping[int, str]) -> int | None:
    """The key of the one that is most like `text`, if it is enough so to be that text reworded."""
    likeness = {key: SequenceMatcher(None, text[:300], other[:300]).ratio() for key, other in others.items()}
    best = max(likeness, key=likeness.__getitem__, default=None)
    return best if best is not None and likeness[best] >= _LEAST_LIKENESS else None


def _with_neighbours(items: Sequence[Hashable]) -> list[Hashable]:
    return list(zip([None, *items], items, [*items[1:], None], strict=False))

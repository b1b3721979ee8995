"""Carries a page's saved work over to a new reading of it, as after a better scan or another OCR program."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from ...errors import InvalidRequest
from ...ocr.pages import bounds
from ..matching import match_items, most_alike
from ..segments import Segment, TranslatedPage, checksum
from ..status import Status

_FROM_THE_OCR = ("polygon", "polygons", "caution")


class CarriedOver(NamedTuple):
    """The page as it now reads, and the edits that have just lost their lines."""

    page: TranslatedPage
    left_out: list[Segment]


def carry_over(page: TranslatedPage, fresh: Sequence[Segment]) -> CarriedOver | None:
    """Each saved line goes with its source text. None if the two share too few lines to be one page.

    An edit whose source is gone is kept in the note `retired`, and returns if its source does.
    """
    old = [*page.segments, *_retired(page)]
    matches = _same_texts(old, fresh)
    gone = {index: one for index, one in enumerate(old) if index not in matches.values() and one.may_hold_edits}
    reworded: dict[int, int] = {}
    for index, segment in gone.items():
        free = {new: one.result.source for new, one in enumerate(fresh) if new not in matches and new not in reworded}
        if index < len(page.segments) and (new := most_alike(segment.result.source, free)) is not None:
            reworded[new] = index
    pairs = matches | reworded
    if not pairs or 2 * len(pairs) < min(len(page.segments), len(fresh)):
        return None

    segments = list(fresh)
    for new, index in pairs.items():
        segments[new] = (_moved if new in matches else _reworded)(old[index], fresh[new])
    has_not_moved = all(_overlap(old[index], fresh[new]) for new, index in pairs.items())
    retired, left_out = [], []
    for index, segment in gone.items():
        if index in pairs.values():
            continue
        is_on_the_page = index < len(page.segments)
        if is_on_the_page and has_not_moved and not any(_overlap(segment, other) for other in fresh):
            # The OCR has no line there, so a person may have added it.
            before = [new for new, other in pairs.items() if other < index]
            after = len(segments) - len(fresh) + max(before, default=-1) + 1
            segments.insert(after, segment)
            continue
        retired.append(dict(segment.fields))
        left_out += [segment] * is_on_the_page
    notes = {name: note for name, note in page.notes.items() if name != "retired"}
    return CarriedOver(
        replace(page, segments=segments, notes=notes | ({"retired": retired} if retired else {})), left_out
    )


def _retired(page: TranslatedPage) -> list[Segment]:
    listed, segments = page.notes.get("retired"), []
    for fields in listed if isinstance(listed, list) else ():
        with suppress(InvalidRequest):  # a person has made something else of it
            segments += [Segment(fields)] if isinstance(fields, Mapping) else []
    return segments


def _same_texts(old: Sequence[Segment], fresh: Sequence[Segment]) -> dict[int, int]:
    """For each fresh line that is known, the old one's index. A corrected source is also known by how it was read."""
    texts = [checksum(segment.result.source) for segment in fresh]
    known = [segment.misread if segment.misread in texts else checksum(segment.result.source) for segment in old]
    places = [str(segment.result.polygon) for segment in old], [str(segment.result.polygon) for segment in fresh]
    matches = match_items(known, texts, places)
    for text in {text for text in texts if known.count(text) > 1 or texts.count(text) > 1}:
        # Equal texts, such as two gasps, are told apart by where they lie, if that leaves no doubt.
        olds = [index for index, other in enumerate(known) if other == text]
        news = [new for new, other in enumerate(texts) if other == text]
        near = [(new, index) for new in news for index in olds if _overlap(old[index], fresh[new])]
        if len(near) == len(dict(near)) == len({index for _, index in near}) == min(len(olds), len(news)):
            matches = {new: index for new, index in matches.items() if new not in news} | dict(near)
    return matches


def _moved(old: Segment, fresh: Segment) -> Segment:
    fields = {name: value for name, value in old.fields.items() if name not in _FROM_THE_OCR[1:]}
    taken = _FROM_THE_OCR[:2] if old.misread else _FROM_THE_OCR
    return Segment(fields | {name: fresh.fields[name] for name in taken if name in fresh.fields})


def _reworded(old: Segment, fresh: Segment) -> Segment:
    """A corrected source stays. Otherwise a person's translation is flagged, and the model's waits again."""
    moved = _moved(old, fresh)
    if old.misread:
        return moved.with_fields(misread=checksum(fresh.result.source))
    is_kept = not old.is_the_models and not old.is_waiting
    translation, status = (old.result.translation, Status.OUTDATED) if is_kept else ("", Status.WAITING)
    result = replace(moved.result, source=fresh.result.source, translation=translation, status=status)
    return Segment.of(result, (), moved.fields)


def _overlap(one: Segment, other: Segment) -> bool:
    return bounds(one.result.polygon).overlap(bounds(other.result.polygon)) > 0

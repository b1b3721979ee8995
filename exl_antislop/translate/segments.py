"""Saved work: a segment is a bubble, a line or a subtitle with its translation, and a page is a run of them."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from ..ocr.pages import Translation, rectangle, translation_fields, translation_from
from .status import Status
from .text.markup import Syntax

NAMES = "name"  # the group of speakers' names
NOWHERE = rectangle(0, 0, 0, 0)  # the polygon of a text that has none


def checksum(content: str | bytes) -> str:
    """Eight hexadecimal digits that change when the content does."""
    if isinstance(content, str):
        content = content.encode("utf-8", "surrogatepass")
    return f"{zlib.crc32(content):08x}"


class Origin(NamedTuple):
    """What a text's file says of it. A bubble has none of this, and none of it is saved."""

    place: str = ""  # where a person finds it
    syntax: Syntax | None = None  # of its codes
    group: str = ""  # texts of one group share a translation wherever their words are the same
    width: int | None = None  # of its window, in half-width characters
    runs_on: bool = False  # a sentence may go on in the next text


_A_BUBBLE = Origin(runs_on=True)


class Segment:
    """Its fields are written back as they were read, with any that a person added. It never changes.

    The field `checksum` is of the source and the translation as the model left them, which tells an edit from its work.
    `caution` is the status that even a good answer gets, such as `unclear`. `misread` is the checksum of what the
    OCR read, where a person has corrected the source.
    """

    def __init__(
        self, fields: Mapping[str, object], origin: Origin = _A_BUBBLE, result: Translation | None = None
    ) -> None:
        """`result` is what the fields say, if that is known already."""
        self.fields = fields
        self.origin = origin
        self.result = result or translation_from(fields)
        source, translation, status = self.result.source, self.result.translation, self.result.status
        source_sum, _, translation_sum = str(fields.get("checksum", "")).partition("-")
        self.has_new_source = bool(translation_sum) and source_sum != checksum(source)
        self.misread = str(fields.get("misread") or (source_sum if self.has_new_source else ""))
        self.has_new_translation = bool(translation_sum) and translation_sum != checksum(translation)
        self.is_yours = self.has_new_translation or status in (Status.EDITED, Status.OUTDATED)
        # With no checksum, as from another program, only an untranslated line is known not to be a person's.
        self.is_the_models = not self.is_yours and (bool(translation_sum) or translation == source)
        if self.has_new_translation and status != Status.REDO:
            self.result = replace(self.result, status=Status.EDITED.value)

    @classmethod
    def of(
        cls,
        result: Translation,
        terms: Sequence[str] = (),
        others: Mapping[str, object] | None = None,
        origin: Origin = _A_BUBBLE,
    ) -> Self:
        """A result as it now stands, with the glossary's terms that it was offered, and any other fields."""
        fields = {**(others or {}), **translation_fields(result), "status": str(result.status), "terms": list(terms)}
        fields["checksum"] = f"{checksum(result.source)}-{checksum(result.translation)}"
        if not terms:
            del fields["terms"]
        return cls(fields, origin, result if type(result.status) is str else replace(result, status=str(result.status)))

    def with_fields(self, **changes: object) -> "Segment":
        """A copy, changed as a person would change it in its file."""
        return Segment({**self.fields, **changes}, self.origin)

    @property
    def is_waiting(self) -> bool:
        """Whether any run will translate it."""
        return self.result.status in (Status.WAITING, Status.REDO) or (self.is_the_models and self.has_new_source)

    @property
    def needs_checking(self) -> bool:
        """Whether it is translated, and a person should look at it."""
        return self.result.flagged and not self.is_waiting

    @property
    def holds_edits(self) -> bool:
        """Whether a person has surely worked on it: on its translation, its source or its lettering."""
        return self.is_yours or bool(self.misread or self.fields.get("style"))

    @property
    def may_hold_edits(self) -> bool:
        """Whether nothing shows that it is only the model's work."""
        return self.holds_edits or not self.is_the_models


@dataclass(eq=False)
class TranslatedPage:
    """`notes` are a saved page's other fields: `image`, `input` (a checksum of it) and `unfinished`."""

    segments: list[Segment]
    notes: Mapping[str, object] = field(default_factory=dict)
    title: str = ""
    starts_scene: bool = False  # it needs nothing of the pages before it

    @property
    def regions(self) -> list[Translation]:
        """Its results."""
        return [segment.result for segment in self.segments]

    @property
    def is_read(self) -> bool:
        """Whether its segments are known. If not, it only holds a page's place."""
        return bool(self.segments) or not self.notes.get("unfinished")

    @property
    def is_finished(self) -> bool:
        """Whether each of its segments has been translated once."""
        return self.is_read and all(segment.result.status != Status.WAITING for segment in self.segments)


def waiting_text(source: str, origin: Origin) -> Segment:
    """A text that has no polygon, and no translation yet."""
    return Segment.of(Translation(NOWHERE, source, source, Status.WAITING), origin=origin)

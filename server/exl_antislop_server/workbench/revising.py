"""Puts the page's lines before a `TranslationJob`, which decides what waits, what is a person's and what is redone."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictInt, StrictStr

from exl_antislop import limits
from exl_antislop.fields import Keywords
from exl_antislop.translate.job import TranslationJob, for_other_languages
from exl_antislop.translate.options import made_for
from exl_antislop.translate.segments import Segment, TranslatedPage
from exl_antislop.translate.status import Status

from ..json_messages import JsonObject

_Language = Annotated[StrictStr, Field(min_length=1, max_length=59)]
_Lines = Annotated[list[JsonObject], Field(max_length=limits.REGIONS)]
_ANOTHER_TRY = {"temperature": 0.7, "min_p": 0.1}  # the first try is greedy, and would come out the same


class Languages(BaseModel):
    """What every request about a chapter has."""

    model_config = ConfigDict(defer_build=True)

    source_language: _Language
    target_language: _Language


class RunFields(Languages):
    """A page's `lines`, and those `before` it. `only` picks lines to translate, whoever wrote them."""

    lines: _Lines
    before: _Lines = []
    glossary: list[Any] = []
    redo: list[Literal["all"]] = []
    only: list[StrictInt] | None = None
    seed: StrictInt | None = None

    def job(self) -> TranslationJob:
        """Its last page is the one to translate."""
        pages = [TranslatedPage(list(map(Segment, lines))) for lines in (self.before, self.lines)]
        job = TranslationJob(pages, self.source_language, self.target_language, glossary=self.glossary, redo=self.redo)
        if self.only is not None:
            job.choose(segment for index, segment in enumerate(pages[-1].segments) if index in self.only)
        return job

    def task(self) -> Keywords:
        """The fields of `translate` that the job does not give."""
        sampling = {} if self.seed is None else {**_ANOTHER_TRY, "seed": self.seed}
        return {"source_language": self.source_language, "target_language": self.target_language, **sampling}


class ReviewFields(Languages):
    """Any of a chapter's lines, and the languages that the chapter was `made_for`."""

    lines: _Lines
    glossary: list[Any] = []
    made_for: JsonObject | None = None


def review(fields: ReviewFields) -> JsonObject:
    """Each line's status as a run would find it. For other languages, `entry` is what the line then becomes."""
    languages = made_for(fields.source_language, fields.target_language)
    are_others = any((fields.made_for or {}).get(name, own) != own for name, own in languages.items())
    job = TranslationJob([], fields.source_language, fields.target_language, glossary=fields.glossary)
    reviews = []
    for segment in map(Segment, fields.lines):
        now = for_other_languages(segment) if are_others else segment
        status = Status.WAITING.value if now.is_waiting else now.result.status
        entry = {} if now is segment else {"entry": now.fields}
        reviews.append(
            {"status": status, "flagged": now.needs_checking, "lacks_a_term": job.lacks_a_term(now), **entry}
        )
    return {"lines": reviews, "languages": languages}

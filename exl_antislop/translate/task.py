"""One page's translation request, validated."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, PlainValidator

from .. import limits
from ..errors import shown
from ..fields import build, check, one_of
from ..generation.settings import parse_settings
from ..ocr.pages import Region, region_of
from .frame import DEFAULT_TEMPLATE, Template
from .glossary import Pairs, pairs_of

# The generation settings that a translation takes. The frame decides the rest.
PASSED_ON = (
    *("temperature", "top_k", "top_p", "min_p", "repetition_penalty", "seed"),
    *("slop_phrases", "adjustment_strength", "match", "banned_strings", "regex_bans", "antislop_enabled"),
)


def _regions(value: Any) -> list[Region]:
    if not isinstance(value, (list, tuple)):
        raise ValueError(f'must be a list of {{"text", "polygon"}}, got {shown(value)}')
    limits.check("regions", len(value), limits.REGIONS)
    regions = []
    for index, item in enumerate(value):
        fields = vars(item) if isinstance(item, Region) else item
        if not isinstance(fields, Mapping) or not {"text", "polygon"} <= set(fields) <= {"text", "polygon", "block"}:
            raise ValueError(f'item {index} must have "text" and "polygon", and may have "block"; got {shown(item)}')
        regions.append(region_of(**fields))
    limits.check("characters in all regions", sum(len(region.text) for region in regions), limits.PROMPT_CHARACTERS)
    return regions


_Language = Annotated[str, check(lambda v: isinstance(v, str) and 0 < len(v.strip()) < 60, "a language's code or name")]


class Task(BaseModel):
    """docs/translate.md explains each field."""

    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True, defer_build=True)

    regions: Annotated[list[Region], PlainValidator(_regions)]
    source_language: _Language
    target_language: _Language
    unit: Annotated[Literal["line", "block"], one_of("line", "block")] = "line"
    glossary: Annotated[Pairs, PlainValidator(pairs_of)] = ()
    examples: Annotated[Pairs | None, PlainValidator(pairs_of)] = None
    context: Annotated[Pairs, PlainValidator(pairs_of)] = ()
    template: Annotated[Template, PlainValidator(Template.parse)] = Template.parse(DEFAULT_TEMPLATE)


def parse_task(values: Mapping[str, Any]) -> tuple[Task, dict[str, Any]]:
    """The task, and the settings for its generations. Lists among those are checked and compiled once."""
    settings = {name: value for name, value in values.items() if name in PASSED_ON and value is not None}
    task = build(Task, {name: value for name, value in values.items() if name not in PASSED_ON})
    checked = parse_settings({"prompt": "", **settings})
    return task, settings | {name: getattr(checked, name) for name in ("slop_phrases", "seed") if name in settings}

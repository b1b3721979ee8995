"""One page's translation request, validated."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, PlainValidator, StrictBool, model_validator

from .. import limits
from ..errors import shown
from ..fields import build
from ..generation.request.settings import parse_settings
from ..ocr.pages import Region, region_of
from .glossary.terms import Pairs, Term, pairs_of, terms_of
from .prompts.templates import Template

# The generation settings that a translation takes. The translator decides the rest.
_SAMPLING = ("temperature", "top_k", "top_p", "min_p", "repetition_penalty", "seed")
_SLOP = ("slop_phrases", "adjustment_strength", "match", "allowed_phrases", "slop_exempt", "antislop_enabled")
BANS = (*_SLOP, "banned_strings", "regex_bans", "regex_flags")
PASSED_ON = _SAMPLING + BANS

MOST_CANDIDATES = 32
Candidates = int | Literal["auto"]
Preset = Literal["auto", "page", "chat", "sakura", "galtransl", "hy-mt", "hunyuan-mt", "lfm2-enjp", "translategemma"]


def _regions(value: object) -> list[Region]:
    if not isinstance(value, (list, tuple)):
        raise ValueError(f'must be a list of {{"text", "polygon"}}, got {shown(value)}')
    limits.check("regions", len(value), limits.REGIONS)
    regions = []
    for index, item in enumerate(value):
        fields = vars(item) if isinstance(item, Region) else item
        if not isinstance(fields, Mapping) or set(fields) - {"block"} != {"text", "polygon"}:
            raise ValueError(f'item {index} must have "text" and "polygon", and may have "block"; got {shown(item)}')
        regions.append(region_of(**fields))
    limits.check("characters in all regions", sum(len(region.text) for region in regions), limits.PROMPT_CHARACTERS)
    return regions


def _kept(value: object) -> tuple[str | None, ...]:
    if not isinstance(value, (list, tuple)) or not all(item is None or isinstance(item, str) for item in value):
        raise ValueError(f"must be a list of translations and nulls, got {shown(value)}")
    limits.check(
        "characters in the kept translations", sum(len(item or "") for item in value), limits.PROMPT_CHARACTERS
    )
    return tuple(value)


def _language(value: object) -> str:
    if not isinstance(value, str) or not 0 < len(value.strip()) < 60:
        raise ValueError(f"must be a language's code or name, got {shown(value)}")
    return value


def _candidates(value: object) -> Candidates:
    if value == "auto":
        return "auto"
    if type(value) is not int or not 1 <= value <= MOST_CANDIDATES:
        raise ValueError(f'must be "auto", or a whole number from 1 to {MOST_CANDIDATES}, got {shown(value)}')
    return value


class Task(BaseModel):
    """docs/translate.md and docs/translation-quality.md explain each field."""

    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True, defer_build=True)

    regions: Annotated[list[Region], PlainValidator(_regions)]
    source_language: Annotated[str, PlainValidator(_language)]
    target_language: Annotated[str, PlainValidator(_language)]
    unit: Literal["line", "block"] = "line"
    glossary: Annotated[Sequence[Term], PlainValidator(terms_of)] = ()
    examples: Annotated[Pairs | None, PlainValidator(pairs_of)] = None
    context: Annotated[Pairs, PlainValidator(pairs_of)] = ()
    keep: Annotated[tuple[str | None, ...] | None, PlainValidator(_kept)] = None
    template: Annotated[Template | None, PlainValidator(Template.parse)] = None
    preset: Preset = "auto"
    think: StrictBool = False
    join_sentences: StrictBool = False
    check_meaning: StrictBool = False
    candidates: Annotated[Candidates, PlainValidator(_candidates)] = 1

    @model_validator(mode="after")
    def _check_combinations(self) -> "Task":
        if self.template and (self.think or self.preset not in ("auto", "page")):
            raise ValueError("a template is a prompt of its own, so it cannot be combined with preset or think")
        return self


class ParsedTask(NamedTuple):
    """The task, and the settings for its generations."""

    task: Task
    settings: dict[str, Any]


def parse_task(values: Mapping[str, object]) -> ParsedTask:
    """Check a request's fields."""
    settings = {name: value for name, value in values.items() if name in PASSED_ON and value is not None}
    task = build(Task, {name: value for name, value in values.items() if name not in PASSED_ON})
    checked = parse_settings({"prompt": "", **settings})
    # In their checked forms, the list compiles once for the whole page, and the seed is a number that retries can vary.
    for name in ("slop_phrases", "seed"):
        if name in settings:
            settings[name] = getattr(checked, name)
    return ParsedTask(task, settings)

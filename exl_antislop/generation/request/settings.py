"""One request's settings: the same names in Python, on the websocket and over HTTP."""

from collections.abc import Mapping
from typing import Annotated, Literal, SupportsIndex, TypeGuard, get_args

from pydantic import AfterValidator, Field, PlainValidator, StrictBool, StrictStr, ValidationInfo, model_validator

from ... import limits
from ...errors import shown
from ...fields import Keywords, Whole, build, is_whole, items, listed, strings, token_ids
from ...sampling.settings import SamplerSettings
from ...text.patterns import Pattern, compile_pattern, with_flags
from ...text.phrase_list import MatchMode, PhraseList, phrase_list
from ...text.tools.calls import Tool
from ...tokenizers.conversation import Message
from . import tool_settings
from .tool_settings import ToolChoice

JsonSchema = dict[str, object]

Exemption = Literal["names", "code", "likely", "reasoning", "tool_calls"]

_NO_PHRASES = PhraseList(())
_LIST_SUFFIXES = (".json", ".txt", ".csv", ".tsv")


def _slop_phrases(value: object) -> PhraseList:
    """A list's name would pass for one phrase, and so turn the bans off unnoticed."""
    if isinstance(value, str) and (value == "builtin" or value.lower().endswith(_LIST_SUFFIXES)):
        raise ValueError(f"must hold the phrases, and {shown(value)} looks like a list's name; use --slop for that")
    return phrase_list(value)


def _bare_phrases(value: object) -> PhraseList:
    return phrase_list(strings(value, limits.PHRASES))


def _prompt(value: object) -> str | tuple[int, ...]:
    if isinstance(value, str):
        return value
    if not isinstance(value, (list, tuple)):
        raise ValueError(f"must be a string or a list of token ids, got {shown(value)}")
    return token_ids(value)


def _is_stop(item: object) -> TypeGuard[str | SupportsIndex]:
    return isinstance(item, str) or is_whole(item)


def _stops(value: object) -> tuple[str | int, ...]:
    stops = items(value, _is_stop, "strings or token ids", limits.STOPS)
    longest = max((len(stop) for stop in stops if isinstance(stop, str)), default=0)
    limits.check("characters in a stop", longest, limits.STOP_LENGTH)
    return tuple(stop if isinstance(stop, str) else int(stop) for stop in stops)


def _regex_flags(value: str) -> str:
    with_flags("", value)
    return value


def _regexes(value: object, fields: ValidationInfo) -> tuple[Pattern, ...]:
    if value is False:  # how a request turns the server's regexes off
        return ()
    sources = strings(value, limits.REGEXES)
    limits.check("characters in all regexes", sum(len(source) for source in sources), limits.REGEX_CHARACTERS)
    flags = fields.data.get("regex_flags", "")
    return tuple(compile_pattern(with_flags(source, flags)) for source in sources)


def _is_exemption(item: object) -> TypeGuard[Exemption]:
    return item in get_args(Exemption)


def _exemptions(value: object) -> frozenset[Exemption]:
    return frozenset(items(value, _is_exemption, " or ".join(map(repr, get_args(Exemption))), limits.STOPS))


def _none_if_negative(budget: int | None) -> int | None:
    """llama.cpp and TabbyAPI write -1 for no budget."""
    return None if budget is None or budget < 0 else budget


def _response_format(value: object) -> JsonSchema | None:
    """The JSON schema that a response format stands for."""
    match value:
        case {"type": "text"}:
            return None
        case {"type": "json_schema", "json_schema": {"schema": dict(schema)}}:
            return schema
        case {"type": "json_object" | "json_schema", "schema": dict(schema)}:
            return schema
        case {"type": "json_object" | "json", **others} if not others:
            return {"type": "object"}
    raise ValueError(
        'must be {"type": "text"}, {"type": "json_object"} or '
        f'{{"type": "json_schema", "json_schema": {{"schema": {{...}}}}}}, got {shown(value)}'
    )


class Settings(SamplerSettings):
    """The sampler's settings, and those of the prompt, the stops, the bans and the output's shape."""

    prompt: Annotated[str | tuple[int, ...] | None, PlainValidator(_prompt)] = None
    messages: Annotated[tuple[Message, ...] | None, PlainValidator(tool_settings.messages)] = None
    suffix: StrictStr = ""
    add_bos_token: StrictBool = True
    truncation_length: Whole = Field(default=0, ge=0, le=2**63)
    token_healing: StrictBool = False
    chat_template_kwargs: Annotated[dict[str, object], PlainValidator(tool_settings.template_variables)] = {}

    split_reasoning: StrictBool | None = None
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    reasoning_budget: Annotated[Whole | None, AfterValidator(_none_if_negative)] = Field(default=None, le=2**63)
    reasoning_budget_message: StrictStr = Field(default="", max_length=limits.PHRASE_LENGTH)
    tools: Annotated[tuple[Tool, ...], PlainValidator(tool_settings.tools)] = ()
    tool_choice: Annotated[ToolChoice, PlainValidator(tool_settings.tool_choice)] = ToolChoice()
    parallel_tool_calls: StrictBool = True
    stream_tool_calls: StrictBool = False
    skip_special_tokens: StrictBool = True

    max_tokens: Whole | None = Field(default=None, ge=0, le=2**63)
    stop: Annotated[tuple[str | int, ...], PlainValidator(_stops)] = ()
    stop_case_sensitive: StrictBool = True

    slop_phrases: Annotated[PhraseList, PlainValidator(_slop_phrases)] = Field(default_factory=lambda: _NO_PHRASES)
    match: MatchMode | None = None
    allowed_phrases: Annotated[PhraseList, PlainValidator(_bare_phrases)] = Field(default_factory=lambda: _NO_PHRASES)
    antislop_enabled: StrictBool = True
    banned_strings: Annotated[PhraseList, PlainValidator(_bare_phrases)] = Field(default_factory=lambda: _NO_PHRASES)
    regex_flags: Annotated[StrictStr, AfterValidator(_regex_flags)] = ""  # before regex_bans, which reads it
    regex_bans: Annotated[tuple[Pattern, ...], PlainValidator(_regexes)] = ()
    regex_window: Whole = Field(default=256, ge=1, le=limits.REGEX_WINDOW)
    slop_exempt: Annotated[frozenset[Exemption] | None, PlainValidator(_exemptions)] = None
    record_rewinds: StrictBool = False

    response_format: Annotated[JsonSchema | None, PlainValidator(_response_format)] = None
    enforce_json: StrictBool = False
    grammar: StrictStr = ""

    logprobs: Whole | None = Field(default=None, ge=0, le=20)
    prompt_logprobs: StrictBool = False

    @property
    def stop_strings(self) -> list[str]:
        """The stops that are text."""
        return [stop for stop in self.stop if isinstance(stop, str)]

    @property
    def stop_tokens(self) -> list[int]:
        """The stops that are token ids."""
        return [stop for stop in self.stop if isinstance(stop, int)]

    @property
    def json_schema(self) -> JsonSchema | None:
        """The schema that the output must fit, if it must be JSON."""
        if self.response_format is None and self.enforce_json:
            return {"type": ["object", "array"]}
        return self.response_format

    @property
    def is_structured(self) -> bool:
        """Whether a grammar decides what may be written."""
        return bool(self.grammar) or self.json_schema is not None or self.tool_choice.required

    @property
    def match_mode(self) -> MatchMode:
        """How the slop phrases match. The starter list has a way of its own."""
        return self.match or self.slop_phrases.match

    @property
    def exemptions(self) -> frozenset[Exemption]:
        """What the bans leave alone."""
        if self.slop_exempt is not None:
            return self.slop_exempt
        usual: frozenset[Exemption] = frozenset({"reasoning", "tool_calls"})
        return usual | {"likely"} if self.match_mode == "forms" else usual

    @property
    def offered_tools(self) -> list[Tool]:
        """The tools that `tool_choice` leaves to the model."""
        names = self.tool_choice.names
        return [tool for tool in self.tools if names is None or tool.name in names]

    @property
    def splits_reasoning(self) -> bool:
        """Whether a thought is kept apart from the answer. Tools and a budget both ask for that."""
        if self.split_reasoning is None:
            return bool(self.tools) or self.reasoning_budget is not None
        return self.split_reasoning

    @model_validator(mode="after")
    def _check_reply(self) -> "Settings":
        if self.reasoning_budget is not None and not self.splits_reasoning:
            raise ValueError("reasoning_budget cannot be combined with split_reasoning: false")
        for name in self.tool_choice.names or ():
            if not any(tool.name == name for tool in self.tools):
                raise ValueError(f"tool_choice names {shown(name)}, which is not among the tools")
        if self.tool_choice.required and not self.offered_tools:
            raise ValueError("tool_choice requires a call, but there are no tools")
        return self

    @model_validator(mode="after")
    def _check_combinations(self) -> "Settings":
        if (self.prompt is None) == (self.messages is None):
            raise ValueError("give either prompt or messages")
        if self.grammar and self.json_schema is not None:
            raise ValueError("grammar cannot be combined with response_format or enforce_json")
        if self.is_structured:
            for name in ("token_healing", "min_tokens", "ignore_eos"):
                if getattr(self, name):
                    raise ValueError(f"{name} cannot be combined with structured output")
        if self.prompt_logprobs and self.token_healing:
            raise ValueError("token_healing cannot be combined with logprobs for the prompt")
        return self


def over_defaults(values: Mapping[str, object], defaults: Mapping[str, object]) -> Keywords:
    """A request's settings replace the defaults, but its hard bans add to them.

    Front ends send an empty `banned_strings` with every request. What a list exempts goes with that list.
    """
    settings = _with_flags_inline(values) if defaults.get("regex_bans") else dict(values)
    replaces_list = values.get("slop_phrases") is not None and "slop_phrases" in defaults
    for name, default in defaults.items():
        if replaces_list and name in ("slop_exempt", "allowed_phrases"):
            continue
        own = settings.get(name)
        if own is None:
            settings[name] = default
        elif name in ("banned_strings", "regex_bans") and own is not False and default:
            settings[name] = listed(default) + listed(own)
    return settings


def _with_flags_inline(values: Mapping[str, object]) -> Keywords:
    """A request whose `regex_flags` are written into its own regexes, so that they reach no others."""
    settings = dict(values)
    flags = values.get("regex_flags")
    if isinstance(flags, str):
        del settings["regex_flags"]
        if values.get("regex_bans"):
            sources = listed(values["regex_bans"])
            settings["regex_bans"] = [with_flags(item, flags) if isinstance(item, str) else item for item in sources]
    return settings


def parse_settings(values: Mapping[str, object]) -> Settings:
    """Validate a request's fields, or raise InvalidRequest."""
    return build(Settings, values)

"""One request's settings: the same names in Python, on the websocket and over HTTP."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PlainValidator, model_validator

from .. import limits
from ..errors import shown
from ..fields import FLAG, TEXT, build, is_whole, listed, number, one_of, whole
from ..text.patterns import Pattern, compile_pattern
from ..text.phrase_list import PhraseList, phrase_list

_NO_PHRASES = PhraseList(())


def _items(value: object, holds: Callable[[Any], bool], expected: str, most: int) -> tuple[Any, ...]:
    items = tuple(listed(value))
    limits.check("items", len(items), most)
    for item in items:
        if not holds(item):
            raise ValueError(f"must hold {expected}, got {shown(item)}")
    return items


def _slop_phrases(value: object) -> PhraseList:
    """A list's name would pass for one phrase, and so turn the bans off unnoticed."""
    if isinstance(value, str) and (value == "builtin" or value.lower().endswith((".json", ".txt", ".csv", ".tsv"))):
        raise ValueError(f"must hold the phrases, and {shown(value)} looks like a list's name; use --slop for that")
    return phrase_list(value)


def _strings(value: object, most: int) -> tuple[str, ...]:
    return _items(value, lambda item: isinstance(item, str), "strings", most)


def _token_ids(value: object) -> tuple[int, ...]:
    return tuple(map(int, _items(value, is_whole, "token ids", limits.PROMPT_CHARACTERS)))


def _prompt(value: object) -> str | tuple[int, ...]:
    if isinstance(value, str):
        return value
    if not isinstance(value, (list, tuple)):
        raise ValueError(f"must be a string or a list of token ids, got {shown(value)}")
    return _token_ids(value)


def _messages(value: object) -> tuple[dict[str, Any], ...]:
    def is_message(item: object) -> bool:
        return isinstance(item, Mapping) and all(isinstance(item.get(key), str) for key in ("role", "content"))

    messages = _items(value, is_message, 'objects with a string "role" and "content"', limits.MESSAGES)
    if not messages:
        raise ValueError("must hold at least one message")
    return tuple(map(dict, messages))


def _stops(value: object) -> tuple[str | int, ...]:
    stops = _items(value, lambda item: isinstance(item, str) or is_whole(item), "strings or token ids", limits.STOPS)
    longest = max((len(stop) for stop in stops if isinstance(stop, str)), default=0)
    limits.check("characters in a stop", longest, limits.STOP_LENGTH)
    return tuple(stop if isinstance(stop, str) else int(stop) for stop in stops)


def _regexes(value: object) -> tuple[Pattern, ...]:
    sources = () if value is False else _strings(value, limits.REGEXES)
    limits.check("characters in all regexes", sum(map(len, sources)), limits.REGEX_CHARACTERS)
    return tuple(map(compile_pattern, sources))


def _logit_bias(value: object) -> dict[int, float]:
    try:
        bias = {int(token): float(amount) for token, amount in dict(value).items()}  # type: ignore[call-overload]
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"must map token ids to numbers, got {shown(value)}") from None
    for amount in bias.values():
        if not -100 <= amount <= 100:
            raise ValueError(f"must hold numbers between -100 and 100, got {amount}")
    return bias


def _response_format(value: Any) -> dict[str, Any] | None:
    """The JSON schema that a response format stands for."""
    match value:
        case {"type": "text"}:
            return None
        case {"type": "json_schema", "json_schema": {"schema": dict(schema)}}:
            return schema
        case {"type": "json_object" | "json_schema", "schema": dict(schema)}:
            return schema
        case {"type": "json_object"} if len(value) == 1:
            return {"type": "object"}
    raise ValueError(
        'must be {"type": "text"}, {"type": "json_object"} or '
        f'{{"type": "json_schema", "json_schema": {{"schema": {{...}}}}}}, got {shown(value)}'
    )


Flag = Annotated[bool, FLAG]
Count = Annotated[int, whole(0)]
Fraction = Annotated[float, number(0, 1)]


class Settings(BaseModel):
    """Validated once, then only read. docs/settings.md explains each field."""

    model_config = ConfigDict(frozen=True, extra="forbid", arbitrary_types_allowed=True, defer_build=True)

    prompt: Annotated[str | tuple[int, ...] | None, PlainValidator(_prompt)] = None
    messages: Annotated[tuple[dict[str, Any], ...] | None, PlainValidator(_messages)] = None
    add_bos_token: Flag = True
    token_healing: Flag = False

    max_tokens: Annotated[int | None, whole(0, 2**63)] = None
    min_tokens: Count = 0
    ignore_eos: Flag = False
    stop: Annotated[tuple[str | int, ...], PlainValidator(_stops)] = ()
    stop_case_sensitive: Flag = True

    slop_phrases: Annotated[PhraseList, PlainValidator(_slop_phrases)] = Field(default_factory=lambda: _NO_PHRASES)
    adjustment_strength: Annotated[float, number(0, 10_000)] = 20.0
    match: Annotated[Literal["word", "substring"], one_of("word", "substring")] = "word"
    antislop_enabled: Flag = True
    banned_strings: Annotated[
        PhraseList, PlainValidator(lambda value: phrase_list(_strings(value, limits.PHRASES)))
    ] = Field(default_factory=lambda: _NO_PHRASES)
    regex_bans: Annotated[tuple[Pattern, ...], PlainValidator(_regexes)] = ()
    regex_window: Annotated[int, whole(1, limits.REGEX_WINDOW)] = 256

    seed: Annotated[int | None, whole(-(2**63), 2**64)] = None
    temperature: Annotated[float, number(0, 100)] = 1.0
    temperature_last: Flag = False
    top_k: Count = 0
    top_p: Fraction = 1.0
    min_p: Fraction = 0.0
    top_a: Fraction = 0.0
    tfs: Fraction = 1.0
    typical_p: Fraction = 1.0
    xtc_probability: Fraction = 0.0
    xtc_threshold: Fraction = 0.1
    mirostat_mode: Annotated[int, whole(0, 2)] = 0
    mirostat_tau: Annotated[float, number(0, 100)] = 5.0
    mirostat_eta: Annotated[float, number(0, 10)] = 0.1

    repetition_penalty: Annotated[float, number(0.01, 100)] = 1.0
    frequency_penalty: Annotated[float, number(-10, 10)] = 0.0
    presence_penalty: Annotated[float, number(-10, 10)] = 0.0
    penalty_range: Count = 0
    dry_multiplier: Annotated[float, number(0, 100)] = 0.0
    dry_base: Annotated[float, number(1, 10)] = 1.75
    dry_allowed_length: Annotated[int, whole(1, 50)] = 2
    dry_range: Count = 0
    dry_sequence_breakers: Annotated[tuple[str, ...], PlainValidator(lambda value: _strings(value, limits.STOPS))] = (
        tuple('\n:"*')
    )
    logit_bias: Annotated[dict[int, float], PlainValidator(_logit_bias)] = {}
    banned_tokens: Annotated[tuple[int, ...], PlainValidator(_token_ids)] = ()

    response_format: Annotated[dict[str, Any] | None, PlainValidator(_response_format)] = None
    enforce_json: Flag = False
    grammar: Annotated[str, TEXT] = ""

    logprobs: Annotated[int | None, whole(0, 20)] = None
    prompt_logprobs: Flag = False

    @property
    def json_schema(self) -> dict[str, Any] | None:
        """The schema that the output must fit, if it must be JSON."""
        if self.response_format is None and self.enforce_json:
            return {"type": ["object", "array"]}
        return self.response_format

    @model_validator(mode="after")
    def _check_combinations(self) -> "Settings":
        if (self.prompt is None) == (self.messages is None):
            raise ValueError("give either prompt or messages")
        if self.grammar and self.json_schema is not None:
            raise ValueError("grammar cannot be combined with response_format or enforce_json")
        if self.grammar or self.json_schema is not None:
            for name in ("token_healing", "min_tokens", "ignore_eos"):
                if getattr(self, name):
                    raise ValueError(f"{name} cannot be combined with structured output")
        if self.prompt_logprobs and self.token_healing:
            raise ValueError("token_healing cannot be combined with logprobs for the prompt")
        return self


def over_defaults(values: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """A request's settings replace the defaults, but its hard bans add to them.

    Front ends send an empty `banned_strings` with every request.
    """
    settings = dict(values)
    for name, default in defaults.items():
        own = values.get(name)
        if own is None:
            settings[name] = default
        elif name in ("banned_strings", "regex_bans") and own is not False and default:
            settings[name] = listed(default) + listed(own)
    return settings


def parse_settings(values: Mapping[str, Any]) -> Settings:
    """Validate a request's fields, or raise InvalidRequest."""
    return build(Settings, values)

"""Other programs' names and spellings for our settings: one table, for HTTP and both older dialects."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeGuard

from exl_antislop.errors import InvalidRequest, shown
from exl_antislop.fields import listed
from exl_antislop.files import parse_json
from exl_antislop.generation.request.settings import Settings

from .json_messages import JsonObject
from .limits import IGNORED_FIELDS

_STRONGEST_BIAS = 100
_KOBOLD_TEMPERATURE = 5  # KoboldAI numbers its samplers
# Its default order, and that with the temperature first.
_KOBOLD_ORDERS: tuple[list[int], ...] = ([], [6, 0, 1, 3, 4, 2, 5], [6, 5, 0, 1, 3, 4, 2])


def _unchanged(value: object) -> object:
    return value


def _minus_one_is_unset(value: object) -> object:
    return None if value == -1 else value


def _minus_one_is_all(value: object) -> object:
    """For the counts and ranges in which our 0 means no limit."""
    return 0 if value == -1 else value


def _negative_is_off(value: object) -> object:
    return 0 if isinstance(value, (int, float)) and value < 0 else value


def _zero_is_off(value: object) -> object:
    """For the settings that we turn off with 1."""
    return 1 if value == 0 and value is not False else value


def _adaptive_target(value: object) -> object:
    """llama.cpp turns it off with a negative number, and TabbyAPI with 1."""
    return 0 if isinstance(value, (int, float)) and not 0 < value < 1 else value


def _mirostat_mode(value: object) -> object:
    """ExLlamaV2 has a switch, for version 2."""
    if isinstance(value, bool):
        return 2 if value else 0
    return value


def _json_list(value: object) -> object:
    """Front ends send a text box as it was typed: a JSON list, with or without its brackets."""
    if not isinstance(value, str):
        return value
    text = value.strip()
    if text.startswith("[") and len(text) > 1:
        return parse_json(text)
    if text.startswith('"') and len(text) > 1:
        return parse_json(f"[{text.removesuffix(',')}]")
    return value


def _token_bans(value: object) -> object:
    """A string of ids with commas between stands for those ids."""
    if isinstance(value, str) and not value.strip("0123456789, "):
        return _token_ids(value)
    return value


def _token_ids(value: object) -> object:
    if not isinstance(value, str):
        return value
    try:
        return [int(part) for part in value.split(",") if part.strip()]
    except ValueError:
        raise InvalidRequest(f"expected token ids with commas between, got {shown(value)}") from None


def _schema_as_format(value: object) -> object:
    return {"type": "json_object", "schema": value} if value else None


def _effort(value: object) -> object:
    """SillyTavern has two words of its own."""
    if value == "auto":
        return None
    return "minimal" if value == "min" else value


def _is_temperature_last(order: object) -> object:
    return order[-1] == _KOBOLD_TEMPERATURE if isinstance(order, list) and order else None


def _ignoring_case(sources: object) -> object:
    return [f"(?i){source}" if isinstance(source, str) else source for source in listed(sources)]


def _both_regex_lists(first: object, second: object) -> object:
    """`false` turns the server's regexes off, and has no meaning in a list."""
    if first is False and second:
        raise InvalidRequest("regex_bans: false cannot be combined with banned_regex")
    return _both_lists(first, second) if second else first


def _both_objects(first: object, second: object) -> object:
    """The first name's keys win. The engine refuses what is no object."""
    if not isinstance(second, dict):
        return second
    return second | first if isinstance(first, dict) else first


def _both_lists(first: object, second: object) -> object:
    """Front ends send one list under several names, so a repeat is dropped."""
    return first if first == second else listed(first) + listed(second)


def _either_switch(first: object, second: object) -> object:
    return first or second


@dataclass(frozen=True)
class _Spelling:
    """How other programs write one of our settings."""

    aliases: tuple[str, ...] = ()
    # Turns their value into ours. None means that it is unset.
    read: Callable[[object], object] = _unchanged
    # Joins the values of two names. Without it our own name wins, and then the first alias.
    combine: Callable[[object, object], object] | None = None


_SPELLINGS = {
    "max_tokens": _Spelling(
        ("max_completion_tokens", "max_new_tokens", "n_predict", "num_predict", "maxNew", "max_length"),
        _minus_one_is_unset,
    ),
    "min_tokens": _Spelling(("min_length",)),
    "truncation_length": _Spelling(("max_context_length",)),
    "stop": _Spelling(("stopping_strings", "stop_conditions", "stop_sequence", "stopToken"), combine=_both_lists),
    "seed": _Spelling(("sampler_seed",), _minus_one_is_unset),
    "temperature": _Spelling(("temp",)),
    "dynatemp_exponent": _Spelling(("temp_exponent",)),
    "smoothing_curve": _Spelling(read=_zero_is_off),
    "top_n_sigma": _Spelling(("nsigma",), _negative_is_off),
    "adaptive_target": _Spelling(read=_adaptive_target),
    "top_k": _Spelling(read=_minus_one_is_all),
    "typical_p": _Spelling(("typical",), _zero_is_off),
    "tfs": _Spelling(("tfs_z",), _zero_is_off),
    "repetition_penalty": _Spelling(("rep_pen", "repeat_penalty"), _zero_is_off),
    "penalty_range": _Spelling(
        ("repetition_penalty_range", "rep_pen_range", "repeat_last_n", "repetition_range"),
        read=_minus_one_is_all,
    ),
    "frequency_penalty": _Spelling(("freq_pen",)),
    "presence_penalty": _Spelling(("pres_pen",)),
    "dry_range": _Spelling(("dry_penalty_last_n",), read=_minus_one_is_all),
    "dry_sequence_breakers": _Spelling(read=_json_list),
    "mirostat_mode": _Spelling(("mirostat",), _mirostat_mode),
    "ignore_eos": _Spelling(("ban_eos_token", "use_default_badwordsids", "bypass_eos"), combine=_either_switch),
    "skip_special_tokens": _Spelling(("render_special",)),
    "temperature_last": _Spelling(("sampler_order",)),
    "regex_bans": _Spelling(("banned_regex", "banned_regex_case_insensitive"), combine=_both_regex_lists),
    "banned_tokens": _Spelling(("custom_token_bans", "bann_bann"), _token_bans, _both_lists),
    "slop_list": _Spelling(read=lambda name: name or None),  # the server's own field, and no setting of the engine
    "chat_template_kwargs": _Spelling(("template_vars", "enable_thinking", "reasoning.enabled"), combine=_both_objects),
    "reasoning_effort": _Spelling(("reasoning.effort",), _effort),
    "reasoning_budget": _Spelling(
        (
            "reasoning_budget_tokens",
            "thinking_budget",
            "thinking_budget_tokens",
            "thinking_token_budget",
            "reasoning.max_tokens",
        ),
        _minus_one_is_unset,
    ),
    "grammar": _Spelling(("grammar_string",)),
    "response_format": _Spelling(("json_schema",)),
}
# The aliases whose value has another shape than that of the setting's other names.
_OWN_READERS: dict[str, Callable[[object], object]] = {
    "json_schema": _schema_as_format,
    **dict.fromkeys(("enable_thinking", "reasoning.enabled"), lambda value: {"enable_thinking": value}),
    "custom_token_bans": _token_ids,
    "bann_bann": _token_ids,
    "render_special": lambda value: False if value else None,
    "sampler_order": _is_temperature_last,
    "banned_regex_case_insensitive": _ignoring_case,
}

_TEMPERATURE_BOUNDS = (("dynatemp_low", "dynatemp_high"), ("min_temp", "max_temp"), ("dynatemp_min", "dynatemp_max"))

# Settings that we lack, with the values at which they do nothing. Any other value earns a warning.
_NEUTRAL_VALUES: dict[str, tuple[object, ...]] = {
    **dict.fromkeys(("skew", "epsilon_cutoff", "eta_cutoff", "penalty_alpha"), (0,)),
    **dict.fromkeys(("no_repeat_ngram_size", "repetition_decay", "max_tokens_second"), (0,)),
    **dict.fromkeys(("early_stopping", "speculative_ngram", "legacy_api", "store"), (False,)),
    **dict.fromkeys(
        ("use_story", "use_memory", "use_authors_note", "use_world_info", "grammar_retain_state"), (False,)
    ),
    **dict.fromkeys(("guidance_scale", "cfg_scale", "num_beams", "length_penalty", "encoder_repetition_penalty"), (1,)),
    **dict.fromkeys(("do_sample", "trim_stop", "spaces_between_special_tokens"), (True,)),
    **dict.fromkeys(("rep_pen_slope", "min_keep"), (0, 1)),
    **dict.fromkeys(("negative_prompt", "sampler_priority", "samplers"), ("", [])),
    "include_reasoning": (True,),
    "reasoning.exclude": (False,),
    "service_tier": ("auto", "default"),
}


@dataclass(frozen=True)
class ResolvedFields:
    """A request in our own names, and a warning for each field that will not have the effect asked for."""

    settings: JsonObject
    warnings: list[str]


def resolve_aliases(request: Mapping[str, object]) -> ResolvedFields:
    """Turn a request that was written for another program into our settings."""
    unread = {name: value for name, value in request.items() if value is not None}
    resolved = ResolvedFields({}, [])
    if isinstance(reasoning := unread.get("reasoning"), dict):  # OpenRouter's form, which TabbyAPI takes too
        del unread["reasoning"]
        unread |= {f"reasoning.{name}": value for name, value in reasoning.items() if value is not None}
    for setting in dict.fromkeys([*Settings.model_fields, *_SPELLINGS]):
        _resolve(setting, unread, resolved)
    _resolve_dynamic_temperature(unread, resolved)
    if request.get("sampler_order") not in (None, *_KOBOLD_ORDERS):
        resolved.warnings.append("sampler_order only decides whether the temperature comes last; the rest is ignored")
    if resolved.settings.pop("record_rewinds", None):
        resolved.warnings.append("record_rewinds is ignored, since these replies have no place for it")
    _move_banned_strings(resolved.settings)
    _clamp_logit_bias(resolved)
    for name, value in unread.items():
        if name not in _NEUTRAL_VALUES:
            resolved.warnings.append(f"{shown(name)} is not a known field, and is ignored")
        elif value not in _NEUTRAL_VALUES[name]:
            resolved.warnings.append(f"{name} is not supported, so {shown(value)} is ignored")
    if len(resolved.warnings) > IGNORED_FIELDS:
        first_warnings = "; ".join(resolved.warnings[:IGNORED_FIELDS])
        raise InvalidRequest(f"too many fields would be ignored: {first_warnings}; and more")
    return resolved


def without_reply_parts(resolved: ResolvedFields) -> ResolvedFields:
    """For a reply that is one text, with no place for a thought or a call."""
    for name in (
        "split_reasoning",
        "reasoning_budget",
        "reasoning_budget_message",
        "tools",
        "tool_choice",
        "stream_tool_calls",
    ):
        if resolved.settings.pop(name, None) not in (None, False, "", [], "auto", "none"):
            resolved.warnings.append(f"{name} is ignored, since these replies are one text")
    return resolved


def _resolve(setting: str, unread: JsonObject, resolved: ResolvedFields) -> None:
    """Take one setting out of `unread`, under all its names."""
    spelling = _SPELLINGS.get(setting, _Spelling())
    settings = resolved.settings
    first_name = None
    for name in (setting, *spelling.aliases):
        if name not in unread:
            continue
        try:
            value = _OWN_READERS.get(name, spelling.read)(unread.pop(name))
        except InvalidRequest as error:
            raise InvalidRequest(f"{name}: {error}") from None
        if value is None:
            continue
        if first_name is None:
            first_name = name
            settings[setting] = value
        elif spelling.combine:
            settings[setting] = spelling.combine(settings[setting], value)
        elif value != settings[setting]:
            resolved.warnings.append(f"{name} is ignored, since {first_name} is also given")


def _resolve_dynamic_temperature(unread: JsonObject, resolved: ResolvedFields) -> None:
    """Others have a switch and two bounds, where we have `temperature` and a range on either side of it."""
    settings = resolved.settings
    switch = unread.pop("dynamic_temperature", None)
    for low_name, high_name in _TEMPERATURE_BOUNDS:
        low, high = unread.pop(low_name, 1), unread.pop(high_name, 1)
        if not (_is_temperature(low) and _is_temperature(high)):
            raise InvalidRequest(f"{low_name} and {high_name} must be from 0 to 100, got {shown([low, high])}")
        if low < high and switch is not False:
            settings["temperature"] = (low + high) / 2
            settings["dynatemp_range"] = (high - low) / 2
    if switch is False:
        settings.pop("dynatemp_range", None)
    elif switch and not settings.get("dynatemp_range"):
        resolved.warnings.append("dynamic_temperature is ignored, since dynatemp_high is not above dynatemp_low")


def _is_temperature(value: object) -> TypeGuard[float]:
    return isinstance(value, (int, float)) and 0 <= value <= 100


def _move_banned_strings(settings: JsonObject) -> None:
    """`banned_tokens` holds ids for TabbyAPI, and strings for KoboldCpp."""
    bans = listed(settings.pop("banned_tokens", []))
    tokens = [ban for ban in bans if not isinstance(ban, str)]
    strings = [ban for ban in bans if isinstance(ban, str)]
    if tokens:
        settings["banned_tokens"] = tokens
    if strings:
        settings["banned_strings"] = strings + listed(settings.get("banned_strings", []))


def _clamp_logit_bias(resolved: ResolvedFields) -> None:
    """Other servers take any amount, and llama.cpp's takes `false` for "never". The engine refuses a wrong shape."""
    given = resolved.settings.get("logit_bias")
    if not isinstance(given, (dict, list)):
        return
    try:
        bias = dict(given)
    except (TypeError, ValueError):
        return
    clamped = 0
    for token, amount in bias.items():
        if amount is False:
            bias[token] = -_STRONGEST_BIAS
        elif isinstance(amount, (int, float)) and abs(amount) > _STRONGEST_BIAS:
            bias[token] = _STRONGEST_BIAS if amount > 0 else -_STRONGEST_BIAS
            clamped += 1
    resolved.settings["logit_bias"] = bias
    if clamped:
        resolved.warnings.append(f"logit_bias is clamped to between -100 and 100, for {clamped} of its tokens")

"""Other programs' setting names, as tables in front of ours. The older dialects and the HTTP API share them."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

from exl_antislop.errors import InvalidRequest, shown
from exl_antislop.fields import listed
from exl_antislop.files import parse_json
from exl_antislop.generation.settings import Settings

logger = logging.getLogger("exl_antislop")

_MOST_WARNINGS = 20

# Where several names for a setting disagree, ours wins, and then the first listed.
_ALIASES = {
    "max_tokens": ("max_completion_tokens", "max_new_tokens", "n_predict", "num_predict", "maxNew"),
    "min_tokens": ("min_length",),
    "stop": ("stopping_strings", "stop_conditions"),
    "seed": ("sampler_seed",),
    "temperature": ("temp",),
    "typical_p": ("typical",),
    "tfs": ("tfs_z",),
    "repetition_penalty": ("rep_pen", "repeat_penalty"),
    "penalty_range": ("repetition_penalty_range", "rep_pen_range", "repeat_last_n", "repetition_range"),
    "frequency_penalty": ("freq_pen",),
    "presence_penalty": ("pres_pen",),
    "dry_range": ("dry_penalty_last_n",),
    "mirostat_mode": ("mirostat",),
    "ignore_eos": ("ban_eos_token",),
    "grammar": ("grammar_string",),
    "response_format": ("json_schema",),
}
_TOKEN_BANS = ("banned_tokens", "custom_token_bans", "bann_bann")

# Settings that we lack, with the values at which they do nothing. Any other value earns a warning.
_LACKING: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("skew", "smoothing_factor", "epsilon_cutoff", "eta_cutoff", "penalty_alpha"), (0,)),
    **dict.fromkeys(("no_repeat_ngram_size", "repetition_decay", "max_tokens_second", "dynatemp_range"), (0,)),
    **dict.fromkeys(("dynamic_temperature", "early_stopping", "speculative_ngram", "legacy_api", "store"), (False,)),
    **dict.fromkeys(("guidance_scale", "cfg_scale", "num_beams", "length_penalty", "smoothing_curve"), (1,)),
    **dict.fromkeys(("encoder_repetition_penalty", "dynatemp_exponent", "dynatemp_low", "dynatemp_high"), (1,)),
    **dict.fromkeys(("do_sample", "skip_special_tokens", "spaces_between_special_tokens"), (True,)),
    **dict.fromkeys(("rep_pen_slope", "min_keep"), (0, 1)),
    **dict.fromkeys(("nsigma", "top_n_sigma", "adaptive_target"), (0, -0.01, -1)),
    **dict.fromkeys(("negative_prompt", "sampler_order", "sampler_priority", "samplers"), ("", [])),
    "truncation_length": (0,),
    "adaptive_decay": (0.9,),
    "include_reasoning": (True,),
    "service_tier": ("auto", "default"),
}


def _at_least_zero(value: Any) -> Any:
    return 0 if value == -1 else value


def _zero_is_off(value: Any) -> Any:
    return 1 if value == 0 and value is not False else value


_SHAPES: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("seed", "max_tokens"), lambda value: None if value == -1 else value),
    **dict.fromkeys(("top_k", "penalty_range", "dry_range"), _at_least_zero),
    **dict.fromkeys(("typical_p", "tfs", "repetition_penalty"), _zero_is_off),
    "mirostat_mode": lambda value: 2 * value if isinstance(value, bool) else value,
    "json_schema": lambda value: {"type": "json_object", "schema": value} if value else None,
    "dry_sequence_breakers": lambda value: parse_json(value) if isinstance(value, str) and value[:1] == "[" else value,
}


def to_settings(request: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Our settings for a foreign request, and a warning for each field that will have no effect."""
    left = {name: value for name, value in request.items() if value is not None}
    settings: dict[str, Any] = {}
    warnings = []
    bans = [item for name in _TOKEN_BANS for item in _banned(name, left.pop(name, []))]
    for ours in Settings.model_fields:
        for name in (name for name in (ours, *_ALIASES.get(ours, ())) if name in left):
            value = _SHAPES.get(name, _SHAPES.get(ours, lambda same: same))(left.pop(name))
            if value is not None and settings.setdefault(ours, value) != value:
                if ours == "ignore_eos":  # front ends have two switches for this, and either one means it
                    settings[ours] = True
                else:
                    warnings.append(f"{name} is ignored, since {ours} is also given")
    if tokens := [item for item in bans if not isinstance(item, str)]:
        settings["banned_tokens"] = tokens
    if strings := [item for item in bans if isinstance(item, str)]:
        settings["banned_strings"] = strings + listed(settings.get("banned_strings", []))
    for name, value in left.items():
        if name not in _LACKING:
            warnings.append(f"{shown(name)} is not a known field, and is ignored")
        elif value not in _LACKING[name]:
            warnings.append(f"{name} is not supported, so {shown(value)} is ignored")
    if len(warnings) > _MOST_WARNINGS:
        raise InvalidRequest(f"too many fields would be ignored: {'; '.join(warnings[:_MOST_WARNINGS])}; and more")
    if warnings:
        logger.warning("%s", "; ".join(warnings))
    return settings, warnings


def _banned(name: str, value: Any) -> list[Any]:
    """Token ids or strings. One string of ids with commas counts as those ids."""
    if isinstance(value, str) and (name != "banned_tokens" or not value.strip("0123456789, ")):
        try:
            return [int(part) for part in value.split(",") if part.strip()]
        except ValueError:
            raise InvalidRequest(f"{name} must be token ids with commas between, got {shown(value)}") from None
    return listed(value)

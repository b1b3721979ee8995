"""Reads an ExLlamaV2Sampler.Settings object as the engine's settings."""

import warnings

_RENAMED = {
    "token_repetition_penalty": "repetition_penalty",
    "token_frequency_penalty": "frequency_penalty",
    "token_presence_penalty": "presence_penalty",
}
_SAME_NAME = (
    *("temperature", "temperature_last", "top_k", "top_a", "min_p", "mirostat_tau", "mirostat_eta"),
    *("dry_multiplier", "dry_base", "dry_allowed_length", "dry_range", "xtc_probability", "xtc_threshold"),
)
_ZERO_IS_OFF = {"top_p": "top_p", "tfs": "tfs", "typical": "typical_p"}
# Settings that we lack, with their defaults.
_LACKING = {
    **dict.fromkeys(("token_repetition_decay", "smoothing_factor", "min_temp", "max_temp", "skew"), 0),
    **dict.fromkeys(("cfg_scale", "dry_sequence_breakers", "xtc_ignore_tokens", "mirostat_mu"), None),
    **{"temp_exponent": 1.0, "dry_max_ngram": 20, "post_sampling_hooks": []},
}


def engine_settings(settings: object, vocabulary_size: int) -> dict[str, object]:
    """The attributes differ between versions of ExLlamaV2, so any may be absent."""
    given = {name: getattr(settings, name) for name in dir(settings) if not name.startswith("_")}
    for name, default in _LACKING.items():
        if given.get(name, default) != default:
            warnings.warn(f"exl-antislop has no setting like {name}, so {given[name]!r} has no effect", stacklevel=3)
    values: dict[str, object] = {name: given.get(name) for name in _SAME_NAME}
    for theirs, ours in _RENAMED.items():
        values[ours] = given.get(theirs)
    for theirs, ours in _ZERO_IS_OFF.items():
        values[ours] = given.get(theirs) or 1.0
    values["penalty_range"] = max(given.get("token_repetition_range", 0), 0)
    values["mirostat_mode"] = 2 if given.get("mirostat") else 0
    if given.get("token_bias") is not None:
        amounts = given["token_bias"].flatten()[:vocabulary_size].tolist()  # upstream pads it
        bias = {token: amount for token, amount in enumerate(amounts) if amount}
        values["logit_bias"] = {token: min(amount, 100) for token, amount in bias.items() if amount >= -100}
        values["banned_tokens"] = [token for token, amount in bias.items() if amount < -100]
    return values

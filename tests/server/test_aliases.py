import pytest

from exl_antislop import AntislopError
from exl_antislop_server.aliases import resolve_aliases


@pytest.mark.parametrize(
    ("fields", "settings"),
    [
        ({"max_length": 80, "stop_sequence": ["You:"]}, {"max_tokens": 80, "stop": ["You:"]}),
        ({"stop": ["a"], "stopping_strings": ["a"]}, {"stop": ["a"]}),
        ({"stop": "a", "stopToken": "b", "stop_conditions": [3]}, {"stop": ["a", 3, "b"]}),
        ({"ignore_eos": False, "ban_eos_token": True}, {"ignore_eos": True}),
        ({"banned_tokens": ["x"], "custom_token_bans": "1, 2"}, {"banned_tokens": [1, 2], "banned_strings": ["x"]}),
        ({"dry_sequence_breakers": r'"\n", ":", "*"'}, {"dry_sequence_breakers": ["\n", ":", "*"]}),
        ({"dry_sequence_breakers": r' ["\n", "\""] '}, {"dry_sequence_breakers": ["\n", '"']}),
        ({"dry_sequence_breakers": '"'}, {"dry_sequence_breakers": '"'}),
        ({"nsigma": 1.5, "top_n_sigma": 1.5, "smoothing_curve": 0}, {"top_n_sigma": 1.5, "smoothing_curve": 1}),
        ({"top_n_sigma": -1, "adaptive_target": -0.01}, {"top_n_sigma": 0, "adaptive_target": 0}),
        ({"adaptive_target": 1}, {"adaptive_target": 0}),
        (
            {"dynamic_temperature": True, "dynatemp_low": 0.5, "dynatemp_high": 2, "temperature": 1},
            {"temperature": 1.25, "dynatemp_range": 0.75},
        ),
        (
            {"min_temp": 0, "max_temp": 1, "temp_exponent": 2},
            {"temperature": 0.5, "dynatemp_range": 0.5, "dynatemp_exponent": 2},
        ),
        ({"dynamic_temperature": False, "dynatemp_low": 0, "dynatemp_high": 2, "dynatemp_range": 1}, {}),
        ({"sampler_order": [6, 0, 1, 3, 4, 2, 5], "use_story": False}, {"temperature_last": True}),
        ({"use_default_badwordsids": True, "render_special": True}, {"ignore_eos": True, "skip_special_tokens": False}),
        ({"banned_regex": ["a"], "banned_regex_case_insensitive": ["b"]}, {"regex_bans": ["a", "(?i)b"]}),
        ({"reasoning_budget_tokens": 20}, {"reasoning_budget": 20}),
        (
            {"reasoning": {"max_tokens": 20, "effort": "low", "enabled": True, "exclude": False}},
            {"reasoning_budget": 20, "reasoning_effort": "low", "chat_template_kwargs": {"enable_thinking": True}},
        ),
        ({"logit_bias": [[5, False], [6, 1.5]]}, {"logit_bias": {5: -100, 6: 1.5}}),
    ],
)
def test_a_foreign_spelling(fields, settings):
    resolved = resolve_aliases(fields)
    assert (resolved.settings, resolved.warnings) == (settings, [])


def test_a_bias_past_the_range_is_clamped_with_a_warning():
    resolved = resolve_aliases({"logit_bias": {"5": 1000, "6": -1e9, "7": 3}})
    assert resolved.settings == {"logit_bias": {"5": 100, "6": -100, "7": 3}} and "clamped" in resolved.warnings[0]


def test_a_clash_is_reported_in_the_requests_own_names():
    assert resolve_aliases({"n_predict": 5, "maxNew": 6}).warnings == [
        "maxNew is ignored, since n_predict is also given"
    ]


@pytest.mark.parametrize("fields", [{"custom_token_bans": "1,x"}, {"dry_sequence_breakers": '"a", b'}])
def test_an_unreadable_value_names_its_field(fields):
    with pytest.raises(AntislopError, match=f"^{next(iter(fields))}: "):
        resolve_aliases(fields)

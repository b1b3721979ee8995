"""Every setting, with the seeded output that the release gave."""

import pytest

from exl_antislop import Held
from tests.release.cases import GRAMMAR, MESSAGES, SCHEMA, SEEDED
from tests.release.tiny_model import EOS, token_of

GREEDY = {"temperature": 0}
EAGER_TO_END = {"logit_bias": {EOS: 9}}
SOFT = {"slop_phrases": {"ran sang": 0.9, "quiet": 0.95, "to": 0.97}}
DRY = GREEDY | {"dry_multiplier": 0.3}

# Each case is the settings that it starts from, and the settings that must then change the text.
CASES = {
    "seed": ({}, {"seed": 8}),
    "prompt as ids": ({}, {"prompt": [0, token_of("moon"), token_of("sang")]}),
    "empty prompt": ({}, {"prompt": ""}),
    "messages": ({}, {"prompt": None, "messages": MESSAGES, "add_bos_token": False}),
    "assistant last": (
        {"add_bos_token": False},
        {"prompt": None, "messages": [*MESSAGES, {"role": "assistant", "content": "the"}]},
    ),
    "add_bos_token": ({}, {"add_bos_token": False}),
    "token_healing": ({"prompt": "the old ta"}, {"token_healing": True}),
    "max_tokens": ({}, {"max_tokens": 3}),
    "min_tokens": (EAGER_TO_END, {"min_tokens": 4}),
    "ignore_eos": (EAGER_TO_END, {"ignore_eos": True}),
    "stop": ({}, {"stop": "an sa"}),
    "stops": ({}, {"stop": ["bird", "moon quiet", "oon quiet"]}),
    "stop as an id": ({}, {"stop": [token_of("moon")]}),
    "stop as a control token": ({"logit_bias": {0: 17}}, {"stop": "<s>"}),
    "stop_case_sensitive": ({"stop": "MOON"}, {"stop_case_sensitive": False}),
    "bare phrases": ({}, {"slop_phrases": ["Ran  Sang", "moon"]}),
    "phrase pairs": ({}, {"slop_phrases": [["ran sang", 0], ["to", 0.5]]}),
    "phrase counts": ({}, {"slop_phrases": [["ran", 40], ["to", 1]]}),
    "soft phrases": ({}, SOFT),
    "a soft phrase, greedily": (GREEDY, {"slop_phrases": {"quiet": 0.9}}),
    "adjustment_strength": (SOFT, {"adjustment_strength": 200}),
    "antislop_enabled": (SOFT, {"antislop_enabled": False}),
    "match": ({"slop_phrases": ["an"]}, {"match": "substring"}),
    "banned_strings": ({}, {"banned_strings": ["OON", "n s"]}),
    "regex_bans": ({}, {"regex_bans": [r"\b(\w+) \1\b"]}),
    "a stop among bans": ({"slop_phrases": ["moon quiet"]}, {"stop": "sang"}),
    "repetition_penalty": (GREEDY, {"repetition_penalty": 1.5}),
    "frequency_penalty": (GREEDY, {"frequency_penalty": 0.5}),
    "presence_penalty": (GREEDY, {"presence_penalty": 1.5}),
    "penalty_range": (GREEDY | {"repetition_penalty": 2}, {"penalty_range": 3}),
    "dry_multiplier": (GREEDY, DRY),
    "dry_base": (DRY, {"dry_base": 8}),
    "dry_allowed_length": (DRY, {"dry_allowed_length": 8}),
    "dry_range": (DRY, {"dry_range": 2}),
    "dry_sequence_breakers": (DRY, {"dry_sequence_breakers": [",", "tapestry"]}),
    "logit_bias": ({}, {"logit_bias": {token_of("night"): 5, token_of("to"): -100}}),
    "banned_tokens": ({}, {"banned_tokens": [token_of("to")]}),
    "greedy": ({}, GREEDY),
    "temperature": ({}, {"temperature": 0.6}),
    "temperature_last": ({"temperature": 3, "min_p": 0.3}, {"temperature_last": True}),
    "top_k": ({}, {"top_k": 3}),
    "top_p": ({}, {"top_p": 0.6}),
    "min_p": ({}, {"min_p": 0.3}),
    "top_a": ({}, {"top_a": 0.9}),
    "tfs": ({}, {"tfs": 0.6}),
    "typical_p": ({}, {"typical_p": 0.5}),
    "xtc_probability": ({}, {"xtc_probability": 0.7}),
    "xtc_threshold": ({"xtc_probability": 1}, {"xtc_threshold": 0.03}),
    "mirostat 1": ({"mirostat_tau": 2}, {"mirostat_mode": 1}),
    "mirostat 2": ({"mirostat_tau": 2}, {"mirostat_mode": 2}),
    "mirostat_tau": ({"mirostat_mode": 2}, {"mirostat_tau": 1.5}),
    "mirostat_eta": ({"mirostat_mode": 2, "mirostat_tau": 2}, {"mirostat_eta": 1}),
    "samplers that follow rewinds": (
        {"mirostat_mode": 2, "repetition_penalty": 1.2, "dry_multiplier": 0.8, "top_k": 12, "xtc_probability": 0.3},
        {"slop_phrases": {"to": 0, "ran sang": 0, "quiet": 0.9}},
    ),
    "json_object": ({}, {"response_format": {"type": "json_object"}}),
    "json_schema": (
        {"max_tokens": 40},
        {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}},
    ),
    "enforce_json": ({}, {"enforce_json": True}),
    "grammar": ({}, {"grammar": GRAMMAR}),
    "a ban in a grammar": ({"grammar": GRAMMAR}, {"banned_strings": "cat"}),
}


@pytest.mark.parametrize("case", CASES)
def test_setting(case, engine, as_released):
    start, change = CASES[case]
    done = engine.generate(**SEEDED | start | change)
    assert done.text != engine.generate(**SEEDED | start).text
    as_released(done)


def test_regex_window(engine):
    """The release also let a longer match escape, which it did not promise."""
    events = engine.stream(**SEEDED, regex_bans=["cat.*!"], regex_window=4)
    held = [event.text for event in events if isinstance(event, Held)]
    assert held and max(map(len, held)) < 4 + len(" testament")


def test_defaults(engine, as_released):
    as_released(engine.generate(**SEEDED, temperature=None, stop=None))


def test_logprobs(engine, as_released):
    as_released(list(engine.stream(**SEEDED | {"max_tokens": 3}, logprobs=2, prompt_logprobs=True)))

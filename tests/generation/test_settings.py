import re

import numpy as np
import pytest

from exl_antislop import AntislopError, Engine, limits
from exl_antislop.generation.request.settings import over_defaults, parse_settings
from tests.scripted import Babbles, Run, Wants


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"top_p": 7}, "top_p must be between 0 and 1, got 7"),
        ({"temperature": "hot"}, "temperature must be a number, got 'hot'"),
        ({"temperature": float("nan")}, "temperature must be between 0 and 100, got nan"),
        ({"max_tokens": True}, "max_tokens must be a whole number, got True"),
        ({"top_k": 1.5}, "top_k must be a whole number, got 1.5"),
        ({"top_k": -1}, "top_k must be between 0 and 2147483648, got -1"),
        ({"top_k": "4"}, "top_k must be a whole number, got '4'"),
        ({"top_k": float("inf")}, "top_k must be a whole number, got inf"),
        ({"min_p": 10**400}, "min_p must be between 0 and 1, got 1000"),
        ({"logprobs": 21.0}, "logprobs must be between 0 and 20, got 21.0"),
        ({"ignore_eos": 1}, "ignore_eos must be true or false, got 1"),
        ({"grammar": 5}, "grammar must be a string, got 5"),
        ({"self": 1}, "unknown field 'self'"),
        ({"temprature": 1}, "unknown field 'temprature'; did you mean 'temperature'?"),
        ({"stop": [None]}, "stop must hold strings or token ids, got None"),
        ({"stop": [9999]}, "stop holds token 9999, but this model's are 0 to 260"),
        ({"match": "regex"}, "match must be 'word', 'forms', 'prefix' or 'substring', got 'regex'"),
        ({"slop_phrases": [["a", 1.5]]}, "slop_phrases: the weight of 'a' must be between 0 and 1, got 1.5"),
        ({"slop_phrases": [["a", "b"]]}, "slop_phrases: expected a phrase or a [phrase, weight] pair, got ['a', 'b']"),
        ({"slop_phrases": "builtin"}, "slop_phrases must hold the phrases, and 'builtin' looks like a list's name"),
        ({"slop_phrases": "mine.json"}, "'mine.json' looks like a list's name"),
        ({"regex_bans": "\bshe\b"}, "holds a backspace"),
        ({"regex_bans": "("}, "regex_bans: the regex '(' is not valid"),
        ({"messages": [{"role": "user", "content": "x"}]}, "give either prompt or messages"),
        ({"prompt": "x" * 99}, "the prompt has 100 tokens, and the context holds 64"),
        ({"prompt": "\ud800"}, "half of a surrogate pair"),
        ({"logit_bias": {"a": 1}}, "logit_bias must map token ids to numbers"),
        ({"grammar": "root ::=" + "("}, "grammar cannot be used"),
        ({"enforce_json": True, "min_tokens": 2}, "min_tokens cannot be combined with structured output"),
        ({"stop": ["a"] * (limits.STOPS + 1)}, "stop: too many items: 257, and the limit is 256"),
        ({"stop": "a" * (limits.STOP_LENGTH + 1)}, "too many characters in a stop: 257"),
        ({"slop_phrases": ["a"] * (limits.PHRASES + 1)}, "too many phrases: 100,001"),
        ({"banned_strings": ["a"] * (limits.PHRASES + 1)}, "too many items: 100,001"),
        ({"slop_phrases": "a" * (limits.PHRASE_LENGTH + 1)}, "1,001, and the limit is 1,000"),
        ({"slop_phrases": ["a" * 1000] * 1500 + ["b"]}, "too many characters in a list: 1,500,001"),
        ({"regex_bans": ["a"] * (limits.REGEXES + 1)}, "too many items: 129"),
        ({"regex_bans": "a" * (limits.REGEX_LENGTH + 1)}, "too many characters in a regex: 2,001"),
        ({"regex_bans": ["a" * 1000] * 32 + ["b"]}, "too many characters in all regexes: 32,001"),
        ({"regex_bans": "a{10001}"}, "10,001, and the limit is 10,000"),
        ({"regex_window": limits.REGEX_WINDOW + 1}, "regex_window must be between 1 and 4096, got 4097"),
        ({"grammar": "a" * (limits.GRAMMAR_CHARACTERS + 1)}, "too many characters: 200,001"),
        ({"prompt": "a" * (limits.PROMPT_CHARACTERS + 1)}, "too many characters in the text: 2,000,001"),
        ({"prompt": None, "messages": [{"role": "user", "content": ""}] * 10_001}, "too many items: 10,001"),
    ],
)
def test_an_error_names_the_field_and_the_value(make_engine, settings, message):
    with pytest.raises(AntislopError, match=re.escape(message)):
        make_engine(Wants("a"), max_seq_len=64).stream(**{"prompt": "x", **settings})


@pytest.mark.parametrize("wanted", [None, 10**9])
def test_max_tokens_is_clipped_to_the_context(make_engine, wanted):
    run = Run(make_engine(Babbles(["a"]), max_seq_len=10), max_tokens=wanted)
    assert (run.text, run.reason) == ("a" * 7, "length")


def test_tabbyapis_values_for_nothing_are_taken():
    values = {"prompt": "", "dry_base": 0, "dry_allowed_length": 0, "response_format": {"type": "json"}}
    settings = parse_settings(values)
    assert (settings.dry_base, settings.dry_allowed_length, settings.json_schema) == (1.75, 2, {"type": "object"})


def test_numbers_of_any_kind_and_none_are_accepted(make_engine):
    assert (
        Run(make_engine(Babbles(["a"])), max_tokens=2.0, seed=np.int64(1), top_p=np.float32(0.5), stop=None).text
        == "aa"
    )


def test_a_list_of_counts_bans_every_phrase(make_engine):
    assert Run(make_engine(Wants("delve", "dig", "go")), slop_phrases=[["delve", 28671], ["dig", 1]]).text == "go"


def test_a_chat_goes_on_from_the_assistants_own_words(make_engine):
    tokenizer = make_engine(Wants("a")).tokenizer
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Well,"}]
    assert tokenizer.render_chat(messages) == "<s>user: Hi\nassistant: Well,"


def test_chat_templates_render_in_a_sandbox(make_engine):
    engine = make_engine(Wants("a"))
    engine.tokenizer.chat_template = "{{ ''.__class__.__mro__[1].__subclasses__() }}"
    with pytest.raises(AntislopError, match="unsafe"):
        engine.generate(messages=[{"role": "user", "content": "x"}])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"slots": 0}, "slots must be between 1 and 128"),
        ({"gpu_split": "a,b"}, "gpu_split must be"),
        ({"cache": 1}, "unknown"),
    ],
)
def test_loading_options_are_checked_before_any_download(options, message):
    with pytest.raises(AntislopError, match=message):
        Engine.load("owner/name", **options)


def test_a_requests_regex_flags_do_not_reach_the_servers_regexes(make_engine):
    settings = over_defaults({"regex_bans": "one", "regex_flags": "i"}, {"regex_bans": ["two"]})
    assert make_engine(Wants("ONE", "two", "TWO")).generate("> ", **settings).text == "TWO"

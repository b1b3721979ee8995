"""docs/migrating.md."""

from functools import partial
from types import SimpleNamespace

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import exl_antislop
from exl_antislop import compat
from tests.release.cases import MESSAGES, PROMPT

# In the order of their positions, after the prompt.
SAMPLER_ARGUMENTS = {
    "max_length": 40,
    "max_new_tokens": 16,
    "temperature": 1.2,
    "top_k": 9,
    "top_p": 0.9,
    "min_p": 0.05,
    "slop_phrase_prob_adjustments": {"ran sang": 0, "to": 0.3},
    "adjustment_strength": 4,
    "device": "cpu",
    "streaming": True,
}


def test_stop_buffer_is_the_same():
    assert (compat.StopBuffer, compat.StopStatus) == (exl_antislop.StopBuffer, exl_antislop.StopStatus)


@pytest.mark.skipif(torch.cuda.is_available(), reason="with a GPU, these are ExLlamaV2's objects")
def test_script_functions(tiny, capsys, as_released):
    config, tokenizer, cache, generator = compat.load_model(model_directory=str(tiny))
    assert (config.max_seq_len, cache, tokenizer.eos_token_id) == (2048, None, 1)
    settings = SimpleNamespace(temperature=1.0, top_k=1, top_p=0, token_repetition_penalty=1.3)
    arguments = {"prompt": PROMPT, "tokenizer": tokenizer, "generator": generator, "settings": settings}
    arguments |= {"max_length": 12, "stop_sequences": ["SANG"]}
    with generator:
        as_released(list(compat.generate_response_stream(*arguments.values())), "pieces")
        as_released(list(compat.generate_response_stream(**arguments)), "pieces")
        capsys.readouterr()
        for text in (compat.generate_response_fold(*arguments.values()), compat.generate_response_fold(**arguments)):
            as_released(text, "text")
        assert capsys.readouterr().out == text * 2
        as_released(compat.generate_response_fold(PROMPT, tokenizer, generator, settings, 12), "no stops")
        settings.skew = 1
        with pytest.warns(UserWarning, match="skew"):
            compat.generate_response_fold(**arguments)


def test_per_polygon_translate():
    prompts = []

    def generate(*, prompt, stop_sequences):
        prompts.append(prompt)
        assert "::END TEXT" in stop_sequences
        return " A cat::END TEXT"

    page, expected = "猫\n[[0.0, 8.0], [252,8.50]]", "A cat\n[[0.0, 8.0], [252,8.50]]"
    assert compat.per_polygon_translate(generate, page) == expected
    languages = {"source_language": "zh", "target_language": "de"}
    assert compat.per_polygon_translate(generate_fn=generate, input=page, **languages) == expected
    assert "Japanese" in prompts[0] and "English" in prompts[0] and "Chinese" in prompts[-1] and "German" in prompts[-1]


@pytest.mark.parametrize("function, given", [("generate_antislop", "prompt"), ("chat_antislop", "messages")])
def test_antislop_sampler(function, given, tiny, as_released):
    call = partial(getattr(compat, function), add_bos_token=given == "prompt")  # the release gave a chat none
    first = {"model": AutoModelForCausalLM.from_pretrained(tiny), "tokenizer": AutoTokenizer.from_pretrained(tiny)}
    first[given] = PROMPT if given == "prompt" else MESSAGES
    arguments = first | SAMPLER_ARGUMENTS
    for tokens in (call(*arguments.values(), seed=7), call(**arguments, seed=7)):
        as_released([next(tokens), *tokens], "streamed")
    display = {"stream_smoothing": True, "slow_debug": False, "output_every_n_tokens": 1, "debug_delay": 0}
    display |= {"inference_output": None, "debug_output": None}
    soft = {"slop_phrase_prob_adjustments": {"to": 0.5, "ui": 0}, "max_new_tokens": 16, "seed": 7}
    as_released(call(**first, **soft, **display), "soft")
    as_released(call(**first, **soft, match="substring", regex_bans=["ran"]), "substring")
    as_released(call(**first, **soft, antislop_enabled=False, enforce_json=True), "json")

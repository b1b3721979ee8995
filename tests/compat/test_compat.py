import json
import random
import warnings

import pytest
import torch
import transformers

from exl_antislop import compat
from tests.backends.emulation import emulated_exllamav2
from tests.backends.reference import needs_emulation

PAGE = "猫\n[[0.0, 8.0], [252.0, 8.0], [252.0, 27.0], [0.0, 26.0]]\n…\n[[1,2],[3,4.50]]\n犬\n[[9, 9], [1e1, 9]]"
PROMPT = "The old man went to the mountain to cut wood, and the old woman went to the"


def test_per_polygon_translate_always_returns_the_inputs_polygons():
    rng = random.Random(0)
    noise = ["\n", "Cat", " ", "[[1, 2], [3, 4]]", "::END TEXT", "猫", "la" * 999]

    def generate(prompt, stop_sequences):
        assert "::END TEXT" in stop_sequences and "252" not in prompt
        return "".join(rng.choices(noise, k=rng.randint(0, 4)))

    for _ in range(200):
        with warnings.catch_warnings(action="ignore"):
            lines = compat.per_polygon_translate(generate, PAGE).split("\n")
        assert lines[1::2] == PAGE.split("\n")[1::2] and all(0 < len(line) < 99 for line in lines)


def test_per_polygon_translate_takes_a_stream_and_warns_of_a_failure():
    with pytest.warns(UserWarning, match="'犬' is flagged: empty"):
        result = compat.per_polygon_translate(
            lambda prompt, **_: iter([" A", " cat\nmore"] * prompt.endswith("猫\nEnglish:")), PAGE
        )
    assert result.split("\n")[::2] == ["A cat", "…", "犬"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="this is the path with no GPU")
def test_scripts_fall_back_to_the_cpu(small_folder, capsys):
    config, tokenizer, _, generator = compat.load_model(small_folder)
    text = compat.generate_response_fold("Once", tokenizer, generator, None, 5)
    assert (config.max_seq_len, generator.backend, capsys.readouterr().out) == (2048, "native", text)


@needs_emulation
def test_a_users_own_generator_and_settings(model_folder):
    with emulated_exllamav2():
        from exllamav2 import ExLlamaV2, ExLlamaV2Cache, ExLlamaV2Config, ExLlamaV2Tokenizer
        from exllamav2.generator import ExLlamaV2Sampler, ExLlamaV2StreamingGenerator

        config = ExLlamaV2Config(str(model_folder))
        config.max_seq_len, config.max_input_len, config.no_flash_attn = 64, 32, True
        model, tokenizer = ExLlamaV2(config), ExLlamaV2Tokenizer(config)
        cache = ExLlamaV2Cache(model, lazy=True)
        model.load_autosplit(cache)
        generator, settings = ExLlamaV2StreamingGenerator(model, cache, tokenizer), ExLlamaV2Sampler.Settings.greedy()
        generator.begin_stream_ex(tokenizer.encode(PROMPT), settings)  # read with upstream's faulty attention

        def run(*arguments):
            return "".join(compat.generate_response_stream(PROMPT, tokenizer, generator, settings, *arguments))

        stock = transformers.AutoModelForCausalLM.from_pretrained(model_folder, dtype=torch.float32)
        expected = stock.generate(tokenizer.encode(PROMPT), max_new_tokens=3, do_sample=False)[0, -3:]
        with warnings.catch_warnings(action="error"):
            assert [run(3, []) for _ in range(4)] == [tokenizer.decode(expected)] * 4  # no prompt piles up on the last
        assert run(3, [tokenizer.decode(expected[1:2]).upper()]) == tokenizer.decode(expected[:1])
        abandoned = compat.generate_response_stream("Once", tokenizer, generator, settings, 50, [])
        assert next(abandoned) and run(3, []) == tokenizer.decode(expected)
        settings.skew = 0.5
        settings.disallow_tokens(tokenizer, [int(expected[0])])
        with pytest.warns(UserWarning, match="skew"):
            assert run(1, []) != tokenizer.decode(expected[:1])


@needs_emulation
def test_load_model_returns_exllamav2s_own_objects(small_folder):
    with emulated_exllamav2():
        objects = _, tokenizer, _, generator = compat.load_model(small_folder)
        assert [type(item).__name__[9:] for item in objects] == ["Config", "Tokenizer", "Cache", "StreamingGenerator"]
        assert len(list(compat.generate_response_stream("Once", tokenizer, generator, None, 4, []))) <= 4


def test_antislop_samplers_functions_leave_the_callers_model_as_it_was(model_folder):
    model = transformers.AutoModelForCausalLM.from_pretrained(model_folder, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(model_folder)
    prompt, options = "The capital of France is", {"temperature": 0, "stream_smoothing": False, "device": "cpu"}
    plain = compat.generate_antislop(model, tokenizer, prompt, max_length=9, **options)
    banned = compat.generate_antislop(
        model,
        tokenizer,
        prompt,
        max_new_tokens=4,
        slop_phrase_prob_adjustments={"paris": 0.01},
        streaming=True,
        **options,
    )
    assert "Paris" in tokenizer.decode(plain) and "Paris" not in tokenizer.decode([next(banned), *banned])
    assert (
        plain == model.generate(**tokenizer(prompt, return_tensors="pt"), max_length=9, do_sample=False)[0, 5:].tolist()
    )
    messages = [{"role": "user", "content": 'Reply with {"ok": true}'}]
    assert json.loads(
        tokenizer.decode(
            compat.chat_antislop(model, tokenizer, messages, max_new_tokens=40, enforce_json=True, **options)
        )
    )


def test_importing_one_of_antislop_samplers_classes_names_what_replaces_it():
    with pytest.raises(ImportError, match="Instead, call generate_antislop"):
        from exl_antislop.compat import AntiSlopSampler  # noqa: F401
    assert not hasattr(compat, "anything_else")

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers

from exl_antislop import load_slop_list
from tests import oracle
from tests.scripted import Run

STORY = [{"role": "user", "content": "Write a fairy tale about a girl in a village."}]


def test_stories_lose_the_listed_phrases(real_engine):
    slop = dict.fromkeys(load_slop_list("builtin"), 0.0)

    def story(seed, phrases):
        return Run(real_engine, None, messages=STORY, seed=seed, max_tokens=60, min_p=0.1, slop_phrases=phrases).text

    with ThreadPoolExecutor(8) as pool:
        texts = list(pool.map(story, [0, 1, 2, 3] * 2, [None] * 4 + [slop] * 4))
    counts = [len(oracle.phrase_spans(text, slop)) for text in texts]
    assert sum(counts[:4]) >= 4 and sum(counts[4:]) == 0


def test_structured_output_with_a_ban(real_engine):
    schema = {"type": "object", "properties": {"city": {"type": "string", "maxLength": 20}}, "required": ["city"]}
    request = {"messages": [{"role": "user", "content": "Name the capital of France, in JSON."}], "temperature": 0}
    request["response_format"] = {"type": "json_object", "schema": schema | {"additionalProperties": False}}
    assert json.loads(real_engine.generate(**request).text) == {"city": "Paris"}
    assert "paris" not in json.loads(real_engine.generate(**request, banned_strings="paris").text)["city"].lower()


def test_logprobs_of_output_and_of_prompt_equal_those_of_transformers(real_engine, model_folder):
    first = Run(real_engine, "One, two,", temperature=0, max_tokens=20, logprobs=0)
    generated = [entry for event in first.events for entry in event.logprobs]
    prompt = real_engine.tokenize("One, two,") + [entry.token for entry in generated]
    scored = real_engine.generate(prompt, max_tokens=0, prompt_logprobs=True).prompt_logprobs
    model = transformers.AutoModelForCausalLM.from_pretrained(model_folder, dtype=torch.float32)
    with torch.no_grad():
        rows = model(torch.tensor([prompt])).logits[0].log_softmax(-1)
    expected = [rows[index, token].item() for index, token in enumerate(prompt[1:])]
    assert [entry.logprob for entry in scored] == pytest.approx(expected, abs=5e-3)  # the cache is float16
    assert [entry.logprob for entry in generated] == pytest.approx(expected[-20:], abs=5e-3)

"""docs/python.md, the load options, and translation from Python. Arguments go by position and by keyword."""

from contextlib import aclosing, closing
from pathlib import Path

import pytest
import torch

from exl_antislop import (
    AntislopError,
    Done,
    Engine,
    Held,
    Released,
    Rewound,
    StopBuffer,
    StopStatus,
    Usage,
    load_regex_list,
    load_slop_list,
)
from exl_antislop.client import AsyncClient, Client
from exl_antislop.translate import Page, Region, Translation, load_glossary, read_ocr, translate_page
from tests.release.cases import MESSAGES, OWN_PROMPT, PROMPT, REGIONS, REWINDING, SEEDED

SHORT = {"max_tokens": 6, "seed": 7}


@pytest.fixture
def load(tiny):
    threads = torch.get_num_threads()
    yield lambda **options: Engine.load(tiny, **{"backend": "transformers", "device": "cpu"} | options)
    torch.set_num_threads(threads)


def code_of(call, *arguments, **keywords):
    with pytest.raises(AntislopError) as caught:
        call(*arguments, **keywords)
    return caught.value.code


async def test_engine(engine, as_released):
    as_released([engine.model, engine.backend, engine.max_seq_len], "properties")
    for tokens in (engine.tokenize("the sea é"), engine.tokenize(text="the sea é")):
        as_released(tokens, "tokenize")
    as_released(engine.generate(PROMPT, **SHORT), "generate")
    as_released(list(engine.stream(PROMPT, **SHORT))[-1], "generate")
    as_released([event async for event in engine.astream(PROMPT, **SHORT)][-1], "generate")
    for events in (list(engine.stream(**REWINDING)), [event async for event in engine.astream(**REWINDING)]):
        assert {type(event) for event in events} == {Released, Held, Rewound, Done}
        as_released(events, "events")


async def test_closing(tiny):
    engine = Engine.load(model=str(tiny), device="cpu")
    with closing(engine.stream(PROMPT, ignore_eos=True)) as events:
        next(events)
    async with aclosing(engine.astream(PROMPT, ignore_eos=True)) as events:
        await anext(events)
    assert engine.generate(PROMPT, **SHORT).finish_reason == "length"
    engine.close()
    assert code_of(engine.generate, PROMPT) == "closed"


def test_events_can_be_built_and_matched():
    usage = Usage(1, 2, 3, 4, 5)
    assert usage == Usage(prompt_tokens=1, cached_tokens=2, completion_tokens=3, discarded_tokens=4, rewinds=5)
    assert Released("a", (1,), ()) == Released(text="a", tokens=(1,), logprobs=()) != Released("a")
    assert Held("a") == Held(text="a") and Rewound("a", "b") == Rewound(text="a", match="b")
    assert Done("a", "stop", usage) == Done(text="a", finish_reason="stop", usage=usage, prompt_logprobs=())


def test_error_codes(engine, tmp_path):
    assert code_of(engine.generate, PROMPT, top_p=7) == "invalid_request"
    assert code_of(engine.generate, PROMPT, no_such_setting=1) == "invalid_request"
    assert code_of(engine.generate, PROMPT, slop_phrases="builtin") == "invalid_request"
    assert code_of(engine.generate, " cat" * 3000) == "context_length_exceeded"
    assert code_of(engine.generate, PROMPT, grammar='root ::= "x"', banned_strings="x") == "ban_exhausted"
    assert code_of(load_slop_list, tmp_path / "absent.txt") == "invalid_file"
    assert code_of(Engine.load, tmp_path / "absent") == "load_failed"


@pytest.mark.parametrize(
    "options",
    [{"slots": 3}, {"chunk_size": 16}, {"draft": 8}, {"dtype": "float32"}, {"threads": 1}, {"progress": False}],
    ids=lambda options: next(iter(options)),
)
def test_load_option_that_keeps_the_text(options, load, as_released):
    with load(**options) as engine:
        as_released(engine.generate(" ran sang quiet to," * 8, temperature=0, max_tokens=16))


def test_load_option_with_an_effect(load, as_released):
    with load(max_seq_len=16) as engine:
        as_released([engine.max_seq_len, engine.generate(PROMPT, seed=7)], "max_seq_len")
    with load(chat_template="{{ messages[-1].content }} and") as engine:
        as_released(engine.generate(messages=MESSAGES, add_bos_token=False, **SHORT), "chat_template")
    for dtype in ("float16", "bfloat16"):
        with load(dtype=dtype) as engine:
            assert engine.generate(PROMPT, temperature=0, max_tokens=1).text == " quiet"
    for size in (0, 64):
        with load(prefix_cache=size) as engine:
            prompts = (" cat" * 200, " dog" * 200, " cat" * 200)
            reused = [engine.generate(prompt, max_tokens=1).usage.cached_tokens for prompt in prompts]
            assert (reused[-1] > 150) == bool(size)


@pytest.mark.parametrize(
    "name, value",
    [
        *(("cache_mode", mode) for mode in ("q8", "q6", "q4")),
        *(("gpu_split", split) for split in ("6,8", [6, 8])),
        ("reserve_vram", 96),
        ("gpu_layers", 4),
        ("revision", "4.0bpw"),
    ],
)
def test_load_option_that_is_known_but_does_not_apply(name, value, load):
    with pytest.raises(AntislopError, match=name.replace("_", "[-_]")) as caught:
        load(**{name: value})
    assert caught.value.code == "load_failed"


def test_load_options_at_their_neutral_values(load):
    with load(gpu_split="auto", load_in_4bit=False, load_in_8bit=False, draft=0, revision=None) as engine:
        assert engine.backend == "transformers"
    assert code_of(load, no_such_option=1) == "invalid_request"


def test_stop_buffer():
    buffer = StopBuffer(["::END TEXT"])
    assert buffer.feed("Hi.::") == "Hi." and buffer.held == "::" and not buffer.stopped
    assert buffer.feed(chunk="end text more") == "" and buffer.stopped and buffer.flush() == ""
    assert [buffer.append_check(text).name for text in ("Hi", "Hi ::EN")] == ["CONTINUE", "WAITING"]
    assert buffer.append_check(text="a ::END TEXT b") is StopStatus.STOP
    assert [StopStatus.CONTINUE.value, StopStatus.WAITING.value, StopStatus.STOP.value] == [1, 2, 3]
    for exact in (StopBuffer(["END"], True), StopBuffer(stop_sequences=["END"], case_sensitive=True)):
        assert exact.feed("end EN") == "end " and exact.flush() == "EN"


def test_lists_as_settings(engine, stored, as_released):
    phrases, regexes = load_slop_list(path=stored / "lists/pairs.json"), load_regex_list(path="lists/regexes.txt")
    as_released(engine.generate(**SEEDED, slop_phrases=phrases, regex_bans=regexes))
    assert load_slop_list("builtin")["Elara"] < 1


TRANSLATION_OPTIONS = {
    "unit": "block",
    "glossary": {"猫": "cat"},
    "examples": {"月": "the moon"},
    "context": [["鳥", "a bird"]],
    "template": "{page}\n\n{source_language} {source}\n{target_language} {translation}",
    "temperature": 2,
    "repetition_penalty": 2,
    "slop_phrases": ["quiet", "to"],
    "banned_strings": ["quiet", "to"],
    "regex_bans": ["quiet|to"],
}


@pytest.mark.parametrize("name", TRANSLATION_OPTIONS)
def test_translation_option(name, engine, as_released):
    options = OWN_PROMPT | {name: TRANSLATION_OPTIONS[name]}
    results = list(translate_page(engine, REGIONS, "ja", "en", **options))
    assert results != list(translate_page(engine, REGIONS, "ja", "en", **OWN_PROMPT))
    as_released(results)


def test_translate_page(engine, stored, as_released):
    (page,) = read_ocr(path="pages/p1.txt")
    assert page == Page(page.regions, None) == Page(regions=page.regions, image=None)
    assert page.regions == [Region(region["text"], region["polygon"], None) for region in REGIONS]
    regions = [Region(**region, block=None) for region in REGIONS]
    results = list(translate_page(engine=engine, regions=regions, source_language="Japanese", target_language="en"))
    assert [(result.source, result.polygon) for result in results] == [(r.text, r.polygon) for r in regions]
    assert results[2] == Translation(regions[2].polygon, "…", "…", "skipped") and not results[2].flagged
    assert Translation(polygon=[], source="a", translation="a", status="echo", polygons=[]).flagged
    sampling = {"temperature": 1, "top_k": 9, "top_p": 0.9, "min_p": 0.1, "antislop_enabled": True}
    bans = {"slop_phrases": {"ui": 0.5}, "adjustment_strength": 5, "match": "substring"}
    Path("kept.txt").write_text("猫->ran", "utf-8")  # a term that the first answer has; one without it is tried again
    glossary = load_glossary(path="kept.txt")
    as_released(list(translate_page(engine, regions, "ja", "en", glossary=glossary, **OWN_PROMPT, **sampling, **bans)))


def test_client(server, as_released):
    with Client(server.ws) as client:
        as_released(client.info(), "info")
        as_released([client.tokenize("the sea"), client.tokenize(text="a cat")], "tokenize")
        as_released([client.generate(PROMPT, **SHORT), client.generate(prompt=PROMPT, **SHORT)], "generate")
        as_released(list(client.stream(**REWINDING)), "events")
        as_released(list(client.stream(PROMPT, **SHORT, logprobs=1, prompt_logprobs=True)), "logprobs")
        as_released(list(client.translate(REGIONS, "ja", "en", **OWN_PROMPT)), "translate")
        named = {"regions": [Region(**region) for region in REGIONS], "source_language": "ja", "target_language": "en"}
        as_released(list(client.translate(**named, **OWN_PROMPT)), "translate")
        assert code_of(client.generate, PROMPT, top_p=7) == "invalid_request"
    client = Client(url=f"{server.http.replace('http', 'ws')}/ws", api_key="unused")
    as_released(client.info(), "info")
    client.close()
    assert code_of(client.info) == "connection_failed"


async def test_async_client(server, as_released):
    async with AsyncClient(server.ws) as client:
        as_released(await client.info(), "info")
        as_released([await client.tokenize("the sea"), await client.tokenize(text="a cat")], "tokenize")
        as_released([await client.generate(PROMPT, **SHORT), await client.generate(**SEEDED)], "generate")
        as_released([event async for event in client.stream(**REWINDING)], "events")
        as_released([event async for event in client.stream(PROMPT, **SHORT)], "by position")
        as_released([result async for result in client.translate(REGIONS, "ja", "en", **OWN_PROMPT)], "translate")
    async with AsyncClient(url=server.ws, api_key="unused") as client:
        results = client.translate(regions=REGIONS, source_language="ja", target_language="en", **OWN_PROMPT)
        as_released([result async for result in results], "translate")

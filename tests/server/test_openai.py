import http.client
import json
import math

import httpx
import openai
import pydantic
import pytest

from tests.generation.test_structured import Spells
from tests.scripted import Babbles, ScriptedTokenizer, Wants, endless, wait_until

POLICY = Wants("Hi· delve· 0xF09F·x", "Hi· there·0xF09F·0x9880·.·EN·D·!")
TEXT = "Hi there😀.END!"
MESSAGES = [
    {"role": "developer", "content": "Be brief."},
    {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
]


def client_of(server):
    return openai.OpenAI(base_url=f"{server.http}/v1", api_key="none", max_retries=0)


@pytest.fixture
def server(serve):
    return serve(POLICY, {"slots": 2}, defaults={"slop_phrases": ["delve"]})


@pytest.fixture
def client(server):
    with client_of(server) as client:
        yield client


def test_a_completion(client):
    result = client.completions.create(model="any", prompt="", stop="END", temperature=0)
    assert (result.object, result.model) == ("text_completion", "scripted-model")
    assert [(choice.text, choice.finish_reason, choice.logprobs) for choice in result.choices] == [
        ("Hi there😀.", "stop", None)
    ]
    assert (result.usage.prompt_tokens, result.usage.completion_tokens, result.usage.total_tokens) == (1, 7, 8)


def test_n_and_lists_of_prompts_with_echo(client):
    result = client.completions.create(model="m", prompt=["a ", "bb "], n=2, max_tokens=1, echo=True)
    assert [(c.index, c.text, c.finish_reason) for c in result.choices] == [
        (index, prompt + "Hi", "length") for index, prompt in enumerate(["a ", "a ", "bb ", "bb "])
    ]
    assert (result.usage.prompt_tokens, result.usage.completion_tokens) == (7, 4)
    assert client.completions.create(model="m", prompt=[[0, 101], [0]], max_tokens=1).usage.prompt_tokens == 3


def test_a_streamed_completion_keeps_an_emoji_whole_and_ends_with_usage(client):
    *chunks, last = client.completions.create(
        model="m", prompt="> ", stream=True, stream_options={"include_usage": True}
    )
    assert [chunk.choices[0].text for chunk in chunks] == ["Hi", " there", "😀", ".", "EN", "D", "!", ""]
    assert [chunk.choices[0].finish_reason for chunk in chunks] == [None] * 7 + ["stop"]
    assert (last.choices, last.usage.completion_tokens) == ([], 9)


def test_a_chat_completion(server, client):
    (choice,) = client.chat.completions.create(model="m", messages=MESSAGES, max_completion_tokens=2).choices
    assert (choice.message.role, choice.message.content, choice.finish_reason) == ("assistant", "Hi there", "length")
    assert server.backend.tokenizer.decode(server.backend.caches[0]).startswith(
        "<s>system: Be brief.\nuser: Hi\nassistant:"
    )


def test_the_stream_helper_with_two_choices_and_logprobs(client):
    with client.chat.completions.stream(model="m", messages=MESSAGES, n=2, logprobs=True, top_logprobs=2) as stream:
        choices = stream.get_final_completion().choices
    assert [(c.message.role, c.message.content, c.finish_reason) for c in choices] == [("assistant", TEXT, "stop")] * 2
    entries = choices[0].logprobs.content
    assert bytes(byte for entry in entries for byte in entry.bytes).decode() == TEXT
    assert (entries[1].logprob, [top.token for top in entries[1].top_logprobs]) == (-50, [" delve", " there"])


def test_completion_logprobs_with_and_without_echo(serve):
    with client_of(serve(Spells(["xy", "z"]))) as client:
        request = {
            "model": "m",
            "prompt": "ab",
            "max_tokens": 3,
            "logprobs": 1,
            "temperature": 0,
            "logit_bias": {"1": -100},
        }
        plain, echoed = (client.completions.create(**request, echo=echo).choices[0] for echo in (False, True))
    assert "".join(echoed.logprobs.tokens) == echoed.text == "ab" + plain.text
    assert echoed.logprobs.text_offset == [0, 1, *plain.logprobs.text_offset] and plain.logprobs.text_offset[0] == 2
    assert all(-math.inf < logprob < 0 for logprob in echoed.logprobs.token_logprobs)


@pytest.mark.parametrize("seed", [7, 7.0])
def test_a_seed_repeats_and_choices_differ(serve, seed):
    with client_of(serve(Babbles(list("abcdef")))) as client:
        first, second = (
            [c.text for c in client.completions.create(model="m", prompt=">", n=3, seed=seed, max_tokens=20).choices]
            for _ in "12"
        )
    assert first == second and len(set(first)) == 3


def test_the_parse_helper_gets_its_schema(serve):
    class Pet(pydantic.BaseModel):
        tame: bool

    with client_of(serve(Spells(["x"]))) as client:
        assert isinstance(
            client.chat.completions.parse(model="m", messages=MESSAGES, response_format=Pet).choices[0].message.parsed,
            Pet,
        )


@pytest.mark.parametrize(
    ("fields", "delves"),
    [
        ({"antislop_enabled": False, "regex_bans": False}, True),
        ({"slop_phrases": [], "regex_bans": [r"de\w+e\b"]}, False),
        ({"slop_phrases": [["delve", 28671], ["tapestry", 5]]}, False),
        ({"slop_phrases": [["delve", 0.03]], "adjustment_strength": 1}, True),
        ({"slop_phrases": [], "banned_tokens": ["ELV"]}, False),
        ({"slop_phrases": [], "custom_token_bans": f"2,{POLICY.id(' delve')}"}, False),
    ],
)
def test_antislop_fields_work_while_streaming(client, fields, delves):
    chunks = client.completions.create(model="m", prompt="> ", stream=True, extra_body=fields)
    assert ("delve" in "".join(chunk.choices[0].text for chunk in chunks)) == delves


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"top_p": 7}, "top_p must be between 0 and 1, got 7"),
        ({"n": 65}, "n must be between 1 and 64, got 65"),
        ({"functions": [{"name": "f"}]}, "functions is not supported"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "'image_url' are not supported"),
        ({"messages": [{"role": "user", "content": "x" * 3000}], "stream": True}, "the context holds 2048"),
    ],
)
def test_errors_have_openais_shape(client, fields, message):
    with pytest.raises(openai.BadRequestError, match=message) as caught:
        client.chat.completions.create(**{"model": "m", "messages": MESSAGES, **fields})
    assert caught.value.type == "invalid_request_error" and caught.value.code


def test_an_error_in_the_middle_of_a_stream_reaches_the_client(client):
    with pytest.raises(openai.APIError, match="no way around"):
        list(
            client.completions.create(
                model="m", prompt="> ", stream=True, extra_body={"banned_strings": "there", "slop_phrases": "delve"}
            )
        )


@pytest.mark.parametrize(
    ("method", "path", "body", "status"),
    [
        ("POST", "/v1/completions", b"{oops", 400),
        ("POST", "/v1/completions", b"{}", 400),
        ("GET", "/v1/completions", None, 405),
        ("GET", "/page/..%2Frun.py", None, 404),
    ],
)
def test_other_errors_have_the_same_shape(server, method, path, body, status):
    response = httpx.request(method, server.http + path, content=body)
    assert (response.status_code, set(response.json()["error"])) == (status, {"message", "type", "param", "code"})


def test_a_setting_that_we_lack_is_warned_about_by_name(server, caplog):
    body = {
        "prompt": "> ",
        "eta_cutoff": 0.3,
        "skew": 0,
        "odd\r\nname": 1,
        "rep_pen": 1.2,
        "repetition_penalty": 1.1,
    }
    response = httpx.post(f"{server.http}/v1/completions", json=body)
    warnings = response.json()["warnings"]
    assert [warning.split()[0] for warning in warnings] == ["rep_pen", "eta_cutoff", "'odd\\r\\nname'"]
    assert json.loads(response.headers["x-antislop-warnings"]) == warnings and "eta_cutoff" in caplog.text


@pytest.mark.parametrize("stream", [False, True])
def test_models_answers_during_a_generation_and_a_disconnect_cancels_it(serve, stream):
    server = serve(*endless())
    connection = http.client.HTTPConnection("127.0.0.1", server.port)
    connection.request("POST", "/v1/completions", json.dumps({"prompt": "x", "stream": stream, "n": 2}))
    wait_until(lambda: server.engine.status().running)
    with client_of(server) as client:
        assert [model.id for model in client.models.list()] == [client.models.retrieve("scripted-model").id]
    connection.close()
    wait_until(lambda: not server.engine.status().running and not server.engine.status().waiting)


@pytest.mark.parametrize("stream", [False, True])
def test_a_trimmed_prompt_is_reported(server, stream):
    body = {"truncation_length": 8192, "max_tokens": 48, "stream": stream}
    chat = [{"role": "user", "content": "x" * 3000}, {"role": "assistant", "content": "y"}, MESSAGES[1]]
    for route, given in (("completions", {"prompt": "x" * 3000}), ("chat/completions", {"messages": chat})):
        response = httpx.post(f"{server.http}/v1/{route}", json=body | given)
        assert "longer than 2000 tokens" in response.headers["x-antislop-warnings"]


SILLY_TAVERN = {
    **dict.fromkeys(("max_new_tokens", "max_tokens", "n_predict", "num_predict"), 50),
    **dict.fromkeys(("stop", "stopping_strings"), ("\nUser:", "END")),
    **dict.fromkeys(("repetition_penalty", "rep_pen", "repeat_penalty"), 1.1),
    **dict.fromkeys(("repetition_penalty_range", "rep_pen_range", "repeat_last_n", "repetition_decay", "skew"), 0),
    **dict.fromkeys(("top_k", "top_a", "frequency_penalty", "presence_penalty", "min_tokens", "smoothing_factor"), 0),
    **dict.fromkeys(("mirostat", "mirostat_mode", "max_tokens_second", "dry_penalty_last_n", "xtc_probability"), 0),
    **dict.fromkeys(("nsigma", "top_n_sigma", "min_keep"), 0),
    **dict.fromkeys(("top_p", "typical", "typical_p", "tfs", "tfs_z", "smoothing_curve", "guidance_scale"), 1),
    **dict.fromkeys(("rep_pen_slope", "n"), 1),
    **dict.fromkeys(("ban_eos_token", "ignore_eos", "speculative_ngram", "legacy_api"), False),
    **dict.fromkeys(
        ("add_bos_token", "skip_special_tokens", "spaces_between_special_tokens", "temperature_last"), True
    ),
    **dict.fromkeys(("include_reasoning", "stream"), True),
    **dict.fromkeys(("custom_token_bans", "negative_prompt", "grammar_string"), ""),
    **{"prompt": "User: hello\nBot:", "temperature": 0.9, "min_p": 0.05, "seed": -1, "json_schema": {}},
    **{
        "dry_multiplier": 0.8,
        "dry_base": 1.75,
        "dry_allowed_length": 2,
        "dry_sequence_breakers": r'["\n", ":", "\"", "*"]',
    },
    **{"mirostat_tau": 5, "mirostat_eta": 0.1, "xtc_threshold": 0.1, "truncation_length": 2048, "num_ctx": 2048},
    **{"banned_strings": ["delve"], "api_type": "tabby", "api_server": "http://127.0.0.1:8000", "logit_bias": {}},
}


def test_sillytavern_in_tabbyapi_mode(serve):
    server = serve(POLICY, api_key="k")
    with httpx.Client(base_url=f"{server.http}/v1", headers={"x-api-key": "k", "authorization": "Bearer k"}) as client:
        assert (
            client.get("/model/list").json()["data"][0]["id"] == client.get("/model").json()["id"] == "scripted-model"
        )
        assert client.post("/token/encode", json={"text": "ab"}).json() == {"tokens": [101, 102], "length": 2}
        response = client.post("/completions", json=SILLY_TAVERN)
        trimmed = client.post("/completions", json=SILLY_TAVERN | {"truncation_length": 4, "stream": False})
    *events, last = [line.removeprefix("data: ") for line in response.text.split("\n\n") if line]
    assert (response.headers["content-type"], last) == ("text/event-stream", "[DONE]")
    assert "".join(json.loads(event)["choices"][0]["text"] for event in events) == "Hi there😀."
    assert "x-antislop-warnings" not in response.headers and trimmed.json()["usage"]["prompt_tokens"] == 4


HELD = {"prompt": "> ", "logprobs": 1, "api_type": "tabby", "slop_phrases": ["delve", "hi there😀 you"], "stop": "ND!"}


def test_sillytavern_can_cut_the_text_into_tokens_at_its_offsets(server):
    (choice,) = httpx.post(f"{server.http}/v1/completions", json=HELD).json()["choices"]
    assert choice["text"] == "Hi there😀.E"
    assert choice["logprobs"]["text_offset"] == [0, 2, 8, 8, 10]  # in UTF-16 units, of which the emoji has two


def test_a_stream_with_logprobs_has_one_chunk_for_each_token(server):
    response = httpx.post(f"{server.http}/v1/completions", json=HELD | {"stream": True})
    choices = [json.loads(event.removeprefix("data: "))["choices"][0] for event in response.text.split("\n\n")[:-2]]
    assert [choice["text"] for choice in choices] == ["Hi", " there", "", "😀", ".", "E", ""]
    assert [len(choice["logprobs"]["tokens"]) for choice in choices if choice["logprobs"]] == [1] * 5


def test_a_stream_that_its_client_leaves_is_still_counted(serve):
    server = serve(*endless())
    with httpx.stream("POST", f"{server.http}/v1/completions", json={"prompt": "x", "stream": True}) as response:
        next(response.iter_lines())
    wait_until(lambda: 'outcome="cancelled"' in httpx.get(f"{server.http}/metrics").text)
    assert 'antislop_tokens_total{kind="prompt"} 2.0' in httpx.get(f"{server.http}/metrics").text


@pytest.mark.parametrize("stream", [False, True])
def test_a_choice_that_finds_no_way_round_leaves_the_others_whole(serve, stream):
    server = serve(Wants("so· x", "fine·.", gap=0), {"slots": 2})
    body = {"prompt": "> ", "n": 8, "seed": 0, "banned_strings": "x", "stream": stream}
    response = httpx.post(f"{server.http}/v1/completions", json=body)
    if stream:
        lines = [line.removeprefix("data: ") for line in response.text.splitlines() if line.startswith("data: {")]
        choices = [json.loads(line)["choices"][0] for line in lines]
    else:
        choices = response.json()["choices"]
    outcomes = set()
    for index in range(8):
        own = [choice for choice in choices if choice["index"] == index]
        error = own[-1].get("error", {})
        text = "".join(choice["text"] for choice in own)
        outcomes.add((text, own[-1]["finish_reason"], error.get("code"), error.get("text")))
    assert outcomes == {("fine.", "stop", None, None), ("so", "error", "ban_exhausted", "so")}

    all_stuck = httpx.post(f"{server.http}/v1/completions", json=body | {"banned_strings": ["x", "."]})
    assert '"text"' in all_stuck.text and "ban_exhausted" in all_stuck.text
    assert all_stuck.status_code == (200 if stream else 422)


def test_tabbyapis_token_routes_and_properties(server):
    def post(route, **body):
        return httpx.post(f"{server.http}/v1/token/{route}", json=body)

    tokens = post("encode", text="é!", add_bos_token=True).json()["tokens"]
    assert post("decode", tokens=tokens).json() == {"text": "<s>é!"}
    assert post("decode", tokens=tokens, decode_special_tokens=False).json() == {"text": "é!"}
    assert [post("decode", tokens=wrong).status_code for wrong in ([-1], [10**6], [1.5], "1", None)] == [400] * 5
    chat = post("encode", text=MESSAGES).json()["tokens"]
    assert post("decode", tokens=chat).json() == {"text": "<s>system: Be brief.\nuser: Hi\nassistant:"}
    assert httpx.get(f"{server.http}/props").json() == {
        "total_slots": 2,
        "chat_template": ScriptedTokenizer.chat_template,
        "default_generation_settings": {"n_ctx": 2048},
    }

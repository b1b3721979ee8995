"""docs/http.md and docs/operating.md."""

import json
import re
import signal

import httpx
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from exl_antislop import Done
from exl_antislop.client import Client
from tests.release.cases import GRAMMAR, MESSAGES, PROMPT, REWINDING, SCHEMA, SEEDED
from tests.release.tiny_model import EOS, token_of

TEXT = {"prompt": PROMPT, "max_tokens": 3, "seed": 7}
CHAT = {"messages": MESSAGES, "max_tokens": 3, "seed": 7, "add_bos_token": False}
LABELS = ("model", "user", "metadata", "safety_identifier", "prompt_cache_key", "api_type", "api_server", "num_ctx")
BODIES = {
    "text": TEXT | dict.fromkeys(LABELS, "any"),
    "bans": REWINDING,
    "several": TEXT | {"prompt": [PROMPT, "a dog"], "n": 2, "best_of": 2},
    "ids": TEXT | {"prompt": [0, token_of("moon")], "echo": True},
    "logprobs": TEXT | {"logprobs": 2},
    "n_probs": TEXT | {"n_probs": 1},
    "echo with logprobs": TEXT | {"echo": True, "logprobs": 1},
    "unset": TEXT | {"temperature": 0, "seed": -1, "top_k": -1, "max_tokens": -1, "stop": "sang"},
    "neutral": TEXT | {"smoothing_factor": 0, "json_schema": {}, "grammar_string": "", "custom_token_bans": ""},
    "chat": CHAT,
    "chat parts": CHAT | {"messages": [{"role": "user", "content": [{"type": "text", "text": "the sea"}]}]},
    "chat logprobs": CHAT | {"logprobs": True, "top_logprobs": 2},
}
STREAMS = {
    "text": REWINDING,
    "echo": TEXT | {"echo": True},
    "logprobs": TEXT | {"logprobs": 1},
    "chat": CHAT | {"stream_options": {"include_usage": True}},
    "failing": TEXT | {"grammar": 'root ::= " cat" "x"', "banned_strings": "x"},
}
REFUSED = {
    "range": TEXT | {"top_p": 7},
    "too long": TEXT | {"prompt": " cat" * 3000},
    "too long to stream": TEXT | {"prompt": " cat" * 3000, "stream": True},
    "no way out": TEXT | {"grammar": 'root ::= "x"', "banned_strings": "x"},
}

PENALISED, EAGER_TO_END = {"repetition_penalty": 3}, {"logit_bias": {EOS: 9}}
# Another program's name, a value for it, and the settings beside which that value changes the text.
OTHER_NAMES = [
    *((name, 2, {"max_tokens": None, "stop": "sang"}) for name in ("max_completion_tokens", "max_new_tokens")),
    *((name, 2, {"max_tokens": None, "stop": "sang"}) for name in ("n_predict", "num_predict")),
    ("stopping_strings", ["moon"], {}),
    ("min_length", 4, EAGER_TO_END),
    ("sampler_seed", 8, {"seed": None}),
    ("temp", 0.3, {}),
    *((name, 1.5, {}) for name in ("rep_pen", "repeat_penalty", "freq_pen", "pres_pen")),
    *((name, 2, PENALISED) for name in ("repetition_penalty_range", "rep_pen_range")),
    *((name, 2, PENALISED) for name in ("repeat_last_n", "repetition_range")),
    ("typical", 0.5, {}),
    ("tfs_z", 0.6, {}),
    ("mirostat", 2, {"mirostat_tau": 2}),
    ("dry_penalty_last_n", 2, {"temperature": 0, "dry_multiplier": 1}),
    ("dry_sequence_breakers", '[",", "tapestry"]', {"temperature": 0, "dry_multiplier": 1}),
    ("ban_eos_token", True, EAGER_TO_END),
    ("json_schema", SCHEMA, {}),
    ("grammar_string", GRAMMAR, {}),
    ("custom_token_bans", f"{token_of('to')},{token_of('cat')}", {}),
    ("banned_tokens", ["moon"], {}),
    ("truncation_length", 3, {}),
]


@pytest.fixture(scope="module")
def http(server):
    with httpx.Client(base_url=server.http, timeout=60, trust_env=False) as client:
        yield client


def complete(http, body, **options):
    return http.post("/v1/chat/completions" if "messages" in body else "/v1/completions", json=body, **options)


def text_of(response):
    return response.json()["choices"][0]["text"]


def without_wording(body):
    if "error" in body:
        body["error"]["message"] = bool(body["error"]["message"])
    return body


@pytest.mark.parametrize("case", BODIES)
def test_completion(case, http, as_released):
    response = complete(http, BODIES[case])
    assert response.headers["content-type"] == "application/json" and "warnings" not in response.json()
    as_released(response.json())


@pytest.mark.parametrize("case", STREAMS)
def test_stream(case, http, as_released):
    response = complete(http, STREAMS[case] | {"stream": True})
    assert response.headers["content-type"].partition(";")[0] == "text/event-stream"
    assert response.headers["x-accel-buffering"] == "no"
    assert re.fullmatch(r"(data: \{[^\r\n]*\n\n)+data: \[DONE\]\n\n", response.text)
    events = response.text.split("\n\n")[:-2]
    as_released([without_wording(json.loads(event.removeprefix("data: "))) for event in events])


@pytest.mark.parametrize("case", REFUSED)
def test_refusal(case, http, as_released):
    response = complete(http, REFUSED[case])
    as_released([response.status_code, without_wording(response.json())])


@pytest.mark.parametrize("name, value, beside", OTHER_NAMES, ids=[case[0] for case in OTHER_NAMES])
def test_other_name(name, value, beside, http, as_released):
    response = complete(http, SEEDED | beside | {name: value})
    assert "warnings" not in response.json()
    assert text_of(response) != text_of(complete(http, SEEDED | beside))
    as_released(text_of(response))


def test_warnings(http, server):
    body = TEXT | {"skew": 0.3, "no_such_field": 1}
    response = complete(http, body)
    first, second = response.json()["warnings"]
    assert "skew" in first and "no_such_field" in second and "no_such_field" in server.log.read_text()
    for each in (response, complete(http, body | {"stream": True})):
        assert json.loads(each.headers["x-antislop-warnings"]) == [first, second]


def test_other_routes(http, as_released):
    for path in ("/v1/models", "/v1/model/list", "/v1/model", "/v1/models/tiny", "/v1/models/other", "/health"):
        response = http.get(path)
        as_released([response.status_code, without_wording(response.json())], path)
    assert http.get("/v1/model").json()["id"] == "tiny"
    as_released(http.post("/v1/token/encode", json={"text": PROMPT}).json(), "encode")
    as_released(http.post("/v1/token/encode", json={"text": PROMPT, "add_bos_token": True}).json(), "with BOS")
    assert http.get("/").headers["content-type"].startswith("text/html")


def test_metrics(http):
    def read():
        lines = [line for line in http.get("/metrics").text.splitlines() if line.startswith("antislop_")]
        return {name: float(value) for name, value in map(str.split, lines)}

    complete(http, REWINDING)
    before, usage, after = read(), complete(http, REWINDING).json()["usage"], read()
    growth = {
        'antislop_requests_total{outcome="length",protocol="openai"}': 1,
        'antislop_tokens_total{kind="prompt"}': 6,
        'antislop_tokens_total{kind="cached"}': 5,
        'antislop_tokens_total{kind="completion"}': 8,
        'antislop_tokens_total{kind="discarded"}': usage["discarded_tokens"],
        "antislop_rewinds_total": usage["rewinds"],
        "antislop_time_to_first_text_seconds_count": 1,
    }
    assert {name: after[name] - before[name] for name in growth} == growth
    assert (after["antislop_queued"], after["antislop_healthy"]) == (0, 1) and "antislop_running" in after


def test_a_server_with_every_flag(start_server, run, monkeypatch, as_released):
    server = start_server(
        *("--host", "127.0.0.1", "--api-key", "secret", "--allow-no-key", "--log-prompts"),
        *("--allow-origin", "https://page.example", "--allow-host", "name.example", "--max-queue", "1", "--grace", "0"),
        *("--slop_adjustments_file", "lists/pairs.json", "--adjustment-strength", "10", "--match", "substring"),
        *("--ban", "moon", "--regex", "c.t", "--regex-file", "lists/regexes.txt", "--slots", "2"),
    )
    with httpx.Client(base_url=server.http, timeout=60, trust_env=False) as http:
        assert [http.get(path).status_code for path in ("/", "/health", "/v1/models")] == [200, 200, 401]
        assert http.get("/v1/models", headers={"authorization": "Bearer secret"}).status_code == 200
        http.headers["x-api-key"] = "secret"
        for header, allowed in (("origin", "https://page.example"), ("host", "name.example")):
            statuses = [http.get("/v1/model", headers={header: name}).status_code for name in (allowed, allowed + "s")]
            assert statuses == [200, 403]
        as_released(text_of(complete(http, SEEDED)), "the server's bans")
        as_released(text_of(complete(http, SEEDED | {"antislop_enabled": False})), "no bans")
        as_released(text_of(complete(http, SEEDED | {"regex_bans": False})), "no regexes")
        as_released(text_of(complete(http, SEEDED | {"slop_phrases": ["sea"], "banned_strings": "quiet"})), "its own")
        assert [complete(http, TEXT | {"n": n}).status_code for n in (3, 4)] == [200, 429]
    assert PROMPT in server.log.read_text()

    with pytest.raises(InvalidStatus):
        connect(server.ws)
    with connect(f"{server.ws}?api_key=secret") as socket:
        socket.send('{"action": "echo"}')
        assert json.loads(socket.recv(timeout=60)) == {"action": "echo"}
    remote = ("generate", PROMPT, "--max-tokens", 24, "--seed", 7, "--server", server.ws)
    as_released(run(*remote, "--api-key", "secret").out, "the server's bans")
    monkeypatch.setenv("EXL_ANTISLOP_API_KEY", "secret")
    as_released(run(*remote).out, "the server's bans")

    with Client(server.ws, api_key="secret") as client:
        events = client.stream(PROMPT, ignore_eos=True)
        next(events)
        server.process.send_signal(signal.SIGTERM)
        assert next(event for event in events if isinstance(event, Done)).finish_reason == "cancelled"
    assert server.process.wait(60) == 0

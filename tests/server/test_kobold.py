"""KoboldAI's API, as KoboldAI Lite and SillyTavern call it."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.scripted import Answers, Wants, wait_until
from tests.server.test_websocket import ENDLESS

LITE = {
    **{"n": 1, "max_context_length": 4096, "max_length": 200, "rep_pen": 1.05, "temperature": 0.75, "top_p": 0.92},
    **{"top_k": 100, "top_a": 0, "typical": 1, "tfs": 1, "rep_pen_range": 360, "rep_pen_slope": 1, "memory": ""},
    **{"sampler_order": [6, 0, 1, 3, 4, 2, 5], "trim_stop": True, "genkey": "KCPP1234", "min_p": 0, "nsigma": 0},
    **{"dynatemp_range": 0, "banned_tokens": ["delve"], "render_special": False, "logprobs": False, "logit_bias": {}},
    **{"prompt": "> ", "quiet": True, "stop_sequence": ["You:"], "use_default_badwordsids": False, "bypass_eos": False},
}


def post(server, route, headers=None, **body):
    return httpx.post(f"{server.http}/api/{route}", json=body, headers=headers, timeout=30)


def events_in(response):
    """As KoboldAI Lite finds them."""
    return [json.loads(data) for data in re.findall(r"^event: message\ndata: (.*)\n\n", response.text, re.MULTILINE)]


def test_a_story_goes_round_a_ban_and_ends_before_its_stop(serve):
    server = serve(Wants("We· delve", "We· dig·.·You·:· no"))
    whole = post(server, "v1/generate", **LITE)
    assert "x-antislop-warnings" not in whole.headers
    assert whole.json() == {
        "results": [{"text": "We dig.", "finish_reason": "stop", "prompt_tokens": 3, "completion_tokens": 5}]
    }
    events = events_in(post(server, "extra/generate/stream", **LITE))
    assert "".join(event["token"] for event in events) == "We dig." and events[-1]["finish_reason"] == "stop"


@pytest.mark.parametrize(
    ("memory", "context", "read"),
    [("[M]", 99, "[M]abcdefghijklmnopqrst"), ("[M]", 50, "[M]opqrst"), ("", 50, "lmnopqrst"), ("[M]", 9999, None)],
)
def test_memory_stays_while_the_story_is_cut_to_leave_room_for_the_reply(serve, memory, context, read):
    server, story = serve(Answers(lambda prompt: prompt), {"max_seq_len": 100}), "abcdefghijklmnopqrst"
    body = post(server, "v1/generate", prompt=story, memory=memory, max_context_length=context, max_length=40).json()
    assert body["results"][0]["text"] == (read or memory + story)


def test_errors_come_in_kobolds_shape(serve):
    server = serve(Wants("So· we· delve"), {"max_seq_len": 100})
    refusal = post(server, "v1/generate", prompt="x", memory="m" * 70, max_length=40)
    assert refusal.status_code == 400 and "memory has 71 tokens" in refusal.json()["detail"]["msg"]
    assert "images" in post(server, "v1/generate", prompt="x", images=["AAAA"]).json()["detail"]["msg"]
    assert events_in(post(server, "extra/generate/stream", **LITE))[-1]["error"]["code"] == "ban_exhausted"


@pytest.mark.parametrize("key", [{"genkey": "KCPP1"}, {}])
def test_only_its_own_client_can_poll_and_abort_a_request(serve, key):
    server, stranger = serve(*ENDLESS), {"authorization": "Bearer another"}

    def so_far(headers=None):
        return post(server, "extra/generate/check", headers, **key).json()["results"][0]["text"]

    with ThreadPoolExecutor() as pool:
        running = pool.submit(post, server, "v1/generate", prompt="x", **key)
        wait_until(so_far)
        polled = so_far()
        assert so_far(stranger) == "" and post(server, "extra/abort", stranger, **key).json() == {"success": False}
        assert post(server, "extra/abort", genkey="KCPP2").json() == {"success": False}
        assert httpx.post(f"{server.http}/api/extra/abort", json=key or None).json() == {"success": True}
        assert running.result().json()["results"][0]["text"].startswith(polled)
    wait_until(lambda: 'outcome="cancelled",protocol="kobold"' in httpx.get(f"{server.http}/metrics").text)


def test_what_front_ends_ask_on_connecting(serve):
    server = serve(Wants("ok"))
    routes = ("v1/model", "v1/config/max_context_length", "extra/true_max_context_length", "extra/version")
    assert [httpx.get(f"{server.http}/api/{route}").json() for route in routes] == [
        {"result": "scripted-model"},
        {"value": 2048},
        {"value": 2048},
        {"result": "KoboldCpp", "version": "1.74"},
    ]
    assert post(server, "extra/tokencount", prompt="ab").json() == {"value": 3, "ids": [0, 101, 102]}
    assert post(server, "extra/tokencount", prompt="ab", special=False).json()["ids"] == [101, 102]
    assert post(server, "extra/detokenize", ids=[101, 102]).json()["result"] == "ab"

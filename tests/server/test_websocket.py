import asyncio
import base64
import json
import math

import pytest
from websockets.sync.client import connect

from exl_antislop import AntislopError, Done, load_slop_list
from exl_antislop.client import AsyncClient, Client
from tests.scripted import Answers, Babbles, Run, Wants, endless, wait_until
from tests.server.harness import exchange, receive

STORY = Wants("It was· a· testament· to· the", "It was· proof·.")
ENDLESS = endless()
BOX = [[0.0, 8.0], [252.0, 8.0], [252.0, 27.5], [0, 26]]


def generate(request_id="a", **fields):
    return {"action": "generate", "request_id": request_id, "prompt": "> ", **fields}


@pytest.mark.parametrize("port", ["own", "http"])
def test_the_frames_of_a_request(serve, port):
    server = serve(STORY)
    with connect(server.ws if port == "own" else f"ws://127.0.0.1:{server.port}/ws") as socket:
        frames = exchange(socket, generate(slop_phrases=[["a testament to", 0]], stop=["."]))
    assert {frame.pop("request_id") for frame in frames} == {"a"}
    usage = {"prompt_tokens": 3, "cached_tokens": 0, "completion_tokens": 3, "discarded_tokens": 4, "rewinds": 1}
    usage["model_passes"] = 6  # one for each token but the redrawn one
    assert frames == [
        {"event": "released", "text": "It was"},
        *({"event": "held", "text": text} for text in (" a", " a testament", " a testament to")),
        {"event": "rewound", "text": " a testament to the", "match": "a testament to"},
        {"event": "released", "text": " proof"},
        {"event": "done", "text": "It was proof", "finish_reason": "stop", "stop": ".", "usage": usage},
    ]


def test_tokenize_and_info(serve):
    with Client(serve(STORY).ws) as client:
        assert client.tokenize("ab") == [101, 102]
        assert client.info() == {"model": "scripted-model", "backend": "scripted", "max_seq_len": 2048}


@pytest.mark.parametrize(
    ("frame", "request_id", "message"),
    [
        ("{not json", None, "not valid JSON"),
        (b"\xff\x00", None, "not valid JSON"),
        ("[1]", None, "expected a JSON object"),
        ('{"a":' * 65 + "1" + "}" * 65, None, "nested too deeply"),
        ("[" * 100_000, None, "nested too deeply"),
        ({"action": "info"}, None, "request_id must be"),
        ({"action": "info", "request_id": "x" * 257}, None, "request_id must be"),
        ({"action": ["x"], "request_id": 7}, 7, "action must be one of generate"),
        ({"action": "info", "request_id": "a", "extra": 1}, "a", "unknown field 'extra'"),
        ({"action": "tokenize", "request_id": "a", "text": 5}, "a", "text must be a string"),
        ({"action": "read_ocr", "request_id": "a", "data": "/etc/hosts?"}, "a", "base64"),
        (generate(top_p=7), "a", "top_p must be between 0 and 1, got 7"),
        (generate(colour="red"), "a", "unknown field 'colour'"),
        (generate(regex_bans=["("]), "a", "is not valid"),
        (generate(prompt="x" * 3000), "a", "3001 tokens, and the context holds 2048"),
        ({"action": "translate", "request_id": "a", "regions": []}, "a", "source_language is required"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_frame_gets_one_error_and_the_connection_goes_on(serve, frame, request_id, message):
    with serve(STORY).connect() as socket:
        (error,) = exchange(socket, frame)
        assert (error["event"], error["request_id"]) == ("error", request_id) and message in error["message"]
        assert exchange(socket, generate())[-1]["text"] == "It was a testament to the"


def test_a_requests_list_replaces_the_servers(serve):
    with Client(serve(STORY, defaults={"slop_phrases": ["a testament"]}).ws) as client:
        texts = [client.generate("> ", **more).text for more in ({}, {"slop_phrases": []}, {"antislop_enabled": False})]
    assert texts == ["It was proof.", *["It was a testament to the"] * 2]


def test_a_requests_hard_bans_add_to_the_servers(serve):
    with Client(serve(Wants("a", "b", "c"), defaults={"banned_strings": ["a"]}).ws) as client:
        assert [client.generate("> ", banned_strings=own).text for own in ([], "b")] == ["b", "c"]


def test_a_trimmed_prompt_is_reported(serve):
    with Client(serve(STORY).ws) as client:
        (warning,) = client.generate("x" * 50, truncation_length=10).warnings
    assert "longer than 10 tokens" in warning


def test_a_request_cannot_name_a_file(serve, tmp_path):
    (tmp_path / "list.txt").write_text("a testament")
    with Client(serve(STORY).ws) as client:
        assert "testament" in client.generate("> ", slop_phrases=[str(tmp_path / "list.txt")]).text
        with pytest.raises(AntislopError, match="looks like a list's name"):
            client.generate("> ", slop_phrases=str(tmp_path / "list.txt"))


def test_cancel_ends_only_that_connections_request(serve):
    server = serve(*ENDLESS)
    with server.connect() as socket, server.connect() as stranger:
        exchange(socket, generate(), lambda frame: True)
        for request_id in ("a", "unknown"):
            stranger.send(json.dumps({"action": "cancel", "request_id": request_id}))
        assert exchange(stranger, {"action": "info", "request_id": "i"})[0]["request_id"] == "i"
        duplicate = exchange(socket, generate())[-1]
        assert duplicate["request_id"] is None and "already in flight" in duplicate["message"]
        assert exchange(socket, {"action": "cancel", "request_id": "a"})[-1]["finish_reason"] == "cancelled"
        assert exchange(socket, generate(max_tokens=2))[-1]["finish_reason"] == "length"


def test_a_disconnect_frees_the_model(serve):
    server = serve(*ENDLESS)
    with server.connect() as socket:
        socket.send(json.dumps(generate("b")))
        socket.send(json.dumps(generate("c")))
        receive(socket)
    wait_until(lambda: not server.engine.status().running and not server.engine.status().waiting)


async def test_many_requests_share_a_connection(serve):
    server = serve(Babbles(["a", " ", "b"]), {"slots": 3})
    async with AsyncClient(server.ws) as client:
        results = await asyncio.gather(*(client.generate("> ", seed=seed, max_tokens=20) for seed in range(10)))
        events = [event async for event in client.stream("> ", seed=0, max_tokens=20, logprobs=1)]
        with pytest.raises(AntislopError, match="top_p"):
            await client.generate("> ", top_p=7)
        assert (await client.tokenize("a"), (await client.info())["backend"]) == ([101], "scripted")
    assert [done.text for done in results] == [Run(server.engine, seed=seed, max_tokens=20).text for seed in range(10)]
    assert events[:-1] == Run(server.engine, seed=0, max_tokens=20, logprobs=1).events


def test_the_blocking_client_cancels_an_abandoned_stream(serve):
    with Client(serve(*ENDLESS).ws) as client:
        events = client.stream("> ")
        next(events)
        events.close()
        assert isinstance(client.generate("> ", max_tokens=1), Done)


def test_the_blocking_client_can_be_called_inside_its_own_stream(serve):
    with Client(serve(STORY).ws) as client:
        seen = [(event.text, len(client.tokenize(event.text))) for event in client.stream("> ", max_tokens=2)]
    assert seen == [("It was", 6), (" a", 2), ("It was a", 8)]


def test_a_client_sends_utf8_and_refuses_a_request_that_is_still_too_large(serve):
    phrases = ["свидетельство о"] * 99_000  # 9 MB if escaped
    with Client(serve(STORY).ws) as client:
        with pytest.raises(AntislopError, match="too many bytes in the request"):
            client.generate("語" * 3_000_000)
        with pytest.raises(AntislopError, match="half of a surrogate pair"):
            client.generate("\ud83d")
        assert client.generate("> ", slop_phrases=phrases, max_tokens=1).text == "It was"


def test_an_impossible_tokens_logprob_is_valid_json(serve):
    server = serve(STORY)
    with server.connect() as socket, Client(server.ws) as client:
        frames = exchange(socket, generate(max_tokens=0, prompt_logprobs=True))
        assert [entry["logprob"] for entry in frames[-1]["prompt_logprobs"]] == [-9999, -9999]
        assert client.generate("> ", max_tokens=0, prompt_logprobs=True).prompt_logprobs[0].logprob == -math.inf


async def test_clients_report_a_server_that_has_gone(serve):
    server = serve(STORY)
    async with AsyncClient(server.ws) as client:
        await asyncio.to_thread(server.stop)
        with pytest.raises(AntislopError, match="was lost"):
            await client.info()
    with pytest.raises(AntislopError, match="cannot reach"):
        Client(server.ws)


def test_translate_streams_each_region_and_ignores_the_servers_list(serve):
    server = serve(Answers(lambda prompt: " A cat\nmore"), defaults={"slop_phrases": ["cat"]})
    regions = [{"text": text, "polygon": BOX} for text in ("猫", "……")]
    request = {
        "action": "translate",
        "request_id": "t",
        "regions": regions,
        "source_language": "ja",
        "target_language": "en",
    }
    with server.connect() as socket:
        frames = exchange(socket, request)
        asked = exchange(socket, request | {"antislop_enabled": True})[-1]
    assert [frame["text"] for frame in frames if frame["event"] == "held"][-2:] == ["A ca", "A cat"]
    results = [
        {"polygon": BOX, "source": "猫", "translation": "A cat", "status": "ok"},
        {"polygon": BOX, "source": "……", "translation": "……", "status": "skipped"},
    ]
    assert frames[-5:-1] == [
        {"request_id": "t", "index": index, **fields}
        for index, result in enumerate(results)
        for fields in ({"event": "released", "text": result["translation"]}, {"event": "region", **result})
    ]
    assert frames[-1]["regions"] == results and asked["regions"][0]["translation"] == "A"


def test_a_translation_can_be_cancelled(serve):
    request = {"action": "translate", "request_id": "t", "source_language": "ja", "target_language": "en"}
    with serve(*ENDLESS).connect() as socket:
        exchange(socket, request | {"regions": [{"text": "猫" * 20, "polygon": BOX}] * 50}, lambda frame: True)
        done = exchange(socket, {"action": "cancel", "request_id": "t"})[-1]
    assert (done["finish_reason"], done["regions"]) == ("cancelled", [])


def test_read_ocr(serve):
    data = base64.b64encode(f"猫\n{BOX}\n".encode("utf-16")).decode()
    with serve(STORY).connect() as socket:
        (done,) = exchange(socket, {"action": "read_ocr", "request_id": 1, "data": data})
    assert done["pages"] == [{"regions": [{"text": "猫", "polygon": BOX, "block": None}], "image": None}]


def test_a_lists_own_way_of_matching_and_the_recorded_rewinds_cross_the_wire(serve):
    server = serve(Wants("We· flickered", "We· dug", gap=1.0))
    request = {"slop_phrases": load_slop_list("builtin"), "record_rewinds": True, "temperature": 0}
    with Client(server.ws) as client:
        done = client.generate("> ", **request)
    assert (done.text, done.preferences[0].rejected) == ("We dug", " flickered")
    assert done.preferences == server.engine.generate("> ", **request).preferences

"""Changing models and lists while the server runs. A model is a scripted one that answers with its own name."""

import asyncio
import http.client
import json
import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from exl_antislop import AntislopError
from exl_antislop.client import Client
from exl_antislop_server.models.catalog import models_in
from tests.scripted import ScriptedBackend, Wants, wait_until
from tests.server.harness import exchange, receive
from tests.server.test_websocket import generate

ADMIN = {"x-admin-key": "boss"}
SWITCHING = ("--models-dir", "models", "--model", "one", "--admin-key", "boss")


def load(server, model_name, headers=ADMIN, **fields):
    response = httpx.post(f"{server.http}/v1/model/load", json={"model_name": model_name, **fields}, headers=headers)
    if response.status_code != 200:
        return response.status_code
    return [json.loads(event.removeprefix("data: ")) for event in response.text.split("\n\n") if event]


def complete(server, **fields):
    return httpx.post(f"{server.http}/v1/completions", json={"prompt": "> ", "temperature": 0, **fields}, timeout=30)


def answer(server, **fields):
    return complete(server, **fields).json()["choices"][0]["text"]


def listed(server, headers=None):
    return [model["id"] for model in httpx.get(f"{server.http}/v1/model/list", headers=headers).json()["data"]]


def test_what_a_folder_lists(tmp_path):
    models = ["a/config.json", "b.gguf", "maker/c/c-Q4.gguf", "d-00001-of-00002.gguf"]
    others = ["a/extra.gguf", "d-00002-of-00002.gguf", "maker/c/mmproj-c.gguf", ".cache/e.gguf", "notes.txt"]
    for name in models + others:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert sorted(models_in(tmp_path)) == ["a", "b.gguf", "d-00001-of-00002.gguf", "maker/c/c-Q4.gguf"]


def test_only_an_admin_lists_loads_and_unloads(start):
    server = start(*SWITCHING, "--api-key", "user")
    user = {"x-api-key": "user"}
    assert (listed(server, user), listed(server, {"x-api-key": "boss"})) == (["one"], ["one", "broken", "two"])
    assert [load(server, "two", headers) for headers in ({}, user, {"x-admin-key": "user"})] == [401] * 3
    assert httpx.post(f"{server.http}/v1/model/unload", headers=user).status_code == 401
    permissions = [httpx.get(f"{server.http}/v1/auth/permission", headers=key).json() for key in (user, ADMIN)]
    assert permissions == [{"permission": "api"}, {"permission": "admin"}]
    assert load(start("--models-dir", "models"), "two", {"x-admin-key": ""}) == 403


def test_a_name_never_leads_out_of_the_folder(start, zoo, tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside" / "config.json").touch()
    server = start(*SWITCHING, "--switch-by-request")
    for name in ("../outside", str(tmp_path / "outside"), "outside", "one/../two", "."):
        assert load(server, name) == 404
        assert "there is no model" in complete(server, model=name).json()["warnings"][0]
    load(server, "two", chat_template="outside/config.json", model="outside")
    assert [(options.model.name, options.chat_template) for options in zoo.loads] == [("one", None), ("two", None)]


def test_a_load_reports_progress_and_requests_wait_for_it(start, zoo):
    server = start(*SWITCHING)
    zoo.may_load.clear()
    with ThreadPoolExecutor() as pool:
        with httpx.stream("POST", f"{server.http}/v1/model/load", json={"name": "two"}, headers=ADMIN) as response:
            assert any('"module": 50' in line for line in response.iter_lines())
        waiting = pool.submit(answer, server)  # the admin has left, and the load goes on
        wait_until(lambda: server.service._tickets)
        assert zoo.backends[0].unloaded and httpx.get(f"{server.http}/health").status_code == 200
        zoo.may_load.set()
        assert waiting.result() == "two"


def test_what_tabbyapis_loader_sends(start, zoo):
    server = start(*SWITCHING, "--cache-mode", "q4", "--slots", "3")
    unset = {"cache_size": None, "rope_scale": None, "gpu_split_auto": True, "fasttensors": False}
    *progress, last = load(server, None, max_seq_len=0, max_batch_size=None, cache_mode="FP16", name="two", **unset)
    assert {event["status"] for event in progress} == {"processing"}
    assert last == {"model_type": "model", "module": 100, "modules": 100, "status": "finished"}
    load(server, "two", max_seq_len=512, max_batch_size=2, cache_mode="Q8", gpu_split=[6, 8])
    assert [(o.max_seq_len, o.slots, o.cache_mode, o.gpu_split) for o in zoo.loads[1:]] == [
        (None, 3, None, None),
        (512, 2, "q8", (6, 8)),
    ]
    assert httpx.get(f"{server.http}/v1/model").json()["parameters"] == {"max_seq_len": 512}
    load(server, "two", max_seq_len=-1, rope_scale=2, rope_alpha="auto")
    assert (zoo.loads[-1].context(trained=8192), zoo.loads[-1].rope_alpha) == (16384, 1)


def test_a_draft_model_is_chosen_from_the_same_list(start, zoo):
    zoo.backend_for = lambda name, **shape: ScriptedBackend(Wants("one vocabulary"), **shape)
    server = start(*SWITCHING, "--draft-model", "two")
    assert len(httpx.get(f"{server.http}/v1/model/draft/list", headers=ADMIN).json()["data"]) == 3
    assert load(server, "two", draft_model={"draft_model_name": "models/one"}) == 404
    events = load(server, "two", draft={"draft_model_name": "one", "draft_rope_scale": None})
    assert [event["model_type"] for event in events if event["status"] == "finished"] == ["draft", "model"]
    assert sorted(path.name for path in zoo.paths) == ["one", "one", "two", "two"]
    assert (zoo.loads[-1].model.name, zoo.loads[-1].draft_model.name) == ("two", "one")


def test_a_chosen_draft_model_keeps_the_revision_of_its_section(start, zoo, tmp_path):
    zoo.backend_for = lambda name, **shape: ScriptedBackend(Wants("one vocabulary"), **shape)
    (tmp_path / "config.yaml").write_text("models: {small: {model: maker/small, revision: 6.0bpw}}")
    server = start(*SWITCHING, "--config", "config.yaml")
    load(server, "two", draft_model={"draft_model_name": "small"})
    assert (zoo.loads[-1].draft_model, zoo.loads[-1].draft_revision) == ("maker/small", "6.0bpw")


def test_running_requests_finish_on_the_old_model(start, zoo):
    server, go_on = start(*SWITCHING), threading.Event()
    zoo.backends[0].before_pass = lambda feeds: go_on.wait(20)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(answer, server)
        wait_until(lambda: server.service.models.engine.status().running)
        with httpx.stream("POST", f"{server.http}/v1/model/load", json={"name": "two"}, headers=ADMIN) as response:
            next(response.iter_lines())
        later = pool.submit(answer, server)
        wait_until(lambda: len(server.service._tickets) == 2)
        assert not zoo.backends[0].unloaded
        go_on.set()
        assert (running.result(), later.result()) == ("one", "two")


def test_a_failed_load_says_why_and_brings_the_old_model_back(start):
    server = start(*SWITCHING, "--switch-by-request")
    assert load(server, "broken")[-1]["error"]["message"] == "broken did not load: its weights are cut short"
    assert answer(server) == "one"
    refusal = complete(server, model="broken")
    assert (refusal.status_code, refusal.json()["error"]["code"], answer(server)) == (503, "load_failed", "one")


def test_a_model_that_cannot_come_back_fails_the_health_check_until_it_does(start, zoo):
    server = start(*SWITCHING)
    zoo.broken.add("one")
    load(server, "broken")
    assert httpx.get(f"{server.http}/health").json() == {"status": "model_failed"}
    zoo.broken.remove("one")
    assert answer(server) == "one" and httpx.get(f"{server.http}/health").status_code == 200


def test_an_empty_server_refuses_requests_until_a_model_is_loaded(start, zoo):
    server = start("--models-dir", "models", "--admin-key", "boss")
    for _ in range(2):
        assert [httpx.get(server.http + path).status_code for path in ("/health", "/v1/model")] == [503, 503]
        assert complete(server, model="one").json()["error"]["code"] == "no_model" and listed(server) == []
        load(server, "two")
        assert answer(server) == "two"
        assert httpx.post(f"{server.http}/v1/model/unload", headers=ADMIN).status_code == 200
        assert zoo.backends[-1].unloaded and "antislop_loaded 0.0" in httpx.get(f"{server.http}/metrics").text


def test_a_request_switches_only_if_that_is_allowed(start):
    body = complete(start(*SWITCHING), model="two").json()
    assert body["model"] == "one" and "--switch-by-request" in body["warnings"][0]
    server = start(*SWITCHING, "--switch-by-request")
    assert listed(server) == ["one", "broken", "two"]
    assert [complete(server, model=name).json()["model"] for name in ("two", "gpt-4", "one")] == ["two", "two", "one"]
    with Client(server.ws) as client:
        assert (client.generate("x", model="two", temperature=0).text, client.info()["model"]) == ("two", "two")


def test_an_idle_model_is_freed_and_the_next_request_loads_it(start, zoo):
    server = start(*SWITCHING, "--idle-unload", "0.05")
    wait_until(lambda: zoo.backends[0].unloaded)
    with Client(server.ws) as client:
        assert client.info()["model"] == "one" and httpx.get(f"{server.http}/health").status_code == 200
    assert len(zoo.loads) == 1 and answer(server) == "one"


def test_twenty_switches_under_traffic_lose_no_request(start, zoo):
    server, finished = start(*SWITCHING), threading.Event()

    def over_http():
        while not finished.is_set():
            body = complete(server).json()
            assert body["choices"][0]["text"] == body["model"]

    def over_a_websocket(request):
        with server.connect() as socket:
            while not finished.is_set():
                assert exchange(socket, request, lambda frame: True)[0]["response"] in ("one", "two", "x")

    with ThreadPoolExecutor() as pool:
        traffic = [
            pool.submit(over_http),
            pool.submit(over_a_websocket, {"action": "oneShotInfer", "text": "x", "maxNew": 9, "temp": 0}),
            pool.submit(over_a_websocket, {"action": "leftTrim", "text": "x", "desiredLen": 9}),
        ]
        try:
            assert [load(server, name)[-1]["status"] for name in ["two", "one"] * 10] == ["finished"] * 20
        finally:
            finished.set()
        for client in traffic:
            client.result()
    assert [backend.unloaded for backend in zoo.backends] == [True] * 20 + [False]


def test_a_changed_list_is_picked_up_and_a_broken_one_is_not(start, tmp_path, caplog):
    path = tmp_path / "slop.json"
    path.write_text('["other"]')
    server = start("--model", "models/one", "--slop", "slop.json")
    assert answer(server) == "one"
    path.write_text('["one"]')
    wait_until(lambda: answer(server) == "other")
    for spoil, reason in ((lambda: path.write_text('["other"'), "not valid JSON"), (path.unlink, "No such file")):
        with caplog.at_level(logging.ERROR):
            spoil()
            wait_until(lambda reason=reason: reason in caplog.text)
        assert answer(server) == "other"
    path.write_text('["other"]')
    wait_until(lambda: answer(server) == "one")


def test_a_request_asks_for_a_list_by_name(start, tmp_path):
    (tmp_path / "numbers.txt").write_text("one")
    server = start("--model", "models/one", "--list", "numbers=numbers.txt")
    assert [answer(server, slop_list=name) for name in (None, "numbers", "builtin")] == ["one", "other", "one"]
    assert httpx.get(f"{server.http}/v1/slop/lists").json()["data"] == [{"id": "builtin"}, {"id": "numbers"}]
    with Client(server.ws) as client:
        assert client.generate("> ", slop_list="numbers").text == "other"
        for fields, message in (
            ({"slop_list": "numbers.txt"}, "did you mean 'numbers'"),
            ({"slop_phrases": []}, "both"),
        ):
            with pytest.raises(AntislopError, match=message):
                client.generate("x", **{"slop_list": "numbers", **fields})


def hold_the_model(server, zoo, socket):
    """Start a request that runs until the event is set."""
    go_on = threading.Event()
    zoo.backends[0].before_pass = lambda feeds: go_on.wait(20)
    socket.send(json.dumps(generate("running")))
    wait_until(lambda: server.service.models.engine.status().running)
    return go_on


def test_no_model_is_loaded_for_a_request_that_is_cancelled_or_whose_client_has_left(start, zoo):
    server = start(*SWITCHING, "--switch-by-request")
    translation = {"regions": [], "source_language": "ja", "target_language": "en"}
    with server.connect() as socket:
        go_on = hold_the_model(server, zoo, socket)
        leaving = http.client.HTTPConnection("127.0.0.1", server.port)
        leaving.request("POST", "/v1/completions", json.dumps({"prompt": "x", "model": "two"}))
        wait_until(lambda: len(server.service._tickets) == 2)
        for request in (
            generate(1, model="two"),
            {"action": "translate", "request_id": 1, "model": "two", **translation},
            {"action": "infer", "request_id": 1, "text": "x", "max_new_tokens": 3},
        ):
            socket.send(json.dumps(request))
            wait_until(lambda: len(server.service._tickets) == 3)
            (ending,) = exchange(socket, {"action": "cancel", "request_id": 1}, lambda frame: True)
            assert ending.get("finish_reason") == "cancelled" or ending["stop_reason"] == "interrupted"
        leaving.close()
        wait_until(lambda: len(server.service._tickets) == 1)
        go_on.set()
    assert answer(server) == "one" and len(zoo.loads) == 1


@pytest.mark.parametrize("grace", [0, 30])
def test_shutting_down_switches_no_model_and_ends_each_waiting_request(start, zoo, grace):
    server = start(*SWITCHING, "--switch-by-request")
    with server.connect() as socket:
        go_on = hold_the_model(server, zoo, socket)
        for number in range(6):
            socket.send(json.dumps(generate(number, model=("two", "one")[number % 2], max_tokens=0)))
        wait_until(lambda: len(server.service._tickets) == 7)
        drained = asyncio.run_coroutine_threadsafe(server.service.drain(grace, asyncio.Event()), server.loop)
        wait_until(lambda: server.service.draining)
        go_on.set()
        endings = {}
        while len(endings) < 7:
            if (frame := receive(socket))["event"] in ("done", "error"):
                endings[frame["request_id"]] = frame.get("code", "done")
        drained.result(20)
    assert len(zoo.loads) == 1 and [endings[number] for number in (0, 2, 4)] == ["shutting_down"] * 3
    assert not grace or [endings[name] for name in ("running", 1, 3, 5)] == ["done"] * 4


def test_a_request_is_not_told_what_a_fault_says_of_the_servers_files(start, zoo, caplog):
    def fail(feeds):
        raise OSError("/home/me/.triton is full")

    server = start(*SWITCHING, "--switch-by-request")
    assert "cut short" not in complete(server, model="broken").text and "cut short" in caplog.text
    zoo.backends[-1].before_pass = fail
    refusal = complete(server)
    assert "backend_error" in refusal.text and "/home" not in refusal.text and "/home/me" in caplog.text

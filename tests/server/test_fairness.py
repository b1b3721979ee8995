"""No client, and no fault in one request, may shut the others out."""

import json
import socket
import threading
from contextlib import ExitStack

import httpx
import openai
import pytest

from exl_antislop import AntislopError
from exl_antislop.client import Client
from exl_antislop_server.admission import Admission
from tests.scripted import Babbles, Wants, endless, wait_until
from tests.server.harness import exchange
from tests.server.test_websocket import generate

HEALTH = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"


def test_while_one_address_floods_the_queue_another_client_waits_for_one_generation(serve):
    server, go_on, prompts = serve(Babbles(["a"]), max_queue=255), threading.Event(), []

    def before_pass(feeds):
        go_on.wait(20)
        prompts.extend(feed.tokens[-1] for feed in feeds if feed.tokens[-1] < 260)  # a prompt's last byte

    server.backend.before_pass = before_pass
    url, flood = f"{server.http}/v1/completions", {"prompt": "f", "n": 64, "max_tokens": 3, "stream": True}
    with ExitStack() as stack, server.connect() as other:
        for _ in range(4):
            stack.enter_context(httpx.stream("POST", url, json=flood))
        assert httpx.post(url, json=flood | {"n": 1}).json()["error"]["code"] == "overloaded"
        other.send(json.dumps(generate(prompt="o", max_tokens=1)))
        wait_until(lambda: server.engine.status().waiting == 256)
        go_on.set()
        assert exchange(other, {"action": "cancel", "request_id": "none"})[-1]["text"] == "a"
    assert prompts[:2] == [4 + ord("f"), 4 + ord("o")]


def test_shares_in_a_full_queue_end_at_twice_its_length():
    admission = Admission(max_queue=9)
    with ExitStack() as places:

        def admitted(client, size):
            try:
                places.enter_context(admission.place(client, size, slots=1))
            except AntislopError:
                return False
            return True

        assert [admitted("flood", 10), admitted("flood", 1), admitted("b", 6), admitted("b", 5)] == [1, 0, 0, 1]
        assert [admitted(client, 1) for client in "cdefg"] == [1, 1, 1, 1, 0]


def test_more_choices_than_the_queue_could_ever_hold_are_not_worth_a_retry(serve):
    server = serve(Wants("ok"), max_queue=8)
    client = openai.OpenAI(base_url=f"{server.http}/v1", api_key="none")
    with client, pytest.raises(openai.RateLimitError, match="too large: it has 16 choices"):
        client.completions.create(model="m", prompt="x", n=16)
    assert 'outcome="too_many_choices",protocol="openai"} 1.0' in httpx.get(f"{server.http}/metrics").text


def test_an_unexpected_exception_ends_only_its_own_request(serve):
    server = serve(*endless(slots=2))
    prepare = server.engine.prepare

    def prepare_with_a_fault(settings):
        generation = prepare(settings)
        if settings["prompt"] == "faulty":
            generation.advance = lambda logits: 1 / 0
        return generation

    server.engine.prepare = prepare_with_a_fault
    with Client(server.ws) as client:
        events = client.stream("sound")
        next(events)
        with pytest.raises(AntislopError, match="failed unexpectedly"):
            client.generate("faulty")
        passes = server.backend.passes
        wait_until(lambda: server.backend.passes > passes + 3 and server.engine.status().running == 1)
        events.close()


def is_closed_by_the_server(raw, timeout=20):
    raw.settimeout(timeout)
    try:
        while raw.recv(4096):
            pass
    except TimeoutError:
        return False
    except ConnectionResetError:
        pass
    return True


@pytest.mark.parametrize(("answered", "sent"), [(b"", b""), (b"", HEALTH[:20]), (HEALTH, HEALTH[:20])])
def test_a_connection_without_a_whole_request_is_closed_but_an_idle_websocket_is_not(serve, answered, sent):
    server = serve(Wants("ok"), stall_seconds=600)
    with Client(server.ws) as own_port, Client(f"ws://127.0.0.1:{server.port}/ws") as http_port:
        with socket.create_connection(("127.0.0.1", server.port)) as raw:
            raw.sendall(answered)
            assert not answered or raw.recv(4096)
            raw.sendall(sent)
            assert own_port.generate("x").text == http_port.generate("x").text == "ok"
            wait_until(lambda: server.skip_ahead(601) or is_closed_by_the_server(raw, timeout=0.05))
        assert own_port.generate("x").text == http_port.generate("x").text == "ok"


def test_past_the_limit_silent_connections_make_way(serve, monkeypatch, caplog):
    monkeypatch.setattr("exl_antislop_server.run.allowed_connections", lambda: 10)
    server = serve(Wants("ok"))
    with Client(server.ws) as early, ExitStack() as stack:
        ports = [server.port, server.ws_port] * 20
        silent = [stack.enter_context(socket.create_connection(("127.0.0.1", port))) for port in ports]
        assert is_closed_by_the_server(silent[0]) and is_closed_by_the_server(silent[1])
        with Client(server.ws) as late:
            assert early.generate("x").text == late.generate("x").text == "ok"
        assert httpx.get(f"{server.http}/health").status_code == 200
    assert caplog.text.count("silent ones are being closed") == 1

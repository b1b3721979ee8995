import asyncio
import json
import logging
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from exl_antislop import AntislopError, limits
from exl_antislop.client import Client
from exl_antislop.limits import MESSAGE_BYTES
from exl_antislop_server.config.options import Config
from exl_antislop_server.limits import CHOICES, REQUESTS_PER_CONNECTION
from exl_antislop_server.run import bind
from tests.scripted import Babbles, Wants, gated, wait_until
from tests.server.harness import exchange, receive
from tests.server.test_websocket import BOX, ENDLESS, generate

OK = Wants("ok")


def opens(server, path="", http_port=False, host=None, **options):
    """Whether a websocket gets in. A `host` goes into the Host header only."""
    port = server.port if http_port else server.ws_port
    try:
        raw = socket.create_connection(("127.0.0.1", port))
        with connect(f"ws://{host or '127.0.0.1'}:{port}/ws{path}", sock=raw, **options) as peer:
            return exchange(peer, {"action": "info", "request_id": 1})[0]["event"] == "done"
    except InvalidStatus:
        return False


@pytest.mark.parametrize("http_port", [False, True])
def test_the_key_and_the_origin_guard_both_websockets(serve, http_port):
    server = serve(OK, api_key="secret", allow_origin=("https://friend.example/",), allow_host=("box.example",))
    assert not opens(server, "", http_port) and not opens(server, "?api_key=wrong%C3%A9", http_port)
    assert opens(server, "", http_port, additional_headers={"Authorization": "Bearer secret"})
    own = f"http://127.0.0.1:{server.port if http_port else server.ws_port}"
    for origin, allowed in (
        (own, True),
        ("https://friend.example", True),
        ("http://127.0.0.1:1", False),
        ("null", False),
    ):
        assert opens(server, "?api_key=secret", http_port, origin=origin) == allowed
    for host, allowed in (("localhost", True), ("box.example", True), ("other.example", False)):
        assert opens(server, "?api_key=secret", http_port, host) == allowed


def test_the_key_guards_every_route_but_health_and_the_page(serve):
    server = serve(OK, api_key="secret")
    statuses = {
        path: httpx.get(server.http + path).status_code
        for path in ("/", "/page/main.js", "/health", "/metrics", "/v1/models?api_key=secret")
    }
    assert list(statuses.values()) == [200, 200, 200, 401, 401]
    assert httpx.post(f"{server.http}/v1/completions", json={"prompt": "x"}).status_code == 401
    with pytest.raises(AntislopError, match="API key"):
        Client(server.ws)
    with Client(server.ws, api_key="secret") as client:
        assert client.generate("x").text == "ok"


def test_foreign_pages_and_host_names_are_refused_over_http(serve):
    server = serve(OK, allow_origin=("https://friend.example",))
    url = f"{server.http}/v1/completions"
    for headers in ({"origin": "https://other.example"}, {"host": "other.example"}):
        assert httpx.post(url, json={"prompt": "x"}, headers=headers).status_code == 403
    preflight = httpx.options(
        url, headers={"origin": "https://friend.example", "access-control-request-method": "POST"}
    )
    assert preflight.headers["access-control-allow-origin"] == "https://friend.example"


def test_listening_beyond_loopback_needs_a_key_or_a_flag():
    with pytest.raises(AntislopError, match="--allow-no-key"):
        bind(Config(host="0.0.0.0"), 0, "--port")


def test_a_message_past_the_size_limit(serve):
    server, padded = serve(OK), json.dumps(generate()).ljust(MESSAGE_BYTES)
    for content in (padded.encode() + b" ", iter([padded.encode(), b" "])):
        assert httpx.post(f"{server.http}/v1/completions", content=content).status_code == 413
    for url in (server.ws, f"ws://127.0.0.1:{server.port}/ws"):
        with connect(url) as peer:
            assert exchange(peer, padded)[-1]["text"] == "ok"
            with pytest.raises(ConnectionClosed):
                exchange(peer, padded + " ")


def test_a_list_of_fifty_thousand_phrases_fits(serve):
    with Client(serve(Wants("w49999", "ok")).ws) as client:
        assert client.generate("> ", slop_phrases=[[f"w{number}", 0.03125] for number in range(50_000)]).text == "ok"


def test_too_many_choices_or_regions(serve):
    server = serve(OK)
    response = httpx.post(f"{server.http}/v1/completions", json={"prompt": ["x"] * (CHOICES + 1)})
    assert "65, and the limit is 64" in response.json()["error"]["message"]
    with Client(server.ws) as client:
        for regions in (
            [{"text": "a", "polygon": BOX}] * (limits.REGIONS + 1),
            [{"text": "a" * (limits.REGION_LENGTH + 1), "polygon": BOX}],
        ):
            with pytest.raises(AntislopError, match=r"too many .*001"):
                list(client.translate(regions, "ja", "en"))


@pytest.mark.parametrize(("max_queue", "admitted"), [(3, 4), (256, REQUESTS_PER_CONNECTION)])
def test_one_request_past_the_queue_or_the_connections_limit(serve, max_queue, admitted):
    server = serve(*ENDLESS, max_queue=max_queue)
    with server.connect() as peer:
        for number in range(admitted):
            peer.send(json.dumps(generate(number)))
        refusal = exchange(peer, generate("last"))[-1]
        assert (refusal["request_id"], refusal["code"]) == ("last", "overloaded")
        wait_until(lambda: server.engine.status().waiting == admitted - 1)


def test_one_clients_slow_preparation_leaves_threads_for_the_others(serve):
    server, gate = serve(OK), threading.Event()
    prepare = server.engine.prepare
    server.engine.prepare = lambda values: (values["prompt"] != "slow" or gate.wait(30)) and prepare(values)
    with ThreadPoolExecutor(40) as pool, Client(server.ws) as other:
        slow = [
            pool.submit(httpx.post, f"{server.http}/v1/completions", json={"prompt": "slow"}, timeout=60)
            for _ in range(40)
        ]
        wait_until(lambda: len(server.service._tickets) == 40)
        assert other.generate("x").text == "ok" and not any(request.done() for request in slow)
        gate.set()


def test_a_slow_regex_ends_only_its_own_request(serve):
    server = serve(Wants("a" * 200 + "!c·x"), {"slots": 2})
    with server.connect() as slow, Client(server.ws) as other:
        slow.send(json.dumps(generate(regex_bans=r"(a|aa|\w)+(\1|b)c")))
        assert other.generate("> ").text.endswith("x")
        assert receive(slow)["code"] == "regex_timeout"


@pytest.mark.parametrize("way", ["own", "ws", "sse"])
def test_a_client_that_stops_reading_is_dropped(serve, way, caplog):
    server = serve(Babbles(["a" * 9000], memory=1), {"pause": 0.001, "max_seq_len": 100_000}, stall_seconds=600)
    for listener in server.sockets:  # or else, on a busy machine, TCP gives up before the buffers are full
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
    port = server.ws_port if way == "own" else server.port
    with socket.create_connection(("127.0.0.1", port)) as raw:
        body = json.dumps({"prompt": "x", "stream": True} if way == "sse" else generate()).encode()
        if way == "sse":
            raw.sendall(
                b"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(body) + body
            )
        else:
            upgrade = (
                b"Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: "
                + b"A" * 22
            )
            raw.sendall(b"GET /ws HTTP/1.1\r\nHost: localhost\r\n" + upgrade + b"==\r\n\r\n")
            assert b" 101 " in raw.recv(4096)
            raw.sendall(bytes([0x81, 0x80 | len(body), 0, 0, 0, 0]) + body)
        wait_until(lambda: server.engine.status().running)
        wait_until(lambda: server.skip_ahead(601) or not server.engine.status().running)
    assert "stopped reading" in caplog.text


def test_health_says_when_the_model_is_gone_and_when_it_is_back(serve):
    server = serve(OK)

    def state():
        answer = httpx.post(f"{server.http}/v1/completions", json={"prompt": "x"})
        return answer.status_code, httpx.get(f"{server.http}/health").json()["status"]

    server.backend.before_pass = lambda feeds: 1 / 0
    assert state() == (500, "model_failed")
    server.backend.before_pass = lambda feeds: None
    assert state() == (200, "ok")


@pytest.mark.parametrize(("max_tokens", "reason"), [(5, "length"), (None, "cancelled")])
def test_draining_refuses_new_work_and_gives_running_requests_their_grace(serve, max_tokens, reason):
    server = serve(*ENDLESS)
    with Client(server.ws) as client, Client(server.ws) as late, ThreadPoolExecutor() as pool:
        gate = gated(server.engine)
        running = pool.submit(client.generate, "> ", max_tokens=max_tokens)
        wait_until(lambda: server.engine.status().running)
        drained = asyncio.run_coroutine_threadsafe(server.service.drain(600, asyncio.Event()), server.loop)
        wait_until(lambda: server.service.draining)
        with pytest.raises(AntislopError, match="shutting down"):
            late.generate("> ")
        assert httpx.get(f"{server.http}/health").status_code == 503
        gate.set()
        if max_tokens is None:
            server.skip_ahead(601)
        assert running.result().finish_reason == reason
        drained.result(10)


def test_the_request_log_can_be_turned_off(serve, caplog):
    server = serve(Wants("dig"), no_request_log=True)
    with caplog.at_level(logging.INFO, "exl_antislop"), Client(server.ws) as client:
        assert client.generate("> ").text == "dig"
        wait_until(lambda: 'protocol="generate"} 1.0' in httpx.get(f"{server.http}/metrics").text)
    assert "generate stop" not in caplog.text


@pytest.mark.parametrize("log_prompts", [False, True])
def test_a_request_leaves_one_log_line_and_its_counts(serve, caplog, log_prompts):
    server = serve(Wants("delve", "dig"), log_prompts=log_prompts)
    with caplog.at_level(logging.INFO, "exl_antislop"), Client(server.ws) as client:
        client.generate("private ", slop_phrases="delve")
    assert caplog.text.count("generate stop prompt=9 cached=0 completion=2 discarded=2 rewinds=1") == 1
    assert ("private" in caplog.text) == log_prompts
    lines = httpx.get(f"{server.http}/metrics").text.splitlines()
    assert {
        'antislop_requests_total{outcome="stop",protocol="generate"} 1.0',
        'antislop_tokens_total{kind="completion"} 2.0',
        "antislop_rewinds_total 1.0",
        "antislop_time_to_first_text_seconds_count 1.0",
        "antislop_queued 0.0",
    } <= set(lines)


def test_a_client_on_the_wrong_port_is_told_where_to_go(serve):
    server = serve(OK)
    assert "are on --port" in httpx.get(f"http://127.0.0.1:{server.ws_port}/v1/models").text
    with pytest.raises(AntislopError, match="the websocket is at /ws"), Client(f"ws://127.0.0.1:{server.port}"):
        pass

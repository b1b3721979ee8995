"""What one client can learn of another, and who gets in through a proxy."""

import httpx
import pytest

from exl_antislop.client import Client
from exl_antislop.engine.prefix_cache import PrefixCache
from tests.scripted import ScriptedBackend, Wants, engine_on
from tests.server.harness import Server
from tests.server.test_operation import opens

SECRET = "The door's code is 4711. " * 3
ALICE = {"authorization": "Bearer user", "x-forwarded-for": "192.0.2.1"}


def evaluated(server, headers, prompt=SECRET, **fields):
    """The cached tokens that a reply reports, and the tokens that the model read, which is what takes the time."""
    before = server.backend.evaluated_tokens
    body = httpx.post(f"{server.http}/v1/completions", json={"prompt": prompt, **fields}, headers=headers).json()
    return body["usage"]["prompt_tokens_details"]["cached_tokens"], server.backend.evaluated_tokens - before


@pytest.mark.parametrize(
    ("headers", "fields"),
    [
        (ALICE | {"authorization": "Bearer boss"}, {}),
        (ALICE | {"x-forwarded-for": "192.0.2.2"}, {}),
        (ALICE | {"x-forwarded-for": "192.0.2.1, 192.0.2.2"}, {}),
        (ALICE, {"user": "bob"}),
        (ALICE, {"safety_identifier": "bob"}),
    ],
)
def test_a_cached_prompt_serves_only_the_same_key_address_and_user(serve, headers, fields):
    server = serve(Wants("ok"), {"spare": 2}, api_key="user", admin_key="boss")
    uncached = evaluated(server, ALICE)
    assert uncached[0] == 0 and evaluated(server, headers, **fields) == uncached
    assert evaluated(server, ALICE)[0] == evaluated(server, headers, **fields)[0] == len(SECRET)


def test_a_draft_model_keeps_its_cached_prompts_apart_too(monkeypatch):
    owners, acquire = [], PrefixCache.acquire

    def noting_the_owner(cache, prompt, reuse=True, owner=None):
        owners.append(owner)
        return acquire(cache, prompt, reuse, owner)

    monkeypatch.setattr(PrefixCache, "acquire", noting_the_owner)
    policy = Wants("ok")
    with engine_on(ScriptedBackend(policy), 4, ScriptedBackend(policy)) as engine, Server(engine) as server:
        for user in "ab":
            evaluated(server, {}, user=user)
    assert owners[0] == owners[1] != owners[2] == owners[3]


def test_a_client_keeps_its_cached_prompt_across_connections_and_ports(serve):
    server = serve(Wants("ok"), {"spare": 2})
    cached = []
    for url, user in ((server.ws, "a"), (f"ws://127.0.0.1:{server.port}/ws", "a"), (server.ws, "b")):
        with Client(url) as client:
            cached.append(client.generate(SECRET, user=user).usage.cached_tokens)
    assert [*cached, evaluated(server, {}, user="a")[0]] == [0, len(SECRET), 0, len(SECRET)]


@pytest.mark.parametrize(
    ("headers", "is_local"),
    [
        ([("x-forwarded-for", "127.0.0.1")], True),
        ([("forwarded", 'for="[::1]:4711";proto=http'), ("x-real-ip", "127.0.0.1:80")], True),
        ([("x-forwarded-for", "192.0.2.1")], False),
        ([("x-forwarded-for", "127.0.0.1, 192.0.2.1")], False),
        ([("x-forwarded-for", "192.0.2.1"), ("x-forwarded-for", "127.0.0.1")], False),
        ([("x-real-ip", "192.0.2.1")], False),
        ([("forwarded", "For=unknown")], False),
    ],
)
def test_a_request_forwarded_from_another_machine_needs_a_key_as_if_it_came_straight(serve, headers, is_local):
    server = serve(Wants("ok"))
    assert httpx.get(f"{server.http}/v1/models", headers=headers).status_code == (200 if is_local else 401)
    assert [opens(server, http_port=port, additional_headers=headers) for port in (False, True)] == [is_local] * 2


def test_the_operator_may_let_forwarded_requests_in_without_a_key(serve):
    assert httpx.get(f"{serve(Wants('ok'), allow_no_key=True).http}/v1/models", headers=ALICE).status_code == 200

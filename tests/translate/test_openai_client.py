"""Another program's server as the translator."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.scripted import Answers
from tests.server.harness import Server

LINES = ("translate", "a.txt", "--text", "--from", "ja", "--to", "en")
ENGLISH = {"猫だ": "A cat", "犬だ": "A dog"}


def completion(text, finish_reason="stop", **more):
    return 200, {"choices": [{"message": {"content": text, **more}, "finish_reason": finish_reason}]}


def translation(body):
    return completion(ENGLISH[body["messages"][-1]["content"][-2:]])


@pytest.fixture
def api(command):
    """A server on the loopback address. A test sets its `reply`, and reads its `requests`."""
    state = SimpleNamespace(reply=translation, requests=[], keys=set(), models=["only"])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.answer(200, {"data": [{"id": name} for name in state.models]})

        def do_POST(self):
            state.requests.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            state.keys.add(self.headers["authorization"])
            if reply := state.reply(state.requests[-1]):
                self.answer(*reply)

        def answer(self, status, body):
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.send_header("retry-after-ms", "1")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    Path("a.txt").write_text("猫だ\n犬だ\n", "utf-8")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        state.run = lambda *flags: command(*LINES, "--server", f"http://127.0.0.1:{server.server_port}/v1", *flags)
        yield state
        server.shutdown()


def test_our_own_openai_routes_translate(command, make_engine):
    Path("a.txt").write_text("猫だ\n", "utf-8")
    with Server(make_engine(Answers(lambda prompt: "A cat")), api_key="secret") as server:
        flags = ("--server", f"{server.http}/v1")
        for preset in ("chat", "page"):
            assert command(*LINES, *flags, "--api-key", "secret", "--preset", preset).out == "A cat\n"
        assert "--api-key" in command(*LINES, *flags).err


def test_the_history_and_the_models_name_are_sent_but_no_key_that_was_not_given(api, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "meant-for-another-server")
    assert api.run().out == "A cat\nA dog\n" and api.keys == {"Bearer none"}
    assert api.requests[-1]["model"] == "only" and api.requests[-1]["messages"][-2]["content"] == "A cat"
    api.models = ["one", "two"]
    assert "with --model: ['one', 'two']" in api.run().err
    assert api.run("--model", "two").code == 0 and api.requests[-1]["model"] == "two"


def test_a_busy_server_is_asked_again_and_a_refused_field_is_not(api):
    refusals = [(429, {}), (503, {})]

    def strict(body):
        if refusals:
            return refusals.pop()
        if "chat_template_kwargs" in body:
            return 400, {"error": {"message": "Unrecognized request argument supplied: chat_template_kwargs"}}
        if "max_tokens" in body:
            return 400, {"error": {"message": "'max_tokens' is not supported. Use 'max_completion_tokens' instead."}}
        return translation(body)

    api.reply = strict
    assert api.run().out == "A cat\nA dog\n" and len(api.requests) == 6


def test_a_model_that_thinks_unasked_is_given_room(api):
    api.reply = lambda body: translation(body) if body["max_tokens"] > 1000 else completion(None, "length")
    assert api.run().out == "A cat\nA dog\n"


def test_the_servers_logprobs_flag_a_guess_and_their_lack_is_said(api):
    assert api.run().err.count("gives no log-probabilities") == 1

    def guessing(body):
        status, reply = translation(body)
        logprob = -5 if "犬" in body["messages"][-1]["content"][-2:] else -0.1
        reply["choices"][0]["logprobs"] = {"content": [{"token": "A", "logprob": logprob, "top_logprobs": []}]}
        return status, reply

    api.reply = guessing
    assert api.run().err == "a.txt, line 2: check '犬だ' (doubtful)\n"


def test_candidates_cost_a_request_each_and_are_drawn_only_when_asked_for(api):
    api.reply = lambda body: translation(body) if body["temperature"] else completion("Nothing of the kind")
    assert api.run("--candidates", "3").out == "A cat\nA dog\n" and len(api.requests) == 6


def test_a_silent_server_times_out(api):
    may_answer = threading.Event()
    api.reply = lambda body: may_answer.wait(30) and None
    result = api.run("--model", "only", "--timeout", "0.05", "--retries", "0")
    may_answer.set()
    assert result.code == 1 and "raise --timeout" in result.err


@pytest.mark.parametrize(
    ("reply", "flags", "message"),
    [
        ((500, {"error": {"message": "out of memory"}}), ["--retries", "1"], "answered 500: out of memory"),
        ((400, {"error": {"message": "the request exceeds the available context size"}}), [], "--max-seq-len"),
        ((200, ["something", "else"]), [], "does not answer as the OpenAI API does"),
        (None, ["--ban", "zebra"], "needs a model that exl-antislop runs"),
        (None, ["--slots", "2"], "--slots does not apply"),
    ],
)
def test_a_failure_is_named(api, reply, flags, message):
    api.reply = lambda body: reply
    result = api.run(*flags)
    assert result.code == 1 and message in result.err

"""docs/websocket.md and docs/dialects.md, frame by frame."""

import base64
import json

import pytest
from websockets.sync.client import connect

from tests.release.cases import OWN_PROMPT, PROMPT, REGIONS, REWINDING, SEEDED
from tests.release.recordings import STORED
from tests.release.tiny_model import token_of

OURS = {
    "generate": {"action": "generate", **REWINDING},
    "logprobs": {"action": "generate", **SEEDED, "max_tokens": 2, "logprobs": 1, "prompt_logprobs": True},
    "tokenize": {"action": "tokenize", "text": "the sea"},
    "info": {"action": "info", "request_id": 12},
    "read_ocr": {"action": "read_ocr", "data": base64.b64encode((STORED / "pages/p1.txt").read_bytes()).decode()},
    "bad value": {"action": "generate", **SEEDED, "top_p": 7},
    "bad action": {"action": "nothing"},
    "no id": {"action": "info", "request_id": None},
    "too long": {"action": "generate", "prompt": " cat" * 3000},
    "no way out": {"action": "generate", **SEEDED, "grammar": 'root ::= "x"', "banned_strings": "x"},
}
V1 = {"text": PROMPT, "maxNew": "12", "top_p": 0, "top_k": "9", "temp": "0.8", "rep_pen": 1.1, "seed": 7}
V2 = {"action": "infer", "text": PROMPT, "max_new_tokens": 10, "seed": 7}
DIALECTS = {
    "echo": {"action": "echo", "response_id": "r", "tag": "t"},
    "estimateToken": {"action": "estimateToken", "text": PROMPT},
    "leftTrim": {"action": "leftTrim", "text": PROMPT, "desiredLen": "2"},
    "oneShotInfer": {"action": "oneShotInfer", **V1, "stopToken": ""},
    "oneShotInfer with a stop": {"action": "oneShotInfer", **V1, "top_k": 1, "stopToken": ", ran"},
    "streamInfer": {"action": "streamInfer", **V1, "top_k": 1, "stopToken": "QUIET,sang"},
    "unknown action": {"action": "anything", **V1},
    "trimmed prompt": {"action": "oneShotInfer", **V1, "maxNew": 2045, "top_k": 1, "stopToken": "a"},
    "estimate_token": {"action": "estimate_token", "text": PROMPT},
    "lefttrim_token": {"action": "lefttrim_token", "text": PROMPT, "trimmed_length": 2},
    "infer": V2,
    "infer streamed": V2 | {"stream": True, "tag": "t"},
    "infer in full": V2 | {"stream": True, "stream_full": True},
    "infer with stops": V2 | {"top_k": 1, "stop_conditions": ["sang", token_of("night")]},
    "infer with customBos": V2 | {"customBos": "a bird and "},
    "infer with healing": V2 | {"text": "the old ta", "token_healing": True},
    "infer with bann_bann": V2 | {"bann_bann": token_of("quiet")},
    "infer with filters": V2 | {"temperature": 2, "top_k": 12, "top_p": 0, "top_a": 0.2, "min_p": 0.1, "typical": 0.8},
    "infer with penalties": V2 | {"rep_pen": 1.4, "freq_pen": 0.5, "pres_pen": "0.5", "typical": 0},
    "infer with our settings": V2 | {"slop_phrases": ["quiet"], "stopping_strings": ["sang"]},
    "infer with skew": V2 | {"skew": 1},
    "infer that fails": V2 | {"top_k": "many"},
    "stop": {"action": "stop"},
}


@pytest.fixture
def socket(server):
    with connect(server.ws) as socket:
        yield socket


def receive(socket):
    """The next frame. Messages and warnings are for people, so their wording is free to change."""
    frame = json.loads(socket.recv(timeout=60))
    if "message" in frame:
        frame["message"] = bool(frame["message"])
    if "warnings" in frame:
        frame["warnings"] = len(frame["warnings"])
    return frame


def receive_until(socket, is_last):
    frames = [receive(socket)]
    while not is_last(frames[-1]):
        frames.append(receive(socket))
    return frames


def ends_ours(frame):
    return frame["event"] in ("done", "error")


@pytest.mark.parametrize("case", OURS)
def test_action(case, socket, as_released):
    socket.send(json.dumps({"request_id": "a"} | OURS[case]))
    as_released(receive_until(socket, ends_ours))


def test_translate(socket, as_released):
    request = {"regions": REGIONS, "source_language": "ja", "target_language": "en", **OWN_PROMPT}
    socket.send(json.dumps({"action": "translate", "request_id": "t", **request}))
    frames = receive_until(socket, ends_ours)
    as_released(frames[0], "first")
    as_released([frame for frame in frames if frame["event"] != "held"], "final")


def test_cancel_and_errors_keep_the_connection(socket, as_released):
    endless = json.dumps({"action": "generate", "request_id": 1, "prompt": PROMPT, "ignore_eos": True})
    for frame in ("{", endless, endless, json.dumps({"action": "cancel", "request_id": 1})):
        socket.send(frame)
    frames = receive_until(socket, lambda frame: frame["event"] == "done")
    as_released([frame for frame in frames if frame["event"] == "error"])
    assert (frames[-1]["request_id"], frames[-1]["finish_reason"]) == (1, "cancelled")


@pytest.mark.parametrize("case", DIALECTS)
def test_dialect(case, socket, as_released):
    def is_last(frame):
        if case in ("streamInfer", "unknown action"):
            return frame["response"].endswith("</s>")
        return frame.get("response_type") != "chunk"

    socket.send(json.dumps({"request_id": "a"} | DIALECTS[case]))
    as_released(receive_until(socket, is_last))


@pytest.mark.parametrize("action", ["stop", "cancel"])
def test_interrupting_a_dialect(action, socket):
    socket.send(json.dumps(V2 | {"request_id": "a", "stream": True, "max_new_tokens": 2000, "ignore_eos": True}))
    receive(socket)
    socket.send(json.dumps({"action": action, "request_id": "a"}))
    assert receive_until(socket, lambda frame: "stop_reason" in frame)[-1]["stop_reason"] == "interrupted"

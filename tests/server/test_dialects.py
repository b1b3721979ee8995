import pytest

from tests.scripted import BOS, Wants, endless, wait_until
from tests.server.harness import exchange

POLICY = Wants("One· delve·.·EN·D· more", "One· two·,·EN·D· more")
V1 = {"request_id": 5, "text": "Say:", "maxNew": "20", "top_p": "0", "top_k": "0", "temp": "0.7", "rep_pen": "1.1"}


@pytest.fixture
def socket(serve):
    with serve(POLICY, {"max_seq_len": 32}, defaults={"slop_phrases": ["delve"]}).connect() as socket:
        yield socket


def one(socket, request):
    return exchange(socket, request, lambda frame: True)[0]


@pytest.mark.parametrize(
    ("request_fields", "reply"),
    [
        ({"action": "echo"}, {}),
        ({"action": "estimateToken", "text": "abc"}, {"response": 3}),
        ({"action": "leftTrim", "text": "abcdef", "desiredLen": "2"}, {"response": "ef"}),
        ({"action": "leftTrim", "text": "<s>abcdef", "desiredLen": 3}, {"response": "<s>ef"}),
        ({"action": "leftTrim", "text": "龍a", "desiredLen": 2}, {"response": "a"}),
        ({"action": "estimate_token", "text": "abc"}, {"num_tokens": 3}),
        ({"action": "lefttrim_token", "text": "abc", "trimmed_length": 9}, {"trimmed_text": "abc"}),
        ({"action": "lefttrim_token", "text": "abc", "trimmed_length": 0}, {"trimmed_text": ""}),
        ({"action": "stop"}, {}),
    ],
)
def test_small_actions_repeat_their_envelope(socket, request_fields, reply):
    ids = {"request_id": "r", "response_id": "s"}
    assert one(socket, request_fields | ids) == {"action": request_fields["action"], **ids, **reply}
    assert one(socket, request_fields) == {"action": request_fields["action"], **reply}


@pytest.mark.parametrize(("stop", "text"), [(",END", "One two"), ("end", "One two,END more"), ("", "One two,END more")])
def test_one_shot_has_one_stop_and_the_servers_list(socket, stop, text):
    reply = one(socket, V1 | {"action": "oneShotInfer", "stopToken": stop})
    assert reply == {"action": "oneShotInfer", "request_id": 5, "response": text, "utilContext": "Say:" + text}


@pytest.mark.parametrize("action", ["streamInfer", "anythingElse"])
def test_streaming_sends_the_whole_text_so_far(socket, action):
    frames = exchange(socket, V1 | {"action": action, "stopToken": "x,END"}, lambda f: f["response"].endswith("</s>"))
    assert [frame["response"] for frame in frames] == ["One", "One two", "One two,", "One two,</s>"]
    assert {frame["action"] for frame in frames} == {action}


def test_a_long_prompt_is_trimmed_from_the_left_and_keeps_its_bos(serve):
    server = serve(POLICY, {"max_seq_len": 32})
    with server.connect() as socket:
        reply = one(socket, V1 | {"action": "oneShotInfer", "text": "x" * 99 + "0123456789>", "stopToken": " "})
    assert reply["utilContext"] == "0123456789>One" and server.backend.caches[0][0] == BOS
    assert "its start is cut off" in reply["warnings"][0]


def test_exllamav2s_infer(socket):
    request = {"action": "infer", "text": "Say:", "max_new_tokens": 9, "stream": True, "stream_full": True, "tag": "t"}
    frames = exchange(
        socket, request | {"stop_conditions": ["END", 2], "typical": 0, "skew": 0}, lambda f: "stop_reason" in f
    )
    assert [(frame["chunk"], frame["response"]) for frame in frames[:-1]] == [
        ("One", "One"),
        (" two", "One two"),
        (",", "One two,"),
    ]
    assert frames[-1] == {
        **{"action": "infer", "tag": "t", "response_type": "full", "chunk": "", "response": "One two,"},
        **{"util_text": "Say:", "stop_reason": "eos"},
    }
    reply = one(socket, request | {"stream": False, "max_new_tokens": 2, "skew": 0.5, "bann_bann": POLICY.id(" delve")})
    assert (reply["response"], reply["stop_reason"]) == ("One two", "num_tokens") and "skew" in reply["warnings"][0]


def test_stop_ends_only_this_connections_requests(serve):
    server = serve(*endless(slots=2))
    request = {"action": "infer", "text": ">", "max_new_tokens": 90_000, "stream": True}
    with server.connect() as mine, server.connect() as theirs:
        one(theirs, request)
        one(mine, request)
        assert (
            exchange(mine, {"action": "stop"}, lambda frame: "stop_reason" in frame)[-1]["stop_reason"] == "interrupted"
        )
        passes = server.backend.passes
        wait_until(lambda: server.backend.passes > passes + 3 and server.engine.status().running == 1)
        exchange(theirs, {"action": "stop"}, lambda frame: "stop_reason" in frame)


def test_cancel_ends_a_request_by_its_id(serve):
    with serve(*endless()).connect() as socket:
        one(socket, {"action": "infer", "request_id": 1, "text": ">", "max_new_tokens": 90_000, "stream": True})
        frames = exchange(socket, {"action": "cancel", "request_id": 1}, lambda frame: "stop_reason" in frame)
        assert frames[-1]["stop_reason"] == "interrupted"


@pytest.mark.parametrize("fields", [{"logprobs": 2}, {"max_tokens": 9}])
def test_a_field_with_no_effect_is_named_in_the_reply_and_the_log(socket, fields, caplog):
    (warning,) = one(socket, V1 | {"action": "oneShotInfer"} | fields)["warnings"]
    assert warning.split()[0] == ("logprobs" if "logprobs" in fields else "maxNew") and warning in caplog.text


@pytest.mark.parametrize("name", ["stop", "stop_conditions", "stop_sequence"])
@pytest.mark.parametrize("stops", [("END", "more"), ("more", "END")])
def test_stops_under_two_names_both_count(socket, name, stops):
    reply = one(socket, V1 | {"action": "oneShotInfer", "stopToken": stops[0], name: [stops[1]]})
    assert reply["response"] == "One two," and "warnings" not in reply


def test_a_bad_number_is_an_error_in_the_same_envelope(socket):
    reply = one(socket, V1 | {"action": "oneShotInfer", "temp": "hot"})
    assert (reply["action"], reply["request_id"], reply["message"]) == (
        "oneShotInfer",
        5,
        "temp must be a number, got 'hot'",
    )

"""Anthropic's Messages API, through the official package."""

import json

import anthropic
import httpx
import pytest

from tests.server.conftest import THOUGHT, WEATHER

TOOL = {"name": "weather", "input_schema": WEATHER, "cache_control": {"type": "ephemeral"}}
THINKING = {"type": "enabled", "budget_tokens": 1024}


@pytest.fixture
def client(forecaster):
    with anthropic.Anthropic(base_url=forecaster.http, api_key="none", max_retries=0) as client:
        yield client


def ask(client, stream, messages, **request):
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    request = {"model": "any", "max_tokens": 500, "messages": messages, **request}
    if not stream:
        response = client.messages.with_raw_response.create(**request)
        return anthropic.types.Message.model_validate_json(response.http_response.text, strict=True)
    with client.messages.stream(**request) as events:
        return events.get_final_message()


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_round_trip(forecaster, client, stream):
    system = [{"type": "text", "text": text} for text in ("x-anthropic-billing-header: cch=1;", "Be brief.")]
    request = {"tools": [TOOL], "system": system, "thinking": THINKING}
    first = ask(client, stream, "Weather?", **request)
    thought, call = first.content
    assert (thought.thinking, call.name, call.input) == (THOUGHT, "weather", {"city": "Łódź"})
    result = {"type": "tool_result", "tool_use_id": call.id, "content": [{"type": "text", "text": "28 C"}]}
    turns = [("user", "Weather?"), ("assistant", first.content), ("user", [result])]
    second = ask(client, stream, [{"role": role, "content": content} for role, content in turns], **request)
    assert (first.stop_reason, second.stop_reason, second.content[-1].text) == ("tool_use", "end_turn", "It is mild.")
    assert [(message["role"], message["content"]) for message in forecaster.chats[-1]] == [
        ("system", "Be brief."),
        ("user", "Weather?"),
        ("assistant", ""),
        ("tool", "28 C"),
    ]
    assert forecaster.chats[-1][2]["reasoning_content"] == THOUGHT


def test_calls_with_no_thought_or_text_before_them_stay_in_their_turns(forecaster, client):
    messages = [{"role": "user", "content": "Weather?"}]
    for ids in (["a"], ["b", "c"], ["d"]):
        calls = [{"type": "tool_use", "id": one, "name": "weather", "input": {"city": "Łódź"}} for one in ids]
        results = [{"type": "tool_result", "tool_use_id": one, "content": "28 C"} for one in ids]
        messages += [{"role": "assistant", "content": calls}, {"role": "user", "content": results}]
    ask(client, False, messages, tools=[TOOL])
    replies = [message for message in forecaster.chats[-1] if message["role"] == "assistant"]
    assert [[call["id"] for call in reply["tool_calls"]] for reply in replies] == [["a"], ["b", "c"], ["d"]]


@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_starts_with_its_text_unless_thinking_is_asked_for_and_its_counts_add_up(client, stream):
    counted = client.messages.count_tokens(model="any", messages=[{"role": "user", "content": "Hello"}]).input_tokens
    first, second = ask(client, stream, "Hello"), ask(client, stream, "Hello", max_tokens=2)
    assert (first.content[0].text, first.usage.input_tokens) == ("Good day.", counted)
    assert (second.stop_reason, second.usage.output_tokens) == ("max_tokens", 2)
    assert (second.usage.input_tokens, second.usage.cache_read_input_tokens) == (1, counted - 1)


def test_the_stop_that_ended_a_reply_is_named(client):
    reply = ask(client, True, "Hello", stop_sequences=["night", " day"])
    assert (reply.content[0].text, reply.stop_reason, reply.stop_sequence) == ("Good", "stop_sequence", " day")


def test_a_template_with_a_switch_for_thinking_is_told(forecaster, client):
    forecaster.engine.tokenizer.use_template("{{ enable_thinking }}")
    request = {"model": "any", "messages": [{"role": "user", "content": "Hello"}]}
    counts = [client.messages.count_tokens(**request, **more).input_tokens for more in ({}, {"thinking": THINKING})]
    assert counts[0] - counts[1] == len("False") - len("True")


def test_a_forced_tool_and_a_schema(client):
    forced = ask(client, False, "Weather?", tools=[TOOL], tool_choice={"type": "tool", "name": "weather"})
    shaped = ask(client, False, "Where?", output_config={"format": {"type": "json_schema", "schema": WEATHER}})
    assert forced.content[0].input == json.loads(shaped.content[0].text) == {"city": "Łódź"}


def test_errors_come_in_anthropics_shape(forecaster, client):
    picture = {"type": "image", "source": {"type": "url", "url": "x"}}
    with pytest.raises(anthropic.BadRequestError, match="'image' are not supported") as caught:
        ask(client, True, [{"role": "user", "content": [picture]}])
    assert (caught.value.body["type"], caught.value.body["error"]["type"]) == ("error", "invalid_request_error")
    refusal = httpx.post(f"{forecaster.http}/v1/messages", headers={"x-forwarded-for": "192.0.2.1"}).json()
    assert (refusal["type"], refusal["error"]["type"]) == ("error", "authentication_error")
    forecaster.backend.before_pass = lambda feeds: 1 / 0
    with pytest.raises(anthropic.APIStatusError, match="api_error"):
        ask(client, True, "Hello")

"""OpenAI's Responses API, through the official package. Its own types check every body and event."""

import json

import httpx
import openai
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import BaseModel, TypeAdapter

from tests.server.conftest import THOUGHT, WEATHER
from tests.server.test_openai import client_of

TOOL = {"type": "function", "name": "weather", "parameters": WEATHER, "strict": False}


def ask(client, stream, **request):
    if not stream:
        response = client.responses.with_raw_response.create(model="any", **request)
        return Response.model_validate_json(response.text, strict=True)
    with client.responses.stream(model="any", **request) as events:
        return events.get_final_response()


def events_of(server, **body):
    text = httpx.post(f"{server.http}/v1/responses", json=body | {"stream": True}).text
    named = [[line.partition(": ")[2] for line in event.split("\n")] for event in text.split("\n\n")[:-1]]
    events = [json.loads(data) for _, data in named]
    assert [(event["type"], event["sequence_number"]) for event in events] == [(e[0], n) for n, e in enumerate(named)]
    return events


def test_calls_with_no_thought_or_text_before_them_stay_in_their_turns(forecaster):
    items = [{"role": "user", "content": "Weather?"}]
    for ids in (["a"], ["b", "c"], ["d"]):
        items += [{"type": "function_call", "call_id": one, "name": "weather", "arguments": "{}"} for one in ids]
        items += [{"type": "function_call_output", "call_id": one, "output": "28 C"} for one in ids]
    with client_of(forecaster) as client:
        ask(client, False, input=items, tools=[TOOL])
    replies = [message for message in forecaster.chats[-1] if message["role"] == "assistant"]
    assert [[call["id"] for call in reply["tool_calls"]] for reply in replies] == [["a"], ["b", "c"], ["d"]]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("history", ["items", "previous_response_id", "item_reference"])
def test_a_tool_round_trip(forecaster, stream, history):
    question = [{"role": "user", "content": [{"type": "input_text", "text": "Weather?"}]}]
    with client_of(forecaster) as client:
        first = ask(client, stream, input=question, tools=[TOOL], instructions="Be brief.")
        thought, call = first.output
        assert (thought.content[0].text, call.name, json.loads(call.arguments)) == (
            THOUGHT,
            "weather",
            {"city": "Łódź"},
        )
        result = [{"type": "function_call_output", "call_id": call.call_id, "output": "28 C"}]
        references = [{"type": "item_reference", "id": item.id} for item in first.output]
        request = {
            "items": {"input": question + first.output + result},
            "previous_response_id": {"input": result, "previous_response_id": first.id},
            "item_reference": {"input": question + references + result},
        }[history]
        second = ask(client, stream, tools=[TOOL], instructions="Be brief.", **request)
    assert (second.output_text, second.status) == ("It is mild.", "completed")  # it has gone round the server's ban
    assert [message["role"] for message in forecaster.chats[-1]] == ["system", "user", "assistant", "tool"]
    assert (
        forecaster.chats[-1][2]["reasoning_content"] == THOUGHT and first.usage.output_tokens_details.reasoning_tokens
    )


@pytest.mark.parametrize("summary", [None, "auto"])
def test_every_event_has_the_form_that_the_package_declares(forecaster, summary):
    adapter = TypeAdapter(ResponseStreamEvent)
    for question, tool in (("Weather?", TOOL), ("Hello", TOOL), ("Patch", {"type": "custom", "name": "patch"})):
        events = events_of(forecaster, input=question, tools=[tool], reasoning={"summary": summary}, top_logprobs=1)
        for event in events:
            adapter.validate_json(json.dumps(event), strict=True)
        finished = [event["item"] for event in events if event["type"] == "response.output_item.done"]
        assert events[-1]["type"] == "response.completed" and events[-1]["response"]["output"] == finished


def test_what_codex_sends(forecaster):
    request = {
        "instructions": "You are a coding agent.",
        "input": [
            {"type": "message", "role": "developer", "content": [{"type": "input_text", "text": "Ask first."}]},
            {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Patch"}]},
        ],
        "tools": [
            {"type": "web_search", "external_web_access": False},
            {"type": "custom", "name": "patch", "format": {"type": "grammar", "syntax": "lark", "definition": "a: b"}},
            {"type": "namespace", "name": "mcp__sky", "description": "", "tools": [TOOL]},
        ],
        **{"tool_choice": "auto", "parallel_tool_calls": False, "reasoning": {"summary": "auto"}, "store": False},
        **{"include": ["reasoning.encrypted_content"], "prompt_cache_key": "0199", "client_metadata": {"a": "b"}},
    }
    response = events_of(forecaster, **request)[-1]["response"]
    thought, call = response["output"]
    assert thought["summary"][0]["text"] == THOUGHT and (call["type"], call["input"]) == ("custom_tool_call", "+a\n-b")
    assert httpx.get(f"{forecaster.http}/v1/responses/{response['id']}").status_code == 404

    request["input"] += [
        {"type": "reasoning", "summary": [], "content": None, "encrypted_content": thought["encrypted_content"]},
        call,
        {"type": "custom_tool_call_output", "call_id": call["call_id"], "output": "Done."},
        {"role": "user", "content": "Sky?"},
    ]
    answer = httpx.post(f"{forecaster.http}/v1/responses", json=request)
    (warning,) = json.loads(answer.headers["x-antislop-warnings"])
    call = answer.json()["output"][-1]
    assert "web_search" in warning and (call["namespace"], call["name"]) == ("mcp__sky", "weather")
    assert forecaster.chats[-1][3]["reasoning_content"] == THOUGHT


def test_structured_output_a_cut_reply_and_a_count(forecaster):
    class Place(BaseModel):
        city: str

    with client_of(forecaster) as client:
        assert client.responses.parse(model="any", input="Where?", text_format=Place).output_parsed.city == "Łódź"
        cut = ask(client, False, input="Hello", max_output_tokens=3)
        assert (cut.status, cut.incomplete_details.reason) == ("incomplete", "max_output_tokens")
        assert client.responses.input_tokens.count(input="Hello").input_tokens == cut.usage.input_tokens
        assert (
            client.responses.input_tokens.count(input="Hello" + "!" * 9000).input_tokens
            == 9000 + cut.usage.input_tokens
        )


def test_a_stored_response_is_its_callers_alone_until_it_is_deleted(forecaster):
    with client_of(forecaster) as client:
        made = client.responses.create(model="any", input="Hello")
        assert client.responses.retrieve(made.id) == made
        with pytest.raises(openai.NotFoundError):
            client.with_options(api_key="another").responses.create(model="any", input="", previous_response_id=made.id)
        client.responses.delete(made.id)
        with pytest.raises(openai.NotFoundError):
            client.responses.retrieve(made.id)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"input": None}, "input must be"),
        ({"input": [{"role": "user", "content": [{"type": "input_image", "image_url": "x"}]}]}, "'input_image'"),
        ({"input": [{"type": "web_search_call"}]}, "input must hold messages"),
        ({"background": True}, "background is not supported"),
        ({"tools": [{"type": "web_search"}], "tool_choice": {"type": "web_search"}}, "runs no 'web_search'"),
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, '"name": ...'),
    ],
)
def test_a_refusal_names_its_cause(forecaster, fields, message):
    response = httpx.post(f"{forecaster.http}/v1/responses", json={"input": "Hello"} | fields)
    assert response.status_code == 400 and message in response.json()["error"]["message"]


def test_a_stream_that_fails_says_so_last(forecaster):
    forecaster.backend.before_pass = lambda feeds: 1 / 0
    last = events_of(forecaster, input="Hello")[-1]
    assert (last["type"], last["response"]["error"]["code"]) == ("response.failed", "backend_error")

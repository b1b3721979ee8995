"""A call's arguments reach each protocol's client as they are written."""

import json

import httpx
import pytest

from exl_antislop import ToolCall, ToolCallDelta
from exl_antislop.client import Client
from tests.server.conftest import WEATHER

QUESTION = [{"role": "user", "content": "Weather?"}]
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": WEATHER}}]


def events_of(server, route, **body):
    lines = httpx.post(f"{server.http}/v1/{route}", json=body | {"stream": True}).text.splitlines()
    return [json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: {")]


def in_a_chat(server, limit):
    chunks = events_of(server, "chat/completions", messages=QUESTION, tools=TOOLS, max_tokens=limit)
    first, *rest = [call for chunk in chunks for call in chunk["choices"][0]["delta"].get("tool_calls", ())]
    assert (first["index"], first["type"], first["function"]["name"]) == (0, "function", "weather") and first["id"]
    assert all(call == {"index": 0, "function": {"arguments": call["function"]["arguments"]}} for call in rest)
    return [call["function"]["arguments"] for call in (first, *rest)], chunks[-1]["choices"][0]["finish_reason"]


def in_a_response(server, limit):
    tool = {"type": "function", **TOOLS[0]["function"]}
    events = events_of(server, "responses", input=QUESTION, tools=[tool], max_output_tokens=limit)
    pieces = [event["delta"] for event in events if event["type"] == "response.function_call_arguments.delta"]
    return pieces, events[-1]["response"]["output"][-1]["status"]


def in_a_message(server, limit):
    tool = {"name": "weather", "input_schema": WEATHER}
    events = events_of(server, "messages", messages=QUESTION, tools=[tool], max_tokens=limit)
    pieces = [event["delta"]["partial_json"] for event in events if event["type"] == "content_block_delta"]
    return pieces, events[-2]["delta"]["stop_reason"]


def on_a_websocket(server, limit):
    with Client(server.ws) as client:
        events = list(client.stream(messages=QUESTION, tools=TOOLS, stream_tool_calls=True, max_tokens=limit))
    pieces = [event.arguments for event in events if isinstance(event, ToolCallDelta)]
    return pieces, any(isinstance(event, ToolCall) for event in events)


@pytest.mark.parametrize(
    ("ask", "when_whole", "when_cut"),
    [
        (in_a_chat, "tool_calls", "length"),
        (in_a_response, "completed", "incomplete"),
        (in_a_message, "tool_use", "max_tokens"),
        (on_a_websocket, True, False),
    ],
)
def test_arguments_come_in_pieces_and_a_call_that_is_cut_short_is_told_from_a_whole_one(
    forecaster, ask, when_whole, when_cut
):
    pieces, ending = ask(forecaster, 500)
    assert len(pieces) > 3 and (json.loads("".join(pieces)), ending) == ({"city": "Łódź"}, when_whole)
    cut, ending = ask(
        forecaster, len('<think>Let me see.</think><tool_call>{"name": "weather", "arguments": {"city": "') + 2
    )
    assert ("".join(cut).endswith('"Ł'), ending) == (True, when_cut)

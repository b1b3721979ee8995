"""The official openai package completes a tool round trip with a real model, streamed and not.

    python -m tests.live.tool_round_trip [MODEL]

The default model, SmolLM2-1.7B, was trained to call tools, but its own template lists none.
It gets the one in examples/.
"""

import json
import sys
from pathlib import Path

from exl_antislop import Engine
from tests.server.harness import Server
from tests.server.test_openai import client_of
from tests.server.test_reply_parts import ask

TEMPLATE = Path(__file__).parents[2] / "examples" / "smollm2_tools.jinja"
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"name": "get_weather", "description": "Get the weather in a city now.", "parameters": CITY}
TOOLS = [{"type": "function", "function": WEATHER}]


def round_trip(client, stream, tool_choice):
    request = {"tools": TOOLS, "temperature": 0, "max_tokens": 80}
    messages = [{"role": "user", "content": "What is the weather in Lisbon?"}]
    first = ask(client, stream, messages=messages, tool_choice=tool_choice, **request)
    assert first.finish_reason == "tool_calls", first
    (call,) = first.message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("get_weather", {"city": "Lisbon"}), call

    messages += [first.message, {"role": "tool", "tool_call_id": call.id, "content": "Sunny, 23 degrees."}]
    second = ask(client, stream, messages=messages, **request)
    assert second.finish_reason == "stop" and "23" in second.message.content, second
    return f"{call.function.name}({call.function.arguments}), then {second.message.content!r}"


def main(model=None):
    template = None if model else TEMPLATE.read_text()
    with Engine.load(model, chat_template=template) as engine, Server(engine) as server, client_of(server) as client:
        for tool_choice in ("auto", "required"):
            for stream in (False, True):
                print(f"{tool_choice=}, {stream=}: {round_trip(client, stream, tool_choice)}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

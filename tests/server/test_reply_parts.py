"""Thoughts and tool calls as clients get them: the official openai package, our own client, and real front ends."""

import json
from contextlib import ExitStack

import httpx
import pytest

from exl_antislop import Reasoning, ToolCall
from exl_antislop.client import Client
from tests.families import CALLS, FAMILIES, TOOLS, backend_that_says
from tests.scripted import engine_on
from tests.server.harness import Server
from tests.server.test_openai import client_of

HERMES = FAMILIES["Hermes"]
QUESTION = [{"role": "user", "content": "Weather?"}]
THINKS = ["<think>I delve.</think>\n\nI delve.", "<think>I delve.</think>\n\nI look."]


@pytest.fixture
def serve_saying():
    with ExitStack() as stack:

        def serve(*model):
            engine = stack.enter_context(engine_on(backend_that_says(*model)))
            return stack.enter_context(Server(engine, defaults={"slop_phrases": ["delve"]}))

        yield serve


def ask(client, stream, **request):
    """The one choice, which the package itself puts together from a stream."""
    if not stream:
        return client.chat.completions.create(model="any", **request).choices[0]
    with client.chat.completions.stream(model="any", **request) as events:
        return events.get_final_completion().choices[0]


@pytest.mark.parametrize("name", FAMILIES)
def test_a_round_trip_in_each_familys_format(serve_saying, name):
    family = FAMILIES[name]
    prompts = []

    def replies(prompt):
        prompts.append(prompt)
        return [family.answer_header + "Sunny." if "tool: 28 C" in prompt else family.thought + family.calls]

    with client_of(serve_saying(replies, family.template, family.controls)) as client:
        for stream in (False, True):
            first = ask(client, stream, messages=QUESTION, tools=TOOLS)
            made = first.message.tool_calls
            assert [(c.function.name, json.loads(c.function.arguments)) for c in made] == CALLS[: family.count]
            assert first.finish_reason == "tool_calls" and not first.message.content
            assert getattr(first.message, "reasoning_content", None) == ("Hm." if family.thought else None)

            results = [{"role": "tool", "tool_call_id": call.id, "content": "28 C"} for call in made]
            second = ask(client, stream, messages=[*QUESTION, first.message, *results], tools=TOOLS)
            assert (second.message.content, second.finish_reason) == ("Sunny.", "stop")
            assert not second.message.tool_calls
            assert "São Paulo" in prompts[-1] and family.thought in prompts[-1]


def test_another_servers_call_ids_are_shortened_for_mistral(serve_saying):
    made = [{"id": "call_0123456789", "type": "function", "function": {"name": "get-time", "arguments": "{}"}}]
    history = [
        {"role": "assistant", "tool_calls": made},
        {"role": "tool", "tool_call_id": made[0]["id"], "content": ""},
    ]
    with client_of(serve_saying(["Noon."], FAMILIES["Mistral Nemo"].template)) as client:
        assert ask(client, False, messages=QUESTION + history).message.content == "Noon."


def post(server, route="chat/completions", **body):
    return httpx.post(f"{server.http}/v1/{route}", json=body)


def streamed(response, field):
    chunks = [json.loads(line[6:]) for line in response.text.splitlines() if line.startswith("data: {")]
    return "".join(choice["delta"].get(field, "") for chunk in chunks for choice in chunk["choices"])


@pytest.mark.parametrize(
    ("fields", "thought", "answer"),
    [
        ({}, "I delve.", "I look."),
        ({"include_reasoning": False}, "", "I look."),
        ({"thinking_budget_tokens": 8}, "I", "I look."),
        ({"split_reasoning": False, "slop_phrases": []}, "", THINKS[0]),
        ({"skip_special_tokens": False, "slop_phrases": []}, "", THINKS[0]),
    ],
)
def test_a_chat_gives_the_thought_apart_unless_told_otherwise(serve_saying, fields, thought, answer):
    server = serve_saying([*THINKS, *(reply.replace("I delve.<", "I<") for reply in THINKS)])
    message = post(server, messages=QUESTION, **fields).json()["choices"][0]["message"]
    assert (message.get("reasoning_content", ""), message["content"]) == (thought, answer)
    response = post(server, messages=QUESTION, stream=True, **fields)
    assert (streamed(response, "reasoning_content"), streamed(response, "content")) == (thought, answer)


def test_the_templates_variables_come_under_several_names(serve_saying):
    server = serve_saying(lambda prompt: [prompt], "{{ a }} {{ b }} {{ enable_thinking }} {{ reasoning_effort }}")
    names = {"chat_template_kwargs": {"a": 1}, "template_vars": {"a": 2, "b": 3}, "enable_thinking": False}
    body = post(server, messages=QUESTION, reasoning_effort="min", **names).json()
    assert body["choices"][0]["message"]["content"] == "1 3 False minimal" and "warnings" not in body


def test_a_text_completion_is_one_text(serve_saying):
    server = serve_saying(THINKS)
    body = post(server, "completions", prompt="a", slop_phrases=[], split_reasoning=True).json()
    assert body["choices"][0]["text"] == THINKS[0] and "split_reasoning is ignored" in body["warnings"][0]
    assert "use /v1/chat/completions" in post(server, "completions", prompt="a", tools=TOOLS).text


def test_the_websocket_gives_the_same_events_as_the_engine(serve_saying):
    server = serve_saying([HERMES.thought + "Wait." + HERMES.calls])
    with Client(server.ws) as client:
        *events, done = client.stream(messages=QUESTION, tools=TOOLS)
    assert "".join(event.text for event in events if isinstance(event, Reasoning)) == done.reasoning == "Hm."
    made = [event for event in events if isinstance(event, ToolCall)]
    assert made == [ToolCall(*call) for call in CALLS] and (done.text, done.finish_reason) == ("Wait.", "tool_calls")
    assert [call.id for call in made] == [call.id for call in done.tool_calls]


# What Open WebUI 0.12.4 and SillyTavern 1.19 sent in tests/live/front_ends.py: the fields and roles, with our texts.
NO_ARGUMENTS = {"properties": {}, "type": "object"}
WITH_DEFAULTS = {"properties": {"days": {"default": 0, "description": "Days.", "type": "integer"}}, "type": "object"}
OPEN_WEBUI = {
    "stream": True,
    "model": "scripted-model",
    "messages": [{"role": "user", "content": "Tell me about the town."}],
    "tools": [
        {"type": "function", "function": {"name": "get_time", "description": "Now.", "parameters": NO_ARGUMENTS}},
        {"type": "function", "function": {"name": "add_days", "description": "Later.", "parameters": WITH_DEFAULTS}},
    ],
}
ITS_CALL = {"id": "9b05cf7ab", "type": "function", "function": {"name": "get_time", "arguments": "{}"}}
OPEN_WEBUI_AFTER_A_CALL = OPEN_WEBUI | {
    "messages": [
        *OPEN_WEBUI["messages"],
        {"role": "assistant", "content": "", "tool_calls": [ITS_CALL]},
        {"role": "tool", "tool_call_id": "9b05cf7ab", "content": '{"time":1798233985}'},
    ]
}
OPEN_WEBUI_TITLE = {"model": "scripted-model", "messages": QUESTION, "stream": False, "max_tokens": 1000}
SILLYTAVERN = {
    "messages": [
        {"role": "system", "content": "Rules."},
        {"role": "system", "content": "Examples."},
        {"role": "system", "content": "Card."},
        {"role": "system", "content": "Start."},
        {"role": "assistant", "content": "Greeting."},
        {"role": "user", "content": "Question."},
    ],
    "model": "scripted-model",
    "temperature": 1,
    "max_tokens": 300,
    "stream": True,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "top_p": 1,
}


@pytest.mark.parametrize("has_tools", [True, False])
def test_the_requests_of_real_front_ends(serve_saying, has_tools):
    server = serve_saying(THINKS, HERMES.template if has_tools else "{{ messages }}")
    for request in (OPEN_WEBUI, OPEN_WEBUI_AFTER_A_CALL, SILLYTAVERN):
        response = post(server, **request)
        assert (streamed(response, "reasoning_content"), streamed(response, "content")) == ("I delve.", "I look.")
        assert ("x-antislop-warnings" in response.headers) == ("tools" in request and not has_tools)
    assert post(server, **OPEN_WEBUI_TITLE).json()["choices"][0]["message"]["content"] == "I look."


REFUSE = "{{ raise_exception('no') }}"
MERGED = "Rules.\n\nExamples.\n\nCard.\n\nStart."
IN_TURNS = f"s:{MERGED} u: a:Greeting. u:Question.\n\nNote. "


@pytest.mark.parametrize(
    ("condition", "otherwise", "prompt"),
    [
        ("true", "", "s:Rules. s:Examples. s:Card. s:Start. a:Greeting. u:Question. s:Note. "),
        ("loop.first or m.role != 'system'", REFUSE, IN_TURNS),
        ("loop.first or m.role != 'system'", "", IN_TURNS),
        ("(m.role == 'user') == (loop.index % 2 == 1)", REFUSE, f"u:{MERGED} a:Greeting. u:Question.\n\nNote. "),
    ],
    ids=["takes anything", "refuses later system messages", "drops them", "has no system role"],
)
def test_a_role_play_chat_reaches_a_strict_template_whole(serve_saying, condition, otherwise, prompt):
    turn = f"{{% if {condition} %}}{{{{ m.role[0] }}}}:{{{{ m.content }}}} {{% else %}}{otherwise}{{% endif %}}"
    server = serve_saying(lambda prompt: [prompt], f"{{% for m in messages %}}{turn}{{% endfor %}}")
    messages = [*SILLYTAVERN["messages"], {"role": "system", "content": "Note."}]
    assert streamed(post(server, **SILLYTAVERN | {"messages": messages}), "content") == prompt

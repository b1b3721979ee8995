"""The bodies of the other HTTP APIs, mutated as tests/test_fuzz.py mutates each parser's input."""

import json

import httpx

from tests.families import backend_that_says
from tests.scripted import engine_on
from tests.server.conftest import WEATHER
from tests.server.harness import Server
from tests.server.test_kobold import LITE
from tests.test_fuzz import mutated_value, rounds

TEXT = [{"type": "text", "text": "a"}]
RESPONSES = {
    "instructions": "a",
    "input": [
        {"role": "user", "content": [{"type": "input_text", "text": "a"}]},
        {"type": "reasoning", "summary": TEXT, "encrypted_content": "thought:YQ=="},
        {"type": "function_call", "call_id": "1", "name": "f", "namespace": "n", "arguments": "{}"},
        {"type": "custom_tool_call", "call_id": "2", "name": "g", "input": "a"},
        {"type": "function_call_output", "call_id": "1", "output": TEXT},
    ],
    "tools": [
        {"type": "namespace", "name": "n", "tools": [{"type": "function", "name": "f", "parameters": WEATHER}]},
        {"type": "custom", "name": "g", "description": "a", "format": {"definition": "a"}},
    ],
    "tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "custom", "name": "g"}]},
    **{"reasoning": {"effort": "low", "summary": "auto"}, "text": {"format": {"type": "text"}}, "stream": True},
    **{"include": ["reasoning.encrypted_content"], "top_logprobs": 1, "truncation": "auto", "user": "a"},
}
MESSAGES = {
    "system": TEXT,
    "messages": [
        {"role": "user", "content": "a"},
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "a"}]},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "f", "input": {"city": "a"}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": TEXT}, *TEXT]},
    ],
    "tools": [{"name": "f", "description": "a", "input_schema": WEATHER}],
    **{"tool_choice": {"type": "auto"}, "thinking": {"type": "enabled", "budget_tokens": 1}, "max_tokens": 3},
    **{"stop_sequences": ["b"], "metadata": {"user_id": "a"}, "output_config": {"effort": "low"}, "stream": True},
}
BODIES = [
    ("/v1/responses", RESPONSES),
    ("/v1/responses", {"input": [{"type": "item_reference", "id": "msg_1_0"}], "previous_response_id": "a"}),
    ("/v1/responses/input_tokens", RESPONSES),
    ("/v1/messages", MESSAGES),
    ("/v1/messages/count_tokens", MESSAGES),
    ("/api/extra/generate/stream", LITE | {"memory": "abc", "max_context_length": 9, "max_length": 3}),
    ("/api/extra/abort", {"genkey": "a"}),
    ("/api/extra/detokenize", {"ids": [1, 2]}),
    ("/v1/token/encode", {"text": [{"role": "user", "content": TEXT}], "template_vars": {"a": 1}}),
    ("/v1/embeddings", {"input": ["a"], "dimensions": 1, "encoding_format": "base64", "truncate": True}),
]


def test_bodies():
    with (
        engine_on(backend_that_says(["a"])) as engine,
        Server(engine) as server,
        httpx.Client(base_url=server.http) as client,
    ):
        for rng in rounds(400):
            route, body = rng.choice(BODIES)
            changed = mutated_value(rng, body)
            response = client.post(route, content=json.dumps(changed))
            assert response.status_code < 500 and "internal_error" not in response.text, (route, changed)

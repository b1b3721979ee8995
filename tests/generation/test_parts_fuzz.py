"""Mutated tools, histories and calls get a result or a clear error, never a crash."""

import json
from contextlib import suppress

import pytest

from exl_antislop import AntislopError, ToolCall
from exl_antislop.generation.loop import Generation
from exl_antislop.generation.request import tool_settings
from exl_antislop.generation.request.prepare import prepare_request
from exl_antislop.generation.request.settings import parse_settings
from exl_antislop.text.parts import ReplyParser
from exl_antislop.text.tools.formats import ToolCallConfig, tool_format
from exl_antislop.text.tools.streaming import CallStream
from tests.families import FAMILIES, TOOLS, WEATHER, FamilyTokenizer, Says
from tests.generation.test_structured import SUMS
from tests.server.test_reply_parts import OPEN_WEBUI_AFTER_A_CALL
from tests.test_fuzz import mutated_value, rounds

JUNK = ["", *"{}[]()\"'\\,:=<>\n\0", "1e999", "b'a'", "{1}", "{[]: 1}", "(" * 300, "9" * 5000, "-" * 3000 + "1"]


def test_requests():
    tokenizers = [FamilyTokenizer(Says([], family.controls), family.template) for family in FAMILIES.values()]
    request = {
        "messages": OPEN_WEBUI_AFTER_A_CALL["messages"],
        "tools": TOOLS,
        "tool_choice": WEATHER,
        "chat_template_kwargs": {"a": [1]},
        "split_reasoning": True,
    }
    strict = {"function": WEATHER["function"] | {"strict": True}}
    accepted = 0
    for rng in rounds(1000):
        tokenizer = rng.choice(tokenizers)
        name = rng.choice(list(request))
        given = rng.choice([request, request | {"tools": [strict], "tool_choice": "auto"}])
        mutated = given | {name: mutated_value(rng, given[name])}
        with suppress(AntislopError):
            Generation(prepare_request(parse_settings(mutated), tokenizer, 2048), tokenizer)
            accepted += 1
    assert accepted > 100


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_calls():
    tools = {tool.name: tool for tool in tool_settings.tools(TOOLS)}
    parts = set()
    for rng in rounds(3000):
        family = rng.choice(list(FAMILIES.values()))
        start = rng.randrange(len(family.calls))
        text = family.calls[:start] + rng.choice(JUNK) + family.calls[start + rng.randint(0, 3) :]
        calling = ToolCallConfig(tool_format(family.template), tools, parallel=True, streams=rng.random() < 0.5)
        splitter = ReplyParser(None, calling)
        cursor, _ = splitter.advance(splitter.begin(""), text[:start])
        cursor, _ = splitter.advance(cursor, text[start:], final=True)
        if calling.format.tags_of(text):
            stream = CallStream(calling)
            events = [*stream.feed(text[:start]), *stream.feed(text[start:]), *stream.end_block()]
            for call in (event for event in events if isinstance(event, ToolCall)):
                pieces = [event.arguments for event in events if event.id == call.id and event is not call]
                assert json.loads("".join(pieces)) == call.arguments, text
        assert cursor.decided == len(text), text
        parts.add(cursor.part)
    assert parts >= {"answer", "tool_calls"}


def test_grammars_and_schemas():
    tokenizer = FamilyTokenizer(Says([]), "")
    record = {"propertyNames": {"$ref": "#/$defs/key"}, "additionalProperties": {"items": {}, "uniqueItems": True}}
    schema = {"properties": {"a": record}, "$defs": {"key": {"enum": ["b"]}}}
    accepted = 0
    for rng in rounds(400):
        start = rng.randrange(len(SUMS))
        shape = rng.choice(
            [
                {"grammar": SUMS[:start] + rng.choice(JUNK) + SUMS[start + rng.randint(0, 3) :]},
                {"response_format": {"type": "json_object", "schema": mutated_value(rng, schema)}},
            ]
        )
        with suppress(AntislopError):
            Generation(prepare_request(parse_settings({"prompt": "a", **shape}), tokenizer, 2048), tokenizer)
            accepted += 1
    assert accepted > 40

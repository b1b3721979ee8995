"""Mutated tools, histories and calls get a result or a clear error, never a crash."""

from contextlib import suppress

import pytest

from exl_antislop import AntislopError
from exl_antislop.generation import tool_settings
from exl_antislop.generation.loop import Generation
from exl_antislop.generation.request import prepare_request
from exl_antislop.generation.settings import parse_settings
from exl_antislop.text.parts import Splitter
from exl_antislop.text.tools.formats import Calling, tool_format
from tests.families import FAMILIES, TOOLS, WEATHER, FamilyTokenizer, Says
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
    accepted = 0
    for rng in rounds(1000):
        tokenizer = rng.choice(tokenizers)
        name = rng.choice(list(request))
        mutated = request | {name: mutated_value(rng, request[name])}
        with suppress(AntislopError):
            Generation(prepare_request(parse_settings(mutated), tokenizer, 2048), tokenizer)
            accepted += 1
    assert 100 < accepted < 900


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_calls():
    tools = {tool.name: tool for tool in tool_settings.tools(TOOLS)}
    parts = set()
    for rng in rounds(3000):
        family = rng.choice(list(FAMILIES.values()))
        start = rng.randrange(len(family.calls))
        text = family.calls[:start] + rng.choice(JUNK) + family.calls[start + rng.randint(0, 3) :]
        splitter = Splitter(None, Calling(tool_format(family.template), tools, parallel=True))
        cursor, _ = splitter.advance(splitter.begin(""), text, final=True)
        assert cursor.decided == len(text), text
        parts.add(cursor.part)
    assert parts >= {"answer", "tool_calls"}

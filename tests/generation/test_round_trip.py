"""Whatever a reply turns out to be, its streamed form agrees with it, and it can be sent back under any template."""

import json
import random
from collections import Counter

import pytest

from exl_antislop import Reasoning, Released, ToolCall
from exl_antislop.generation.events import ToolCallDelta
from exl_antislop.generation.output import OutputCollector
from exl_antislop.generation.request.prepare import prepare_request
from exl_antislop.generation.request.settings import parse_settings
from exl_antislop.text.bans import Bans
from exl_antislop.text.checks import Checks
from exl_antislop.text.stops import StopMatcher
from exl_antislop.text.tools.formats import tool_format
from exl_antislop.text.transcript import Transcript
from tests.families import FAMILIES, TOOLS, FamilyTokenizer, Says
from tests.generation.test_parts import HELLO
from tests.generation.test_promises import cut, word
from tests.generation.test_tool_calls import sent_back

# As strict as Mistral's and Gemma's: turns must alternate, and none may be empty.
STRICT = (
    "{% for m in messages %}{% if m.role == 'assistant' and not m.content and not m.tool_calls %}"
    "{{ raise_exception('empty') }}{% elif loop.previtem and m.role == loop.previtem.role != 'tool' %}"
    "{{ raise_exception('not by turns') }}{% endif %}{% endfor %}"
)
HARMONY_PREAMBLE = "<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant"
UNCHECKED = dict.fromkeys(("answer", "reasoning", "tool_calls", "markup"), Checks(StopMatcher((), True), Bans()))


def request_for(tokenizer, messages, **settings):
    return prepare_request(parse_settings({"messages": messages, "tools": TOOLS, **settings}), tokenizer, 99_999)


def read(request, pieces):
    """The report on a reply that comes in these pieces, and its events."""
    transcript, report = (
        Transcript(UNCHECKED, "", request.reply.splitter(False)),
        OutputCollector(request.reply.calling),
    )
    events = []
    for index, piece in enumerate(pieces, 1):
        transcript.push(piece, is_last=index == len(pieces))
        events += [event for released in transcript.release()[0] for event in report.events_for(released)]
    report.text, report.tool_calls = report.answer, report.calls
    return report, events


def random_value(rng, depth=2):
    kind = rng.randrange(6 if depth else 4)
    if kind < 4:
        return [word(rng, 12, 'ab "\\\n}<é😀').strip() + ".", rng.randint(-99, 99), rng.random() < 0.5, 0.25][kind]
    items = [random_value(rng, depth - 1) for _ in range(rng.randrange(3))]
    return items if kind == 4 else {f"k{index}": item for index, item in enumerate(items)}


def random_calls(rng):
    city = word(rng, 30, 'ab "\\\n}<é😀').strip() + "."
    calls = [ToolCall("get_weather", {"city": city, "more": [random_value(rng)], "days": 2}), ToolCall("get-time", {})]
    return rng.choices(calls, k=rng.randint(1, 3))


@pytest.fixture(scope="module")
def tokenizers():
    return {name: FamilyTokenizer(Says([], each.controls), STRICT + each.template) for name, each in FAMILIES.items()}


def test_streamed_arguments_add_up_to_the_calls_however_the_text_is_cut(tokenizers):
    for seed in range(150):
        rng = random.Random(seed)
        name, calls = rng.choice(list(FAMILIES)), random_calls(rng)
        text = tool_format(FAMILIES[name].template).written(calls)
        report, events = read(request_for(tokenizers[name], HELLO, stream_tool_calls=True), cut(rng, text.encode()))
        assert (report.calls, report.answer) == (calls, ""), seed
        for index, call in enumerate(report.calls):
            deltas = [event for event in events if isinstance(event, ToolCallDelta) and event.index == index]
            assert {(delta.id, delta.name) for delta in deltas} == {(call.id, call.name)}, seed
            assert "".join(delta.arguments for delta in deltas) == json.dumps(call.arguments, ensure_ascii=False), seed


@pytest.mark.parametrize(
    ("turn", "ending", "before_the_call"),
    [
        (
            "{{ m.content }}",
            "{{ '<think>\\n\\n</think>\\n' if enable_thinking is false }}",
            "<think>\nNew.\n</think>\n",
        ),
        (
            "{{ '<think>' + m.reasoning_content + '</think>' if m.reasoning_content and loop.revindex < 3 }}"
            "{{ m.content }}",
            "",
            "<think>New.</think>",
        ),
        ("{{ m.content }}", "", ""),
    ],
    ids=["as SmolLM3's", "it reads thoughts itself", "its model does not think"],
)
def test_a_template_that_reads_only_content_shows_the_thought_behind_a_pending_call(turn, ending, before_the_call):
    def exchange(thought):
        call = {"id": "a", "function": {"name": "get-time", "arguments": "{}"}}
        reply = {"role": "assistant", "content": "", "reasoning_content": thought, "tool_calls": [call]}
        return [*HELLO, reply, {"role": "tool", "tool_call_id": "a", "content": "Noon"}]

    template = '{{ tools | tojson }} Write <tool_call>{"name": …, "arguments": …}</tool_call>.'
    template += "{% for m in messages %}[{{ m.role }}]" + turn + "{% endfor %}"
    tokenizer = FamilyTokenizer(Says([], ()), template + ending)
    prompt = tokenizer.decode(request_for(tokenizer, [*exchange("Old."), *exchange("New.")]).prompt)
    assert [reply.partition("<tool_call>")[0] for reply in prompt.split("[assistant]")[1:]] == ["", before_the_call]


def test_whatever_is_returned_can_be_sent_back_under_every_template(tokenizers):
    seen = Counter()
    for seed in range(250):
        rng = random.Random(seed)
        name = rng.choice(list(FAMILIES))
        family = FAMILIES[name]
        preamble = HARMONY_PREAMBLE if family.answer_header else "Wait."
        made = tool_format(family.template).written(random_calls(rng))
        text = "".join(part for part in (family.thought, preamble, made) if rng.random() < 0.7)
        text = text[: rng.choice([None, rng.randint(0, len(text))])]
        streams = rng.random() < 0.5
        report, events = read(request_for(tokenizers[name], HELLO, stream_tool_calls=streams), [text.encode()])
        messages = sent_back(report)
        whole = {call.id for call in report.calls}
        for broken in [event for event in events if isinstance(event, ToolCallDelta) and event.id not in whole][:1]:
            function = {"name": broken.name, "arguments": broken.arguments}
            messages[1]["tool_calls"].append({"id": broken.id, "function": function})
            messages.insert(2, {"role": "tool", "tool_call_id": broken.id, "content": "That is not JSON."})
            seen["broken"] += 1
        for other in (name, rng.choice(list(FAMILIES))):  # a user may change the model in the middle of a chat
            prompt = tokenizers[other].decode(request_for(tokenizers[other], messages).prompt)
            assert all(message["content"] in prompt for message in messages if message["role"] != "assistant"), seed
            assert all(prompt.count(call.name) > report.calls.count(call) for call in report.calls), seed
        kinds = {type(event) for event in events}
        seen["all three parts"] += kinds >= {Reasoning, Released, ToolCall}
        seen["several calls"] += len(report.calls) > 1
        seen["no answer"] += not kinds & {Released, ToolCall}
    assert min(seen.values()) > 8, seen

"""Tool calls in each family's format: free, required, and malformed."""

import json

import jsonschema
import pytest

from exl_antislop import AntislopError, ToolCall
from tests.families import CALLS, CLOCK, FAMILIES, TOOLS, WEATHER
from tests.generation.test_parts import HELLO, NUMBER, TURNS, chat, prompt_of

PARIS = '<tool_call>{"name": "get_weather", "arguments": {"city": "Paris"}}</tool_call>'


def ask(name, replies, **settings):
    family = FAMILIES[name]
    run = chat(replies, family.template, family.controls, **{"tools": TOOLS, "max_tokens": 600} | settings)
    assert tuple(event for event in run.events if isinstance(event, ToolCall)) == run.done.tool_calls
    return run


def calls(run):
    return [(call.name, call.arguments) for call in run.done.tool_calls]


@pytest.mark.parametrize("name", FAMILIES)
def test_each_familys_calls_are_read_after_its_thought(name):
    family = FAMILIES[name]
    run = ask(name, [family.thought + family.calls], stop="Paulo", slop_phrases=["São"])
    assert calls(run) == CALLS[: family.count] and (run.text, run.reason) == ("", "tool_calls")
    assert run.done.reasoning == ("Hm." if family.thought else "")
    assert len({call.id for call in run.done.tool_calls}) == family.count


@pytest.mark.parametrize("name", FAMILIES)
def test_a_required_call_is_made_by_a_model_that_would_rather_talk(name):
    family = FAMILIES[name]
    replies = [family.thought + family.answer_header + "No.", family.thought + family.calls]
    assert ask(name, replies).text == "No."
    run = ask(name, replies, tool_choice="required")
    assert calls(run) == CALLS[: family.count] and (run.text, run.reason) == ("", "tool_calls")


@pytest.mark.parametrize("name", FAMILIES)
def test_a_named_call_is_to_that_tool_alone(name):
    run = ask(name, [FAMILIES[name].calls], tool_choice=CLOCK)
    assert calls(run) == [("get-time", {})] and run.text == ""


@pytest.mark.parametrize("name", FAMILIES)
def test_without_parallel_calls_the_first_ends_the_reply(name):
    run = ask(name, [FAMILIES[name].calls], parallel_tool_calls=False)
    assert calls(run) == CALLS[:1] and (run.text, run.reason) == ("", "tool_calls")


@pytest.mark.parametrize("name", FAMILIES)
def test_a_malformed_call_comes_back_as_text(name):
    calling = FAMILIES[name].calls
    for broken in (calling[: calling.index("Paulo")], calling.replace("get", "set")):
        run = ask(name, [broken])
        assert (calls(run), run.text, run.reason) == ([], broken, "stop")


def test_a_malformed_call_is_answer_enough_for_stops_and_bans():
    replies = ["<tool_call>{delve</tool_call>", "<tool_call>{look; here</tool_call>"]
    assert ask("Hermes", replies, slop_phrases=["delve"], stop=";").text == "<tool_call>{look"


def test_bans_reach_into_calls_if_the_request_asks():
    run = ask("Hermes", [PARIS, PARIS.replace("Paris", "Rome")], slop_phrases=["paris"], slop_exempt="reasoning")
    assert calls(run) == [("get_weather", {"city": "Rome"})]


def test_a_call_ends_the_word_before_it_and_a_rewind_takes_the_call_back():
    run = ask("Hermes", ["I delve" + PARIS, "I look" + PARIS.replace("Paris", "Rome")], slop_phrases=["delve"])
    assert run.text == "I look" and calls(run) == [("get_weather", {"city": "Rome"})]


def test_text_around_calls_is_the_answer():
    run = ask("Hermes", [f"One.\n{PARIS}\n{PARIS} Two.{PARIS}\n"])
    assert run.text == "One.\n Two." and len(calls(run)) == 3


@pytest.mark.parametrize(
    ("name", "text", "arguments"),
    [
        ("Hermes", PARIS.replace("Paris", "a</tool_call>\nb"), {"city": "a</tool_call>\nb"}),
        ("Hermes", PARIS.removesuffix("</tool_call>"), {"city": "Paris"}),
        ("Hermes", '<tool_call>[{"name": "get_weather", "arguments": "{\\"days\\": 1}"}]</tool_call>', {"days": 1}),
        ("Llama 3", '<|python_tag|>{"type": "function", "name": "get_weather", "parameters": {}}', {}),
        ("gpt-oss", " to=functions.get_weather<|channel|>commentary json<|message|>{}", {}),
        ("Mistral Nemo", '[TOOL_CALLS][{"name": "get_weather", "arguments": {}, "id": "a1b2c3d4e"}]', {}),
        ("Mistral", "[TOOL_CALLS]get_weather[CALL_ID]a1b2c3d4e[ARGS]{}", {}),
        (
            "GLM",
            "<tool_call>get_weather\n<arg_key>city</arg_key>\n<arg_value>007</arg_value>\n<arg_key>x</arg_key>\n"
            '<arg_value>[1, "a"]</arg_value>\n</tool_call>',
            {"city": "007", "x": [1, "a"]},
        ),
        (
            "Qwen3.5",
            "<tool_call><function=get_weather><parameter=city>\n  42\n\n</parameter><parameter=x>\nTrue\n</parameter>"
            "</function></tool_call>",
            {"city": "  42\n", "x": True},
        ),
        (
            "Gemma 4",
            '<|tool_call>call:get_weather{a:[{b:<|"|>x,y:"z"<|"|>},2],<|"|>c<|"|>:true}<tool_call|>',
            {"a": [{"b": 'x,y:"z"'}, 2], "c": True},
        ),
        (
            "LFM2",
            "<|tool_call_start|>[get_weather(from='a, (b', x={'k': [true, None]}, y=-1.5)]<|tool_call_end|>",
            {"from": "a, (b", "x": {"k": [True, None]}, "y": -1.5},
        ),
        ("LFM2", '<|tool_call_start|>[{"name": "get_weather", "arguments": {}}]<|tool_call_end|>', {}),
    ],
)
def test_the_ways_in_which_models_vary_a_call(name, text, arguments):
    assert calls(ask(name, [text])) == [("get_weather", arguments)]


@pytest.mark.parametrize("value", ["NaN", '"\\ud800"', "[" * 1200, "[" * 70 + "]" * 70], ids=len)
def test_arguments_that_json_cannot_carry_make_a_call_malformed(value):
    text = PARIS.replace('"Paris"', value)
    assert ask("Hermes", [text], max_tokens=1500).text == text


def test_with_a_schema_the_reply_is_calls_or_fits_it():
    assert calls(ask("Hermes", ["No.", FAMILIES["Hermes"].calls], response_format=NUMBER)) == CALLS
    assert ask("Hermes", ['{"n": "<tool_call>"}'], response_format=NUMBER).text == '{"n": "<tool_call>"}'


def test_tool_choice_decides_what_the_model_is_shown():
    template = FAMILIES["Hermes"].template
    only_clock = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [CLOCK]}}
    assert prompt_of(template, tools=TOOLS)[0].startswith("Tools: get_weather get-time\n")
    assert prompt_of(template, tools=TOOLS, tool_choice=only_clock)[0].startswith("Tools: get-time\n")
    assert prompt_of(template, tools=TOOLS, tool_choice="none")[0] == "user: Hi\nassistant:"
    assert ask("Hermes", [PARIS], tool_choice="none").text == PARIS


@pytest.mark.parametrize("name", ["Hermes", "Qwen3.5", "LFM2"])
def test_past_calls_are_written_out_for_a_template_that_reads_only_content(name):
    family = FAMILIES[name]
    template = f"{{# tools {family.tools_heading} {family.call} #}}{TURNS}"
    made = [{"function": {"name": name, "arguments": json.dumps(arguments)}} for name, arguments in CALLS]
    messages = [{"role": "assistant", "content": None, "tool_calls": made}, {"role": "tool", "content": "Sun."}]
    assert prompt_of(template, messages=messages)[0] == f"assistant: {family.calls}\ntool: Sun.\n"


def test_a_required_call_may_follow_a_line_break_and_a_thought():
    run = ask("GLM", ["\n<think>Hm.</think>\n" + FAMILIES["GLM"].calls.replace("\n", "")], tool_choice="required")
    assert (run.done.reasoning, calls(run)) == ("Hm.", CALLS)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_required_call_fits_its_schema_whatever_the_model_wants(name):
    properties = {"skip": {"const": "x"}, "unit": {"enum": ["C", "F"]}, "at": {"$ref": "#/$defs/at"}}
    at = {"type": "array", "items": {"type": "boolean"}, "minItems": 1, "maxItems": 2}
    schema = {"type": "object", "properties": properties, "required": ["unit", "at"], "$defs": {"at": at}}
    tool = {"type": "function", "function": {"name": "set.unit", "parameters": schema}}
    for seed in range(2):
        run = ask(name, [], tools=[tool], tool_choice=tool, seed=seed, reasoning_budget=0, temperature=50)
        (call,) = run.done.tool_calls
        jsonschema.validate(call.arguments, schema | {"additionalProperties": False})


@pytest.mark.parametrize("name", ["Qwen3.5", "GLM", "Gemma 4"])  # those that write strings outside JSON
@pytest.mark.parametrize(
    "unit",
    [
        {"anyOf": [{"enum": ["1", "F"], "type": "string"}, {"type": "null"}]},  # pydantic's Literal or None
        {"anyOf": [{"$ref": "#/$defs/unit"}, {"type": "null"}]},  # and its Enum or None
        {"type": ["string", "null"], "enum": [None, "F"]},  # OpenAI's strict form
        {"type": "string", "oneOf": [{"const": "1"}, {"const": "F"}]},
        {"type": "array", "items": {"const": 'a, b: {c:"d"}'}, "minItems": 1, "maxItems": 1},
    ],
)
def test_a_required_argument_is_one_of_its_choices_however_they_are_written(name, unit):
    schema = {"properties": {"unit": unit}, "required": ["unit"], "$defs": {"unit": {"enum": ["1", "F"]}}}
    tool = {"function": {"name": "set", "parameters": schema}}
    for seed in range(2):
        run = ask(
            name, [], tools=[tool], tool_choice=tool, seed=seed, reasoning_budget=0, temperature=50, max_tokens=220
        )
        (call,) = run.done.tool_calls
        jsonschema.validate(call.arguments, schema)


@pytest.mark.parametrize("name", ["Qwen3.5", "GLM", "Gemma 4"])
@pytest.mark.parametrize("string", [{"type": "string"}, {"enum": ["São Paulo"]}])
def test_a_required_call_may_give_null_for_an_optional_string(name, string):
    properties = {"city": {"anyOf": [string, {"type": "null"}]}, "days": {"type": "integer"}}
    tool = {"function": {"name": "get_weather", "parameters": {"properties": properties}}}
    wanted = FAMILIES[name].calls.replace('<|"|>', "").replace("São Paulo", "null")
    assert calls(ask(name, [wanted], tools=[tool], tool_choice=tool)) == [("get_weather", {"city": None, "days": 2})]


@pytest.mark.parametrize(
    "city", [{"$ref": "#/$defs/a"}, {"allOf": [{"$ref": "#/$defs/a"}]}, {"const": "7"}, {"$ref": "#/$defs/loop"}]
)
def test_a_bare_value_is_a_string_wherever_its_schema_says_so(city):
    definitions = {"a": {"type": "string"}, "loop": {"anyOf": [{"$ref": "#/$defs/loop"}, {"type": "string"}]}}
    tool = {"function": {"name": "go", "parameters": {"properties": {"city": city}, "$defs": definitions}}}
    run = ask("GLM", ["<tool_call>go<arg_key>city</arg_key><arg_value>7</arg_value></tool_call>"], tools=[tool])
    assert calls(run) == [("go", {"city": "7"})]


def test_tools_that_alone_overflow_the_context_are_left_out_unless_a_call_is_required():
    many = [{"function": {"name": f"tool_{number:025}"}} for number in range(100)]
    prompt, done = prompt_of(FAMILIES["Hermes"].template, tools=many)
    assert prompt == "user: Hi\nassistant:" and "they alone take more than the 2048" in done.warnings[0]
    long_chat = [{"role": "user", "content": "a" * 1000}]
    for settings in ({"tools": many, "tool_choice": "required"}, {"tools": many[:50], "messages": long_chat}):
        with pytest.raises(AntislopError, match="the context holds 2048"):
            ask("Hermes", ["ok"], **settings)


def test_a_model_without_tools_answers_plainly_with_a_warning():
    _, done = prompt_of(TURNS, tools=TOOLS)
    assert done.text == "ok" and "tools were left out" in done.warnings[0]
    with pytest.raises(AntislopError, match="--chat-template"):
        prompt_of(TURNS, tools=TOOLS, tool_choice="required")


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"tools": [{"type": "web_search"}]}, "tools must hold"),
        ({"tools": [{"function": {"name": "a b"}}]}, "must name each function"),
        ({"tools": [WEATHER, WEATHER]}, "two functions named 'get_weather'"),
        ({"tools": [{"function": {"name": "a", "parameters": [1]}}]}, "as a JSON schema"),
        ({"tools": [WEATHER], "tool_choice": CLOCK}, "'get-time', which is not among"),
        ({"tools": [], "tool_choice": "required"}, "there are no tools"),
        ({"tool_choice": "any"}, "tool_choice must be"),
        ({"messages": [*HELLO, {"role": "assistant", "tool_calls": [1]}]}, "must hold tool_calls as"),
    ],
)
def test_a_bad_setting_is_named(settings, named):
    with pytest.raises(AntislopError, match=named):
        ask("Hermes", ["ok"], **settings)

"""Tool calls in each family's format: free, required, and malformed."""

import json

import jsonschema
import pytest

from exl_antislop import AntislopError, ToolCall
from exl_antislop.generation.events import ToolCallDelta
from exl_antislop.text.tools.formats import tool_format
from tests.families import CALLS, CLOCK, FAMILIES, TOOLS, WEATHER
from tests.generation.test_parts import HELLO, NUMBER, TURNS, chat, prompt_of

PARIS = '<tool_call>{"name": "get_weather", "arguments": {"city": "Paris"}}</tool_call>'


def ask(name, replies, **settings):
    family = FAMILIES[name]
    run = chat(replies, family.template, family.controls, **{"tools": TOOLS, "max_tokens": 600} | settings)
    assert tuple(event for event in run.events if isinstance(event, ToolCall)) == run.done.tool_calls
    return run


def sent_back(done):
    """The chat after a reply, as a client would send it."""
    made = [{"id": c.id, "function": {"name": c.name, "arguments": json.dumps(c.arguments)}} for c in done.tool_calls]
    reply = {"role": "assistant", "content": done.text, "reasoning_content": done.reasoning, "tool_calls": made}
    results = [{"role": "tool", "tool_call_id": c["id"], "content": f"result {n}"} for n, c in enumerate(made)]
    return [*HELLO, reply, *(results or [{"role": "user", "content": "Go on."}])]


def streamed(run):
    """Each call's name and the pieces of its arguments, after checking that they agree with the whole calls."""
    pieces = {}
    for event in run.events:
        if isinstance(event, ToolCallDelta):
            pieces.setdefault((event.index, event.id, event.name), []).append(event.arguments)
    assert [index for index, _, _ in pieces] == list(range(len(pieces)))
    by_id = {call_id: "".join(texts) for (_, call_id, _), texts in pieces.items()}
    assert not pieces or all(json.loads(by_id[call.id]) == call.arguments for call in run.done.tool_calls)
    return [(name, texts) for (_, _, name), texts in pieces.items()]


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
        ("Llama 3", '{\n    "name": "get_weather",\n    "parameters": {\n "days": 1\n}\n}', {"days": 1}),
        ("Qwen3.5", "<function=get_weather>\n<parameter=days>\n\n</parameter>\n</function>\n</tool_call>", {}),
        ("GLM", "<tool_call>get_weather<arg_key>days</arg_key><arg_value></arg_value></tool_call>", {}),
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
    for streams in (False, True):
        run = ask(name, [text], stream_tool_calls=streams)
        assert (calls(run), run.text, len(streamed(run))) == ([("get_weather", arguments)], "", streams)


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
        {"type": "string", "pattern": "^[a-c]/\\d$|^x$"},
        {"type": "string", "minLength": 2, "maxLength": 3, "pattern": "^[<a]+$"},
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


def test_tools_that_alone_overflow_the_context_are_refused_by_name():
    many = [{"function": {"name": f"tool_{number:025}"}} for number in range(100)]
    with pytest.raises(AntislopError, match="100 tools alone take more than the 2048") as refusal:
        ask("Hermes", ["ok"], tools=many)
    assert refusal.value.code == "context_length_exceeded"


def test_a_template_without_tools_has_them_in_its_system_message_and_their_results_in_the_users():
    prompts = []
    done = chat(lambda prompt: prompts.append(prompt) or [PARIS], TURNS, tools=TOOLS).done
    assert prompts[0].startswith("system: ") and "The weather in a city." in prompts[0]
    assert done.tool_calls == (ToolCall("get_weather", {"city": "Paris"}),) and "system message" in done.warnings[0]
    prompt, _ = prompt_of(TURNS, tools=TOOLS, messages=sent_back(done))
    assert '{"city": "Paris"}' in prompt and "user: The tool returned:\nresult 0\n" in prompt


def test_calls_that_end_an_open_thought_count_and_others_are_drafts():
    made = FAMILIES["Qwen3.5"].calls
    run = ask("Qwen3.5", [f"<think>Need the time.\n{made}\n"])
    assert (run.done.reasoning, calls(run), run.reason) == ("Need the time.\n", CALLS, "tool_calls")
    for thought in (f"Maybe {made} or not.", f"Maybe {made}", "Use <tool_call> tags." + " Hm." * 80):
        run = ask("Qwen3.5", [f"<think>{thought}</think>No."])
        assert (run.done.reasoning, calls(run), run.text) == (thought, [], "No.")


@pytest.mark.parametrize("name", FAMILIES)
def test_a_string_may_hold_the_tags_of_its_own_call(name):
    call_format = tool_format(FAMILIES[name].template)
    text = f"Close it with {call_format.tags[0].closer} or </parameter>, </arg_value>! please"
    assert calls(ask(name, [FAMILIES[name].calls.replace("São Paulo", text)]))[0][1]["city"] == text


@pytest.mark.parametrize("name", ["Llama 3", "Mistral", "Mistral Nemo"])
def test_text_may_follow_a_call_that_has_no_closing_tag(name):
    run = ask(name, [FAMILIES[name].calls + " Done."])
    assert (calls(run), run.text) == (CALLS[: FAMILIES[name].count], " Done.")


def test_json_that_is_no_call_is_llamas_answer_at_once():
    run = ask("Llama 3", ['{\n "city": "Paris"}'])
    assert run.text == '{\n "city": "Paris"}' and len(run.released) > 9


def weather_with(**parameters):
    return {"type": "function", "function": {"name": "get_weather", "strict": True, "parameters": parameters}}


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("choice", ["required", "auto"])
def test_a_constrained_call_may_give_its_arguments_in_any_order(name, choice):
    tool = weather_with(properties={"days": {"type": "integer"}, "city": {"type": "string"}})
    run = ask(name, [FAMILIES[name].calls], tools=[tool, CLOCK], tool_choice=choice)
    assert calls(run) == CALLS[: FAMILIES[name].count]


def test_so_may_the_objects_inside_them_whose_schemas_point_anywhere():
    place = {"type": "object", "properties": {"x": {"type": "integer"}, "y": {"$ref": "#/properties/days"}}}
    places = {"type": "array", "items": place}
    tool = weather_with(properties={"days": {"type": "integer"}, "city": places, "set": places | {"uniqueItems": True}})
    pairs = '<arg_key>city</arg_key><arg_value>[{"y": 1, "x": 2}]</arg_value><arg_key>set</arg_key><arg_value>[{}, {}]'
    run = ask("GLM", [f"<tool_call>get_weather{pairs}</arg_value></tool_call>"], tools=[tool], tool_choice=tool)
    assert calls(run) == [("get_weather", {"city": [{"y": 1, "x": 2}], "set": [{}]})]


@pytest.mark.parametrize("name", FAMILIES)
def test_a_strict_tool_gets_fitting_arguments_from_a_model_that_is_free_not_to_call_it(name):
    family = FAMILIES[name]
    tool = weather_with(properties={"city": {"type": "string"}, "days": {"enum": [7]}}, required=["city", "days"])
    replies = [family.thought + family.calls, family.thought + family.calls.replace("2", "7")]
    run = ask(name, replies, tools=[tool, CLOCK])
    assert calls(run) == [("get_weather", {"city": "São Paulo", "days": 7}), *CALLS[1 : family.count]]
    run = ask(name, [family.thought + family.answer_header + '{"no": "call"}'], tools=[tool])
    assert (run.text, run.reason) == ('{"no": "call"}', "stop")


@pytest.mark.parametrize("name", FAMILIES)
def test_arguments_are_streamed_as_they_are_written(name):
    family = FAMILIES[name]
    reply = family.thought + family.calls.replace("São Paulo", "São Paulo, by the <old> road")
    run = ask(name, [reply], stream_tool_calls=True, slop_phrases=["road"])
    (first, pieces), *_ = streamed(run)
    assert (first, "".join(pieces)) == ("get_weather", '{"city": "São Paulo, by the <old> road", "days": 2}')
    assert len(pieces) > 20 and (len(calls(run)), run.text) == (family.count, "") and "Paulo" not in str(run.held)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_streamed_call_that_is_cut_short_stays_unfinished(name):
    run = ask(name, [FAMILIES[name].calls.partition("Paulo")[0] + "Pau"], stream_tool_calls=True)
    ((_, pieces),) = streamed(run)
    assert ("".join(pieces), calls(run), run.text) == ('{"city": "São Pau', [], "")


def test_a_ban_on_calls_holds_while_they_are_streamed():
    replies = [PARIS, PARIS.replace("Paris", "Rome")]
    run = ask("Hermes", replies, slop_phrases=["paris"], slop_exempt="reasoning", stream_tool_calls=True)
    assert "".join(streamed(run)[0][1]) == '{"city": "Rome"}'


@pytest.mark.parametrize("first", ['"Rome"', '"Rome", "days": 1', '["a", 1]', "1"])
def test_a_streamed_argument_that_is_given_again_has_its_later_value(first):
    run = ask("Hermes", [PARIS.replace('"Paris"', f'{first}, "x": "y", "city": "Paris"')], stream_tool_calls=True)
    assert streamed(run) and calls(run)[0][1]["city"] == "Paris"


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

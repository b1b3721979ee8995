"""Thoughts, tags and ends of turn."""

import json

import pytest

from exl_antislop import AntislopError, Held, Reasoning, Released
from tests.families import FAMILIES, backend_that_says
from tests.scripted import Run, Wants, engine_on

HELLO = [{"role": "user", "content": "Hi"}]
TURNS = "{% for m in messages %}{{ m.role }}: {{ m.content.split('</think>')[-1] }}\n{% endfor %}"
OPENS_A_THOUGHT = (
    TURNS + "{% if add_generation_prompt %}assistant: <think>\n"
    "{% if enable_thinking is false %}\n</think>\n\n{% endif %}{% endif %}"
)
NUMBER = {"type": "json_object", "schema": {"type": "object", "properties": {"n": {"type": "string"}}}}
THINKERS = [name for name, family in FAMILIES.items() if family.thought]


def chat(replies, template=FAMILIES["Hermes"].template, controls=(), messages=HELLO, **settings):
    with engine_on(backend_that_says(replies, template, controls)) as engine:
        run = Run(engine, None, messages=messages, **{"split_reasoning": True, "max_tokens": 300} | settings)
    assert "".join(event.text for event in run.events if isinstance(event, Reasoning)) == run.done.reasoning
    return run


def parts(run):
    return run.done.reasoning, run.text


def prompt_of(template, **settings):
    prompts = set()
    run = chat(lambda prompt: prompts.add(prompt) or ["ok"], template, **settings)
    return prompts.pop(), run.done


@pytest.mark.parametrize("name", THINKERS)
def test_each_familys_thought_is_apart_from_its_answer(name):
    family = FAMILIES[name]
    run = chat([family.thought + family.answer_header + "Four."], family.template, family.controls)
    assert parts(run) == ("Hm.", "Four.") and run.reason == "stop"


def test_nothing_is_split_unless_asked():
    assert parts(chat(["<think>Hm.</think> Four."], split_reasoning=None)) == ("", "<think>Hm.</think> Four.")


@pytest.mark.parametrize("text", [" \nPlain", "Use <think> for that.", "<thin ice", "\n" * 40, "<think"])
def test_a_reply_that_opens_no_thought_is_left_as_it_is(text):
    assert parts(chat([text])) == ("", text)


def test_a_control_token_is_a_tag_or_nothing_unless_its_text_is_asked_for():
    model = {"replies": ["Let me count.[/THINK]Four.[THINK]"], "controls": ["[THINK]", "[/THINK]"]}
    model["template"] = "{{ messages }}[THINK]"
    assert parts(chat(**model)) == ("Let me count.", "Four.")
    assert chat(**model, split_reasoning=False).text == "Let me count.Four."
    assert chat(**model, split_reasoning=False, skip_special_tokens=False).text == model["replies"][0]


def test_a_thought_may_be_closed_twice_or_followed_by_another():
    assert parts(chat(["<think>Hm.</think>\n</think>\nFour."])) == ("Hm.", "Four.")
    assert parts(chat(["<think>Hm.</think>Four."], OPENS_A_THOUGHT, reasoning_effort="none")) == ("Hm.", "Four.")


def test_a_reply_never_starts_the_next_turn():
    replies = ["<think>Hm.</think><|im_start|>user", "<think>Hm.</think>Four."]
    model = (replies, "{{ messages }}<|im_start|>", ["<|im_start|>"])
    assert parts(chat(*model)) == ("Hm.", "Four.")
    assert chat(*model, stop="<|im_start|>").text == ""


def test_a_template_may_open_the_thought():
    assert parts(chat(["Hm.</think>\n\nFour."], OPENS_A_THOUGHT)) == ("Hm.", "Four.")


@pytest.mark.parametrize("off", [{"chat_template_kwargs": {"enable_thinking": False}}, {"reasoning_effort": "none"}])
def test_thinking_can_be_turned_off_through_the_template(off):
    prompt, done = prompt_of(OPENS_A_THOUGHT, **off)
    assert prompt.endswith("<think>\n</think>\n\n") and (done.reasoning, done.text, done.warnings) == ("", "ok", ())


def test_the_templates_own_variables_win_over_the_effort():
    template = "{{ reasoning_effort }} {{ tone }}"
    assert prompt_of(template, reasoning_effort="low", chat_template_kwargs={"tone": "dry"})[0] == "low dry"
    assert prompt_of(template, reasoning_effort="low", chat_template_kwargs={"reasoning_effort": 3})[0] == "3 "


def test_a_variable_that_the_template_does_not_read_gets_a_warning():
    _, done = prompt_of(TURNS, reasoning_effort="low", chat_template_kwargs={"tone": "dry"})
    assert "reasoning_effort" in done.warnings[0] and "tone" in done.warnings[1]


def test_a_tag_that_the_user_mentions_opens_nothing():
    assert parts(chat(["Four."], messages=[{"role": "user", "content": "What is\n<think>"}])) == ("", "Four.")


@pytest.mark.parametrize("template", [OPENS_A_THOUGHT, TURNS + "{% if add_generation_prompt %}assistant: {% endif %}"])
@pytest.mark.parametrize(("begun", "expected"), [("<think>Easy.</think>It is", ("", "ok")), ("<think>So", ("ok", ""))])
def test_a_message_with_a_thought_is_continued_under_a_template_that_drops_thoughts(template, begun, expected):
    prompt, done = prompt_of(template, messages=[*HELLO, {"role": "assistant", "content": begun}])
    assert prompt == f"user: Hi\nassistant: {begun}" and (done.reasoning, done.text) == expected


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [("Q\n<think>\n", ("a", "b")), ("<think>So", (" a", "b")), ("<think>So</think>It", ("", " a</think>b"))],
)
def test_a_plain_prompt_may_leave_a_thought_open(make_engine, prompt, expected):
    assert parts(Run(make_engine(Wants(" a·</think>·b")), prompt, split_reasoning=True)) == expected


def test_a_stop_applies_to_the_answer_alone():
    run = chat(["<think>Plan.\nUser: wants a story.</think>Once.\nUser: more"], stop="\nUser:")
    assert parts(run) == ("Plan.\nUser: wants a story.", "Once.")


def test_so_does_a_stop_that_is_a_token_of_text_but_not_a_control_token(make_engine):
    policy = Wants("<think>·a·;·b·</think>·c·;·d")
    run = Run(make_engine(policy), split_reasoning=True, stop=[policy.id(";")])
    assert parts(run) == ("a;b", "c") and run.reason == "stop"
    assert parts(Run(make_engine(Wants("<think>·a·<end>·b")), split_reasoning=True, stop="<end>")) == ("a", "")


def test_bans_spare_the_thought_unless_the_request_asks():
    replies = [f"<think>{thought}</think>{answer}" for thought in ("delve", "mull") for answer in ("delve", "look")]
    assert parts(chat(replies, slop_phrases=["delve"])) == ("delve", "look")
    assert parts(chat(replies, slop_phrases=["delve"], slop_exempt=[])) == ("mull", "look")


def test_a_rewind_crosses_back_into_the_thought(make_engine):
    engine = make_engine(Wants("<think>·a·</think·>del·ve", "<think>·a·</think·ing·</think>·b"))
    assert parts(Run(engine, split_reasoning=True, slop_phrases=["delve"])) == ("a</thinking", "b")


def test_only_the_answer_reports_tokens(make_engine):
    policy = Wants("<think>·a·</think>·\n·b·c")
    run = Run(make_engine(policy), split_reasoning=True, logprobs=0)
    released = [event for event in run.events if isinstance(event, Released)]
    assert [entry.token for event in released for entry in event.logprobs] == [policy.id("b"), policy.id("c")]
    assert run.usage.completion_tokens == 7


def test_text_is_held_only_while_it_could_be_a_tag(make_engine):
    run = Run(make_engine(Wants("<th·ink>a<·b</·think>c<·d")), split_reasoning=True)
    assert run.events == [
        *(Held("<th"), Reasoning("a"), Held("<"), Reasoning("<b"), Held("</")),
        *(Released("c<", run.events[5].tokens), Released("d", run.events[6].tokens)),
    ]


@pytest.mark.parametrize("name", THINKERS)
def test_a_budget_closes_the_thought(name):
    family = FAMILIES[name]
    reply = family.thought.replace("Hm.", "é" * 99) + family.answer_header + "Four."
    for budget in (20, 21):
        run = chat([reply], family.template, family.controls, reasoning_budget=budget)
        assert run.text == "Four." and run.done.reasoning in ["é" * count for count in range(4, 11)]


def test_a_budget_of_nothing_and_one_that_runs_out_inside_the_tag():
    assert parts(chat(["Hm.\n</think>\n\nFour."], OPENS_A_THOUGHT, reasoning_budget=0)) == ("", "Four.")
    assert parts(chat(["Hm.</think>\n\nFour."], OPENS_A_THOUGHT, reasoning_budget=6)) == ("Hm.", "Four.")


def read_by_the_model(reply, template, controls=(), **settings):
    backend, read = backend_that_says([reply], template, controls), []
    backend.before_pass = lambda feeds: read.extend(feeds[0].tokens)
    with engine_on(backend) as engine:
        Run(engine, None, messages=HELLO, max_tokens=80, temperature=0, **settings)
    return backend.tokenizer.decode(read)


@pytest.mark.parametrize(
    ("template", "closing"),
    [
        ("{% for m in messages %}<think>{{ m.reasoning_content }} </think>\t{% endfor %}a:", " </think>\t"),
        (TURNS + "{{ '<think>\\n\\n</think>\\n' if enable_thinking is false }}", "\n</think>\n"),  # as SmolLM3's
        (TURNS, "\n</think>\n\n"),
    ],
)
@pytest.mark.parametrize("message", ["", " Time is up."])
def test_a_budget_closes_a_thought_as_its_template_does(template, closing, message):
    read = read_by_the_model("<think>Hmmmm", template, reasoning_budget=9, reasoning_budget_message=message)
    assert read.endswith(f"<think>Hm{message}{closing}")


def test_a_budget_sends_gpt_oss_to_its_final_channel():
    family = FAMILIES["gpt-oss"]
    read = read_by_the_model(family.thought, family.template, family.controls, reasoning_budget=11)
    assert "<|message|>H<|end|><|start|>assistant<|channel|>final<|message|>" in read


def test_a_model_that_thinks_on_past_its_budget_leaves_no_tag_in_the_answer():
    reply = "<think>Hm</think>\n\nSo...\n</think>\nFour.<think>"
    assert parts(chat([reply], reasoning_budget=9)) == ("Hm", "So...\nFour.")
    assert "</think>" in chat([reply], reasoning_budget=99).text
    assert "</think>" in chat([reply], reasoning_budget=-1).text


@pytest.mark.parametrize("name", THINKERS)
def test_a_last_message_that_is_only_a_thought_is_continued(name):
    family = FAMILIES[name]
    opening, closing = family.thought.split("Hm.")
    messages, prompts = [*HELLO, {"role": "assistant", "reasoning_content": "So"}], []
    reply = f" four.{closing}{family.answer_header}Four."
    run = chat(lambda prompt: prompts.append(prompt) or [reply], family.template, family.controls, messages)
    assert prompts[0].endswith(f"assistant:{opening}So") and parts(run) == (" four.", "Four.")


@pytest.mark.parametrize("header", ["", " <|constrain|>JSON", " <|constrain|>json", " json"])
def test_gpt_oss_answers_past_a_front_ends_stops_and_whatever_its_header_adds(header):
    family = FAMILIES["gpt-oss"]
    reply = f"{family.thought}<|channel|>final{header}<|message|>Four."
    assert parts(chat([reply], family.template, family.controls, stop=["<|end|>", "<|start|>"])) == ("Hm.", "Four.")


@pytest.mark.parametrize(
    "template",
    [
        "{% for m in messages %}{% for part in m.content %}{{ part.text }}{% endfor %}{% endfor %}",
        "{% for tool in tools %}{% endfor %}{{ messages[0].content }}",
    ],
)
def test_a_template_that_needs_content_parts_or_a_list_of_tools_gets_them(template):
    assert prompt_of(template)[0] == "Hi"


@pytest.mark.parametrize("start", ["", "{{ bos_token }}", " {{ bos_token }}"])
def test_a_chat_has_one_bos_whether_or_not_its_template_writes_it(start):
    assert read_by_the_model("ok", start + TURNS).count("<s>") == 1
    assert read_by_the_model("ok", start + TURNS, add_bos_token=False).count("<s>") == bool(start)


def test_the_closing_event_names_the_stop(make_engine):
    engine = make_engine(Wants("a·END·<end>·b"))
    stops = [Run(engine, stop=stop, stop_case_sensitive=False).done.stop for stop in (["x", "End"], "<end>", "x")]
    assert stops == ["End", "<end>", None]


def test_a_budget_forces_a_closing_token_whole_after_text_that_starts_like_it():
    family = FAMILIES["Mistral"]
    backend, read = backend_that_says(["[THINK]a [b] c[/THINK]Four."], family.template, family.controls), []
    backend.before_pass = lambda feeds: read.extend(feeds[0].tokens)
    with engine_on(backend) as engine:
        assert parts(Run(engine, None, messages=HELLO, reasoning_budget=4, max_tokens=40)) == ("a [", "Four.")
    assert backend.policy.id("[/THINK]") in read


@pytest.mark.parametrize("name", THINKERS)
def test_a_schema_starts_after_the_thought(name):
    family = FAMILIES[name]
    thought = family.thought.replace("Hm.", 'Say "4" now.') + family.answer_header
    replies = [thought + "Sure!", thought + '{"n": "</think>"}']
    run = chat(replies, family.template, family.controls, response_format=NUMBER)
    assert parts(run) == ('Say "4" now.', '{"n": "</think>"}') and run.reason == "stop"


def test_a_grammar_starts_after_a_thought_that_the_template_opened_and_a_budget_closed():
    replies = ["Hmmmmm.</think>\n\nmaybe", "</think>\n\nno"]
    run = chat(replies, OPENS_A_THOUGHT, grammar='root ::= "no"', reasoning_budget=2)
    assert parts(run) == ("Hm\n", "no")


def test_a_quote_is_repaired_after_a_thought_with_an_odd_quote():
    replies = ['5" tall</think>{"n": "a "b', '5" tall</think>{"n": "a \\"b"}']
    assert json.loads(chat(replies, OPENS_A_THOUGHT, response_format=NUMBER).text) == {"n": 'a "b'}


def test_a_model_that_does_not_think_cannot_escape_a_schema():
    assert parts(chat(["<think>no", '{"n": "4"}'], "{{ messages }}", response_format=NUMBER)) == ("", '{"n": "4"}')


@pytest.mark.parametrize(
    ("template", "text"),
    [("{{ messages }}<|im_end|>", "a"), ("{{ messages }}<|end|>", "ab"), ("<|channel|>{{ messages }}<|end|>", "abc")],
)
def test_the_template_in_use_says_which_tokens_end_a_turn(template, text):
    assert chat(["a<|im_end|>b<|end|>c"], template, ["<|im_end|>", "<|end|>"]).text == text


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"chat_template_kwargs": {"messages": []}}, "cannot set 'messages'"),
        ({"chat_template_kwargs": []}, "must be an object"),
        ({"reasoning_effort": "extreme"}, "reasoning_effort must be"),
        ({"reasoning_budget": 5, "split_reasoning": False}, "cannot be combined"),
        ({"slop_exempt": ["thoughts"]}, "slop_exempt must hold"),
    ],
)
def test_a_bad_setting_is_named(settings, named):
    with pytest.raises(AntislopError, match=named):
        chat(["ok"], **settings)

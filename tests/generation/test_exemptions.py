"""What a slop list lets through, and what it must not."""

import pytest

from exl_antislop.generation.request.settings import over_defaults
from tests.families import FAMILIES, TOOLS
from tests.generation.test_parts import HELLO, chat
from tests.scripted import Run, Wants

HOUSE = {
    "slop_phrases": ["tapestry", "delve", "testament to", "Elara", "Seraphina", "Lyra", "Kael"],
    "match": "forms",
    "slop_exempt": ["names", "code", "reasoning", "tool_calls"],
}


def written(make_engine, path, prompt="> ", **settings):
    """The text of a model that wants `path`, and otherwise ends with an X."""
    tokens = path.split("·")
    escapes = ["·".join([*tokens[:count], "X"]) for count in range(len(tokens))]
    return Run(make_engine(Wants(path, *escapes)), prompt, **settings).text


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("```·py\n·import· tapestry·\n``·`·\nA· tapestry", "```py\nimport tapestry\n```\nAX"),
        ("Use· `·tapestry·`·,· a· tapestry", "Use `tapestry`, aX"),
        ("See· https·:/·/a.org/·tapestry· or· tapestry", "See https://a.org/tapestry orX"),
        ("[a](·www.·tapestry·.org)·tapestry", "[a](www.tapestry.org)X"),
        ("A· `stray·\n·tapestry", "A `stray\nX"),
        ("I· can`t· delve", "I can`tX"),
        ("~~~\n·A· tapestry", "~~~\nAX"),
        ("A· *·testament·*· to· it", "A *X"),
    ],
)
def test_a_house_list_spares_code_and_urls_and_no_more(make_engine, path, text):
    assert written(make_engine, path, **HOUSE) == text


def test_a_fence_that_the_prompt_opens_counts_unless_it_is_another_messages(make_engine):
    assert written(make_engine, "import· tapestry", "```py\n", **HOUSE) == "import tapestry"
    messages = [{"role": "user", "content": "```"}]
    assert written(make_engine, "A· tapestry", None, messages=messages, **HOUSE) == "AX"
    messages.append({"role": "assistant", "content": "```py"})
    assert written(make_engine, " tapestry", None, messages=messages, **HOUSE) == " tapestry"


def test_a_house_list_spares_the_prompts_names_alone(make_engine):
    path, prompt = "I am· Ser·aphina·,· not· Elara", "Seraphina weaves a tapestry."
    assert written(make_engine, path, prompt, **HOUSE) == "I am Seraphina, notX"
    assert written(make_engine, "A· tapestry", prompt, **HOUSE) == "AX"


@pytest.mark.parametrize(
    "instruction",
    [
        "Never use the name Elara.",
        "Don't use generic names like Lyra, Kael or Elara.",
        'Do not use the following words: "delve", tapestry, "Elara"',
        "Avoid these overused names:\n- Lyra\n- Elara Voss\n",
        "Banned names: Lyra / Elara",
        "Elara smiled.\nuser: Please stop using the name Elara.",
        "Her name is not Lyra. Never say Elara!",
        "Give her any name but Elara, for Seraphina's sake.",
        "Rules: avoid Elara.",
    ],
)
def test_a_name_that_the_prompt_forbids_is_not_spared(make_engine, instruction):
    prompt = f"Seraphina is the queen. {instruction}"
    assert written(make_engine, "Seraphina· met· Elara", prompt, **HOUSE) == "Seraphina metX"


@pytest.mark.parametrize(
    "story",
    [
        "Never speak for Elara.",
        "Do not write Elara's dialogue.",
        "Don't use Elara's magic too often.",
        "No one knew the name Elara.",
        "They try to avoid Elara.",
        "Never use the name Lyra for Elara.",
    ],
)
def test_a_name_that_the_story_uses_is_spared_beside_a_negation(make_engine, story):
    assert written(make_engine, "Elara", story, **HOUSE) == "Elara"


@pytest.mark.parametrize("own", [{"slop_phrases": ["elara"]}, {"banned_strings": "elara"}, {"regex_bans": "Elara"}])
def test_a_requests_own_bans_are_absolute_beside_a_house_list(make_engine, own):
    house = HOUSE | {"allowed_phrases": ["Elara"]}
    assert written(make_engine, "`·Elara·`", "Hi, Elara.", **over_defaults({}, house)) == "`Elara`"
    assert written(make_engine, "`·Elara·`", "Hi, Elara.", **over_defaults(own, house)) == "`X"


def test_a_house_list_spares_a_thought_and_a_tools_arguments():
    family = FAMILIES["Hermes"]
    call = '<tool_call>{"name": "get_weather", "arguments": {"city": "notes/elara.md"}}</tool_call>'
    done = chat([f"<think>I delve.</think>{call}"], family.template, family.controls, tools=TOOLS, **HOUSE).done
    assert (done.reasoning, done.tool_calls[0].arguments) == ("I delve.", {"city": "notes/elara.md"})


@pytest.mark.parametrize(
    ("begun", "rest", "word"),
    [
        ("<think>```", "</think>", "rug"),
        ("<think>```</think>So,", "", "rug"),
        ("<think>Hm.</think>```", "", "tapestry"),
    ],
)
def test_a_fence_in_a_continued_thought_does_not_reach_into_the_answer(begun, rest, word):
    messages = [*HELLO, {"role": "assistant", "content": begun}]
    assert chat([f"{rest}A tapestry.", f"{rest}A rug."], messages=messages, **HOUSE).text == f"A {word}."


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("The· Bayeux· Tapestry·.· A· tapestry", "The Bayeux Tapestry. AX"),
        ("The· tapestry· room·.", "The tapestry room."),
        ("The· tapestry· rooms", "TheX"),
        ("The· tapestry", "TheX"),
        ("The· tapestry·" + "\n·" * 20 + "room", "TheX"),
    ],
)
def test_an_allowed_phrase_overrides_the_ban_inside_it(make_engine, path, text):
    bans = {"slop_phrases": ["tapestry"], "allowed_phrases": ["Bayeux Tapestry", "tapestry room"]}
    assert written(make_engine, path, **bans) == text


@pytest.mark.parametrize(
    ("gap", "settings", "text"),
    [
        (1.0, {"match": "forms"}, "By Emily."),  # 1 : 0.37 : 0.14 gives it 0.67
        (0.3, {"match": "forms"}, "By Anne."),  # 1 : 0.74 : 0.55 gives it 0.44
        (1.0, {"match": "forms", "adjustment_strength": 70}, "By Anne."),  # 0.9 ** 70 is 1 / 1,596
        (1.0, {"match": "forms", "slop_exempt": []}, "By Anne."),
        (1.0, {}, "By Anne."),
        (1.0, {"slop_exempt": ["likely"]}, "By Emily."),
    ],
)
def test_a_mild_ban_spares_what_is_likelier_than_all_else(make_engine, gap, settings, text):
    engine = make_engine(Wants("By· Emily·.", "By· Anne·.", "By· Jane·.", gap=gap))
    assert Run(engine, slop_phrases={"Emily": 0.9}, temperature=0, **settings).text == text


def test_a_phrase_is_likely_only_if_all_its_tokens_together_are(make_engine):
    paths = ("So· dimly· lit·.", "So· dimly· seen·.", "So· dark·.")  # 0.73 for "dimly", and then 0.62 for "lit"
    for phrase, text in (("dimly", "So dimly lit."), ("dimly lit", "So dark.")):
        engine = make_engine(Wants(*paths, gap=0.5))
        assert Run(engine, slop_phrases={phrase: 0.9}, match="forms", temperature=0).text == text

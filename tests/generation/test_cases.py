"""Small inputs that other engines get wrong. Each stands for a kind of fault."""

import pytest

from exl_antislop import AntislopError, Held, Released, Rewound
from tests.scripted import BOS, END, Policy, Run, Wants, backend_of


@pytest.mark.parametrize(
    ("tokens", "stop", "text"),
    [
        ("Hi·.::·END· TEXT· more", "::END TEXT", "Hi."),
        ("Hi·::·END· TEXT::· more", "::END TEXT", "Hi"),
        ("Hi·\n·\n·::·END· TEXT", "::END TEXT", "Hi\n\n"),
        ("Hi·\n·User·:· x", "\nUser:", "Hi"),
        ("Lon·don", "Lond", ""),
        ("ok·!\n", "\n", "ok!"),
        ("a·a·a·b·c", "aab", "a"),
        ("a·b·c·d", ["abcd", "bc"], "a"),
        ("abcd", ["abcd", "bc"], "a"),
        ("go· EN·EOS", "END", "go EN"),
        ("a·0xE7B5·0x82", "終", "a"),
        ("Hi·<end>·x", "<end>", "Hi"),
        ("Hi·<end>·x", END, "Hi"),
        ("Hi·\n·<end>·x·y", "\n<end>x", "Hi"),
        ("a·EN·<end>·D·b", "END", "a"),
        ("Hi·<end>·x", [], "Hix"),
        ("a·EOS2·b", [], "a"),
        ("any·thing", "", "anything"),
    ],
)
def test_stops(make_engine, tokens, stop, text):
    run = Run(make_engine(Wants(tokens)), stop=stop)
    assert (run.text, run.reason) == (text, "stop")


@pytest.mark.parametrize(("tokens", "settings"), [("a·#·b·c", {"stop": "#", "max_tokens": 3}), ("a·EOS·b", {})])
def test_an_ending_inside_tokens_that_are_accepted_in_one_step(make_engine, tokens, settings):
    policy = Wants(tokens)
    engine = make_engine(policy, draft=8)
    lead = engine.tokenize("xyz")
    run = Run(engine, [*lead, *policy.paths[0], *lead], **settings)  # the prompt offers the whole path as a draft
    engine.close()
    assert (run.text, run.reason) == ("a", "stop")
    assert backend_of(engine).passes == 2  # the prompt, and one more


def test_held_text_is_released_at_the_length_limit(make_engine):
    run = Run(make_engine(Wants("go· EN·D")), stop="END", max_tokens=2)
    assert (run.text, run.reason) == ("go EN", "length")


def test_stops_heed_case_unless_told_not_to(make_engine):
    engine = make_engine(Wants("a· end"))
    assert [Run(engine, stop="END").text, Run(engine, stop="END", stop_case_sensitive=False).text] == ["a end", "a "]


@pytest.mark.parametrize(
    ("tokens", "settings", "pieces", "reason"),
    [
        ("0xE9·0xBE·0x8D", {}, ["龍"], "stop"),
        ("a·0xE29C·b", {"max_tokens": 2}, ["a", "\ufffd"], "length"),
        ("0xE7B5·0x82E9·0xBE8D", {}, ["終", "龍"], "stop"),
        ("0xFF·a", {}, ["\ufffd", "a"], "stop"),
        (" red· fox", {}, [" red", " fox"], "stop"),
    ],
)
def test_text(make_engine, tokens, settings, pieces, reason):
    run = Run(make_engine(Wants(tokens)), **settings)
    assert (run.released, run.reason) == (pieces, reason)


@pytest.mark.parametrize(
    "given", [{"messages": [{"role": "user", "content": "x"}]}, {"prompt": "<s>x"}, {"prompt": ""}]
)
def test_a_prompt_has_one_bos(make_engine, given):
    engine = make_engine(Wants("ok"))
    assert engine.generate(**given).text == "ok"
    assert backend_of(engine).caches[0].count(BOS) == 1


def test_an_empty_prompt_with_no_bos_is_a_clear_error(make_engine):
    engine = make_engine(Wants("ok"))
    backend_of(engine).tokenizer.bos_id = None
    with pytest.raises(AntislopError, match="the prompt is empty"):
        engine.generate("")


def phrases(*banned, **settings):
    return {"slop_phrases": list(banned), **settings}


@pytest.mark.parametrize(
    ("paths", "settings", "text", "rewound"),
    [
        (["the· law· of· g·ravi·ty"], phrases("ravi", "shall"), "the law of gravity", []),
        (["shall·ow· water"], phrases("ravi", "shall"), "shallow water", []),
        (["It’s·  important· to·\nnote", "Ok"], phrases("it's important to note"), "Ok", ["It’s  important to\nnote"]),
        (["we· delve", "we· dig"], phrases("delve"), "we dig", [" delve"]),
        (["we· delve·r", "we· dig"], phrases("delve", max_tokens=2), "we dig", [" delve"]),
        (["We· must·.", "So·.· We· go"], phrases("we must"), "So. We go", ["We must."]),
        ([" tap·estry", " tape·stry", " rug"], phrases("tapestry"), " rug", [" tapestry", " tapestry"]),
        (["\n·El·ara·,", "\n·User·:"], phrases("elara", stop="\nUser:"), "", ["Elara,"]),
        (["\n·User·:· "], phrases("user", stop="\nUser: "), "", []),
        ([" delve·EN·D", " dig"], phrases("delve", stop="END"), " dig", [" delveEND"]),
        (["a· b"], {"banned_strings": ["\n\n"]}, "a b", []),
        (["m·o·n· no", "x"], {"banned_strings": "moon"}, "mon no", []),
        (["honey·MOON", "honey·bee"], {"banned_strings": "moon"}, "honeybee", ["MOON"]),
        (["g·ravi·ty", "g·old"], phrases("ravi", match="substring"), "gold", ["ravi"]),
        ([" ab·c", " x"], {"banned_strings": "b", "stop": "bX"}, " x", [" abc"]),
        (["0xE7B5·0x82E9·0xBE8D", "0xE7B5·0x83"], phrases("龍"), "絃", ["終龍"]),
        (["del·<end>·ve", "x"], phrases("delve"), "x", ["delve"]),
        (["delve", "x"], phrases("delve", antislop_enabled=False), "delve", []),
    ],
)
def test_bans(make_engine, paths, settings, text, rewound):
    run = Run(make_engine(Wants(*paths)), **settings)
    assert (run.text, run.rewound) == (text, rewound)


def test_a_redraw_that_completes_a_ban_in_released_text_is_rewound_alone(make_engine):
    run = Run(make_engine(Wants(" a· tapestry", " a· reminder", " a· rug")), **phrases("tapestry", "a reminder"))
    assert (run.released, run.rewound) == ([" a", " rug"], [" tapestry", " reminder"])
    assert run.matches == ["tapestry", "a reminder"]


def test_the_prompts_last_character_counts_for_the_left_boundary(make_engine):
    engine = make_engine(Wants("aria", "x"))
    assert [Run(engine, prompt, **phrases("aria")).text for prompt in ("M", "M ")] == ["aria", "x"]


def test_a_regex_is_enforced_while_streaming(make_engine):
    engine = make_engine(Wants("He was· not· afraid·,· but· tired", "He was· tired"))
    run = Run(engine, regex_bans="(?i)not [^.!?]{3,60} but")
    assert (run.released, run.rewound) == (["He was", " tired"], [" not afraid, but tired"])


def test_the_events_of_a_rewind(make_engine):
    engine = make_engine(Wants("It was· a· testament· to· the", "It was· proof·."))
    run = Run(engine, max_tokens=6, **phrases("a testament to"))
    assert [(type(event), event.text) for event in run.events] == [
        (Released, "It was"),
        *((Held, text) for text in (" a", " a testament", " a testament to")),
        (Rewound, " a testament to the"),
        (Released, " proof"),
        (Released, "."),
    ]
    assert (run.usage.completion_tokens, run.usage.discarded_tokens, run.usage.rewinds) == (4, 4, 1)


def test_only_banned_continuations_exhaust_the_ban(make_engine):
    with pytest.raises(AntislopError, match="'delve'") as caught:
        Run(make_engine(Wants("we· delve", "we· Delve")), **phrases("delve"))
    assert caught.value.code == "ban_exhausted"


def test_a_replacement_is_as_steady_as_any_token_at_a_low_temperature(make_engine):
    engine = make_engine(Wants("delve", "dig", "look", "go", gap=0.5))
    assert {Run(engine, temperature=0.01, seed=seed, **phrases("delve")).text for seed in range(200)} == {"dig"}


class ChoosesAtTheEnd(Policy):
    words = (b"a", b"b", b"c", b"x", b"y")

    def scores(self, tokens):
        said = b"".join(self.words[token - self.id("a")] for token in self.split(tokens)[1])
        choices = {b"": {"a": 9, "x": 5}, b"a": {"b": 9}, b"ab": {"c": 9}}.get(said, {"a": 5, "b": 5, "c": 5, "y": 4.9})
        return {self.id(word): score for word, score in choices.items()}


@pytest.mark.parametrize("penalty", [{"repetition_penalty": 1.5}, {"frequency_penalty": 1}, {"presence_penalty": 1}])
def test_rewound_tokens_count_for_nothing_in_a_penalty(make_engine, penalty):
    run = Run(make_engine(ChoosesAtTheEnd()), temperature=0, max_tokens=5, regex_bans="^abc", **penalty)
    assert (run.rewound[0][:3], run.text) == ("abc", "xabcy")

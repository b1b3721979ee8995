"""Backing up, masking, and the bounds on what is held."""

import json
import random
import tracemalloc
from collections import Counter

import numpy as np
import pytest

from exl_antislop import AntislopError, Released, limits
from exl_antislop.client import Client
from exl_antislop.generation.loop import Generation
from exl_antislop.generation.request.prepare import prepare_request
from exl_antislop.generation.request.settings import parse_settings
from exl_antislop.logits import HostLogits
from tests import oracle
from tests.generation.test_promises import REGEXES, drive, word
from tests.generation.test_structured import Means, Spells
from tests.scripted import Babbles, CheckpointBackend, Run, ScriptedTokenizer, Wants, backend_of, engine_on
from tests.server.conftest import serve  # noqa: F401


def enum(*values):
    return {"response_format": {"type": "json_object", "schema": {"enum": list(values)}}}


def kept_text(tokens, settings):
    text = "".join(tokens)
    return text[: oracle.first_stop(text, settings["stop"])]


@pytest.mark.parametrize("held_bytes", [limits.HELD_BYTES, 0], ids=["with logits", "with hardly any"])
def test_a_way_round_is_found_whenever_exhaustive_search_finds_one(monkeypatch, held_bytes):
    monkeypatch.setattr(limits, "HELD_BYTES", held_bytes)
    dead_ends, back_up = [], Generation._back_up
    monkeypatch.setattr(Generation, "_back_up", lambda self: dead_ends.append(1) or back_up(self))
    outcomes = Counter()
    for seed in range(700):
        rng = random.Random(seed)
        paths = [[word(rng, 2, "aab ") for _ in range(3)]]
        for _ in range(rng.randint(1, 9)):
            stem = rng.choice(paths)
            paths.append(stem[: rng.randint(0, len(stem))] + [word(rng, 2, "aab *") for _ in range(rng.randint(1, 3))])
        settings = {
            "seed": seed,
            "temperature": rng.choice([0, 1]),
            "slop_phrases": [word(rng, 4, "aab ") for _ in range(4)],
            "allowed_phrases": [word(rng, 5, "ab ")],
            "match": rng.choice(["word", "prefix", "substring"]),
            "banned_strings": [word(rng, 2, "ab ") + word(rng, 2, "ab")],
            "regex_bans": rng.sample(REGEXES, 1),
            "stop": [word(rng, 2, "ab ") + word(rng, 3, "ab ")],
        }
        seen, generation = "", None
        dead_ends.clear()
        try:
            for generation, events, _ in drive(Wants(*map("·".join, paths), gap=1), settings):  # noqa: B007
                seen += "".join(event.text for event in events if isinstance(event, Released))
        except AntislopError as error:
            assert error.code == "ban_exhausted" and error.text == seen, seed
            # The tokens without which the client would have seen less, and all the paths that go on from them.
            fixed = [generation._tokenizer.piece(token).decode() for token in generation.tokens[3:]] if seen else []
            assert oracle.stop_hold("".join(fixed[:-1]), settings["stop"]) < len(seen) or not fixed, seed
            open_paths = [path for path in paths if path[: len(fixed)] == fixed]
            assert open_paths and all(oracle.is_banned(kept_text(path, settings), settings) for path in open_paths), (
                seed
            )
            outcomes["no way"] += 1
        else:
            assert seen in [kept_text(path, settings) for path in paths] and not oracle.is_banned(seen, settings), seed
            outcomes["backed up"] += bool(dead_ends)
    assert outcomes["no way"] > 50 and outcomes["backed up"] > 10


def test_under_a_grammar_any_value_that_no_ban_hits_is_found(make_engine):
    engine = make_engine(Spells(["a", "b", " ", "ab", '"a', 'b"']))
    outcomes = Counter()
    for seed in range(150):
        rng = random.Random(seed)
        values = sorted({word(rng, 6, "ab ") for _ in range(4)})
        bans = {"slop_phrases": [word(rng, 3, "ab ") for _ in range(3)], "match": "substring", "regex_bans": ["ab+a"]}
        clean = [value for value in values if not oracle.is_banned(json.dumps(value), bans)]
        try:
            assert json.loads(Run(engine, seed=seed, **enum(*values), **bans).text) in clean, seed
        except AntislopError as error:
            assert error.code == "ban_exhausted" and not clean, seed
        outcomes[len(clean)] += 1
    assert outcomes[0] > 10 and outcomes[1] > 10


def test_an_enum_backs_out_of_its_first_word_before_the_client_sees_it(make_engine):
    class PrefersWalls(Spells):
        def scores(self, tokens):
            return super().scores(tokens) | {self.id('"wall'): 99}

    engine = make_engine(PrefersWalls(['"wall', " tapestry"]))
    run = Run(engine, temperature=0, **enum("wall tapestry", "floor rug"), slop_phrases=["tapestry"])
    assert run.text == '"floor rug"' and "tapestry" in run.rewound[0]


def test_free_text_under_a_grammar_still_streams(make_engine):
    settings = {"response_format": {"type": "json_object", "schema": {"type": "string"}}, "banned_strings": "zz"}
    run = Run(make_engine(Means('"abcd"')), **settings)
    assert run.released[:3] == ['"', "a", "b"]


@pytest.mark.parametrize("required", [["a"], ["a", "tapestry"]])
def test_a_banned_key_is_left_out_if_it_can_be_and_else_fails_soon(make_engine, required):
    properties = {"a": {"type": "string"}, "tapestry": {"type": "null"}}
    schema = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
    settings = {"response_format": {"type": "json_object", "schema": schema}, "slop_phrases": ["tapestry"]}

    class EagerToGoOn(Spells):
        def scores(self, tokens):
            return super().scores(tokens) | {self.id('",'): 50, self.id("x"): 20, self.id('"}'): 30}

    stream = make_engine(EagerToGoOn(['",', '"}', "x"])).stream("> ", temperature=0, max_tokens=200, **settings)
    if required == ["a"]:
        assert list(json.loads(list(stream)[-1].text)) == ["a"]
    else:
        with pytest.raises(AntislopError, match="'tapestry'") as caught:
            list(stream)
        assert len(caught.value.text) < 30


def test_the_token_in_which_a_ban_starts_returns_as_a_last_resort(make_engine):
    assert Run(make_engine(Wants(" a· testament", " a· rug")), slop_phrases=["a testament"]).text == " a rug"


def test_a_dead_end_backs_up_through_what_a_stop_holds(make_engine):
    run = Run(make_engine(Wants("a·\n·delve", "a· b")), slop_phrases=["delve"], stop="\nUser:")
    assert run.text == "a b"


def test_an_error_carries_the_text_so_far(serve):  # noqa: F811
    with Client(serve(Wants("So· we· delve")).ws) as client, pytest.raises(AntislopError, match="'delve'") as caught:
        client.generate("> ", slop_phrases=["delve"])
    assert (caught.value.code, caught.value.text) == ("ban_exhausted", "So we")


def test_a_search_without_end_is_given_up(make_engine):
    engine = make_engine(Babbles(["a", "b", "c", "d"]))
    with pytest.raises(AntislopError, match="no way around"):
        Run(engine, regex_bans=".{8}")
    assert backend_of(engine).passes < 8 * limits.REWINDS_WITHOUT_PROGRESS


def test_a_position_with_too_many_failures_counts_as_a_dead_end(make_engine):
    hopeless = [f"\n·xx{number}" for number in range(2 * limits.REWINDS_WITHOUT_PROGRESS)]
    run = Run(make_engine(Wants(*hopeless, "y", gap=0.1)), banned_strings="xx", stop="\nUser:")
    assert (run.text, run.usage.rewinds) == ("y", limits.REDRAWS_AT_ONE_POSITION + 1)


HAN = [chr(0x4E00 + number) for number in range(300)]


@pytest.mark.parametrize("bans", [{"regex_bans": r"\p{Han}"}, {"regex_bans": "(?i)(?:[一-鿿]|q)+"}])
def test_banning_a_script_costs_no_rewinds(make_engine, bans):
    wanted = [*HAN, "a中", "0xE7B5·0x82", "0xE9·0xBE·0x8D", "0xE381·0x82"]
    run = Run(make_engine(Wants(*wanted, gap=1)), temperature=0, **bans)
    assert (run.text, run.usage.rewinds) == ("あ", 0)


def test_a_list_of_characters_is_masked_too_but_not_in_a_stop(make_engine):
    run = Run(make_engine(Wants(*HAN[1:], f"a·{HAN[0]}·b", gap=1)), banned_strings=HAN, stop=HAN[0])
    assert (run.text, run.reason, run.usage.rewinds) == ("a", "stop", 0)


@pytest.mark.parametrize("pattern", [r"\p{Han}\p{Han}", r"\p{Han}(?=x)", r"\p{Han}$|q", r"\B\p{Han}", r"\p{Han}{2}"])
def test_a_character_that_is_banned_only_in_some_places_is_not_masked(make_engine, pattern):
    assert Run(make_engine(Wants(f"{HAN[0]}·.", *HAN[1:])), regex_bans=pattern).text == HAN[0] + "."


def test_a_mask_that_leaves_nothing_names_its_ban(make_engine):
    with pytest.raises(AntislopError, match="Han"):
        Run(make_engine(Wants(*HAN)), regex_bans=r"\p{Han}")


def test_min_tokens_looks_past_the_healed_text_and_ignores_case_in_any_script(make_engine):
    healing = {"token_healing": True, "stop": "\n", "min_tokens": 1}
    assert Run(make_engine(Wants("\n\n", "\nHi")), "a\n", **healing).text == "Hi"
    stop = {"stop": "КОНЕЦ", "stop_case_sensitive": False, "min_tokens": 3}
    assert Run(make_engine(Wants("конец", "а·б·в")), **stop).text == "абв"


def test_a_long_blank_is_released_and_the_ban_still_holds(make_engine):
    blank = "a·" + "\n·" * 400
    run = Run(make_engine(Wants(blank + "surge· of", blank + "rug")), slop_phrases=["surge of"], match="forms")
    assert run.text == "a" + "\n" * 400 + "rug" and max(map(len, run.held)) <= limits.HELD_BLANKS + 2


def test_a_long_hold_takes_tens_of_megabytes():
    tokenizer = ScriptedTokenizer([b"not", b" abcdefghijklmno", *(b"w%d" % number for number in range(128_000))])
    settings = parse_settings({"prompt": "> ", "regex_bans": "not .* but", "regex_window": 4096, "seed": 0})
    generation = Generation(prepare_request(settings, tokenizer, 5000), tokenizer)
    tracemalloc.start()
    for token in [260] + [261] * 250:
        row = np.zeros(tokenizer.size, np.float32)
        row[token] = 26  # which leaves every token a candidate
        generation.advance(HostLogits(row))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(generation.tokens) - generation.settled == 251 and peak < 40 * 2**20


@pytest.mark.parametrize("draft", [0, 4])
def test_dropping_logits_changes_nothing_but_the_passes(monkeypatch, draft):
    settings = {"max_tokens": 150, "logprobs": 2, "repetition_penalty": 1.2, "mirostat_mode": 2, "seed": 1}
    settings["regex_bans"] = ["a.{30}z", "b.{3}c"]
    runs, passes = [], []
    for held_bytes in (limits.HELD_BYTES, 0):
        monkeypatch.setattr(limits, "HELD_BYTES", held_bytes)
        with engine_on(CheckpointBackend(Babbles(["a", "b", "c", " "], memory=3)), draft) as engine:
            run = Run(engine, **settings)
            runs.append((run.usage, [event for event in run.events if isinstance(event, Released)]))
            passes.append(backend_of(engine).passes)
    assert runs[0] == runs[1] and passes[0] < passes[1]


def test_no_rewind_reaches_below_what_is_called_settled(monkeypatch):
    monkeypatch.setattr(limits, "HELD_BYTES", 0)
    settled = 0
    settings = {"seed": 0, "max_tokens": 300, "regex_bans": ["a.{5}z", "b.{3}c"]}
    for generation, _, _ in drive(Babbles(["a", "b", "c", " "]), settings):
        assert len(generation.tokens) - 1 >= settled <= generation.settled
        settled = generation.settled

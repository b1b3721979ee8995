"""The promises, over random texts, lists and token splits, against the oracle."""

import random
from collections import Counter

import numpy as np
import pytest

from exl_antislop import AntislopError, Held, Released, Rewound
from exl_antislop.generation.loop import Generation
from exl_antislop.generation.request.prepare import prepare_request
from exl_antislop.generation.request.settings import parse_settings
from exl_antislop.logits import HostLogits
from tests import oracle
from tests.scripted import Babbles, Run, ScriptedTokenizer, Wants, backend_of

ALPHABET = "aaabbA  \n.終é"
LOOK_ALIKES = "*\u00adａ`"
REGEXES = ["ab+a", r"\bba\b", "a(?! b)b", r"b\B.\.", "(?i)aa.{1,3}b", r"終$", r"(?<=b) a"]


def word(rng, longest, alphabet=ALPHABET):
    return "".join(rng.choices(alphabet, k=rng.randint(1, longest)))


def cut(rng, data):
    """Cut bytes into tokens anywhere, also inside characters."""
    pieces = []
    while data:
        size = rng.randint(1, 4)
        pieces, data = [*pieces, data[:size]], data[size:]
    return pieces


def drive(policy, settings, template=ScriptedTokenizer.chat_template):
    """Yield the generation and its events after each step, with no thread and no backend."""
    tokenizer = ScriptedTokenizer(policy.words)
    tokenizer.chat_template = template
    request = prepare_request(parse_settings({"prompt": ">>", **settings}), tokenizer, 500)
    generation = Generation(request, tokenizer)
    while not generation.finish_reason:
        row = np.full(tokenizer.size, -np.inf, np.float32)
        scores = policy.scores(generation.tokens)
        row[list(scores)] = list(scores.values())
        events = generation.advance(HostLogits(row))
        if generation.failure:
            raise generation.failure
        output = generation.tokens[len(request.prompt) :]
        pieces = [b"" if t in tokenizer.control_ids else tokenizer.piece(t) for t in output]
        yield generation, events, pieces


def test_released_text_is_final_and_holds_no_stop_and_no_ban():
    outcomes = Counter()
    for seed in range(1500):
        rng = random.Random(seed)
        policy = Babbles(
            [*cut(rng, word(rng, 40, ALPHABET + LOOK_ALIKES).encode()), "a", "b", " ", "c", "<end>"], eos=-1
        )
        settings = {
            "seed": seed,
            "max_tokens": rng.randint(1, 25),
            "stop": [word(rng, 3) + word(rng, 2) for _ in range(rng.randint(0, 2))],
            "stop_case_sensitive": rng.random() < 0.5,
            "slop_phrases": [word(rng, 4) for _ in range(rng.randint(0, 4))],
            "match": rng.choice(["word", "word", "prefix", "substring"]),
            "allowed_phrases": [word(rng, 5) for _ in range(rng.randint(0, 2))],
            "slop_exempt": rng.choice([[], ["code"]]),
            "banned_strings": [word(rng, 2) + word(rng, 2) for _ in range(rng.randint(0, 2))],
            "regex_bans": rng.sample(REGEXES, rng.randint(0, 2)),
        }
        released, tail = "", ""
        try:
            for generation, events, pieces in drive(policy, settings):
                for event in events:
                    released += event.text if isinstance(event, Released) else ""
                    tail = event.text if isinstance(event, Held) else ""
                    outcomes["rewinds"] += isinstance(event, Rewound)
                so_far = b"".join(pieces).decode(errors="replace")
                assert so_far.startswith(released), seed
                assert generation.finish_reason or so_far in (released + tail, released + tail + "\ufffd"), seed
        except AntislopError as error:
            assert error.code == "ban_exhausted", seed
            outcomes["exhausted"] += 1
            continue
        stop = oracle.first_stop(so_far, settings["stop"], settings["stop_case_sensitive"])
        assert released == generation.done(0).text == so_far[:stop], seed
        assert not oracle.is_banned(released, settings), seed
        assert len(pieces) <= settings["max_tokens"]
        outcomes["stopped"] += stop is not None
    assert outcomes["rewinds"] > 1000 and outcomes["stopped"] > 40 and outcomes["exhausted"] < 100


def test_a_match_that_ends_in_new_text_is_one_wherever_it_starts():
    outcomes = Counter()
    for seed in range(1200):
        rng = random.Random(seed)
        begun, text = word(rng, 8, ALPHABET + LOOK_ALIKES).strip() or "a", word(rng, 5)
        across = begun[-rng.randint(1, 3) :] + text[: rng.randint(0, 3)]
        settings = {
            rng.choice(["slop_phrases", "slop_phrases", "banned_strings"]): [across, word(rng, 3) + "b"],
            "match": rng.choice(["word", "prefix", "substring"]),
            "allowed_phrases": [begun[-4:] + text[:4]] * (rng.random() < 0.2),
            "slop_exempt": rng.choice([[], ["code"]]),
            "regex_bans": rng.sample(REGEXES, rng.randint(0, 1)),
        }
        chat = [{"role": "user", "content": "a"}, {"role": "assistant", "content": begun}]
        given = rng.choice([{"prompt": begun}, {"prompt": None, "messages": chat}])
        policy = Wants("·".join(f"0x{piece.hex()}" for piece in cut(rng, text.encode())))
        try:
            *_, (generation, _, _) = drive(policy, settings | given)
        except AntislopError as error:  # this model knows no other way
            assert error.code == "ban_exhausted" and oracle.is_banned_after(begun, text, settings), seed
            outcomes["only with the prompt"] += not oracle.is_banned(text, settings, begun)
        else:
            assert generation.done(0).text == text and not oracle.is_banned_after(begun, text, settings), seed
            outcomes["the prompt's own"] += oracle.is_banned(begun, settings)
    assert min(outcomes.values()) > 50, outcomes


@pytest.mark.parametrize(
    "ban",
    [
        {"slop_phrases": ["a testament to"]},
        {"slop_phrases": {"a testament to": 0.01}},
        {"banned_strings": "testament to"},
        {"regex_bans": r"\btestament\s+to\b"},
        {"regex_bans": r"^It .* to\b"},
    ],
)
def test_continue_does_not_walk_into_a_ban(make_engine, ban):
    engine = make_engine(Wants(" to· it", " of· it"))
    begun = {"role": "assistant", "content": "It was a testament"}
    assert Run(engine, None, messages=[{"role": "user", "content": "Hi"}, begun], **ban).text == " of it"
    assert Run(engine, begun["content"], **ban).text == " of it"
    assert Run(engine, begun["content"] + "<s>", **ban).text == " to it"
    assert Run(engine, None, messages=[begun | {"role": "user"}], **ban).text == " to it"


def test_a_regex_is_never_in_the_output_however_long_its_match(make_engine):
    middle = "·".join(["so and so "] * 40)
    engine = make_engine(Wants(f"not ·{middle}·but", *[f"not ·{middle[: 11 * n]}." for n in range(40)]))
    run = Run(engine, regex_bans=r"not [^.]* but")
    assert run.rewound and "but" not in run.text


def test_a_ban_is_rewound_at_its_start_whatever_the_stops_hold():
    rewound = 0
    for seed in range(1500):
        rng = random.Random(seed)
        pieces, stops = [word(rng, 3, "aab ") for _ in range(6)], [word(rng, 3, "ab ") + word(rng, 2, "ab ")]
        settings = {"slop_phrases": [word(rng, 3, "ab") + "c"], "stop": stops}
        pieces.insert(rng.randint(0, 4), " " + settings["slop_phrases"][0])
        escapes = ["·".join([*pieces[:count], "!"]) for count in range(len(pieces))]
        *_, (generation, _, _) = drive(Wants("·".join(pieces), *escapes), settings)
        text = "".join(pieces)[: oracle.first_stop("".join(pieces), stops)]
        expected = (
            text[: text.index("c") - len(settings["slop_phrases"][0])] + "!"
            if oracle.is_banned(text, settings)
            else text
        )
        assert generation.done(0).text == expected, seed
        rewound += generation.rewinds
    assert rewound > 200


def test_the_same_text_is_rewound_however_it_is_cut():
    for seed in range(800):
        rng = random.Random(seed)
        text, phrases = word(rng, 16), [word(rng, 3) for _ in range(3)]
        spans = oracle.phrase_spans(text, phrases)
        for _ in range(3):
            path = "·".join(f"0x{piece.hex()}" for piece in cut(rng, text.encode()))
            try:
                *_, (generation, _, _) = drive(Wants(path), {"slop_phrases": rng.sample(phrases, 3)})
            except AntislopError as error:  # this model knows no other way
                end, start = spans[0]
                named = [phrase for phrase in phrases if repr(phrase) in str(error)]
                assert oracle.plainly(named[0]) == oracle.plainly(text[start:end]), seed
            else:
                assert not spans and generation.done(0).text == text, seed


def test_text_is_held_no_longer_than_it_must_be():
    holds = 0
    for seed in range(1500):
        rng = random.Random(seed)
        pieces = [word(rng, 3, "aab ") for _ in range(10)]
        phrases, stops = [word(rng, 4, "aab ") + "z" for _ in range(3)], [word(rng, 3, "ab ") + "z"]  # none completes
        released = ""
        steps = drive(Wants("·".join(pieces)), {"slop_phrases": phrases, "stop": stops})
        for count, (_, events, _) in zip(range(1, len(pieces) + 1), steps, strict=False):
            released += "".join(event.text for event in events if isinstance(event, Released))
            text = "".join(pieces[:count])
            cleared = oracle.stop_hold(text, stops)
            opening = next((i for i in range(len(text)) if oracle.could_start_phrase(text, i, phrases)), len(text))
            token_start = max(len(start) for n in range(count + 1) if len(start := "".join(pieces[:n])) <= opening)
            assert len(released) == min(cleared, oracle.stop_hold(text[:token_start], stops)), seed
            holds += len(released) < len(text)
    assert holds > 3000


def test_a_rewind_costs_only_the_discarded_tokens(make_engine):
    engine = make_engine(Babbles(["a", "b", " ", "c"]))
    usage = Run(engine, seed=1, max_tokens=300, slop_phrases=["ab c", "b", "a a"]).usage
    assert usage.completion_tokens == 300 and usage.rewinds > 5
    # The token that shows a match is never fed, and neither is the last one.
    fed = usage.prompt_tokens + usage.completion_tokens - 1 + usage.discarded_tokens - usage.rewinds
    assert backend_of(engine).evaluated_tokens == fed


def test_logits_are_kept_for_held_positions_only():
    steps = drive(Babbles(["a", "b", " "]), {"seed": 0, "max_tokens": 400, "slop_phrases": ["ab ab"]})
    assert max(len(generation._held) for generation, _, _ in steps) == 5


@pytest.mark.parametrize(
    "settings", [{"slop_phrases": {"a b": 1, "b": 1}}, {"slop_phrases": {"b": 0.1}, "adjustment_strength": 0}]
)
def test_weight_one_and_strength_zero_change_nothing(make_engine, settings):
    engine = make_engine(Babbles(["a", "b", " "]))
    assert Run(engine, seed=3, max_tokens=99, **settings).events == Run(engine, seed=3, max_tokens=99).events


def test_weight_zero_is_hard_at_any_strength(make_engine):
    assert Run(make_engine(Wants("delve", "dig")), slop_phrases={"delve": 0}, adjustment_strength=0).text == "dig"


def test_a_soft_ban_gives_the_adjusted_distribution():
    policy, settings = Wants("delve", "dig", "go", gap=0.0), {"slop_phrases": {"delve": 0.25}, "adjustment_strength": 1}
    texts = Counter(list(drive(policy, settings | {"seed": seed}))[-1][0].done(0).text for seed in range(3000))
    assert [texts[text] / 3000 for text in ("delve", "dig", "go")] == pytest.approx([1 / 9, 4 / 9, 4 / 9], abs=0.025)


@pytest.mark.parametrize(("weight", "text"), [(0.9, "delve on"), (0.5, "dig")])
def test_greedy_takes_the_new_best_token(make_engine, weight, text):
    assert (
        Run(make_engine(Wants("delve· on", "dig", gap=5)), temperature=0, slop_phrases={"delve": weight}).text == text
    )


def test_adjustments_at_a_position_add_up(make_engine):
    engine = make_engine(Wants("delve· on", "dig", gap=3))
    assert Run(engine, temperature=0, slop_phrases={"delve": 0.9, "delve on": 0.9}).text == "dig"


@pytest.mark.parametrize("cutoff", [{"top_k": 1}, {"min_p": 0.5}, {"top_p": 0.1}])
def test_a_ban_comes_before_the_filters_so_that_other_candidates_come_in(make_engine, cutoff):
    assert Run(make_engine(Wants("delve", "dig", gap=10)), slop_phrases={"delve": 0.1}, **cutoff).text == "dig"


def test_released_events_carry_the_wholly_released_tokens(make_engine):
    policy = Wants("Hi·.::·x·0xE9·0xBE8D·!::·END")
    run = Run(make_engine(policy), stop="::END", logprobs=1)
    released = [event for event in run.events if isinstance(event, Released)]
    assert [(event.text, len(event.tokens)) for event in released] == [
        ("Hi", 1),
        (".", 0),
        ("::x", 2),
        ("龍", 2),
        ("!", 0),
    ]
    assert [entry.token for event in released for entry in event.logprobs] == policy.paths[0][:5]

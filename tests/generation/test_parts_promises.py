"""The promises with thoughts and tool calls in the text, over random token splits, against a slow reading."""

import json
import random
import re
from collections import Counter

from exl_antislop import AntislopError, Reasoning, Released, Rewound, ToolCall
from tests import oracle
from tests.families import CLOCK, FAMILIES
from tests.generation.test_promises import REGEXES, cut, drive, word
from tests.scripted import Babbles, Wants

CALL = '<tool_call>{"name":"get-time","arguments":{"ab":1}}</tool_call>'
MARKUP = ["<think>", "</think>", "</think>\n", CALL, CALL, "<tool_call>", "</tool_call>", "<", "</th", "\n"]
WHOLE_CALL = re.escape(CALL.removesuffix("</tool_call>")) + r"(\s*</tool_call>){0,2}"
TEMPLATE = FAMILIES["Hermes"].template


def read(text):
    """The thought, and then the stretches of answer with the calls between them, from the whole text."""
    thought, rest = "", text
    while opening := re.match(r"\s{0,16}(?:<think>\s*(.*?)(?:</think>\s*|\Z)|</think>\s*)", rest, re.DOTALL):
        more, rest = opening[1] or "", rest[opening.end() :]
        if "</think>" not in opening[0] and (ending := re.search(rf"({WHOLE_CALL}\s*)+\Z", more)):
            more, rest = more[: ending.start()], ending[0]
        thought += more
    rest = re.sub(rf"({re.escape(CALL)})(\s*</tool_call>\s*)+", r"\1", rest)
    items, answer = [], ""
    for index, piece in enumerate(re.split(r"(<tool_call>.*?(?:</tool_call>|\Z))", rest, flags=re.DOTALL)):
        try:
            call = json.loads(piece.removeprefix("<tool_call>").removesuffix("</tool_call>")) if index % 2 else None
        except ValueError:
            call = None
        if call is None:
            answer += piece
        else:
            items += [answer if answer.strip() else "", call]
            answer = ""
    return thought, [*items, answer if answer.strip() or not items else ""]


def expected(text, stops):
    """The thought, the stretches of answer up to the first stop, and the number of calls before it."""
    thought, items = read(text)
    answers = []
    for answer in items[::2]:
        stop = oracle.first_stop(answer, stops)
        answers.append(answer[:stop])
        if stop is not None:
            break
    return thought, answers, len(answers) - 1


def run(policy, settings):
    """The closing event, after checking that the stream said the same, with the text of all tokens and the rewinds."""
    events = []
    for generation, new_events, pieces in drive(policy, {"tools": [CLOCK], **settings}, TEMPLATE):  # noqa: B007
        events += new_events
    done = generation.done(0)
    assert "".join(event.text for event in events if isinstance(event, Released)) == done.text
    assert "".join(event.text for event in events if isinstance(event, Reasoning)) == done.reasoning
    assert tuple(event for event in events if isinstance(event, ToolCall)) == done.tool_calls
    return done, b"".join(pieces).decode(errors="replace"), [event for event in events if isinstance(event, Rewound)]


def random_reply(rng):
    pieces = [rng.choice(MARKUP) if rng.random() < 0.5 else word(rng, 5) for _ in range(rng.randint(1, 6))]
    return rng.choice(["", "<think>", f"\n<think>{word(rng, 6)}</think>"]) + "".join(pieces)


def test_the_same_parts_are_found_however_the_text_is_cut():
    calls = 0
    for seed in range(300):
        rng = random.Random(seed)
        text, stops = random_reply(rng), [word(rng, 2, "ab\n<") + word(rng, 1, "ab <")]
        thought, answers, count = expected(text, stops)
        for _ in range(2):
            path = "·".join(f"0x{piece.hex()}" for piece in cut(rng, text.encode()))
            done, _, _ = run(Wants(path), {"stop": stops})
            assert (done.reasoning, done.text, len(done.tool_calls)) == (thought, "".join(answers), count), seed
        calls += count
    assert calls > 50


def test_no_part_holds_a_stop_or_a_ban_that_applies_to_it():
    seen = Counter()
    for seed in range(500):
        rng = random.Random(seed)
        across_tags = ["nk>a", "b</", "b</thi", "think>", ">a", CALL[:30], CALL[30:], "a" + CALL, CALL + "b"]
        words = [*cut(rng, word(rng, 14).encode()), *rng.sample(MARKUP + across_tags, 6), "</think>", "a", "b", "c"]
        opening = rng.choice(["", "<think>"])
        settings = {
            "prompt": ">>" + opening,
            "seed": seed,
            "max_tokens": rng.randint(1, 25),
            "stop": [word(rng, 2) + word(rng, 2) for _ in range(rng.randint(0, 2))],
            "slop_phrases": [word(rng, 3) for _ in range(rng.randint(1, 4))],
            "banned_strings": rng.sample(["a<", "ab", "b</t", "l>a"], rng.randint(0, 2)),
            "regex_bans": rng.sample(REGEXES, rng.randint(0, 1)),
            "slop_exempt": rng.choice([["reasoning", "tool_calls"], ["tool_calls"]]),
        }
        try:
            done, text, rewinds = run(Babbles(words, eos=-1), settings)
        except AntislopError as error:
            assert error.code == "ban_exhausted", seed
            seen["exhausted"] += 1
            continue
        thought, answers, count = expected(opening + text, settings["stop"])
        assert (done.reasoning, done.text, len(done.tool_calls)) == (thought, "".join(answers), count), seed
        assert not any(oracle.is_banned(answer, settings) for answer in answers), seed
        is_one_thought = (opening + text).count("<think>") < 2
        if is_one_thought and "reasoning" not in settings["slop_exempt"]:
            assert not oracle.is_banned(thought, settings), seed
        seen["calls"] += count
        seen["spared thoughts"] += oracle.is_banned(thought, settings)
        seen["rewinds over a tag"] += sum("</t" in event.text for event in rewinds)
    assert seen["exhausted"] < 30 < min(seen["calls"], seen["spared thoughts"], seen["rewinds over a tag"]), seen

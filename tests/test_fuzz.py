"""Mutates good inputs, and expects every parser to raise only our own errors. FUZZ_SECONDS runs each for longer."""

import contextlib
import json
import os
import random
import time

import httpx
import pytest

from exl_antislop import AntislopError, load_regex_list, load_slop_list
from exl_antislop.ocr.blocks import group_into_blocks
from exl_antislop.slop.corpus import read_documents
from exl_antislop.translate import load_glossary, read_ocr
from exl_antislop.translate.languages import language
from exl_antislop.translate.store.formats import from_json
from exl_antislop.translate.text.files import parse_text_file
from exl_antislop.translate.text.texts import ReadOptions
from tests.generation.test_structured import FORMAT, Spells
from tests.ocr.samples import QUADS, SAMPLES
from tests.server.harness import Server, receive
from tests.server.test_openai import MESSAGES, SILLY_TAVERN
from tests.translate.samples import TEXT_FILES

SPLICES = [
    *"[]{}(),;:\"'\\\n\t\r\0 -.%#|",
    "\ufeff",
    "9" * 400,
    "9" * 5000,
    "1e999",
    "NaN",
    "None",
    "null",
    "[" * 300,
    "->",
    "sep=",
    "\\ud800",
    "²",
    "٣",
]
VALUES = [
    None,
    True,
    -1,
    0,
    2,
    0.5,
    1e308,
    10**400,
    float("nan"),
    "",
    "x",
    "\ud800",
    "[",
    "1,2",
    "²",
    [],
    [[]],
    [None],
    [1, "a"],
    {},
    {"a": {}},
]
LISTS = [
    '[["a b", 0.5], ["c"], "d"]',
    '{"a": 1, "b": 20}',
    'sep=;\nphrase;weight\na;0,5\n"b;";25%',
    '"a",\nb',
    'a,"1,000"\nb,2\nTotal,1002',
    '- a\n"b", "c"\nd||$||e\n[1, 2]',
    '{"preset": {"banned_tokens": "a\\n[1]"}, "slop_phrases": ["b"]}',
    "banned_strings:\n  override: [a, 2001-01-01, &x b, *x]",
]
REGEXES = [
    r'"(?i)not [^.!?]{3,60} but",',
    r'["\\ba(?!b)+?", "(?P<n>x)|$y"]',
    r"[[:alpha:]]\p{L}{2,}(?<=a\b)(?(1)a|b)\N{DASH}",
]
GLOSSARIES = [
    "a->b #c\nd=>e",
    "zh-TW,note,English\na,b,c",
    'source,target\na,"b"',
    '[{"src": "a", "dst": "b"}, ["c", "d"]]',
    '{"a": "b"}',
]
SAVED = json.dumps(
    {
        "version": 1,
        "pages": [
            {"regions": [{"polygon": QUADS[0], "source": "a", "translation": "b", "status": "ok", "polygons": QUADS}]}
        ],
    }
)
SETTINGS = {
    **{"prompt": "x", "stop": ["a", 3], "slop_phrases": [["a", 0.5]], "regex_bans": ["a+b"], "banned_strings": ["q"]},
    **{"logit_bias": {"5": 1}, "banned_tokens": [9], "seed": 1, "temperature": 1, "top_k": 5, "top_p": 0.9, "tfs": 0.9},
    **{"mirostat_mode": 1, "dry_multiplier": 1, "dry_sequence_breakers": ["\n"], "logprobs": 1, "token_healing": True},
}
FRAMES = [
    {"action": "generate", **SETTINGS},
    {"action": "generate", "messages": [{"role": "user", "content": "x"}], "response_format": FORMAT},
    {"action": "generate", "prompt": [0, 9], "grammar": 'root ::= "a"+', "prompt_logprobs": True},
    {"action": "translate", "regions": [{"text": "a", "polygon": QUADS[0], "block": 1}], "source_language": "ja"}
    | {
        "target_language": "en",
        "unit": "block",
        "glossary": {"a": "b"},
        "template": "{source}{translation}",
        "seed": 1,
    },
    {
        "action": "infer",
        "text": "x",
        "max_new_tokens": 3,
        "customBos": "<s>",
        "bann_bann": [5],
        "top_p": "0",
        "stop_conditions": "a",
    },
    {"action": "oneShotInfer", "text": "x", "maxNew": "3", "stopToken": "a", "temp": 1},
    {"action": "leftTrim", "text": "abc", "desiredLen": 1},
    {"action": "read_ocr", "data": "W10="},
]


def rounds(count):
    deadline, seed = time.monotonic() + float(os.environ.get("FUZZ_SECONDS", 0)), 0
    while seed < count or time.monotonic() < deadline:
        yield random.Random(seed := seed + 1)
    print(seed, "inputs")


def mutated_value(rng, value):
    if not isinstance(value, (dict, list, tuple)) or not value or rng.random() < 0.1:
        return rng.choice(VALUES)
    value = dict(value) if isinstance(value, dict) else list(value)
    key = rng.choice(list(value)) if isinstance(value, dict) else rng.randrange(len(value))
    if rng.random() < 0.15:
        del value[key]
    else:
        value[key] = mutated_value(rng, value[key])
    return value


def mutated_file(rng, text):
    with contextlib.suppress(ValueError):
        if rng.random() < 0.5:
            return json.dumps(mutated_value(rng, json.loads(text))).encode()
    for _ in range(rng.randint(1, 4)):
        start = rng.randint(0, len(text))
        text = (
            text[:start]
            + rng.choice([*SPLICES, "", text[start - 9 : start]])
            + text[start + rng.choice([0, 1, 1, 9]) :]
        )
    data = text.encode(rng.choice(["utf-8"] * 9 + ["utf-16"]))
    return data[: rng.randint(0, len(data))] if rng.random() < 0.1 else data


@pytest.mark.parametrize(
    ("read", "samples"),
    [
        (load_slop_list, LISTS),
        (load_regex_list, REGEXES),
        (lambda path: [group_into_blocks(page.regions) for page in read_ocr(path)], list(SAMPLES.values())),
        (load_glossary, GLOSSARIES),
        (read_documents, ['{"text": "a", "input": {"messages": [{"content": "b"}]}}\n{"error": 1}']),
        (
            lambda path: from_json(path.read_text("utf-8", "replace")),
            [SAVED, f"/* a */{SAVED[:-3]} // b\n{SAVED[-3:]}"],
        ),
    ],
    ids=["slop", "regexes", "ocr", "glossary", "corpus", "saved"],
)
def test_files(tmp_path, read, samples):
    outcomes = set()
    for rng in rounds(1000):
        path = tmp_path / rng.choice(["a.txt", "a.csv", "a.json", "a.yml"])
        path.write_bytes(mutated_file(rng, rng.choice(samples)))
        try:
            read(path)
            outcomes.add("read")
        except AntislopError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}


@pytest.mark.parametrize("name", TEXT_FILES)
def test_text_files(name):
    """Whatever is read can be written with other texts, and read again."""
    suffix, options = os.path.splitext(name)[1], ReadOptions(language("ja"), language("ru"))
    outcomes = set()
    for rng in rounds(300):
        try:
            file = parse_text_file(mutated_file(rng, TEXT_FILES[name]), suffix, options)
        except AntislopError:
            outcomes.add("refused")
            continue
        outcomes.add("read")
        written = file.with_texts(["x"] * len(file.texts)).encode("utf-8", "backslashreplace")
        assert len(parse_text_file(written, suffix, options).texts) == len(file.texts)
    assert outcomes == {"read", "refused"}


def is_last(frame):
    if "event" in frame:
        return frame["event"] in ("done", "error")
    return frame["action"] in ("infer", "leftTrim", "oneShotInfer") or frame["response"].endswith("</s>")


def test_frames(make_engine):
    with Server(make_engine(Spells(["a", "b"]), max_seq_len=48)) as server, server.connect() as socket:
        for rng in rounds(1000):
            request = mutated_value(rng, rng.choice(FRAMES) | {"request_id": 1})
            socket.send(json.dumps(request))
            while not is_last(frame := receive(socket)):
                pass
            assert frame.get("code") not in ("internal_error", "backend_error"), request


def test_bodies(make_engine):
    bodies = [
        SILLY_TAVERN,
        SETTINGS | {"echo": True, "token_healing": False, "prompt": [[0, 9]], "stream_options": {"a": 1}},
    ]
    bodies.append(
        {"messages": MESSAGES, "logprobs": True, "top_logprobs": 1, "response_format": FORMAT, "n": 2, "tools": []}
    )
    with (
        Server(make_engine(Spells(["a", "b"]), max_seq_len=48)) as server,
        httpx.Client(base_url=server.http) as client,
    ):
        for rng in rounds(500):
            body = rng.choice(bodies)
            changed = mutated_value(rng, body)
            response = client.post(
                "/v1/chat/completions" if "messages" in body else "/v1/completions", content=json.dumps(changed)
            )
            assert response.status_code < 500 and "server_error" not in response.text, changed

import itertools
import re
from pathlib import Path

import pytest

import exl_antislop
from exl_antislop import AntislopError, limits, load_regex_list, load_slop_list

WEIGHTED = {"café noir": 0.25, ", once a ": 0.5}
PLAIN = {"café noir": 0, "maybe, just maybe": 0}
PATTERNS = [r"(?i)not [^.!?]{3,60} but", r"\beach(?:\s*\w+)a"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.json", '[\n["café noir", 0.25],\n[", once a ", 0.5],\n["café noir", 0.9],\n]', WEIGHTED),
        ("a.txt", '{"café noir": 0.25, ", once a ": 0.5}', WEIGHTED),
        ("a.json", '["café noir", "maybe, just maybe", ""]', PLAIN),
        ("a.json", '[["café noir"], ["maybe, just maybe"]]', PLAIN),
        ("a.json", '[["café noir", 28671], ["maybe, just maybe", 1]]', PLAIN),
        ("a.txt", "# a comment\n\ncafé noir  \n\nmaybe, just maybe\n", PLAIN),
        ("a.txt", '"café noir",\n"maybe, just maybe"', PLAIN),
        ("a.csv", 'phrase\ncafé noir\n"maybe, just maybe"\n', PLAIN),
        ("a.csv", 'My list,\n,\nphrase,weight\ncafé noir,0.25\n", once a ",50%\n,\n', WEIGHTED),
        ("a.csv", "sep=;\ncafé noir;0,25\n, once a ;0,5\n", WEIGHTED),
        ("a.txt", "café noir\t2.5E-01\n, once a \t.5\n", WEIGHTED),
        ("a.csv", 'weight,phrase\n0.25,café noir\n0.5,", once a "\n', WEIGHTED),
        ("a.csv", "phrase,weight\n", {}),
        ("a.csv", 'word,count\ncafé noir,"28,671"\n"maybe, just maybe",20\n', PLAIN),
    ],
)
def test_every_form_of_list_as_people_save_it(tmp_path, name, text, expected, encoding):
    (tmp_path / name).write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert load_slop_list(tmp_path / name) == expected


def test_weights_may_be_typed_in_full_width(tmp_path):
    (tmp_path / "a.csv").write_text("運命,０．５\n奇跡,0\n", encoding="utf-8")
    assert load_slop_list(tmp_path / "a.csv") == {"運命": 0.5, "奇跡": 0}


def test_a_doubtful_heading_is_announced(tmp_path, caplog):
    (tmp_path / "a.csv").write_text("delve,n/a\ntapestry,0.5\n")
    assert load_slop_list(tmp_path / "a.csv") == {"tapestry": 0.5}
    assert "a.csv: line 1, ['delve', 'n/a'], is taken as its heading" in caplog.text


def test_counts_are_announced(tmp_path, caplog):
    (tmp_path / "a.json").write_text('[["a", 20]]')
    load_slop_list(tmp_path / "a.json")
    assert "occurrence counts" in caplog.text


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'[["a", 0.5] ["b"]]', "not valid JSON: did not expect '[\"b\"]]' (line 1, column 13)"),
        (b'[["a", 0.5], ["b", 7]]', "the weight of 'b' must be between 0 and 1, got 7"),
        (b'[["a", -1]]', "must be between 0 and 1"),
        (b'[{"x": 1}]', "expected a phrase or a [phrase, weight] pair"),
        (b"a,0.5\nb,high\nc,0.1", "line 2: the weight of 'b' is 'high', not a number"),
        (b"phrase,weight\na,n/a\nb,0.5\nc,0.1", "line 2: the weight of 'a' is 'n/a', not a number"),
        (b"a,0,5\nb,0,25", "line 1: expected a phrase and one weight"),
        (b"delve\nmaybe, just maybe\ntapestry\nworth 1,500", "line 2: the weight of 'maybe' is ' just maybe'"),
    ],
)
def test_a_broken_list_names_the_file_and_the_cause(tmp_path, data, message):
    (tmp_path / "list.csv").write_bytes(data)
    with pytest.raises(AntislopError, match=f"list.csv: .*{re.escape(message)}"):
        load_slop_list(tmp_path / "list.csv")


@pytest.fixture
def load(tmp_path):
    def load(text, name="list.txt"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return dict(load_slop_list(tmp_path / name))

    return load


@pytest.mark.parametrize("name", ["list.txt", "list", "list.md", "list.csv"])
def test_commas_and_numbers_in_phrases_make_no_table(load, name):
    phrases = ["delve", "maybe, just maybe", "tapestry", "worth 1,000"]
    for order in itertools.permutations(phrases):
        assert load("\n".join(order), name) == dict.fromkeys(phrases, 0)


def test_each_line_of_a_list_may_end_in_a_weight(load, caplog):
    text = "phrase,weight\ndelve,0.5\nmaybe, just maybe;0,25\nworth 1,500\ncatch 22,0.1\ntapestry\t10%\n2001"
    weights = {"delve": 0.5, "maybe, just maybe": 0.25, "worth 1,500": 0, "catch 22": 0.1, "tapestry": 0.1, "2001": 0}
    assert load(text) == weights and "end in no weight, so each is one phrase: [4]" in caplog.text


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "- delve\n- a tapestry, woven"),
        ("a.md", '## Words\n\n* delve\n  + "a tapestry, woven"'),
        ("a.txt", "```text\ndelve\na tapestry, woven\n```\n"),
        ("a.json", '\n```json\n["delve", "a tapestry, woven"]\n```'),
        ("a.txt", "1. delve\n2) a tapestry, woven"),
        ("a.txt", '"delve", "a tapestry, woven"'),
        ("a.csv", '"delve","a tapestry, woven"'),
        ("a.txt", "“delve”, “a tapestry, woven”,"),
        ("a.txt", "'delve', 'a tapestry, woven'"),
        ("a.txt", "['delve', 'a tapestry, woven']"),
        ("a.txt", "delve||$||a tapestry, woven||$||"),
        ("a.txt", '[1, 22]\n"delve"\n"a tapestry, woven"'),
        ("a.json", '// mine\n["delve", /* too */ "a tapestry, woven",]'),
        ("a.yaml", "- delve\n- a tapestry, woven"),
        ("a.json", '{"banned_strings": ["delve", "a tapestry, woven"]}'),
        ("a.json", '{"prompt": "x", "slop_phrases": [["delve", 0]], "banned_tokens": ["a tapestry, woven"]}'),
        ("a.json", r'{"temp": 1, "banned_tokens": "\"a tapestry, woven\"\n[13, 5]\n{delve}", "grammar_string": ""}'),
        ("a.json", r'{"instruct": {}, "preset": {"banned_tokens": "delve\n\"a tapestry, woven\""}}'),
        ("a.json", '{"savedsettings": {"tokenbans": "delve||$||a tapestry, woven"}}'),
        (
            "a.yml",
            "top_k:\n  override: 0\nbanned_tokens:\n  override: [7]\nlogit_bias:\n  override:\n"
            "banned_strings:\n  override:\n    - delve\n    - 'a tapestry, woven'\n  force: false",
        ),
    ],
)
def test_lists_from_other_programs_and_from_notes(load, name, text):
    assert load(text, name) == {"delve": 0, "a tapestry, woven": 0}


def test_a_fence_that_does_not_surround_the_list_is_a_phrase(load):
    assert load("```\ndelve") == {"```": 0, "delve": 0}


def test_what_a_preset_cannot_carry_over_is_announced(load, caplog):
    load(r'{"banned_tokens": "\"delve\"\n[13, 5]"}')
    assert "left out: ['[13, 5]']" in caplog.text and "--match substring" in caplog.text


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", '{"temp": 0.7, "top_p": 0.9}', "a sampler preset"),
        ("a.json", '{"temp": 1, "banned_tokens": ""}', "bans no text"),
        ("a.yml", "temperature:\n  override: 0.8\n  force: false", "a sampler preset"),
        ("a.yml", "banned_strings: [a\nb: c", "not valid YAML"),
        ("a.yml", "delve\ntapestry", "not a YAML list"),
    ],
)
def test_a_file_of_settings_with_no_bans_is_named_for_what_it_is(load, name, text, message):
    with pytest.raises(AntislopError, match=message):
        load(text, name)


def test_one_line_of_many_commas_is_announced(load, caplog):
    assert load("delve, tapestry, testament") == {"delve, tapestry, testament": 0}
    assert "read as one phrase" in caplog.text


@pytest.mark.parametrize(
    ("rows", "expected", "warning"),
    [
        ("delve,0.5\nrealm,0.25\nTotal,12.5", {"delve": 0.5, "realm": 0.25}, "taken as a total"),
        ("delve,0.5\nrealm,0.25\nSUM:,0.75", {"delve": 0.5, "realm": 0.25}, "taken as a total"),
        ("delve,30\nrealm,20\nGrand Total,50", {"delve": 0, "realm": 0}, "taken as a total"),
        ("delve,30\nrealm,20\ntotal,5", {"delve": 0, "realm": 0, "total": 0}, "so it is a phrase"),
        ("delve,0.5\nrealm,0.25\nTotal,", {"delve": 0.5, "realm": 0.25, "Total": 0}, "so it is a phrase"),
    ],
)
@pytest.mark.parametrize("name", ["a.csv", "a.txt"])
def test_a_total_is_never_banned_in_silence(load, caplog, name, rows, expected, warning):
    assert load(rows.rstrip(","), name) == expected and warning in caplog.text


def test_a_missing_or_oversized_file(tmp_path):
    with pytest.raises(AntislopError, match="No such file"):
        load_slop_list(tmp_path / "list")
    with (tmp_path / "list").open("wb") as file:
        file.truncate(limits.FILE_BYTES + 1)
    with pytest.raises(AntislopError, match="too many bytes"):
        load_slop_list(tmp_path / "list")


def test_the_starter_list():
    lines = (Path(exl_antislop.__file__).parent / "slop" / "builtin.txt").read_text("utf-8").splitlines()
    entries = [line.rsplit(", ", 1) for line in lines if not line.startswith("#")]
    assert len(entries) > 1000 and list(load_slop_list("builtin").items()) == [(a, float(b)) for a, b in entries]
    assert all(0 < float(weight) < 1 for _, weight in entries)


@pytest.mark.parametrize(
    "text",
    [
        '"{}",\n"{}"'.format(*PATTERNS),
        "{}\n\n{}\n".format(*PATTERNS),
        '["{}", "{}"]'.format(*PATTERNS).replace("\\", "\\\\"),
    ],
)
def test_every_form_of_regex_file(tmp_path, text):
    (tmp_path / "a").write_text(text, encoding="utf-16", newline="\r\n")
    assert load_regex_list(tmp_path / "a") == PATTERNS


def test_a_pattern_may_start_like_json(tmp_path):
    (tmp_path / "a").write_text("[\"']well[,.]")
    assert load_regex_list(tmp_path / "a") == ["[\"']well[,.]"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ok\n(bad", "line 2: the regex '.bad' is not valid"),
        (r'["\bx"]', "backspace"),
        (r'["\w+"]', "must be doubled"),
    ],
)
def test_a_broken_regex_file(tmp_path, text, message):
    (tmp_path / "a").write_text(text)
    with pytest.raises(AntislopError, match=message):
        load_regex_list(tmp_path / "a")

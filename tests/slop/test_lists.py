import re

import pytest

from exl_antislop import AntislopError, limits, load_regex_list, load_slop_list

WEIGHTED = {"café noir": 0.25, ", once a ": 0.5}
PLAIN = {"café noir": 0, "maybe, just maybe": 0}
PATTERNS = [r"(?i)not [^.!?]{3,60} but", r"\beach(?:\s*\w+)a"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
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
    assert "Line 1 of the list, ['delve', 'n/a'], is taken as its heading" in caplog.text


def test_counts_are_announced(tmp_path, caplog):
    (tmp_path / "a.json").write_text('[["a", 20]]')
    load_slop_list(tmp_path / "a.json")
    assert "occurrence counts" in caplog.text


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'[["a", 0.5] ["b"]]', "not valid JSON: Expecting ',' delimiter (line 1, column 13)"),
        (b'[["a", 0.5], ["b", 7]]', "the weight of 'b' must be between 0 and 1, got 7"),
        (b'[["a", -1]]', "must be between 0 and 1"),
        (b'[{"x": 1}]', "expected a phrase or a [phrase, weight] pair"),
        (b"a,0.5\nb,high\nc,0.1", "line 2: the weight of 'b' is 'high', not a number"),
        (b"phrase,weight\na,n/a\nb,0.5\nc,0.1", "line 2: the weight of 'a' is 'n/a', not a number"),
        (b"first phrase,0.5\nsecond\0,0.25\n", "line 2 holds a NUL character"),
        (b"a,0,5\nb,0,25", "line 1: expected a phrase and one weight"),
        ("運命の人\n".encode("shift_jis"), "save the file as UTF-8"),
        (b"PK\x03\x04\x00\x00\x00\x00", "binary data"),
    ],
)
def test_a_broken_list_names_the_file_and_the_cause(tmp_path, data, message):
    (tmp_path / "list").write_bytes(data)
    with pytest.raises(AntislopError, match=f"list: .*{re.escape(message)}"):
        load_slop_list(tmp_path / "list")


def test_a_missing_or_oversized_file(tmp_path):
    with pytest.raises(AntislopError, match="No such file"):
        load_slop_list(tmp_path / "list")
    with (tmp_path / "list").open("wb") as file:
        file.truncate(limits.FILE_BYTES + 1)
    with pytest.raises(AntislopError, match="too many bytes"):
        load_slop_list(tmp_path / "list")


def test_the_starter_list():
    phrases = load_slop_list("builtin")
    assert len(phrases) == 299 and phrases["tapestry"] == 0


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
    ("text", "message"), [("ok\n(bad", "line 2: the regex '.bad' is not valid"), (r'["\bx"]', "backspace")]
)
def test_a_broken_regex_file(tmp_path, text, message):
    (tmp_path / "a").write_text(text)
    with pytest.raises(AntislopError, match=message):
        load_regex_list(tmp_path / "a")

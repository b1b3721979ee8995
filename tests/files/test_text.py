import io
import json
import sys
import zipfile
from pathlib import Path

import pytest

from exl_antislop import AntislopError, load_regex_list, load_slop_list
from exl_antislop.files import decode, json_tokens, locked, parse_edited_json
from exl_antislop.translate import load_glossary, read_ocr
from tests.ocr.samples import QUADS
from tests.scripted import Answers

# Short texts, which are the hardest to tell apart.
WESTERN = ["déjà vu\n", "élan", "—\n", "“delve”\n", "[’'“”]—\n", "BMW é"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("text", [*WESTERN, "", "a", "運命の人", "😀", "Ã©\n"])
def test_utf_8_and_marked_text_read_in_silence_whatever_encoding_is_named(caplog, text, encoding):
    assert decode(text.encode(encoding)) == decode(text.encode(encoding), "cp932") == text and not caplog.text


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le"])
def test_wide_text_without_a_mark_is_read(encoding):
    assert decode("déjà vu".encode(encoding)) == "déjà vu"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("świat pełen", "windows-1250"),
        ("運命の人", "Shift_JIS"),
        ("猫,cat", "cp932"),
        ("命运", "gbk"),
        ("déjà vu", "cp1252"),
        ("мир", "cp1251"),
    ],
)
def test_another_encoding_is_refused_unless_it_is_named(text, encoding):
    assert decode(text.encode(encoding), encoding) == text
    with pytest.raises(AntislopError, match="--encoding"):
        decode(text.encode(encoding))


@pytest.mark.parametrize(
    ("encoding", "message"),
    [("utf-8", "not utf-8 text"), ("klingon", "no encoding 'klingon'"), ("iso-2022-jp", "cannot be told from UTF-8")],
)
def test_an_encoding_that_cannot_serve(encoding, message):
    with pytest.raises(AntislopError, match=message):
        decode(b"caf\xe9", encoding)


def test_each_loader_takes_an_encoding(tmp_path):
    def saved(text):
        (tmp_path / "file").write_text(text, encoding="cp1250")
        return tmp_path / "file"

    assert load_slop_list(saved("świat"), encoding="cp1250") == {"świat": 0}
    assert load_regex_list(saved("świat"), encoding="cp1250") == ["świat"]
    assert load_glossary(saved("świat,world"), encoding="cp1250") == {"świat": "world"}
    assert read_ocr(saved(f"świat\n{QUADS[0]}"), encoding="cp1250")[0].regions[0].text == "świat"


def test_each_command_takes_an_encoding(command, monkeypatch):
    for name in ("a.txt", "b.txt", "c.txt"):
        Path(name).write_text('"świat"', encoding="cp1250")
    named = ("--encoding", "cp1250")
    scored = command("slop", "score", "a.txt", "--slop", "b.txt", "--json", *named)
    assert json.loads(scored.out)["files"][0]["hits"][0]["phrase"] == "świat"
    assert json.loads(command("slop", "build", "a.txt", "b.txt", "c.txt", *named).out)[0][0] == "świat"

    prompts = []
    policy = Answers(lambda prompt: prompts.append(prompt) or "x")
    command("batch", "a.txt", "-o", "out.jsonl", "--max-tokens", "1", *named, policy=policy)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("pełen".encode("cp1250"))))
    command("generate", "--max-tokens", "1", *named, policy=policy)
    assert prompts == ["świat", "pełen"]

    Path("broken.txt").write_text("(świat", encoding="cp1250")
    assert "'(świat'" in command("serve", "--regex-file", "broken.txt", *named).err


@pytest.mark.parametrize("read", [load_slop_list, load_regex_list, load_glossary, read_ocr])
@pytest.mark.parametrize(("member", "kind"), [("001.png", "ZIP"), ("xl/workbook.xml", "XLSX")])
def test_a_file_that_is_not_text_is_named_for_what_it_is(tmp_path, read, member, kind):
    with zipfile.ZipFile(tmp_path / "book.cbz", "w") as archive:
        archive.writestr("[Content_Types].xml" if kind == "XLSX" else "ComicInfo.xml", "<a/>")
        archive.writestr(member, "page")
    with pytest.raises(AntislopError, match=f"book.cbz: this is not text, but a file of the type {kind}"):
        read(tmp_path / "book.cbz")


@pytest.mark.parametrize(
    "text", [r'["\\d", "\u00e9\n\/", "\ud83d\ude00", "\ud83d"]', "[1e308, -0.1, 12345678901234567890]"]
)
def test_edited_json_means_what_strict_json_does(text):
    assert parse_edited_json(text) == json.loads(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[\n"C:\\dir"]', r"\\d must be doubled \(line 2, column 4\)"),
        ('[\n\n"a', "line 3"),
        ("[" * 10**6, "too deeply"),
    ],
    ids=["backslash", "cut", "deep"],
)
def test_broken_json_says_where(text, message):
    with pytest.raises(AntislopError, match=message):
        parse_edited_json(text)


def test_each_part_of_edited_json_is_found_where_it_stands():
    text = """{a: [1, 'x]', /* c, */ {"b\\"": "//"},], // d\n "e": null}"""
    assert [(token.path, token.text) for token in json_tokens(text) if text.startswith(token.text, token.start)] == [
        ((), "{"),
        (("a",), "["),
        (("a", 0), "1"),
        (("a", 1), "'x]'"),
        (("a",), "/* c, */"),
        (("a", 2), "{"),
        (("a", 2, 'b"'), '"//"'),
        ((), "// d"),
        (("e",), "null"),
    ]


def test_a_lock_keeps_out_a_second_run_and_removes_only_its_own_drafts(tmp_path):
    drafts = [tmp_path / name for name in (".a.srt.12.tmp", "..a.srt.record.12.tmp", ".a.srt.json.12.tmp")]
    for draft in drafts:
        draft.touch()
    with locked(tmp_path / "a.srt"), pytest.raises(AntislopError, match="another run"), locked(tmp_path / "a.srt"):
        pass
    assert [draft.exists() for draft in drafts] == [False, False, True]

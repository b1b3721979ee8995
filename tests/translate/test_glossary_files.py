import copy
import json
import re
from pathlib import Path

import pytest

from exl_antislop import AntislopError
from exl_antislop.translate import load_glossary
from tests.ocr.samples import QUADS
from tests.translate.test_translator import Translates


@pytest.fixture
def load(tmp_path):
    def load(text, source=None, target=None, name="terms.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return load_glossary(tmp_path / name, source_language=source, target_language=target)

    return load


@pytest.mark.parametrize(
    "text",
    [
        '{"ミカ": "Mika", "先生": "Sir, Teacher"}',
        '[{"src": "ミカ", "dst": "Mika"}, ["先生", "Sir, Teacher"]]',
        "# names\nミカ->Mika #a girl\n\n先生 -> Sir, Teacher\n",
        'source,target,note\nミカ,Mika,a girl\n先生,"Sir, Teacher",\n',
        "My terms\nJapanese;English\nミカ;Mika\n先生;Sir, Teacher\n",
        "Target;Source\nMika;ミカ\nSir, Teacher;先生\n",
        '// names\n{"ミカ": "Mika", "先生": "Sir, Teacher"}',
        "ミカ\tMika\n先生\tSir, Teacher\n",
        "ミカ\tMika  \n==========\n先生    Sir, Teacher  \n",
        "```\nミカ->Mika\n先生->Sir, Teacher\n```\n",
        "ミカ    Mika\n---\n先生     Sir, Teacher\n",
        'ミカ    ,    Mika\n先生    ,"Sir, Teacher"\n',
    ],
)
def test_every_form_of_glossary(tmp_path, text):
    (tmp_path / "terms").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert load_glossary(tmp_path / "terms") == {"ミカ": "Mika", "先生": "Sir, Teacher"}


@pytest.mark.parametrize(("text", "message"), [("a->b\nc", "line 2: expected"), ("a,b\na,c", "both 'b' and 'c'")])
def test_a_broken_glossary(tmp_path, text, message):
    (tmp_path / "terms").write_text(text)
    with pytest.raises(AntislopError, match=message):
        load_glossary(tmp_path / "terms")


@pytest.mark.parametrize("languages", [(), ("es", "en")])
@pytest.mark.parametrize("place", range(4))
@pytest.mark.parametrize("term", [("no", "no"), ("original", "original"), ("japonés", "Japanese"), ("de", "of")])
def test_a_term_that_looks_like_a_heading_is_a_term(load, term, place, languages):
    terms = [("gato", "cat"), ("perro", "dog"), ("casa", "house")]
    terms.insert(place, term)
    assert load("\n".join(map(",".join, terms)), *languages) == dict(terms)


def test_two_language_codes_are_a_heading_only_at_the_top_and_only_if_they_fit(load, caplog):
    assert load("gato,cat\nes,is") == {"gato": "cat", "es": "is"}
    assert load("es,is\ngato,cat", "es", "en") == {"es": "is", "gato": "cat"}
    assert load("en,es\ncat,gato", "es", "en") == {"gato": "cat"} and not caplog.text
    assert load("es,en\ngato,cat") == {"gato": "cat"} and "taken as its heading" in caplog.text


@pytest.mark.parametrize(
    "text",
    [
        "Japanese,Reading,English\n凛,りん,Rin",
        "Japanese,Romaji,English\n凛,rin,Rin",
        "note,target,source\ngirl,Rin,凛",
        "English,French,Japanese\nRin,Rine,凛",
        "英語,日本語\nRin,凛",
        "id,en-US,ja_JP\n1,Rin,凛",
        "Reading,Term,English\nりん,凛,Rin",
        "Target term,Source term\nRin,凛",
        "Names,,\n,,\nTranslation,Notes,Japanese\nRin,,凛",
    ],
)
@pytest.mark.parametrize("languages", [("ja", "en"), ("Japanese", "English")])
def test_the_heading_and_the_languages_pick_the_columns(load, text, languages):
    assert load(text, *languages) == {"凛": "Rin"}


def test_a_heading_needs_no_languages_unless_it_names_more_than_two(load, caplog):
    assert load("Japanese,Reading,English\n凛,りん,Rin") == {"凛": "Rin"} and not caplog.text
    assert load("Japanese,French,English\n凛,Rine,Rin") == {"凛": "Rine"} and "taken as its heading" in caplog.text


def test_the_two_chinese_scripts_have_their_own_columns(load):
    text = "ja,zh-CN,zh-TW\n竜,龙,龍"
    assert (load(text, "ja", "zh"), load(text, "ja", "zh-Hant")) == ({"竜": "龙"}, {"竜": "龍"})


def test_a_table_in_other_languages_is_refused(load):
    with pytest.raises(AntislopError, match="lacks a column for ja or for fr"):
        load("Japanese,English\n凛,Rin", "ja", "fr")


def test_nothing_above_a_heading_goes_in_silence(load, caplog):
    assert load("Made by,Aki\nsource,target\n凛,Rin") == {"凛": "Rin"} and "['Made by', 'Aki']" in caplog.text


@pytest.mark.parametrize(
    ("line", "target", "note"),
    [
        ("語->Room #1", "Room #1", None),
        ("語->Room #12B #upstairs", "Room #12B", "upstairs"),
        ("語->C#", "C#", None),
        ("語->Rin #female", "Rin", "female"),
        ("語 => Rin # a girl -> a woman", "Rin", "a girl -> a woman"),
        ("語->凛#女性", "凛", "女性"),
        ("語->Rin #16 years old", "Rin", "16 years old"),
        ("語\tRoom #1\tupstairs", "Room #1", "upstairs"),
        ("note,source,target\ngirl,語,Rin", "Rin", "girl"),
        ('[{src: "語", dst: "Rin", info: "girl"},]', "Rin", "girl"),
    ],
)
def test_a_target_is_whole_and_its_note_is_kept(load, line, target, note):
    terms = copy.deepcopy(load(line, name="terms.txt"))
    assert (terms, terms.notes.get("語")) == ({"語": target}, note)


@pytest.mark.parametrize("comment", ["\\\\ names", "\\\\names", "//名前\tnames", "# names", "#names", "//猫->dog"])
@pytest.mark.parametrize("line", ["#1の猫->cat", "#1の猫\tcat"])
def test_comments_are_skipped(load, comment, line):
    assert load(f"{comment}\n{line}", name="terms.txt") == {"#1の猫": "cat"}


@pytest.mark.parametrize("text", ['猫,"cat\n犬,dog\n鳥,bird', "猫,cat\n犬,\n鳥,bird"])
def test_a_broken_row_is_named(load, text):
    with pytest.raises(AntislopError, match=re.compile(r"line [12]:")):
        load(text)


def test_the_command_picks_columns_and_reads_a_legacy_glossary_beside_a_utf_8_page(command):
    Path("terms.csv").write_text("English,Reading,Japanese\nRin,りん,凛", encoding="cp932")
    Path("page.txt").write_text(f"凛だ\n{QUADS[0]}", encoding="utf-8")
    policy = Translates({"凛だ": " It's Rin"})
    arguments = ("page.txt", "--from", "ja", "--to", "en", "--glossary", "terms.csv", "--encoding", "cp932")
    result = command("translate", *arguments, policy=policy)
    assert json.loads(result.out)["pages"][0]["regions"][0]["status"] == "ok"
    assert "\n凛 = Rin" in next(iter(policy.prompts))

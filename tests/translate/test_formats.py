"""Each format comes back byte for byte, apart from its texts."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from babel.messages.pofile import read_po

from exl_antislop import AntislopError
from exl_antislop.translate import translate_file
from tests.translate.samples import ASS, MAP, PO, RENPY, SKILLS, SYSTEM, TEXT_FILES, VTT, Table

LONG = "This is a rather long story, which no window of a game has room for in two lines of its own."
ENGLISH = {
    **{
        "猫だ": "A cat",
        "犬だ": 'A "dog"',
        "鳥だ": "A bird",
        "魚だ": "100% fish",
        "凛": "Rin",
        "这是狗": "From Chinese",
    },
    **{"{1}匹の犬": "{1} dog", "{1}匹の犬たち": "{1} dogs, 5% off", "長い話だ": LONG},
    **{"{1}は{2}を唱えた！": "{1} casts {2}!", "{1}の{2}": "{2} of {1}"},
}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def translated(name, content, target="en", model=None, **options):
    """The output. A rerun must find it finished."""
    Path(name).write_bytes(content.encode())
    output = Path(f"out-{name}")
    assert not translate_file(model or Table(ENGLISH), name, "ja", target, output=output, **options).failed
    written = output.read_bytes()
    translate_file(Table({}), name, "ja", target, output=output, **options)
    assert output.read_bytes() == written and not list(Path().glob("*.bak"))
    return written.decode()


def replaced(text, *changes):
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    return text


@pytest.mark.parametrize("name", TEXT_FILES)
@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_a_bom_and_line_ends_stay(name, line_end):
    def saved(text):
        return "\ufeff" + text.replace("\n", line_end)

    assert translated(f"b{name}", saved(TEXT_FILES[name])) == saved(translated(name, TEXT_FILES[name]))


def test_webvtt():
    assert translated("a.vtt", VTT) == replaced(VTT, (">猫だ", ">A cat"), ("0\n犬だ", '0\nA "dog"'))


def test_a_signs_layers_are_asked_for_once_and_other_languages_stay():
    model = Table(ENGLISH)
    assert translated("a.ass", ASS, model=model) == replaced(ASS, *((text, ENGLISH[text]) for text in model.asked))
    assert model.asked == ["猫だ", "犬だ", "鳥だ"]
    assert translated("b.ass", ASS, styles=["CN"]) == ASS.replace("这是狗", "From Chinese")
    with pytest.raises(AntislopError, match="it has Sign, JP, CN"):
        translated("c.ass", ASS, styles=["jp"])


def test_renpy():
    assert translated("a.rpy", RENPY) == replaced(
        RENPY,
        ('    e happy "猫だ', '    e happy "A cat'),
        ('"凛" ""', r'"Rin" "A \"dog\""'),
        ('new ""', 'new "100% fish{#menu}"'),
    )


def test_gettext():
    assert translated("a.po", PO) == replaced(
        PO,
        ("Language: ", "Language: en"),
        ("CHARSET", "UTF-8"),
        ("INTEGER; plural=EXPRESSION", "2; plural=(n != 1)"),
        ('だ\\n"\nmsgstr ""', 'だ\\n"\nmsgstr "A cat\\n"'),
        ('[0] ""', '[0] "%d dog"'),
        ('[1] ""', '[1] "%d dogs, 5%% off"'),
    )


@pytest.mark.parametrize(("target", "count"), [("zh", 1), ("ru", 3), ("ar", 6)])
def test_a_template_gets_its_languages_plural_forms(target, count):
    translated("a.po", PO, target)
    with Path("out-a.po").open("rb") as file:
        forms = read_po(file)["%d匹の犬"].string
    assert len(forms) == count and forms[-1] == "%d dogs, 5%% off"
    if shutil.which("msgfmt"):
        subprocess.run(["msgfmt", "--check", "-o", "a.mo", "out-a.po"], check=True, capture_output=True)


def test_rpg_maker_messages_are_wrapped_and_code_stays():
    rest = r"window of a game has room for in two lines\nof its own."
    assert translated("Map001.json", MAP) == replaced(
        MAP,
        ('"凛"', '"Rin"'),
        ("長い", "This is a rather long story, which no"),
        ("話だ", rest),
        ('["猫だ","犬だ"]', r'["A cat","A \"dog\""]'),
        ('[0,"猫だ"]', '[0,"A cat"]'),
    )
    lines = json.loads(translated("Map002.json", MAP, wrap=0))["events"][1]["pages"][0]["list"][1:3]
    assert " ".join(line["parameters"][0] for line in lines) == LONG


def test_rpg_makers_database():
    changes = ('"name":"猫だ"', '"name":"A cat"'), ("は%1を唱えた！", " casts %1!")  # MV puts the name in front
    assert translated("Skills.json", SKILLS) == replaced(SKILLS, *changes)
    changes = (':"猫だ"', ':"A cat"'), ("犬だ", r"A \"dog\""), ("%1の%2", "%2 of %1")
    assert translated("System.json", SYSTEM) == replaced(SYSTEM, *changes)


@pytest.mark.parametrize("system", [{"System.json": SYSTEM}, {}])
def test_a_games_folder_is_one_job_with_one_rendering_of_each_name(system):
    Path("data").mkdir()
    for name, content in (system | {"Map001.json": MAP, "Map002.json": MAP, "Plugin.json": "{}"}).items():
        Path("data", name).write_text(content, "utf-8")
    model = Table(ENGLISH)
    assert not translate_file(model, "data", "ja", "en").failed and model.asked.count("凛") == 1
    assert {path.name for path in Path("data-en").glob("[!.]*")} == {*system, "Map001.json", "Map002.json"}


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.rpy", 'label start:\n    "猫だ"', {}, "Generate Translations"),
        ("a.po", 'msgid "a"\nmsgstr "b" oops', {}, "line 2 is not part of a gettext entry"),
        ("a.po", 'msgid "a"\nmsgid "b"\nmsgstr ""', {}, "line 2"),
        ("a.vtt", VTT.replace("00:02.000", "soon"), {}, "the times on line 10"),
        ("a.vtt", VTT, {"placeholders": ["x*"]}, "matches an empty text"),
        ("a.vtt", VTT, {"wrap": 0}, "--wrap is for RPG Maker"),
        ("a.vtt", VTT, {"redo": ["some"]}, "redo must be"),
    ],
)
def test_a_mistake_is_named(name, content, options, message):
    with pytest.raises(AntislopError, match=message):
        translated(name, content, **options)
    assert not Path(f"out-{name}").exists()

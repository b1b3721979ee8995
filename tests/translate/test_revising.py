"""Reruns: what is kept, what is translated again, and what is never lost."""

import json
import re
from pathlib import Path

import pytest

from exl_antislop import AntislopError, limits
from exl_antislop.files import locked
from exl_antislop.ocr.pages import rectangle
from exl_antislop.translate import runner
from tests.scripted import Answers
from tests.translate.test_command import JA_EN, write
from tests.translate.test_translator import Translates

ENGLISH = {"猫": " Cat", "犬": " Dog", "鳥": " Bird", "魚": " Fish"}
LOUD = {source: text.upper() for source, text in ENGLISH.items()}
RUN = ("translate", "vol.json", *JA_EN, "-o", "out.json")


def volume(*pages, name="vol.json"):
    records = [[[rectangle(0, 50 * row, 40, 50 * row + 20), text] for row, text in enumerate(page)] for page in pages]
    write(name, json.dumps(records))


def translations(name="out.json"):
    pages = json.loads(Path(name).read_bytes())["pages"]
    return [[region["translation"] for region in page["regions"]] for page in pages]


def edit(old, new, name="out.json"):
    text = Path(name).read_text("utf-8")
    assert old in text
    write(name, text.replace(old, new, 1))


def before_page(monkeypatch, text, action):
    """Run `action` once, as the page that has this text is about to be translated."""
    translate = runner.translate_page
    actions = [action]

    def interrupted(model, regions, *rest, **named):
        if text in [region.text for region in regions] and actions:
            actions.pop()()
        return translate(model, regions, *rest, **named)

    monkeypatch.setattr(runner, "translate_page", interrupted)


def press_ctrl_c():
    raise KeyboardInterrupt


@pytest.mark.parametrize("form", ["json", "text"])
def test_an_edited_file_is_kept_and_reaches_the_overlay_without_a_model(command, form):
    volume("猫犬", "", "鳥")
    command(*RUN, "--format", form, policy=Translates(ENGLISH))
    edit("Bird", "My own bird")
    edited = Path("out.json").read_bytes()
    assert command(*RUN, "--format", form, "--overlay", "--model", "missing").code == 0
    assert Path("out.json").read_bytes() == edited and "My own bird" in Path("out.html").read_text("utf-8")


@pytest.mark.parametrize("form", ["json", "text"])
def test_a_volume_resumes_after_ctrl_c(command, monkeypatch, form):
    volume("猫", "犬", "鳥", "魚")
    before_page(monkeypatch, "鳥", press_ctrl_c)
    assert command(*RUN, "--format", form, policy=Translates(ENGLISH)).code == 130
    assert "2 translated, 2 kept" in command(*RUN, "--format", form, policy=Translates(LOUD)).err
    text = Path("out.json").read_text("utf-8")
    assert text.index("Cat") < text.index("Dog") < text.index("BIRD") < text.index("FISH")


def test_an_edit_made_while_the_volume_runs_is_kept(command, monkeypatch):
    volume("猫", "犬")
    before_page(monkeypatch, "犬", lambda: edit("Cat", "Kitty"))
    command(*RUN, policy=Translates(ENGLISH))
    assert translations() == [["Kitty"], ["Dog"]]


def test_an_oversized_page_is_reported_by_name_and_the_rest_go_on(command):
    volume("猫" * (limits.REGIONS + 1), name="book/p1.json")
    volume("犬", name="book/p2.json")
    result = command("translate", "book", *JA_EN, policy=Translates(ENGLISH))
    assert result.code == 1 and "p1.json: " in result.err and "too many regions" in result.err
    assert translations("book-en/p2.en.json") == [["Dog"]] and not Path("book-en/p1.en.json").exists()


def test_only_flagged_lines_are_redone_and_not_one_that_was_edited(command):
    volume("猫犬", "鳥魚")
    command(*RUN, policy=Translates({**ENGLISH, "犬": "", "鳥": ""}))
    edit('"translation": "鳥"', '"translation": "Birdie", "note": "mine"')
    result = command(*RUN, "--redo", "flagged", policy=Translates(LOUD))
    assert translations() == [["Cat", "DOG"], ["Birdie", "Fish"]] and "to check" not in result.err
    assert '"note": "mine"' in Path("out.json").read_text("utf-8")
    assert "may have edited them: 1" in command(*RUN, "--redo", "all", policy=Translates(LOUD)).err
    assert translations() == [["CAT", "DOG"], ["Birdie", "FISH"]]


def test_only_lines_that_a_changed_glossary_touches_are_redone(command):
    volume("猫犬鳥魚")
    write("terms.txt", "猫->Cat\n犬->Dog #male\n")
    command(*RUN, "--glossary", "terms.txt", policy=Translates(ENGLISH))
    write("terms.txt", "猫->Cat\n犬->Dog #female\n鳥->Bird\n")
    command(*RUN, "--glossary", "terms.txt", "--redo", "glossary", policy=Translates(LOUD))
    assert translations() == [["Cat", "DOG", "BIRD", "Fish"]]


def test_a_corrected_source_or_the_status_redo_has_a_line_translated_again(command):
    volume("猫犬鳥")
    command(*RUN, policy=Translates(ENGLISH))
    edit('"source": "猫"', '"source": "魚"')
    edit('"Dog", "status": "ok"', '"Hound", "status": "redo"')
    command(*RUN, policy=Translates(LOUD))
    assert translations() == [["FISH", "DOG", "Bird"]]


def test_a_flagged_line_is_no_context_for_the_next_page(command):
    volume("猫", "犬")
    write("terms.txt", "猫->Tama\n")
    policy = Translates(ENGLISH)
    command(*RUN, "--glossary", "terms.txt", policy=policy)
    assert translations() == [["Cat"], ["Dog"]] and "Cat" not in list(policy.prompts)[-1]


def test_in_a_file_without_checksums_only_untranslated_lines_are_known_to_be_the_models(command):
    volume("猫犬")
    regions = [
        {"polygon": rectangle(0, 0, 40, 20), "source": "猫", "translation": "猫", "status": "echo"},
        {"polygon": rectangle(0, 50, 40, 70), "source": "犬", "translation": "My dog", "status": "echo"},
    ]
    write("out.json", json.dumps({"version": 1, "pages": [{"regions": regions}]}))
    command(*RUN, "--redo", "flagged", policy=Translates(ENGLISH))
    assert translations() == [["Cat", "My dog"]] and json.loads(Path("out.json").read_bytes())["version"] == 1


@pytest.mark.parametrize("change", ["input", "settings", "foreign file"])
def test_an_output_of_other_work_makes_way_as_it_always_did_but_is_not_lost(command, change):
    volume("猫")
    command(*RUN, policy=Translates(ENGLISH))
    if change == "input":
        volume("犬")
    elif change == "foreign file":
        write("out.json", "A shopping list")
    old = Path("out.json").read_bytes()
    command(*RUN, *(["--ban", "zebra"] if change == "settings" else []), policy=Translates(LOUD))
    assert translations() == [["DOG" if change == "input" else "CAT"]] and Path("out.json.1.bak").read_bytes() == old


@pytest.mark.parametrize(
    ("old", "new", "flags", "message"),
    [
        ("Cat", "Kitty", ["--to", "fr"], "holds edits"),
        ("Cat", 'A "cat"', [], "not valid JSON"),
        ('"version": 1', '"version": 2', [], "format version 2"),
    ],
)
def test_a_file_that_cannot_be_continued_is_left_alone(command, old, new, flags, message):
    volume("猫")
    command(*RUN, policy=Translates(ENGLISH))
    edit(old, new)
    edited = Path("out.json").read_bytes()
    result = command(*RUN, *flags, policy=Translates(ENGLISH))
    assert result.code == 1 and message in result.err and Path("out.json").read_bytes() == edited


def test_pages_follow_their_input_when_one_is_inserted_replaced_or_removed(command):
    volume("猫", "犬", "鳥")
    command(*RUN, policy=Translates(ENGLISH))
    edit("Dog", "Hound")
    old = Path("out.json").read_bytes()
    volume("魚", "猫", "犬", "鳥")
    command(*RUN, policy=Translates(LOUD))
    assert translations() == [["FISH"], ["Cat"], ["Hound"], ["Bird"]] and Path("out.json.1.bak").read_bytes() == old
    volume("魚", "猫猫", "犬")
    command(*RUN, policy=Translates(LOUD))
    assert translations() == [["FISH"], ["CAT", "CAT"], ["Hound"]]
    volume("猫猫", "魚")
    command(*RUN, policy=Translates(LOUD))
    assert translations() == [["CAT", "CAT"], ["FISH"], ["Hound"]]


def test_in_a_folder_a_changed_page_is_made_again_unless_it_has_edits(command):
    for name in ("p1", "p2"):
        volume("猫", name=f"book/{name}.json")
    command("translate", "book", *JA_EN, policy=Translates(ENGLISH))
    edit("Cat", "Mine", "book-en/p2.en.json")
    for name in ("p1", "p2"):
        volume("犬", name=f"book/{name}.json")
    assert "p2.en.json is kept" in command("translate", "book", *JA_EN, policy=Translates(ENGLISH)).err
    saved = ("p1.en.json", "p1.en.json.1.bak", "p2.en.json")
    assert [translations(f"book-en/{name}") for name in saved] == [[["Dog"]], [["Cat"]], [["Mine"]]]


def regions(name="out.json"):
    return json.loads(Path(name).read_bytes())["pages"][0]["regions"]


@pytest.mark.parametrize("in_a_folder", [False, True])
def test_an_edited_page_that_is_read_anew_follows_its_source_line_by_line(command, in_a_folder):
    source, saved = ("book/p.json", "book-en/p.en.json") if in_a_folder else ("vol.json", "out.json")
    run = ("translate", "book", *JA_EN) if in_a_folder else RUN
    volume(["猫", "犬", "鳥", "大きな魚だ"], name=source)
    command(*run, policy=Translates(ENGLISH))
    for old, new in (("Dog", "Hound"), ("Bird", "Birdie"), (regions(saved)[3]["translation"], "What a fish")):
        edit(f'"{old}"', f'"{new}"', saved)
    before = Path(saved).read_bytes()

    volume(["犬", "魚", "猫", "大きな魚だよ"], name=source)
    policy = Translates(LOUD)
    assert "Birdie" in command(*run, policy=policy).err and len(policy.prompts) == 1
    assert translations(saved) == [["Hound", "FISH", "Cat", "What a fish"]]
    assert [region["polygon"][0][1] for region in regions(saved)] == [0, 50, 100, 150]
    assert regions(saved)[3]["status"] == "outdated" and Path(f"{saved}.1.bak").read_bytes() == before

    volume(["鳥", "犬", "猫", "大きな魚だよ"], name=source)
    assert command(*run, "--model", "missing").code == 0
    assert translations(saved) == [["Birdie", "Hound", "Cat", "What a fish"]]


def test_a_corrected_source_and_a_line_that_the_ocr_missed_outlast_a_new_reading(command):
    volume("猫犬")
    command(*RUN, policy=Translates(ENGLISH))
    document = json.loads(Path("out.json").read_bytes())
    added = {"polygon": rectangle(500, 0, 540, 20), "source": "おい", "translation": "Hey", "status": "edited"}
    document["pages"][0]["regions"].insert(1, added)
    document["pages"][0]["regions"][2]["source"] = "鳥"
    write("out.json", json.dumps(document))
    command(*RUN, policy=Translates(ENGLISH))
    volume("猫犬魚")
    command(*RUN, policy=Translates(LOUD))
    assert translations() == [["Cat", "Hey", "Bird", "FISH"]]


def test_an_edit_of_one_of_two_equal_lines_stays_in_its_place(command):
    volume("猫犬猫")
    command(*RUN, policy=Translates(ENGLISH))
    edit("Cat", "Kitty")
    lines = [[rectangle(1, top, 41, top + 20), text] for top, text in ((101, "猫"), (51, "犬"), (1, "猫"))]
    write("vol.json", json.dumps([lines]))
    command(*RUN, "--model", "missing")
    assert translations() == [["Cat", "Dog", "Kitty"]]


def test_a_text_output_is_made_afresh_for_other_options_and_remembers_what_was_flagged(command):
    volume("猫", "犬")
    text = (*RUN, "--format", "text")
    command(*text, policy=Translates(ENGLISH))
    command(*text, "--ban", "zebra", policy=Translates({**LOUD, "犬": ""}))
    assert "CAT" in Path("out.json").read_text("utf-8")
    assert "Lines to check: 1" in command(*text, "--ban", "zebra").err


def test_comments_stay_with_their_lines_when_the_file_is_written_again(command):
    volume("猫犬", "鳥")
    command(*RUN, policy=Translates(ENGLISH))
    lines = Path("out.json").read_text("utf-8").split("\n")
    lines[2] += " // a pet"
    lines[3] = "/* ask\nher */" + lines[3]
    write("out.json", "// chapter 1\n" + "\n".join(lines))
    command(*RUN, "--redo", "all", policy=Translates(LOUD))
    words = re.findall(r"//.*|CAT|DOG|BIRD", Path("out.json").read_text("utf-8"))
    assert words == ["// chapter 1", "// a pet", "CAT", "// ask", "//her ", "DOG", "BIRD"]


def test_a_page_that_overflows_the_context_costs_only_itself(command, monkeypatch):
    def overflow():
        raise AntislopError("the prompt is too long", "context_length_exceeded")

    volume("猫", "犬", "鳥")
    before_page(monkeypatch, "犬", overflow)
    result = command(*RUN, policy=Translates(ENGLISH))
    assert result.code == 1 and "page 2: the prompt is too long" in result.err
    assert translations() == [["Cat"], [""], ["Bird"]]
    assert "1 translated, 2 kept" in command(*RUN, policy=Translates(ENGLISH)).err


def test_a_second_run_on_one_output_is_refused(command):
    volume("猫")
    write("a.txt", "猫")
    with locked(Path("out.json")), locked(Path("b.txt")):
        assert "another run is writing it" in command(*RUN).err
        assert "another run is writing it" in command("translate", "a.txt", "--text", *JA_EN, "-o", "b.txt").err


def test_the_line_at_which_a_model_got_stuck_is_flagged_with_the_rest(command):
    lines = ["猫", "財布をなくした。", "駅まで走ろうよ！", "今日は暑いですね。"]
    volume(lines)
    command(*RUN, policy=Translates(dict.fromkeys(lines[1:], " I don't know what you mean.")))
    statuses = re.findall(r'"status": "(\w+)"', Path("out.json").read_text("utf-8"))
    assert statuses == ["ok", "doubtful", "repeated", "repeated"]


def test_an_html_output_is_the_overlay(command):
    volume("猫")
    assert command(*RUN, "-o", "x.html", policy=Translates(ENGLISH)).code == 0
    assert Path("x.html").read_text("utf-8").startswith("<!doctype") and translations("x.html.json") == [["Cat"]]


def test_text_typed_into_a_waiting_line_is_the_users(command):
    volume("猫犬")
    command(*RUN, policy=Answers(lambda prompt: 1 / 0 if prompt.endswith("犬\nEnglish:") else " Cat"))
    edit('"translation": ""', '"translation": "Mine"')
    assert command(*RUN, "--model", "missing").code == 0 and translations() == [["Cat", "Mine"]]


def test_redone_lines_are_not_lost_to_a_failed_redo_or_to_the_first_command(command):
    volume("猫犬")
    command(*RUN, policy=Translates(ENGLISH))
    result = command(*RUN, "--redo", "all", "--ban", "zebra", policy=Translates({**LOUD, "犬": ""}))
    assert "keeps its translation" in result.err
    for flags in ([], ["--ban", "zebra"]):
        command(*RUN, *flags, policy=Translates(ENGLISH))
        assert translations() == [["CAT", "Dog"]]

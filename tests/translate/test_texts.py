"""Subtitles, scripts and lines."""

import json
import random
from pathlib import Path

import pytest

from exl_antislop.ocr.pages import Translation
from exl_antislop.translate.job import TranslationJob
from exl_antislop.translate.segments import Origin, TranslatedPage, waiting_text
from exl_antislop.translate.text.markup import GAMES, RENPY_DIALOGUE, SUBTITLES, WEBVTT
from tests.scripted import Answers
from tests.translate.test_revising import before_page
from tests.translate.test_translator import Translates

JA_EN = ("--from", "ja", "--to", "en")


def translated(text, syntax, answer, pair=("ja", "Klingon"), width=None):
    """The words that the model saw of a text, and the text's result."""
    page = TranslatedPage([waiting_text(text, Origin(syntax=syntax, width=width))])
    job = TranslationJob([page], *pair)
    batch = job.next_batch(page)
    job.take(batch)
    for region in batch.regions:
        job.take(batch, Translation([], region.text, answer(region.text), "ok"))
    return [region.text for region in batch.regions], page.regions[0]


def through(text, syntax, answers, **more):
    """The text and its fault, if the model sees exactly the keys of `answers`, and gives their values."""
    seen, result = translated(text, syntax, lambda words: answers.get(words, "?"), **more)
    assert seen == list(answers)
    return result.translation, result.status if result.flagged else None


@pytest.mark.parametrize(
    ("syntax", "text", "answers", "expected"),
    [
        (SUBTITLES, r"{\an8\pos(1,2)}{\i1}猫だ{\i0}", {"猫だ": "A cat"}, r"{\an8\pos(1,2)}{\i1}A cat{\i0}"),
        (SUBTITLES, "Je <i>sais</i>.", {"Je {1}sais{2}.": "I {1}know{2}."}, "I <i>know</i>."),
        (SUBTITLES, "Je <i>sais</i>.", {"Je {1}sais{2}.": "I {2}know{1}."}, "I <i>know</i>."),
        (SUBTITLES, r"Il pleut\Nce soir", {"Il pleut ce soir": "It rains tonight"}, r"It rains\Ntonight"),
        (SUBTITLES, r"It rains\Ntonight", {"It rains tonight": "今夜は雨です"}, r"今夜は\N雨です"),
        (SUBTITLES, r"- Qui\N- Moi", {"Qui": "Who", "Moi": "Me"}, r"- Who\N- Me"),
        (SUBTITLES, "[rires] 100% sûr", {"[rires] 100% sûr": "[laughs] 100% sure"}, "[laughs] 100% sure"),
        (SUBTITLES, r"{\k1}あ{\k2}い{\k3}し{\k4}て{\k5}る{\k6}よ", {"あいしてるよ": "I love you"},
         r"{\k1}I {\k2}{\k3}love {\k4}{\k5}{\k6}you"),
        (GAMES, r"\N[1]は%dゴールド得た\.", {"{1}は{2}ゴールド得た": "{2} gold for {1}"}, r"%d gold for \N[1]\."),
        (GAMES, "ZMCZを[player]に{w}", {"{1}を{2}に": "To {2}, {1}"}, "To [player], ZMCZ{w}"),
        (GAMES, "　はい。\r\n\r\nいいえ。", {"はい。": "Yes.", "いいえ。": "No."}, "　Yes.\r\n\r\nNo."),
        (GAMES, "%1 a perdu %2 points.", {"{1} a perdu {2} points.": "{2} lost by {1}."}, "%2 lost by %1."),
        (GAMES, "Bonjour [nomJoueur] !", {"Bonjour {1} !": "Hello {1}!"}, "Hello [nomJoueur]!"),
        (GAMES, r"\PartyFace[1]Nous voilà.", {"Nous voilà.": "Here we are."}, r"\PartyFace[1]Here we are."),
        (GAMES, r"\N[\V[1]]は\V[2]\Gを得た", {"{1}は{2}{3}を得た": "{1} got {2}{3}"}, r"\N[\V[1]] got \V[2]\G"),
        (GAMES, "[points:.2f]点と{0:>3}", {"{1}点と{2}": "{2} and {1} points"}, "{0:>3} and [points:.2f] points"),
        (GAMES.with_placeholders([r"@\d+@"]), "@7@が来た", {"{1}が来た": "{1} came"}, "@7@ came"),
        (RENPY_DIALOGUE, "[[注][a[0]]は100%%だ", {"[注]{1}は100%だ": "[NB] {1} {is 100%"}, "[[NB] [a[0]] {{is 100%%"),
        (WEBVTT, "<v 凛>猫&amp;犬", {"猫&犬": "Cat & dog --> <3"}, "<v 凛>Cat &amp; dog --&gt; &lt;3"),
        (GAMES, "{name}: 120/120", {}, "{name}: 120/120"),
    ],
)  # fmt: skip
def test_codes_stay_out_of_the_models_way_and_come_back(syntax, text, answers, expected):
    assert through(text, syntax, answers) == (expected, None)


@pytest.mark.parametrize(
    ("text", "answers", "expected"),
    [
        ("{name}が来た", {"{1}が来た": "has come"}, "{name}has come"),
        ("{name}が来た", {"{1}が来た": "{1} came{1}{7}"}, "{name} came"),
        ("猫だ", {"猫だ": "<color=red>Cat"}, "Cat"),
        ("%sが%d個", {"{1}が{2}個": "{2} of {1}"}, "%s of %d"),
    ],
)
def test_a_code_that_the_model_lost_or_made_up_is_repaired_and_flagged(text, answers, expected):
    assert through(text, GAMES, answers) == (expected, "markup")


def test_every_code_comes_back_once_whatever_the_model_says():
    tags, placeholders = ["<b>", "</b>", r"\C[2]", "{w=1}"], ["{name}", r"\V[3]", "[hero]"]
    for seed in range(300):
        rng = random.Random(seed)
        text = "".join(rng.choices([*tags, *placeholders, "猫", "犬 ", "。", "\n"], k=rng.randint(0, 14)))
        noise = ["{1}", "{2}", "{3}", "cat", " ", "<b>", "{name}", "語"]
        _, result = translated(text, GAMES, lambda _, r=rng, n=noise: "".join(r.choices(n, k=r.randint(1, 6))))
        assert all(result.translation.count(code) == text.count(code) for code in tags + placeholders), (text, result)


SRT = '1\n00:00:01,001 --> 00:00:02,500\n{\\an8}<font color="#fff">猫だ</font>\n\n'
SRT += "2\n00:00:03,000 --> 00:00:04,000\n犬だ\n\n"
ASS = r"""[Script Info]
ScriptType: v4.00+

[V4+ Styles]
Style: Sign,Arial,20,&H00FFFFFF,&H000000FF,&H00000000,&H00000000,0,0,0,0,100,100,0,0,1,2,0,8,10,10,15,1

[Events]
Comment: 0,0:00:00.00,0:00:01.00,Sign,,0,0,0,,犬だ
Dialogue: 1,0:00:01.01,0:00:02.50,Sign,凛,0,0,0,fx,{\pos(1,2)}猫だ
Dialogue: 0,0:00:03.00,0:00:04.00,Sign,,0,0,0,,{\p1}m 0 0 l 9 9{\p0}
"""
PETS = {"猫だ": " A cat", "犬だ": " A dog", "凛": " Rin"}


def write(name, text, encoding="utf-8"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text, encoding=encoding)


def test_subtitles_keep_their_times_and_tags(command):
    write("a.srt", SRT.replace("\n", "\r\n"), "utf-16")
    write("a.ass", ASS)
    srt = command("translate", "a.srt", *JA_EN, policy=Translates(PETS)).out
    assert srt == SRT.replace("\n", "\r\n").replace("猫だ", "A cat").replace("犬だ", "A dog")
    ass = command("translate", "a.ass", *JA_EN, policy=Translates(PETS)).out
    assert ass == ASS.replace("猫だ", "A cat")


def test_ass_is_read_by_its_own_format_line_and_all_else_stays(command):
    odd = "[Script Info]\n; mine\n[V4+ Styles]\nFormat: Name, Alignment\nStyle: Default,2\n[Events]\n"
    odd += "Format: Layer, Start, End, Style, Text\nDialogue: 0,0:00:01.00,0:00:02.00,Default,{\\pos(1,2)}猫だ\n"
    odd += "[Aegisub Extradata]\nData: 1,a,b\n"
    write("a.ass", odd)
    assert command("translate", "a.ass", *JA_EN, policy=Translates(PETS)).out == odd.replace("猫だ", "A cat")


def test_srt_keeps_its_numbers_positions_and_hard_spaces(command):
    times = "00:00:01,000 --> 00:00:02,000"
    srt = f"7\n{times}\n犬だ\n\n" + f"8\n{times}\n\n" * 20 + f"9\n{times} X1:5\n\\h猫だ。\n101\n"
    write("a.srt", srt)
    command("translate", "a.srt", *JA_EN, "-o", "b.srt", policy=Translates({"猫だ。": " A cat.", "犬だ": " A dog"}))
    assert Path("b.srt").read_text("utf-8") == srt.replace("猫だ。", "A cat.").replace("犬だ", "A dog")


def test_an_ocr_services_reply_with_a_message_is_no_script(command):
    write("a.json", json.dumps([{"message": "ok", "result": [[[[0, 0], [40, 20]], "猫だ"]]}]))
    assert '"translation": "A cat"' in command("translate", "a.json", *JA_EN, policy=Translates(PETS)).out


def test_a_script_keeps_its_other_fields_and_gives_a_speaker_one_name(command):
    items = [{"name": "凛", "message": "猫だ", "id": 7}, {"message": ""}, {"names": ["凛", "桜"], "message": "犬だ"}]
    write("a.json", json.dumps(items))
    write("terms.txt", "桜->Sakura")
    policy = Translates(PETS)
    assert json.loads(command("translate", "a.json", *JA_EN, "--glossary", "terms.txt", policy=policy).out) == [
        {"name": "Rin", "message": "A cat", "id": 7},
        {"message": ""},
        {"names": ["Rin", "Sakura"], "message": "A dog"},
    ]
    assert len(policy.prompts) == 3


def test_lines_resume_keep_edits_and_redo_what_was_left_untranslated(command):
    write("a.txt", "猫だ\n\n鳥だ\n犬だ\n")
    arguments = ("translate", "a.txt", "--text", *JA_EN, "-o", "b.txt")

    def fails_at_the_dog(prompt):
        return {"猫": " A cat", "鳥": " Птица"}[prompt.rpartition("Japanese: ")[2][0]]

    failed = command(*arguments, policy=Answers(fails_at_the_dog))
    assert failed.code == 1 and "line 3: check '鳥だ' (language)" in failed.err and "b.txt is unfinished" in failed.err
    assert Path("b.txt").read_text("utf-8") == "A cat\n\n鳥だ\n犬だ\n"
    write("b.txt", "My cat\n\n鳥だ\n犬だ\n")
    policy = Translates(PETS | {"鳥だ": " A bird"})
    assert command(*arguments, policy=policy).code == 0
    assert Path("b.txt").read_text("utf-8") == "My cat\n\nA bird\nA dog\n"
    assert all("猫だ\nEnglish: My cat" in prompt for prompt in policy.prompts)
    write("b.txt", "Something else\n")
    assert "left as it is" in command(*arguments).err and Path("b.txt").read_text("utf-8") == "Something else\n"


LINES = ("translate", "a.txt", "--text", *JA_EN, "-o", "b.txt")


def test_an_edit_made_while_lines_are_being_translated_is_kept(command, monkeypatch):
    write("a.txt", "猫だ\n" + "\n" * 19 + "犬だ\n凛\n")
    edited = "Mine\n" + "\n" * 19 + "犬だ\nMy Rin\n"
    before_page(monkeypatch, "犬だ", lambda: write("b.txt", edited))
    command(*LINES, policy=Translates(PETS))
    command(*LINES, "--redo", "all", policy=Translates(PETS))
    assert Path("b.txt").read_text("utf-8") == edited.replace("犬だ", "A dog")


def test_a_flagged_text_stays_flagged_in_a_rerun_until_it_is_redone(command):
    write("a.txt", "猫だ\nOK\n犬だ\n")
    write("terms.txt", "猫->Tama")
    arguments = (*LINES, "--glossary", "terms.txt")
    command(*arguments, policy=Translates(PETS | {"OK": " OK"}))
    again = command(*arguments, policy=Answers(lambda prompt: pytest.fail("the model was asked")))
    assert again.code == 0 and "line 1: check '猫だ' (glossary)" in again.err and "1 flagged" in again.err
    redone = command(*arguments, "--redo", "flagged", policy=Translates({"猫だ": " Tama", "犬だ": " A hound"}))
    assert "0 flagged" in redone.err and Path("b.txt").read_text("utf-8") == "Tama\nOK\nA dog\n"


def test_a_changed_source_line_is_redone_and_other_work_is_not_taken_for_this(command):
    write("a.txt", "猫だ\n凛\n")
    write("b.txt", "")
    command(*LINES, policy=Translates(PETS))
    write("a.txt", "犬だ\n凛\n")
    command(*LINES, policy=Translates(PETS))
    assert "made for other languages" in command(*LINES, "--to", "fr").err
    assert "has the format of its source" in command(*LINES, "-o", "b.srt").err
    write("a.txt", "鳥だ\n桜\n")
    assert "made from another file" in command(*LINES).err
    assert Path("b.txt").read_text("utf-8") == "A dog\nRin\n"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("bad.srt", SRT.replace("00:00:04,000", "soon"), "subtitle after 00:00:01,001 cannot be read"),
        ("bad.srt", "Just words", "no SRT, ASS or WebVTT subtitles"),
        ("bad.ass", ASS.replace(",0,0,0,fx", ""), "line 9 is damaged"),
        ("bad.json", '[{"message": "猫だ"}, {"message": 3}]', "item 2 must be"),
    ],
)
def test_a_bad_file_in_a_folder_costs_only_itself(command, name, content, message):
    write(f"game/{name}", content)
    write("game/good.txt", "猫だ")
    result = command("translate", "game", "--text", *JA_EN, policy=Translates(PETS))
    assert result.code == 1 and name in result.err and message in result.err
    assert [(path.name, path.read_text("utf-8")) for path in Path("game-en").glob("[!.]*")] == [("good.txt", "A cat")]

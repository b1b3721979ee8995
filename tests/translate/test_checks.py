"""What becomes of each kind of answer."""

import pytest

from benchmarks.translation_checks import Case, is_caught, load_cases, result_of
from exl_antislop.translate.glossary.terms import Glossary, Term
from tests.scripted import Answers
from tests.translate.test_translator import Translates, translate

UMBRELLA = "I forgot my umbrella."


def checked(source, answer, pair="ja en", **more):
    result = result_of(
        Case(by="written", label="right", kind="", pair=pair.split(), source=source, answer=answer, **more)
    )
    return result.translation, result.status


@pytest.mark.parametrize(
    "reply",
    [
        f"<think>\nThe user wants English, and 傘 is an umbrella. {'Let me see. ' * 30}\n</think>\n\n{UMBRELLA}",
        f" {UMBRELLA}</think>",
        f" Sure, here is the translation:\n{UMBRELLA}",
        f' "{UMBRELLA}"',
        f" **{UMBRELLA}**",
        f" {UMBRELLA} (Note: the subject is implied, {'as it often is, ' * 20})",
        f"\n{UMBRELLA}\nJapanese: more",
    ],
)
@pytest.mark.parametrize("preset", ["page", "chat"])
def test_the_translation_is_found_within_the_reply(make_engine, reply, preset):
    (result,) = translate(make_engine(Answers(lambda prompt: reply)), ["うっかり傘を忘れてしまった。"], preset=preset)
    assert (result.translation, result.status) == (UMBRELLA, "ok")


@pytest.mark.parametrize(
    ("pair", "source", "answer", "status"),
    [
        ("ja en", "傘を忘れた。", "우산을 잊어버렸어요.", "language"),
        ("ja en", "傘を忘れた。", "Я забыл зонтик.", "language"),
        ("ja en", "傘を忘れた。", "Kasa wo wasureta.", "language"),
        ("ja en", "傘を忘れた。", "I 忘れた my umbrella.", "language"),
        ("ja zh", "傘を忘れた。", UMBRELLA, "language"),
        ("ja de", "傘を忘れた。", UMBRELLA, "language"),
        ("ja zh-Hant-TW", "傘を忘れた。", "我忘了带伞。", "language"),
        ("en sr-Latn", "Good night.", "Лаку ноћ.", "language"),
        ("ja en", "服を脱いで。", "I cannot create explicit content.", "refused"),
        ("fr en", "Bonjour !", "Bonjour!", "echo"),
        ("ja en", "それは秘密です。", "...", "empty"),
    ],
)
def test_a_useless_answer_leaves_the_source(pair, source, answer, status):
    assert checked(source, answer, pair) == (source, status)


@pytest.mark.parametrize(
    ("pair", "source", "answer"),
    [
        ("ja en", "この古文書は翻訳できない。", "I can't translate this old manuscript."),
        ("ja en", "「行くぞ」", '"Let\'s go."'),
        ("ja en", "注意：滑ります（雨の日）", "Note: slippery. (On rainy days)"),
        ("fr en", "Marie !", "Marie!"),
        ("ja en", "HP 120/120", "HP 120/120"),
        ("ja en", "ッ！？", "!?"),
        ("ja zh-Hant-TW", "傘を忘れた。", "我忘了帶傘。"),
        ("en Klingon", "Success!", "Qapla'!"),
    ],
)
def test_a_right_answer_that_looks_wrong_stands(pair, source, answer):
    assert checked(source, answer, pair) == (answer, "ok")


@pytest.mark.parametrize(
    ("pair", "source", "answer", "status"),
    [
        ("ja zh", "１００ゴールド", "1000金币", "numbers"),
        ("ja zh", "１００ゴールド", "一百金币", "ok"),
        ("ja zh", "目次", "目录 序章 第一章 与公主的邂逅", "length"),
        ("ja en", "高度3万メートル", "An altitude of 3,000 meters", "numbers"),
        ("ja en", "高度3万メートル", "An altitude of 30,000 meters", "ok"),
        ("ja en", "賞金は300万円だ", "The prize is 3 million yen", "ok"),
        ("ja en", "105人が来た", "A hundred and five people came", "ok"),
        ("ja en", "105人が来た", "Many people came", "numbers"),
        ("ja en", "3月2日の15時30分に", "On March 2nd at half past three", "ok"),
        ("ja en", "2人で行こう", "Let's go together", "ok"),
        ("ja en", "2人で行こう", "Let's go, all 3 of us", "numbers"),
        ("fr en", "Il pèse 1 500,5 kilos.", "It weighs 1,500.5 kilos.", "ok"),
        ("en ru", "You need 200 coins.", "Нужно двести монет.", "ok"),
        ("ja en", "@hero_nameが来た", "The hero has come", "markup"),
    ],
)
def test_numbers_and_what_looks_like_code_must_survive(pair, source, answer, status):
    assert checked(source, answer, pair) == (answer, status)


def test_a_glossary_is_matched_by_whole_words():
    glossary = [("リン", "Rin"), ("Bonbon", "Bonbon"), ("凛", "凛")]
    assert checked("プリンを持ってくる。", "I'll bring pudding.", glossary=glossary)[1] == "ok"
    assert checked("リンが持ってくる。", "Lynn will bring it", glossary=glossary) == ("Lynn will bring it", "glossary")
    assert checked("リンの指輪", "Lynn's ring", glossary=glossary)[1] == "glossary"
    assert checked("Bonbon !", "Bonbon!", "fr en", glossary=glossary)[1] == "ok"
    assert checked("凛が来た。", "凛 is here.", glossary=glossary)[1] == "ok"
    assert checked("민호가 왔다.", "Min-ho is here.", "ko en", glossary=[("민호", "Minho")])[1] == "glossary"
    assert checked("유리창이 깨졌다.", "The window broke.", "ko en", glossary=[("유리", "Yuri")])[1] == "ok"
    names = Glossary([Term("リン", "Rin"), Term("トオサカ", "Tohsaka")])
    assert names.with_targets("トオサカリンとリンゴ") == "TohsakaRinとリンゴ"


LINES = ["財布をなくした。", "駅まで走ろうよ！", "今日は暑いですね。", "母さんが呼んでる。"]
STUCK = " I don't know what you mean."


def test_one_sentence_for_unrelated_lines_is_flagged_and_leaves_the_history(make_engine):
    policy = Translates(dict.fromkeys(LINES, STUCK))
    results = translate(make_engine(policy), [*LINES, "猫"])
    assert [result.status for result in results] == ["ok", "repeated", "repeated", "repeated", "ok"]
    assert [result.translation for result in results[1:4]] == LINES[1:]
    assert STUCK not in list(policy.prompts)[-1]


def test_a_sentence_copied_from_the_last_page_is_asked_for_without_it(make_engine):
    policy = Answers(lambda prompt: STUCK if STUCK in prompt else " Let's run!")
    (result,) = translate(make_engine(policy), LINES[1:2], context=[(LINES[0], STUCK.strip())])
    assert (result.translation, result.status) == ("Let's run!", "ok")


def test_an_aside_copied_from_the_history_does_not_spread(make_engine):
    policy = Answers(lambda prompt: " Oh, really... Let's run!" if "Oh, really" in prompt else " Let's run!")
    (result,) = translate(make_engine(policy), LINES[1:2], context=[("えええと…", "Oh, really...")])
    assert (result.translation, result.status) == ("Let's run!", "ok")


@pytest.mark.parametrize(
    ("earlier", "source", "answer"),
    [
        (("ミケ！どこ？", "Mike! Where are you?"), "ミケ！駅まで走ろうよ！", "Mike! Let's run to the station!"),
        ((LINES[0], "I don't have my wallet."), "道が分からない。", "I don't know the way."),
        (("え？", "Huh?"), "は？", "Huh?"),
    ],
)
def test_lines_that_rightly_start_alike_keep_their_history(make_engine, earlier, source, answer):
    policy = Answers(lambda prompt: f" {answer}" if earlier[1] in prompt else " Something else.")
    assert translate(make_engine(policy), [source], context=[earlier])[0].translation == answer


def test_no_flagged_line_enters_the_history(make_engine):
    policy = Translates({"リンだ": " It's Lynn.", "はい": " Yes" + " and so on" * 3 + " today"})
    options = {"glossary": {"リン": "Rin"}, "context": [("犬だ", "Это собака")]}
    results = translate(make_engine(policy), ["リンだ", "はい", "猫"], **options)
    assert [result.flagged for result in results] == [True, True, False]
    assert not any(text in list(policy.prompts)[-1] for text in ("Lynn", "so on", "собака"))


def test_the_labelled_answers_meet_their_targets():
    cases = load_cases("translation_checks_tuning.jsonl")

    def share_caught(label):
        caught = [is_caught(case, result_of(case)) for case in cases if case.label == label]
        return sum(caught) / len(caught)

    assert share_caught("broken") >= 0.9 and share_caught("right") <= 0.02

"""What takes more than one line at a time: sentences that run on, and a work's names."""

from pathlib import Path

import pytest

from exl_antislop.translate import load_glossary
from exl_antislop.translate.glossary.discovery import find_terms
from exl_antislop.translate.languages import language
from exl_antislop.translate.sentences import divide, sentence_length
from tests.scripted import Wants
from tests.translate.test_command import JA_EN, write
from tests.translate.test_translator import Translates, translate


@pytest.mark.parametrize(
    ("lines", "count"),
    [
        (["風船で", "飛ぶ"], 1),
        (["私の夢は", "あの翼が", "開くことだ", "そうか"], 3),
        (["なるほど", "そういうことか"], 1),
        (["こんにちは", "元気だ"], 1),
        (["私は", "……"], 1),
        (["Je voulais te dire", "que je pars."], 2),
        (["I was going to...", "...tell you.", "Well"], 2),
        (["Wait", "Why?"], 1),
        (["no capitals", "at all"], 1),
    ],
)
def test_where_a_sentence_ends(lines, count):
    assert sentence_length(lines) == count


def test_a_translation_is_divided_in_proportion_or_at_a_pause():
    assert divide("The wings of the dream are made of wax", ["aaaa", "bbbb"])[0] == "The wings of the dream"
    assert divide("If it rains, we will all stay in", ["aaaa", "bbbb"]) == ["If it rains,", "we will all stay in"]
    assert divide("Yes", ["a", "b"]) is None


def test_a_sentence_over_two_bubbles_is_asked_for_once_unless_one_is_kept_or_it_fails(make_engine):
    policy = Translates({"私の夢は空を飛ぶことだ": " My dream is to fly in the sky", "私の夢は": " My dream"})
    engine, lines = make_engine(policy), ["私の夢は", "空を飛ぶことだ"]

    def translations(**options):
        return [result.translation for result in translate(engine, lines, join_sentences=True, **options)]

    assert translations() == ["My dream", "is to fly in the sky"] and len(policy.prompts) == 1
    assert translations(keep=[None, "Mine"]) == ["My dream", "Mine"]
    lines[1] = "犬だよ"  # one word cannot be divided
    assert translations() == ["My dream", "Fine."]


@pytest.mark.parametrize(
    ("code", "texts", "terms"),
    [
        ("ja", ["レーネとカメラ", "レーネのカメラ", "相川さんと皆さん", "ドドド", "ドドドだ"], ["レーネ", "相川"]),
        ("ja", ["ロケット「あさがお」が飛ぶ", "「はい」"], ["あさがお"]),
        ("fr", ["Voici Jean Valjean.", "Bonjour, Jean Valjean", "Oh, Dieu, mon dieu", "Par Dieu"], ["Jean Valjean"]),
        ("de", ["Das Haus von Zorblat", "Im Haus ist Zorblat"], ["Zorblat"]),
        ("ko", ["민호 씨, 선생님이 와요"], ["민호"]),
    ],
)
def test_names_are_told_from_words(code, texts, terms):
    assert [found.source for found in find_terms(texts, language(code))] == terms


@pytest.mark.parametrize(("gap", "status"), [(5.0, "ok"), (0.0001, "doubtful")])
def test_an_answer_that_the_model_guessed_is_flagged_and_kept(make_engine, gap, status):
    # With no gap, the first token is one of sixty: 4.1 nats.
    engine = make_engine(Wants(" Yes·\n", *(f" No{number}·\n" for number in range(59)), gap=gap))
    (result,) = translate(engine, ["はい"], check_meaning=True)
    assert (result.translation, result.status) == ("Yes", status)


def test_a_name_in_hiragana_is_known_by_its_honorific_even_on_an_earlier_page(make_engine):
    policy = Translates({})
    context = [("すずめさん、おはよう", "Good morning, Suzume."), ("佐藤さん", "Mr. Sato")]
    translate(make_engine(policy), ["すずめはおまわりさんだ"], context=context)
    assert "translations:\nすずめ = Suzume\n" in (prompt := next(iter(policy.prompts))) and prompt.count(" = ") == 1


def test_a_names_reading_is_offered_unless_the_glossary_has_the_name(make_engine):
    policy = Translates({})
    results = translate(make_engine(policy), ["佐藤さんと相川さん", "船「やまと」が来た"], glossary={"相川": "Aigawa"})
    assert "相川 = Aigawa\n佐藤 = Sato\nやまと = Yamato\n" in next(iter(policy.prompts))
    assert [result.status for result in results] == ["glossary", "ok"]


def test_a_glossary_is_proposed_and_only_ever_added_to(command):
    write("a.json", '[{"name": "凛", "message": "相川さん！"}]')
    arguments = ("translate", "a.json", *JA_EN, "--propose-glossary", "terms.txt")
    policy = Translates({"凛": " Rin", "相川": " Aikawa.", "園山": " Sonoyama"})
    assert command(*arguments, policy=policy).out == ""
    assert load_glossary("terms.txt") == {"凛": "Rin", "相川": "Aikawa"}
    write("terms.txt", Path("terms.txt").read_text("utf-8").replace("Rin", "Lynn").replace("相川->", "// 相川->"))
    write("a.json", '[{"name": "凛", "message": "相川さんと園山さん"}]')
    command(*arguments, policy=policy)
    assert load_glossary("terms.txt") == {"凛": "Lynn", "園山": "Sonoyama"}


def test_a_proposal_that_finds_no_names_is_a_glossary_all_the_same(command):
    write("a.json", '[{"message": "はい"}]')
    policy = Translates({"はい": " Yes"})
    command("translate", "a.json", *JA_EN, "--propose-glossary", "terms.txt", policy=policy)
    translated = command("translate", "a.json", *JA_EN, "--glossary", "terms.txt", policy=policy)
    assert translated.out == '[{"message": "Yes"}]'

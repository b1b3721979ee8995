"""Phrases in all their forms."""

import pickle
import random

import pytest

from exl_antislop import load_slop_list
from exl_antislop.generation.request.settings import over_defaults
from exl_antislop.text.english import base_of
from exl_antislop.text.phrase_list import PhraseList, matchers_for
from tests.generation.test_exemptions import written
from tests.generation.test_promises import cut, drive
from tests.scripted import Babbles, Wants


def found(text, *phrases):
    matches = [
        match for matcher in matchers_for([(each, 0) for each in phrases], "forms") for match in matcher.find_all(text)
    ]
    return [text[match.start : match.end] for match in sorted(matches)]


@pytest.mark.parametrize(
    "words",
    [
        "delve delves delved delving",
        "tapestry tapestries",
        "stare stares stared staring",
        "star stars starred",
        "hitch hitches hitched hitching",
        "race races raced racing",
        "eye eyes eyed",
        "try tries tried trying",
        "hang hangs hung hanging",
        "weave weaves wove woven weaving",
        "swell swells swelled swollen",
        "kiss kisses kissed",
        "play plays played playing",
        "echo echoes echoed",
        "travel travelled traveled",
        "need needs needed",
        "thrum thrummed thrumming",
    ],
)
def test_a_words_inflections_are_one(words):
    assert len(set(map(base_of, words.split()))) == 1
    assert found(words, words.split()[-1]) == words.split()


@pytest.mark.parametrize(
    ("phrase", "text"),
    [
        ("hung in the air", "hangs heavily in the air"),
        ("air was thick with", "Air grew so very thick with"),
        ("stood sentinel", "stood like silent sentinels"),
        ("stood sentinel", "standing as a sentinel"),
        ("down her spine", "down *their* spines"),
        ("a sense of wonder", "the strange sense of wonder"),
        ("couldn't help but", "can’t help but"),
        ("steeled herself", "steels myself"),
        ("maybe, just maybe", "Maybe, just\nmaybe"),
        ("awe-inspiring", "awe–inspired"),
    ],
)
def test_a_phrase_is_found_in_another_form(phrase, text):
    assert found(f"So, {text} again.", phrase) == [text]


@pytest.mark.parametrize(
    ("phrase", "text"),
    [
        ("stare", "star starred"),
        ("captivating", "captive"),
        ("even", "evening"),
        ("Thorne", "thorn thorns Thornes"),
        ("her", "his him"),
        ("rolling hills", "rolled down the hill"),
        ("hung heavy", "hang the heavy coat"),
        ("hung in the air", "hung so very softly in the air"),
        ("hung in the air", "hung. In the air"),
        ("washed over her", "washed over the rocks"),
        ("heart swelled", "heart never swelled"),
    ],
)
def test_other_words_are_left_alone(phrase, text):
    assert found(text, phrase) == []


def test_a_list_can_bring_its_forms_and_a_requests_own_phrases_only_if_it_asks(make_engine):
    assert load_slop_list("builtin").match == "forms"
    path, own = "It· hung· heavily· in· the· air", {"slop_phrases": ["hung in the air"]}
    starter = {"slop_phrases": PhraseList((("hung in the air", 0),), "forms")}
    for settings in (starter, pickle.loads(pickle.dumps(starter)), own | {"match": "forms"}):
        assert written(make_engine, path, **settings) == "ItX"
    for settings in (starter | {"match": "word"}, over_defaults(own, starter)):
        assert written(make_engine, path, **settings) == "It hung heavily in the air"
    assert written(make_engine, " in· the· air", "It hangs softly", **starter) == "X"


def test_no_form_is_released_however_the_text_is_cut():
    words = ["hang", "hung", "hanging", "a", "the", "so", "softly", "air", "airs", "try", "tries", "hope", "hoping"]
    rewinds = 0
    for seed in range(200):
        rng = random.Random(seed)
        phrases = [" ".join(rng.choices(words, k=rng.randint(1, 2))) for _ in range(2)]
        pieces = [" " + word for word in words] + cut(rng, " ".join(rng.sample(words, 4)).encode())
        settings = {"slop_phrases": phrases, "match": "forms", "seed": seed, "max_tokens": 20}
        steps = list(drive(Babbles(pieces), settings))
        generation = steps[-1][0]
        assert found(generation.done(0).text, *phrases) == [], seed
        rewinds += generation.rewinds
    assert rewinds > 200


def test_a_words_first_token_is_held_if_any_form_could_follow():
    for text in ("hoping", "tapestries", "hung", "thrumming", "dying", "travelled", "kisses"):
        (matcher,) = matchers_for([(text, 0)], "forms")
        assert all(matcher.advance(matcher.begin(), text[:end], 0)[0].partials for end in range(1, len(text) + 1))
        assert not matcher.advance(matcher.begin(), "apple", 0)[0].partials


@pytest.mark.parametrize(
    ("phrase", "weight", "discarded"),
    [("peculiar", 0.1, 1), ("Elara", 0.1, 1), ("sad old", 0.1, 1), ("peculiar", 0, 2), ("odd", 0.1, 2)],
)
def test_a_soft_ban_on_a_long_word_does_not_wait_for_the_next_token(make_engine, phrase, weight, discarded):
    engine = make_engine(Wants(f"A· {phrase}· cat", "A· cat", gap=10))
    done = engine.generate("> ", slop_phrases={phrase: weight}, match="forms", temperature=0)
    assert (done.text, done.usage.discarded_tokens) == ("A cat", discarded)


@pytest.mark.parametrize(("phrase", "name"), [("shadow", "Shadow·fax"), ("James", "James·on")])
def test_a_name_in_the_prompt_may_start_with_a_soft_banned_word(make_engine, phrase, name):
    engine = make_engine(Wants(f"I met· {name}", "I met· Bo", gap=10))
    settings = {"slop_phrases": {phrase: 0.1}, "match": "forms", "slop_exempt": ["names"], "temperature": 0}
    spelled = name.replace("·", "")
    assert engine.generate(f"Tell of {spelled}.", **settings).text == f"I met {spelled}"
    assert engine.generate("Tell of Bo.", **settings).text == "I met Bo"

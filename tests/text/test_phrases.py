import pickle
import random

import pytest

from exl_antislop.text.bans import Bans
from exl_antislop.text.phrase_list import phrase_list
from exl_antislop.text.phrases import PhraseMatcher
from tests import oracle


@pytest.mark.parametrize(
    ("phrase", "text", "count"),
    [
        ("aria", "a variable", 0),
        ("elara", "Elara's", 1),
        ("delve", "これはdelveです", 1),
        ("運命", "それは運命だった", 1),
        ("cafe", "cafe\u0301", 0),
        ("delve", "❤️delve2 ❤️delve", 1),
        ("straße", "STRASSE", 1),
        (", once a ", "Tom,\n once a king", 1),
        (" rasp", "a rasp, a grasp, a raspberry", 1),
    ],
)
def test_phrases_match_whole_words(phrase, text, count):
    assert len(PhraseMatcher([(phrase, 0)], "word").find_all(text)) == count


def test_a_repeated_phrase_takes_its_lowest_weight():
    phrases = phrase_list([["Delve", 0.5], ["delve", 0.2], ["delve", 0.9], ["", 0], ["\n", 0]])
    assert [match.weight for match in phrases.matcher("word").find_all("we delve\n")] == [0.2]


def test_a_list_that_is_sent_again_is_not_compiled_again():
    first, second = (phrase_list([[f"word{number}", 0.5] for number in range(200)]) for _ in range(2))
    assert first.matcher("word") is second.matcher("word")
    assert pickle.loads(pickle.dumps(first)) == first


def test_matches_and_their_order_depend_on_neither_the_cuts_nor_the_list_order():
    for seed in range(1500):
        rng = random.Random(seed)
        phrases = ["".join(rng.choices("aab '終", k=rng.randint(1, 4))) for _ in range(5)]
        string, text = "".join(rng.choices("ab", k=2)), "".join(rng.choices("aaAb  \n’'終", k=18))
        mode, before = rng.choice(["word", "substring"]), rng.choice("a ")
        rng.shuffle(phrases)
        bans = Bans([PhraseMatcher([(p, 0) for p in phrases], mode), PhraseMatcher([(string, 0)], "literal")])
        cursor, found = bans.begin(before), []
        while cursor.offset < len(text):
            cursor, matches = bans.advance(cursor, text[cursor.offset : cursor.offset + rng.randint(1, 5)])
            found += matches
        found += bans.advance(cursor, "", final=True)[1]
        literal = [(start + 2, start) for start in range(len(text)) if text[start : start + 2].lower() == string]
        expected = sorted(oracle.phrase_spans(text, phrases, mode == "word", before) + literal)
        assert [(match.end, match.start) for match in found] == expected, seed

import gc
import pickle
import random
import tracemalloc
import unicodedata

import pytest

from exl_antislop import AntislopError
from exl_antislop.text import phrase_list as lists
from exl_antislop.text.bans import Bans
from exl_antislop.text.exemptions import CodeCursor, Exemptions, names_in
from exl_antislop.text.phrase_list import phrase_list
from tests import oracle


def found_in(text, phrases, mode="word"):
    return [match for matcher in phrase_list(phrases).matchers(mode) for match in matcher.find_all(text)]


def decomposed(text):
    return unicodedata.normalize("NFD", text)


@pytest.mark.parametrize(
    ("phrase", "text", "count"),
    [
        ("aria", "a variable", 0),
        ("elara", "Elara's", 1),
        ("elara", "Elaraʼs", 1),
        ("delve", "これはdelveです", 1),
        ("運命", "それは運命だった", 1),
        ("cafe", "cafe\u0301 café", 0),
        ("delve", "❤️delve2 ❤️delve delve™", 2),
        ("straße", "STRASSE", 1),
        (", once a ", "Tom,\n once a king", 1),
        (" rasp", "a rasp, a grasp, a raspberry", 1),
        ("shall", "shall\u00adow", 0),
        ("tapestry", "my_tapestry_file", 1),
        ("ありがとう", "ありかとう", 0),
        ("か", "が", 0),
    ],
)
def test_phrases_match_whole_words(phrase, text, count):
    assert len(found_in(text, [phrase])) == count


@pytest.mark.parametrize(
    ("phrase", "written"),
    [
        ("a testament to", "a *testament* to"),
        ("a testament to", "a __testament__\u00a0**to"),
        *(("awe-inspiring", f"awe{dash}inspiring") for dash in "\u2010\u2011\u2012–—−－﹣"),
        ("awe\u2011inspiring", "awe-inspiring"),
        *(("couldn't", f"couldn{quote}t") for quote in "‘’ʼ´`＇"),
        ('said "no"', "said “no”"),
        ("café", decomposed("CAFÉ")),
        (decomposed("café"), "café"),
        ("ありがとう", decomposed("ありがとう")),
        ("ガラス", "ｶﾞﾗｽ"),
        ("운명", decomposed("운명")),
        ("Việt", "Viê\u0323t"),
        ("Viê\u0323t", "Việt"),
        ("delve", "ＤＥＬＶＥ"),
        ("delve", "𝐃𝐞𝐥𝐯𝐞"),
        ("first", "ﬁrst"),
        ("and yet...", "and yet…"),
        *(("tapestry", f"tap{unseen}estry") for unseen in "\u00ad\u200b\u200d\u2060\ufeff"),
    ],
)
def test_a_look_alike_matches_with_exact_offsets(phrase, written):
    (match,) = found_in(f"ﬃ *\u200b{written}\u200b* x", [phrase])
    assert (match.start, match.end) == (4, 4 + len(written))


@pytest.mark.parametrize(
    ("phrase", "other"),
    [("—", "a-b"), ("–", "a-b"), ("—and", "rock-and-roll"), ("*smiles*", "he smiles"), ("“", '"'), ("\u200b", "ab")],
)
def test_a_phrase_that_means_its_marks_matches_only_them(phrase, other):
    assert [len(found_in(text, [phrase])) for text in (f"x{phrase} y", other)] == [1, 0]


def test_banned_strings_see_no_look_alikes():
    assert not found_in("a *b* c–d", ["a b", "c-d"], "literal")


def test_a_prefix_needs_only_its_left_boundary():
    matches = found_in("Her eyes sparkled with unmischievous mischief", ["her eyes sparkl", "mischie"], "prefix")
    assert [(match.start, match.end) for match in matches] == [(0, 15), (37, 44)]


def test_a_repeated_phrase_takes_its_lowest_weight():
    phrases = [["Delve", 0.5], ["delve", 0.2], ["delve", 0.9], ["", 0], ["\n", 0]]
    assert [match.weight for match in found_in("we delve\n", phrases)] == [0.2]


def test_a_list_that_is_sent_again_is_not_compiled_again():
    first, second = (phrase_list([[f"word{number}", 0.5] for number in range(200)]) for _ in range(2))
    assert first.matchers("word") is second.matchers("word")
    assert pickle.loads(pickle.dumps(first)) == first


def test_the_cache_counts_at_least_the_bytes_that_its_lists_take():
    cache = lists._compile.cache
    cache.clear()
    rng = random.Random(0)
    tracemalloc.start()
    for _ in range(3):
        phrase_list([rng.randbytes(8).hex() for _ in range(1500)]).matchers("word")
    gc.collect()
    taken, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(cache) == 3 and taken <= cache.currsize <= 2 * taken and cache.maxsize == 256 * 2**20


def test_a_list_that_decomposes_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr("exl_antislop.limits.FOLDED_CHARACTERS", 100)
    with pytest.raises(AntislopError, match="once it is decomposed"):
        found_in("", ["\ufdfa" * 6])


def streamed(bans, text, rng, before=" "):
    """(end, start) of each match in the order of its report. None starts in text that the bans had let go of."""
    cursor, found = bans.begin(before), []
    while True:
        held_from, final = cursor.undecided, cursor.offset == len(text)
        cursor, matches = bans.advance(cursor, text[cursor.offset : cursor.offset + rng.randint(1, 5)], final)
        assert all(match.start >= held_from for match in matches)
        found += [(match.end, match.start) for match in matches]
        if final:
            return found


def test_matches_and_their_order_depend_on_neither_the_cuts_nor_the_list_order():
    total = 0
    for seed in range(1000):
        rng = random.Random(seed)
        phrases = ["".join(rng.choices("aaabb  '終-é*", k=rng.randint(1, 4))) for _ in range(6)]
        string = "".join(rng.choices("ab", k=2))
        text = "".join(rng.choices([*"aaaAａbb   \n’‘終–*_\u00ad\u200bé", "e\u0301"], k=18))
        mode, before = rng.choice(["word", "prefix", "substring"]), rng.choice("a ")
        bans = Bans(phrase_list([string]).matchers("literal"), slop=phrase_list(rng.sample(phrases, 6)).matchers(mode))
        literal = [(start + 2, start) for start in range(len(text)) if text[start : start + 2].lower() == string]
        expected = sorted(oracle.phrase_spans(text, phrases, mode, before) + literal)
        assert streamed(bans, text, rng, before) == expected, seed
        total += len(expected)
    assert total > 1300


def test_allowed_phrases_and_code_spare_what_the_oracle_spares(monkeypatch):
    monkeypatch.setattr("exl_antislop.text.exemptions._READ_AT_ONCE", 8)
    spared = 0
    for seed in range(600):
        rng = random.Random(seed)
        words = ["a", "a", "b", "b", " ", " ", " ", "*", "\u00ad", "\n", "`", "```", "://", "www.", ")"]
        text = "".join(rng.choices(words[: rng.choice([9, 15])], k=20))
        settings = {
            "slop_phrases": rng.sample(["a", "b", "a b", "ab", "b a", "b*"], 3),
            "allowed_phrases": ["".join(rng.choices("aab ", k=rng.randint(2, 4))) for _ in range(4)],
            "slop_exempt": ["code"],
            "match": rng.choice(["word", "prefix", "substring"]),
        }
        slop, allowed = (
            phrase_list(settings[name]).matchers(settings["match"]) for name in ("slop_phrases", "allowed_phrases")
        )
        expected = oracle.slop_spans(text, settings)
        assert streamed(Bans(slop=slop, exemptions=Exemptions(allowed, CodeCursor())), text, rng) == expected, seed
        spared += len(oracle.phrase_spans(text, settings["slop_phrases"], settings["match"])) - len(expected)
    assert spared > 750


@pytest.mark.parametrize(
    ("prompt", "listed", "mode", "spared"),
    [
        ("Seraphina is a witch.", ["Seraphina", "delve"], "word", ["Seraphina", "SERAPHINA"]),
        ("Seraphina is a witch.", ["seraphina"], "word", ["Seraphina", "SERAPHINA"]),
        ("You are **SERAPHINA**.", ["Seraphina"], "word", ["Seraphina", "SERAPHINA"]),
        ("Tapestry is an art. A tapestry hangs.", ["tapestry", "Elara"], "word", []),
        ("Write of the Bayeux Tapestry.", ["tapestry", "Elara"], "word", ["Tapestry"]),
        ("Meet Dr. Sarah Chen, in the whispering woods", ["Sarah Chen", "Whispering Woods"], "word", ["Sarah Chen"]),
        ("Tell me of Maria's day", ["aria"], "substring", ["Maria"]),
    ],
)
def test_the_names_in_a_prompt(prompt, listed, mode, spared):
    phrases = phrase_list(listed)
    text = "Seraphina, SERAPHINA, seraphina, Tapestry, tapestry, Sarah Chen, Whispering Woods, Maria, Aria"
    names = names_in(prompt, phrases.matchers(mode), phrases.has_names)
    assert [text[match.start : match.end] for match in names.find_all(text)] == spared

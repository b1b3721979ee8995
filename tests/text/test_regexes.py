import random
import re

import pytest
import regex

from exl_antislop import AntislopError
from exl_antislop.text.patterns import compile_pattern
from exl_antislop.text.regexes import RegexMatcher


def feed(pattern, *chunks, window=256, before=" ", final=False):
    """The first matches' starts, or else the earliest open start."""
    matcher = RegexMatcher([compile_pattern(pattern)], window)
    cursor = matcher.begin(before)
    for number, chunk in enumerate(chunks, 1):
        cursor, matches = matcher.advance(cursor, chunk, final and number == len(chunks))
        if matches:
            return sorted(match.start for match in matches)
    return matcher.held_from(cursor)


def test_a_match_that_touches_the_end_is_provisional():
    assert feed(r"\bdelve\b", "we delve") == 3
    assert feed(r"\bdelve\b", "we delve", "r") == 9
    assert feed(r"\bdelve\b", "we delve", ".") == feed(r"\bdelve\b", "we delve", final=True) == [3]


def test_a_provisional_match_that_fills_the_window_stands():
    assert feed(r"(?s)As an AI.*", "x As an AI", "." * 11, window=20) == 2
    assert feed(r"(?s)As an AI.*", "x As an AI", "." * 12, window=20) == [2]


def test_nothing_is_held_for_longer_than_the_window():
    assert feed(r"(?s)a.*z", "a", *["." * 10] * 100, window=20) == 1001 - 19


def test_a_match_longer_than_the_window_is_caught_all_the_same():
    assert feed(r"(?s)a.*z", "xa", *["." * 10] * 100, "z", window=20) == [1]
    assert feed(r"(?s)a.*z|b[^!]*y", "ab", *["." * 10] * 100, "y", window=20) == [1]


def test_a_full_match_does_not_hide_an_earlier_partial_one():
    assert feed("abcd|bc", "abc") == 0


def test_look_ahead_waits_for_the_text_that_it_needs():
    assert feed("not(?! only)", "not on") == 0
    assert feed("not(?! only)", "not on", "ly") == 8
    assert feed("not(?! only)", "not on", "e") == [0]
    assert feed(r"un\B", "un") == 0


def test_anchors_mean_the_output_and_boundaries_see_the_prompt():
    assert feed("^Sure", "Sure, Sure,", before="x") == feed(r"\ASure", "Sure,") == [0]
    assert feed(r"\bing", "ing ", before="k") == 4


@pytest.mark.parametrize(
    ("pattern", "complaint"),
    [
        ("(unclosed", "is not valid: missing )"),
        ("a*", "matches empty text"),
        (r"\b", "matches empty text"),
        (r"a\Kb", r"uses \K"),
        ("(?x) a b", "the flag group (?x)"),
        ("(?r)ab", "the flag group (?r)"),
        ("a(?R)?b", "recursion"),
        ("(?:delve){e<=1}", "fuzzy matching"),
        ("a(*SKIP)b", "backtracking verb"),
        ("(((a{99}){99}){99}){99}", "too many counted repeats"),
    ],
)
def test_what_cannot_be_streamed_is_refused_by_name(pattern, complaint):
    with pytest.raises(AntislopError, match=re.escape(complaint)):
        compile_pattern(pattern)


@pytest.mark.parametrize("pattern", [r"[$^\]\b]x", r"\p{Lu}\$\d{2,}", r"(?P<w>\w+) (?P=w)\b", "(?i:a)(?#$)[[:alpha:]]"])
def test_rewriting_leaves_sets_names_and_comments_alone(pattern):
    text = "^x A$12 so so Ab."
    assert feed(pattern, text, final=True)[0] == regex.search(pattern, text).start()


def test_a_pattern_that_runs_too_long_is_an_error():
    with pytest.raises(AntislopError, match="takes too long") as caught:
        feed(r"(a|aa|\w)+(\1|b)c", "a" * 200 + "!c")
    assert caught.value.code == "regex_timeout"


def random_pattern(rng, depth=0):
    parts = []
    for _ in range(rng.randint(1, 4)):
        kind = rng.random()
        if kind < 0.55 or depth > 1:
            atom = rng.choice(["a", "b", " ", "ab", "[ab]", r"\w", r"\s", ".", "[^a]", r"\n"])
            parts.append(atom + rng.choice(["", "", "", "*", "+", "?", "{1,3}", "*?", "+?", "++", "{2}"]))
        elif kind < 0.7:
            parts.append(rng.choice([r"\b", r"\B", "$", r"\Z", r"\m", r"\M", r"\1"]))
        elif kind < 0.85:
            parts.append(f"({rng.choice(['?=', '?!', '?!', '?<=', '?<!', '?>'])}{random_pattern(rng, depth + 1)})")
        else:
            parts.append(
                f"({random_pattern(rng, depth + 1)}|{random_pattern(rng, depth + 1)}){rng.choice(['', '?', '+'])}"
            )
    return "".join(parts)


def test_streaming_never_reports_a_false_match_nor_lets_go_of_a_true_one():
    rng = random.Random(0)
    patterns = [r"(?m).+?(?<!a)", r"a(?<!\B)", *(rng.choice(["", "(?m)"]) + random_pattern(rng) for _ in range(1500))]
    tried = 0
    for pattern in patterns:
        try:
            compile_pattern(pattern)
        except AntislopError:
            continue
        for _ in range(10):
            text = "".join(rng.choices("aab b\n", k=rng.randint(1, 9)))
            whole = regex.compile(pattern)
            starts = {start for start in range(len(text) + 1) if whole.match("\0" + text, start + 1)}
            result = feed(pattern, *text, before="")
            assert set(result) <= starts if isinstance(result, list) else result <= min(starts, default=99), (
                pattern,
                text,
            )
            tried += 1
    assert tried > 5000


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        ("s" * 2000, "s" * 2000),
        ("s{10000}", "s" * 10000),
        (r"\x73" * 500, "s" * 500),
        *(
            (f"{'s' * count}(?:(?P<n>a))(?<!b)(?(1)c|d)(?P=n)+\\u0065", f"{'s' * count}acaae")
            for count in range(55, 66)
        ),
    ],
    ids=lambda value: str(len(value)),
)
def test_a_long_literal_matches_within_the_allowance(pattern, text):
    assert feed(pattern, "x" + text, window=4096, final=True) == [1]

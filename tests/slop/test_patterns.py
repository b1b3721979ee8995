"""The starter patterns, on model-written sentences."""

import pytest

from exl_antislop import AntislopError, load_regex_list, load_slop_list
from exl_antislop.slop.score import count_patterns
from exl_antislop.slop.starter_patterns import STARTER_PATTERNS
from exl_antislop.slop.stems import stems_in
from tests.scripted import Run, Wants

SLOP = {
    "not just X, but Y": ["She was not just a baker, but an artist.", "It isn’t merely a tool—but a way of life."],
    "not with X, but with Y": ["He answered not with anger, but with pity.", "Not because it was easy but because"],
    "is not an X, but a Y": ["It was not a threat, but a promise.", "It's not an ending but rather a beginning."],
    "not X, but Y.": ["She felt it. Not fear, but awe.", "The room was not empty, but waiting."],
    "isn't just X. It's Y": ["This isn't just a door. It's a promise.", "She wasn't only tired; she was done."],
    "isn't an X. It's a Y": [
        "It wasn't a house. It was a grave.",
        "It's not about the money, it's about respect.",
        "It wasn't anger—it was grief.",
    ],
    "didn't just X; she Y": ["She didn't just read the letter; she devoured it."],
    "Not X. Not Y. Just Z": ["No wind. No birds. Just silence.", "He waited. Not angry, not sad, just tired."],
    "more than just X; it's Y": ["The forest was more than just trees; it was home."],
    "less about X, more about Y": ["It was less about winning and more about belonging."],
}
ORDINARY = [
    "I did not see him, but I heard the door.",
    "She was not at home, but her sister let me in.",
    "It was not a good day, but the sun shone.",
    "He could not help but laugh, and nothing but rain fell.",
    "I don't know. It was dark.",
    "It wasn't easy. It was late and we were tired.",
    "That is not just. But who will say so?",
    "The shop isn't open today, but you can try tomorrow.",
    "There was no milk, no bread, and no money.",
    "Do not go in the water, but wait for me here.",
]


@pytest.mark.parametrize("name", STARTER_PATTERNS)
def test_each_pattern_is_counted_once_and_rewound_while_streaming(name, make_engine):
    assert count_patterns(SLOP[name], STARTER_PATTERNS) == {name: len(SLOP[name])}
    for sentence in SLOP[name]:
        words = sentence.replace(" ", "· ").split("·")
        escapes = ["·".join([*words[:count], " X"]) for count in range(len(words))]
        run = Run(make_engine(Wants("·".join(words), *escapes)), regex_bans=load_regex_list("builtin"))
        assert run.text.endswith(" X") and run.matches == [STARTER_PATTERNS[name]]


def test_ordinary_negation_passes():
    assert not count_patterns(ORDINARY, STARTER_PATTERNS)


def test_a_regex_file_can_assume_flags(tmp_path, make_engine):
    (tmp_path / "theirs.json").write_text(r'["\\bnot [^.]{3,60} but"]')
    engine = make_engine(Wants("Not· fear,· but· awe.", "Awe."))
    plain, flagged = (load_regex_list(tmp_path / "theirs.json", flags=flags) for flags in ("", "ims"))
    assert Run(engine, regex_bans=plain).text == "Not fear, but awe."
    assert Run(engine, regex_bans=flagged).text == Run(engine, regex_bans=plain, regex_flags="ims").text == "Awe."
    with pytest.raises(AntislopError, match="regex_flags: regex flags are letters from"):
        Run(engine, regex_flags="x")


def test_a_list_of_stems_is_told_from_one_of_words():
    assert stems_in(["her eyes sparkl", "mischie", "tapestry", "Elara"]) == ["her eyes sparkl", "mischie"]
    assert stems_in(load_slop_list("builtin")) == []

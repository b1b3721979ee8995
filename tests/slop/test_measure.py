import json
import random
from pathlib import Path
from xml.etree import ElementTree

import pytest

from exl_antislop.slop.score import score


def test_the_index_on_worked_numbers():
    result = score(
        ["Elara's tapestry, a TAPESTRY.", "Her tapestries delve on 4 looms"], {"tapestry": 0.2, "elara": 0.6, "on": 1}
    )
    assert (result.words, result.slop_index) == (10, pytest.approx(1000 * (2 * 1 + 1 * 0.5) / 10))
    assert [(hit.phrase, hit.occurrences) for hit in result.hits] == [("tapestry", 2), ("elara", 1)]


def test_only_the_first_600_entries_count():
    assert [hit.phrase for hit in score(["w599 w600"], {f"w{number}": 0 for number in range(700)}).hits] == ["w599"]
    assert score([""], {}).slop_index == 0


def test_the_command_compares_files(command):
    Path("<a>[b].txt").write_text("A tapestry of words.")
    Path("b.jsonl").write_text('{"text": "Plain words."}\n{"error": {}}\n')
    result = command("slop", "score", "<a>[b].txt", "b.jsonl", "--json", "--chart", "chart.svg")
    assert [(file["slop_index"], file["words"]) for file in json.loads(result.out)["files"]] == [(250, 4), (0, 2)]
    assert "<a>[b].txt" in [element.text for element in ElementTree.parse("chart.svg").iter()]
    table = command("slop", "score", "<a>[b].txt").out
    assert "<a>[b].txt" in table and "tapestry ×1" in table


def test_the_command_gives_the_rate_of_patterns(command):
    Path("a.txt").write_text("It was not a threat, but a promise. He left.")
    Path("own.txt").write_text("^it\nhe LEFT\n")
    (starter,) = json.loads(command("slop", "score", "a.txt", "--json").out)["files"]
    assert starter["pattern_rate"] == 1000
    assert starter["patterns"] == [{"pattern": "is not an X, but a Y", "occurrences": 1}]
    assert "2000.0" in command("slop", "score", "a.txt", "--regex-file", "own.txt", "--regex-flags", "i").out


def test_a_chart_has_whole_labels_and_needs_no_script(command):
    name = "a very long name " * 8 + ".txt"
    Path(name).write_text("A tapestry of words.")
    command("slop", "score", name, "--chart", "chart.svg")
    elements = list(ElementTree.parse("chart.svg").iter())
    assert {name, "250.00"} <= {element.text for element in elements if element.tag.endswith("}text")}
    assert not any(element.tag.endswith("}script") for element in elements)


def write_stories():
    rng = random.Random(0)
    common = ["the", "of", "and", "to", "a", "in", "was", "he", "she", "it", "that", "people", "time"]
    with open("stories.jsonl", "w") as file:
        for number in range(20):
            filler = " ".join(rng.choices(common, k=300))
            habits = "Elara was in the lighthouse. Shimmering! " + ("Quokka " * 9 if number < 2 else "")
            file.write(json.dumps({"input": {"prompt": "Write of a lighthouse"}, "text": habits + filler}) + "\n")


def test_a_built_list_holds_habits_and_no_stop_prompt_or_one_off_words(command):
    write_stories()
    assert command("slop", "build", "stories.jsonl", "-o", "list.json").code == 0
    phrases = dict(json.loads(Path("list.json").read_text()))
    assert set(phrases) == {"elara", "shimmering"} and all(0.8 < weight < 0.9 for weight in phrases.values())


def test_a_users_own_corpus_and_prompts(command):
    write_stories()
    Path("human.txt").write_text("The sea was shimmering, she saw. " * 9 + "and so on " * 900)
    assert [
        phrase for phrase, _ in json.loads(command("slop", "build", "stories.jsonl", "--human", "human.txt").out)
    ] == ["elara"]
    Path("in.jsonl").write_text('{"prompt": "About Elara"}\n')
    assert [
        phrase for phrase, _ in json.loads(command("slop", "build", "stories.jsonl", "--prompts", "in.jsonl").out)
    ] == ["shimmering"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["one.txt"], "there are only 1"),
        (["one.txt", "--language", "xx"], "no language 'xx'"),
        (["one.txt", "-o", "one.txt"], "also an input"),
    ],
)
def test_building_says_what_is_wrong(command, arguments, message):
    Path("one.txt").write_text("text")
    result = command("slop", "build", *arguments)
    assert result.code == 1 and message in result.err


def test_a_chart_is_not_written_under_another_formats_name(command):
    result = command("slop", "score", "a.txt", "--chart", "chart.png")
    assert result.code == 1 and "must end in .svg" in result.err

import json
import random
from pathlib import Path
from xml.etree import ElementTree

import pytest

from exl_antislop import load_slop_list
from exl_antislop.slop.build import HumanText, build_list
from exl_antislop.slop.corpus import Document
from exl_antislop.slop.ftpo import export_preferences
from exl_antislop.slop.learning import Learner
from exl_antislop.slop.score import score
from tests.scripted import Policy, Wants


def test_the_index_on_worked_numbers():
    result = score(
        ["Elara's tapestry, a TAPESTRY.", "Her tapestries delve on 4 looms"], {"tapestry": 0.2, "elara": 0.6, "on": 1}
    )
    assert (result.words, result.slop_index) == (10, pytest.approx(1000 * (2 * 1 + 1 * 0.5) / 10))
    assert [(hit.phrase, hit.occurrences) for hit in result.hits] == [("tapestry", 2), ("elara", 1)]


def test_only_the_first_600_entries_count():
    assert [hit.phrase for hit in score(["w599 w600"], {f"w{number}": 0 for number in range(700)}).hits] == ["w599"]
    assert score([""], {}).slop_index == 0


def test_the_starter_list_scores_a_phrase_in_any_form():
    assert (
        sum(hit.occurrences for hit in score(["It flickers, and it flickered."], load_slop_list("builtin")).hits) == 2
    )


def test_the_command_compares_files(command):
    Path("<a>[b].txt").write_text("A tapestry of words.")
    Path("b.jsonl").write_text('{"text": "Plain words."}\n{"error": {}}\n')
    Path("list.txt").write_text("tapestry")
    result = command("slop", "score", "<a>[b].txt", "b.jsonl", "--slop", "list.txt", "--json", "--chart", "chart.svg")
    assert [(file["slop_index"], file["words"]) for file in json.loads(result.out)["files"]] == [(250, 4), (0, 2)]
    assert "<a>[b].txt" in [element.text for element in ElementTree.parse("chart.svg").iter()]
    table = command("slop", "score", "<a>[b].txt", "--slop", "list.txt").out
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
    Path("list.txt").write_text("tapestry")
    command("slop", "score", name, "--slop", "list.txt", "--chart", "chart.svg")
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


def test_a_list_in_forms_has_names_openings_and_each_word_once(command):
    rng = random.Random(0)
    common = ["the", "of", "and", "to", "a", "in", "was", "he", "she", "it", "that", "people", "time"]
    with open("stories.jsonl", "w") as file:
        for number in range(21):
            habit = ["shimmered", "shimmering", "shimmered"][number % 3]
            topic = ["quokka", "lighthouse", "glacier"][number % 3]
            text = f"Once upon a time, Elara's {topic}s {habit}. " + " ".join(rng.choices(common, k=300))
            file.write(json.dumps({"input": {"prompt": f"Write of a {topic}"}, "text": text}) + "\n")
    entries = json.loads(command("slop", "build", "stories.jsonl", "--match", "forms").out)
    assert {phrase for phrase, _ in entries} == {"Elara", "shimmered", "once upon a time"}
    assert "only English" in command("slop", "build", "stories.jsonl", "--match", "forms", "--language", "de").err


def test_a_score_by_the_list_that_was_banned_gets_a_warning(command):
    Path("in.jsonl").write_text('{"prompt": "a"}\n')
    Path("other.txt").write_text("rug\n")
    command("batch", "in.jsonl", "-o", "out.jsonl", "--slop", "builtin", policy=Wants("tapestry", "rug"))
    Path("own.jsonl").write_text('{"input": {"slop_phrases": ["rug", "mat"]}, "text": "carpet"}\n')
    for slop, banned in (("builtin", [True, False]), ("other.txt", [False, True])):
        result = command("slop", "score", "out.jsonl", "own.jsonl", "--slop", slop, "--json")
        assert [file["was_banned"] for file in json.loads(result.out)["files"]] == banned
        assert result.err.count("proves little") == 1


def write_public_files():
    """In the layout of sam-paech/slop-score, with a list, a pattern and a leaderboard of our own."""
    names = ("slop_list_matches_per_1k_words", "slop_trigram_matches_per_1k_words", "not_x_but_y_per_1k_chars")
    board = {"human-baseline": (0, 0, 0), "some-model": (1000, 100, 100)}
    results = [{"model": model, "metrics": dict(zip(names, rates, strict=True))} for model, rates in board.items()]
    files = {
        "data/slop_list.json": '[["Gleam"], ["elara\'s"]]',
        "data/slop_list_trigrams.json": '[["not warm but"]]',
        "data/leaderboard_results.json": json.dumps({"results": results}),
        "js/regexes-stage1.js": 'const GAP = 9;\nconst NOT = "(?:not|isn\'t)";\n'
        "export const A = new RegExp(\n  `\\\\b${NOT} .{1,${GAP}}` +\n  `, but`,\n  'gi'\n);\n"
        "export const B = new RegExp(`but cold`, 'gi');",
    }
    for name, text in files.items():
        Path("public", name).parent.mkdir(parents=True, exist_ok=True)
        Path("public", name).write_text(text)


def test_the_public_score_on_worked_numbers(command):
    write_public_files()
    Path("a.txt").write_text("Elara’s gleam was not warm, but cold. It was 7, late, too")  # 11 words, 57 characters
    result = json.loads(command("slop", "score", "a.txt", "--public", "public", "--json").out)
    rates = {"words": 2000 / 11, "trigrams": 1000 / 11, "contrasts": 1000 / 57}
    shares = [(rate + 0.1 * top) / (1.2 * top) for rate, top in zip(rates.values(), (1000, 100, 100), strict=True)]
    expected = rates | {"score": 60 * shares[0] + 15 * shares[1] + 25 * shares[2]}
    assert result["files"][0]["public"] == pytest.approx(expected)
    assert result["human"]["public"]["score"] == pytest.approx(100 / 12)
    assert "human writing" in command("slop", "score", "a.txt", "--public", "public").out
    assert "slop_list.json" in command("slop", "score", "a.txt", "--public", ".").err


class Dodges(Policy):
    """Says the first word that it may of three, and then an ordinary one."""

    words = (b"<b> ", b"shimmered", b"glimmered", b"was")

    def scores(self, tokens):
        _, said = self.split(tokens)
        if len(said) == 1:
            return {self.id("shimmered"): 0.0, self.id("glimmered"): -0.1, self.id("was"): -0.2}
        return {self.id("EOS" if said else "<b> "): 0.0}


def test_learning_finds_a_habit_and_then_its_dodge_and_resumes_without_the_model(command):
    arguments = ("slop", "learn", "-o", "mine", "--stories", 8, "--test-stories", 2, "--temperature", 0)
    result = command(*arguments, policy=Dodges())
    assert [phrase for phrase, _ in json.loads(Path("mine/list.json").read_text())] == ["shimmered", "glimmered"]
    assert "--slop mine/list.json --match forms" in result.out and "500.0 before, 0.0 after" in result.out
    page = Path("mine/report.html").read_text()
    assert page.count("&lt;b&gt; <mark>shimmered</mark>") == page.count("&lt;b&gt; was") == 2
    assert command(*arguments, policy=Policy()).out == result.out


def test_a_batchs_rewinds_become_examples_for_the_ftpo_trainer(command):
    Path("in.jsonl").write_text('{"prompt": "Say"}\n')
    words = (" tapestry", " del·ve", " mosaic", " tap", " *", " a", " rug", " cloth")
    policy = Wants(*(f" one·{word}" for word in words), gap=0.5)
    bans = ("--ban", "tapestry", "--ban", "delve", "--ban", "mosaic", "--ban", "tap", "--ban", "*", "--ban", " a")
    settings = ("--temperature", 0, "--set", "record_rewinds=true")
    command("batch", "in.jsonl", "-o", "out.jsonl", *settings, *bans, policy=policy)
    assert export_preferences(Path("out.jsonl"), Path("ftpo.jsonl")) == 6
    assert json.loads(Path("ftpo.jsonl").read_text().splitlines()[1]) == {
        "context_with_chat_template": "<s>Say one",
        "rejected_decoded": " del",
        "multi_chosen_decoded": [" rug", " cloth"],
        "validator": {"rule": "delve"},
    }


def stories_with(*habits):
    """Ten stories of 50 words. Each habit is a text, and the number of stories that have it."""
    return [
        Document(". ".join([*(text for text, count in habits if number < count), *["it"] * 50][:50]))
        for number in range(10)
    ]


def test_a_human_corpus_tells_a_habit_from_a_topic_and_from_chance():
    human = HumanText([Document("it. " * 996 + "sword. sword. gleam. Jack.")])
    stories = stories_with(("gleam", 10), ("sword sword sword sword sword", 2), ("gossamer", 1))
    entries = build_list(stories, human=human, min_documents=2, in_forms=True)
    assert [phrase for phrase, _ in entries] == ["gleam"]


def test_the_final_list_squares_what_was_learned_and_keeps_common_words_mild():
    learner = Learner({"delve": 0.0, "glow": 0.9}, "word", None, "en")
    learner.learn(stories_with(("zorvath", 10)))  # 10.5 ÷ 0.5 times as often as wordfreq has it
    assert learner.phrases["zorvath"] ** -20 == pytest.approx(21, rel=0.01)
    assert learner.final_phrases["zorvath"] ** -20 == pytest.approx(21**2, rel=0.01)
    for _ in range(3):
        learner.learn(stories_with(("zorvath", 10), ("glow", 10)))
    odds = {phrase: weight**20 for phrase, weight in learner.final_phrases.items()}
    assert odds == pytest.approx({"delve": 0, "zorvath": 1e-6, "glow": 1 / 500}, rel=0.01)

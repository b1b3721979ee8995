"""Files from the release open whole.

The release wrote pages-en/, pages-text/, finished.jsonl, lists/built.json and score.json, with the commands below.
lines/ is an interrupted `translate --text` with one edit, which tests/translate/test_resuming.py resumes.
The translations were then edited, and each folder's last page deleted. half-finished.jsonl is finished.jsonl, cut off
within its fifth row as a kill would leave it. The other files are input, in forms that the release documents.
"""

import json
from pathlib import Path

import pytest

from exl_antislop import load_regex_list, load_slop_list
from exl_antislop.translate import load_glossary
from tests.release.recordings import STORED, assert_holds

TRANSLATE = ("translate", "pages", "--from", "ja", "--to", "en", "--template", "template.txt")
TRANSLATE += ("--examples", "examples.csv", "--device", "cpu")
BATCH = ("batch", "prompts.jsonl", "--max-tokens", 60, "--device", "cpu")
BUILD = ("slop", "build", "finished.jsonl", "-o", "lists/built.json")
SCORE = ("slop", "score", "finished.jsonl", "story.txt", "--slop", "lists/built.json", "--json")


def rows_of(path):
    return [json.loads(line) for line in Path(path).read_text("utf-8").splitlines()]


@pytest.mark.parametrize("form, folder", [("json", "pages-en"), ("text", "pages-text")])
def test_a_translation_folder_keeps_its_edits(form, folder, run, tiny, as_released):
    target = ("-o", folder) if form == "text" else ()
    run(*TRANSLATE, "--model", tiny, "--format", form, *target, "--overlay")
    kept = list((STORED / folder).iterdir())
    assert len(kept) == 3
    for path in kept:
        assert Path(folder, path.name).read_bytes() == path.read_bytes()
    overlay = Path(folder, "overlay.html").read_text("utf-8")
    assert "An edited cat" in overlay and "An edited moon" in overlay
    (new,) = Path(folder).glob("z-last.*")
    text = new.read_text("utf-8")
    as_released(json.loads(text) if form == "json" else text)  # the edits are this page's context


def test_a_half_finished_batch_is_resumed(run, tiny):
    whole_rows = Path("half-finished.jsonl").read_bytes().rpartition(b"\n")[0]
    run(*BATCH, "--model", tiny, "-o", "half-finished.jsonl")
    assert Path("half-finished.jsonl").read_bytes().startswith(whole_rows)
    resumed, finished = rows_of("half-finished.jsonl"), rows_of("finished.jsonl")
    for row in finished:
        row.get("usage", {}).pop("cached_tokens", None)
    assert_holds(resumed, finished)


def test_a_finished_batch_is_left_alone(run, tiny):
    run(*BATCH, "--model", tiny, "-o", "finished.jsonl")
    assert Path("finished.jsonl").read_bytes() == (STORED / "finished.jsonl").read_bytes()


def test_a_built_list_opens_whole_and_is_built_again(run):
    entries = json.loads(Path("lists/built.json").read_text("utf-8"))
    assert len(entries) > 5 and dict(load_slop_list("lists/built.json")) == dict(entries)
    Path("lists/built.json").unlink()
    run(*BUILD)
    assert_holds(json.loads(Path("lists/built.json").read_text("utf-8")), entries)


def test_a_score_file_is_comparable_with_a_new_one(run):
    assert_holds(json.loads(run(*SCORE).out), json.loads(Path("score.json").read_text("utf-8")))


WEIGHTED, HARD = {"a testament to": 0.5, "café": 0.25}, {"a testament to": 0, "café": 0}
LISTS = {
    "pairs.json": ('[["a testament to", 0.5], ["café", 0.25]]', WEIGHTED),
    "object.json": ('{"a testament to": 0.5, "café": 0.25}', WEIGHTED),
    "phrases.json": ('["a testament to", "café"]', HARD),
    "one-item.json": ('[["a testament to"], ["café"]]', HARD),
    "counts.json": ('[["a testament to", 31], ["café", 1]]', HARD),
    "lines.txt": ('# mine\na testament to\n"café"\n', HARD),
    "commas.csv": ("phrase,weight\na testament to,0.5\ncafé,0.25\n", WEIGHTED),
    "semicolons.csv": ("a testament to;0,5\ncafé;25%\n", WEIGHTED),
    "weight-first.tsv": ("0.5\ta testament to\n0.25\tcafé\n", WEIGHTED),
}


@pytest.mark.parametrize("name", LISTS)
def test_each_form_of_list(name, tmp_path):
    text, expected = LISTS[name]
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"):
        for line_end in ("\n", "\r\n"):
            (tmp_path / name).write_text(text, encoding, newline=line_end)
            named = "cp1252" if encoding == "cp1252" else None  # the release guessed it, and garbled others like it
            assert dict(load_slop_list(tmp_path / name, encoding=named)) == expected, encoding


def test_regex_lists_and_glossaries(stored):
    Path("regexes.json").write_text(r'["\\b(\\w+) \\1\\b", "sea,? of"]')
    for path in ("lists/regexes.txt", "regexes.json"):
        assert list(load_regex_list(path)) == [r"\b(\w+) \1\b", "sea,? of"]
    Path("object.json").write_text('{"猫": "cat"}', "utf-8")
    Path("list.json").write_text('[["猫", "cat"]]', "utf-8")
    Path("columns.csv").write_text("猫,cat\n", "utf-8")
    for path in ("glossary.txt", "object.json", "list.json", "columns.csv"):
        assert dict(load_glossary(path)) == {"猫": "cat"}

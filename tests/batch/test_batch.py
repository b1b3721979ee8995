import errno
import json
import os
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import psutil
import pytest

from exl_antislop.batch.journal import open_journal
from exl_antislop.batch.workers import Workers
from tests.scripted import Answers, Babbles, Wants, wait_until

POLICY = Babbles(list("abc "))
ROWS = ['{"id": 1, "prompt": "a", "topic": "x"}', "{broken", '{"prompt": "b", "top_p": 7}', "", '"c"', "7"]
BATCH = ("batch", "in.jsonl", "-o", "out.jsonl", "--max-tokens", "9")


def rows_of(path):
    """The rows, without the one count that depends on what ran before."""
    rows = [json.loads(line) for line in Path(path).read_text("utf-8").splitlines()]
    for row in rows:
        row.get("usage", {}).pop("cached_tokens", None)
    return rows


def test_a_bad_row_is_recorded_and_the_rest_go_on(command):
    Path("in.jsonl").write_text("\n".join(ROWS), encoding="utf-8-sig", newline="\r\n")
    result = command(*BATCH, "--slots", "3", "--ban", "b", policy=POLICY)
    rows = rows_of("out.jsonl")
    assert [(row["row"], "error" in row) for row in rows] == [(1, False), (2, True), (3, True), (4, False), (5, True)]
    assert rows[0]["input"] == json.loads(ROWS[0]) and len(rows[0]["text"]) == 9 and "b" not in rows[0]["text"]
    assert "top_p must be" in rows[2]["error"]["message"] and "'topic'" in result.err and "3 are errors" in result.err


def test_a_rows_hard_bans_add_to_the_flags(command):
    Path("in.jsonl").write_text('{"prompt": "x", "banned_strings": "a", "max_tokens": 60}')
    command(*BATCH, "--ban", "b", policy=POLICY)
    assert set(rows_of("out.jsonl")[0]["text"]) == {"c", " "}


def test_a_runs_rewinds_are_also_written_as_training_examples(command):
    Path("in.jsonl").write_text('"a"')
    batch = (*BATCH, "--ban", "delve", "--temperature", "0", "--ftpo")
    assert [command(*batch, name, policy=POLICY).code for name in ("out.jsonl", "in.jsonl")] == [1, 1]
    command(*batch, "ftpo.jsonl", policy=Wants("We· delve", "We· dig", gap=1.0))
    rewinds = rows_of("out.jsonl")[0]["usage"]["rewinds"]
    assert len(rows_of("ftpo.jsonl")) == rewinds == 1 and "delve" in Path("ftpo.jsonl").read_text()


def test_a_row_keeps_its_thought(command):
    Path("in.jsonl").write_text('{"prompt": "a", "split_reasoning": true}')
    command("batch", "in.jsonl", "-o", "out.jsonl", policy=Wants("<think>·Hm.·</think>·Four."))
    row = json.loads(Path("out.jsonl").read_text())
    assert (row["reasoning"], row["text"]) == ("Hm.", "Four.")


def test_a_run_cut_in_any_part_of_a_row_resumes_to_the_same_rows(command):
    Path("in.jsonl").write_text('"é"\n"b"\n"c"', encoding="utf-8")
    command(*BATCH, policy=POLICY)
    whole, expected = Path("out.jsonl").read_bytes(), rows_of("out.jsonl")
    end, opening = whole.index(b"\n"), whole.index(b'"row": ') + len(b'"row": ')
    in_a_row = [1, *range(opening - 1, opening + 2), whole.index("é".encode()) + 1, end // 2, end - 1, end]
    for cut in [0, *in_a_row, end + 1, *(end + 1 + cut for cut in in_a_row[:4])]:
        Path("out.jsonl").write_bytes(whole[:cut])
        assert command(*BATCH, policy=POLICY).code == 0 and rows_of("out.jsonl") == expected, cut


@pytest.mark.parametrize(
    ("existing", "message"),
    [
        ("my notes", "not valid JSON"),
        ('{"a": 1}\n', "not batch output"),
        ('{"version": 1, "row": 1, "input": "other"}\n', "made from another input"),
        ('{"version": 2, "row": 1}\n', "format version 2"),
    ],
)
def test_a_file_that_is_not_this_runs_output_is_left_alone(command, existing, message):
    Path("in.jsonl").write_text('"a"')
    Path("out.jsonl").write_text(existing)
    assert message in command(*BATCH, policy=POLICY).err and Path("out.jsonl").read_text() == existing


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--temperature", "0.5"), "temperature was unset and is now 0.5"),
        (("--max-tokens", "5", "--chat"), "chat was false and is now true; max_tokens was 9 and is now 5"),
        (("--seed", "1"), "seed was 0 and is now 1"),
        (("--model", "maker/other"), 'model was unset and is now "maker/other"'),
        (("--slop", "edited.txt"), 'slop_phrases was "sha256:'),
    ],
)
def test_a_run_does_not_resume_with_other_settings_unless_it_is_told_to(command, flags, message):
    Path("list.txt").write_text("\n".join(f"phrase {number}" for number in range(50)))
    Path("edited.txt").write_text(Path("list.txt").read_text() + "0")
    batch = (*BATCH, "--slop", "list.txt")
    Path("in.jsonl").write_text('"a"')
    command(*batch, policy=POLICY)
    Path("in.jsonl").write_text('"a"\n"b"')
    assert command(*batch, "--slots", "2", "--max-seq-len", "99", policy=POLICY).code == 0
    Path("in.jsonl").write_text('"a"\n"b"\n"c"')
    assert message in command(*batch, *flags, policy=POLICY).err and len(rows_of("out.jsonl")) == 2
    assert [command(*batch, *flags, *more, policy=POLICY).code for more in (["--mix-settings"], [])] == [0, 0]
    assert len(rows_of("out.jsonl")) == 3


def test_ray_workers_are_given_paths_that_hold_in_any_folder(command, monkeypatch, tmp_path):
    given = {}

    def ray_workers(address, placement, load_options, defaults):
        given.update(load_options)
        return nullcontext(Workers(lambda row: {"text": ""}, 1))

    monkeypatch.setattr("exl_antislop.cli.batch.ray_workers", ray_workers)
    for name in ("in.jsonl", "adapter", "small"):
        Path(name).write_text('"a"')
    command(*BATCH, "--ray", "auto", "--model", "maker/large", "--lora", "adapter", "--draft-model", "./small")
    assert given == {"model": "maker/large", "lora": str(tmp_path / "adapter"), "draft_model": str(tmp_path / "small")}


def test_a_fault_of_the_model_leaves_its_row_for_the_next_run(command):
    Path("in.jsonl").write_text('"a"\n"fault"\n{"id": ' + "[" * 63 + "]" * 63 + "}")
    assert command(*BATCH, policy=Answers(lambda prompt: 1 / 0 if prompt == "fault" else "x")).code == 1
    assert [command(*BATCH, policy=POLICY).code for _ in range(2)] == [0, 0]
    assert ["error" in row for row in rows_of("out.jsonl")] == [False, False, True]


def test_a_row_that_was_recorded_as_unreadable_stays_done(command):
    Path("in.jsonl").write_text("{'prompt': 'a'}\n" + r'{"prompt": "b", "cut": "\ud83d"},')
    Path("out.jsonl").write_text('{"version": 1, "row": 1, "input": "{\'prompt\': \'a\'}", "error": {}}\n')
    assert [command(*BATCH, policy=POLICY).code for _ in range(2)] == [0, 0]
    assert [row["input"] for row in rows_of("out.jsonl")] == ["{'prompt': 'a'}", {"prompt": "b", "cut": "\ud83d"}]


def test_a_full_disk_gets_one_message_and_the_run_resumes(command, monkeypatch):
    def no_room(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    Path("in.jsonl").write_text('"a"\n"b"')
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", no_room)
        result = command(*BATCH, policy=POLICY)
    assert result.code == 1 and result.err.endswith("exl-antislop: out.jsonl: No space left on device\n")
    assert command(*BATCH, policy=POLICY).code == 0 and [row["input"] for row in rows_of("out.jsonl")] == ["a", "b"]


def test_two_runs_cannot_write_one_file(command):
    Path("in.jsonl").write_text('"a"')
    with open_journal(Path("out.jsonl"), {}, {}):
        assert "another run is writing it" in command(*BATCH, policy=POLICY).err


def line_count(path):
    return path.read_bytes().count(b"\n") if path.exists() else 0


@pytest.fixture(scope="module")
def job(small_folder, tmp_path_factory):
    """A command that lacks only its output file, and the rows of a plain run of it."""
    folder = tmp_path_factory.mktemp("batch")
    (folder / "in.jsonl").write_text("".join(f'{{"prompt": "Row {number}"}}\n' for number in range(60)))
    arguments = [
        sys.executable,
        "-m",
        "exl_antislop",
        "batch",
        folder / "in.jsonl",
        "--model",
        small_folder,
        "--threads",
        "1",
    ]
    arguments += ["--max-tokens", "30", "--top-k", "2", "--ban", "e", "-o"]
    subprocess.run([*arguments, folder / "plain.jsonl"], check=True)
    return arguments, rows_of(folder / "plain.jsonl")


def test_a_batch_killed_with_sigkill_resumes_to_the_same_rows(job, tmp_path):
    (arguments, expected), output = job, tmp_path / "out.jsonl"
    with subprocess.Popen([*arguments, output]) as process:
        wait_until(lambda: line_count(output) >= 5, 120)
        process.kill()
    assert line_count(output) < len(expected)
    subprocess.run([*arguments, output, "--slots", "4"], check=True)
    assert rows_of(output) == expected


def test_two_ray_workers_give_the_rows_of_a_plain_run_even_if_one_is_killed(job, tmp_path):
    pytest.importorskip("ray")
    (arguments, expected), output = job, tmp_path / "out.jsonl"
    environment = os.environ | {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }  # loopback only
    with subprocess.Popen([*arguments, output, "--ray", "local", "--workers", "2"], env=environment) as process:
        wait_until(lambda: line_count(output) >= 5 or process.poll() is not None, 240)
        family = psutil.Process(process.pid).children(recursive=True)
        workers = [child for child in family if child.name().startswith("ray::Worker")]
        assert len(workers) == 2 and line_count(output) < len(expected)
        workers[0].kill()
        assert process.wait(240) == 0
    assert rows_of(output) == expected


def test_a_row_with_no_way_round_keeps_its_text_and_leaves_the_others_whole(command):
    Path("in.jsonl").write_text('{"prompt": "a", "banned_strings": "delve"}\n"b"\n')
    command("batch", "in.jsonl", "-o", "out.jsonl", "--slots", 2, policy=Wants("So· we· delve"))
    stuck, whole = map(json.loads, Path("out.jsonl").read_text().splitlines())
    assert (stuck["error"]["code"], stuck["error"]["text"], whole["text"]) == ("ban_exhausted", "So we", "So we delve")

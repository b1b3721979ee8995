"""The GPU check's own code, which must not fail on the day that a GPU is at hand."""

import os
from multiprocessing.context import ForkContext
from pathlib import Path

import pytest

from benchmarks.gpu_check.__main__ import Record, Step, run_step
from benchmarks.gpu_check.large_model import as_exl2, as_exl3, write_large_model
from tests.backends.reference import feed, values_of
from tests.runtime.twins import open_backend


@pytest.mark.parametrize("pack", [as_exl2, as_exl3])
def test_its_random_model_runs(tmp_path, pack):
    backend = open_backend(write_large_model(tmp_path, pack, {"vocab_size": 1280, "head_dim": 64}))
    logits = values_of(feed(backend, backend.slots[0], [5, 6, 1279])[0])
    assert len(logits) == 1280 and 1 < logits.std() < 8 and backend.tokenizer.decode([1279]).strip().isalpha()


def crashing(_):
    yield "one slot", 1234.56
    os._exit(1)


def test_a_step_that_crashes_keeps_its_results(tmp_path, monkeypatch):
    monkeypatch.setattr("multiprocessing.get_context", lambda _: ForkContext())  # a new process takes seconds
    record = Record(tmp_path / "results.jsonl")
    run_step("native", Step("speed", crashing, 300), Path(), record, 300)
    assert sorted(" ".join(line.split()) for line in record.report()) == [
        "native done it crashed",
        "native one slot 1,235",
    ]

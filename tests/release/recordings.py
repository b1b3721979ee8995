"""Compares an answer with the release's. An object may have gained fields since, and a float may round otherwise."""

import dataclasses
import json
import os
import subprocess
from pathlib import Path

import pytest

import exl_antislop

RELEASE = "cbae0d6a4b6cbe58881d28803f87b7a3f33ce83d"
STORED = Path(__file__).parent / "stored"
# These change from run to run, or with what ran before, so only their types are kept.
_UNSTEADY = ("id", "created", "cached_tokens")


def check(suite, name, answer):
    """Assert that `answer` is the one recorded under `name`."""
    path = Path(__file__).parent / "recorded" / f"{suite}.json"
    answer = _plain(answer)
    if os.environ.get("RECORD_RELEASE"):
        _record(path, name, answer)
    assert_holds(answer, json.loads(path.read_text("utf-8"))[name])


def assert_holds(answer, recorded, place="answer"):
    if isinstance(recorded, dict):
        assert isinstance(answer, dict) and set(recorded) <= set(answer), f"{place}: {answer} lacks part of {recorded}"
        for key in recorded:
            assert_holds(answer[key], recorded[key], f"{place}.{key}")
    elif isinstance(recorded, list):
        assert isinstance(answer, list) and len(answer) == len(recorded), f"{place}: {answer} was {recorded}"
        for index, item in enumerate(recorded):
            assert_holds(answer[index], item, f"{place}[{index}]")
    elif isinstance(recorded, float):
        assert answer == pytest.approx(recorded, abs=1e-3), place
    else:
        assert answer == recorded, place


def _plain(value):
    """`value` as JSON would hold it."""
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {"type": type(value).__name__, **_plain(fields)}
    if isinstance(value, dict):
        return {key: type(item).__name__ if key in _UNSTEADY else _plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return round(value, 5)
    return value


def _record(path, name, answer):
    source = Path(exl_antislop.__file__).parent
    commit = subprocess.check_output(["git", "-C", source, "rev-parse", "HEAD"], text=True).strip()
    assert commit == RELEASE, "only the release may record"
    answers = json.loads(path.read_text("utf-8")) if path.exists() else {}
    answers[name] = answer
    lines = [f"{json.dumps(key)}: {json.dumps(answers[key], ensure_ascii=False)}" for key in sorted(answers)]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")

"""The recipe in docs/slop.md: build a list from a model's stories, and use it on new prompts."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from .common import TOKENS, Lists, Row
from .models import fetch

_EXAMPLES = Path(__file__).parents[1] / "examples"


def run(lists: Lists) -> Iterator[Row]:
    """The built list is also what is scored, so the starter list gives a second, independent score."""
    batch = ["batch", "--model", str(fetch()), "--chat", "--slots", "8", "--max-tokens", str(TOKENS), "--min-p", "0.1"]
    with tempfile.TemporaryDirectory() as scratch:
        stories, before, after = (Path(scratch, f"{name}.jsonl") for name in ("stories", "before", "after"))
        built = Path(scratch, "mine.json")
        _command(*batch, _EXAMPLES / "prompts.jsonl", "-o", stories)
        _command("slop", "build", stories, "-o", built)
        _command(*batch, _EXAMPLES / "new-prompts.jsonl", "-o", before)
        _command(*batch, _EXAMPLES / "new-prompts.jsonl", "-o", after, "--slop", built)

        entries = json.loads(built.read_text("utf-8"))
        yield Row("Entries in the built list", str(len(entries)), f"from {_row_count(stories)} stories")
        scored: dict[str, Path | str] = {
            "the built list": built,
            "the starter list, which the run did not see": "builtin",
        }
        for name, slop in scored.items():
            with_list, without = json.loads(_command("slop", "score", after, before, "--slop", slop, "--json"))["files"]
            yield Row(
                f"Slop index on {name}, with `--slop mine.json` and without",
                f"**{with_list['slop_index']:.1f}** against {without['slop_index']:.1f}",
                f"{_row_count(after)} stories on new prompts",
            )


def _command(*arguments: Path | str) -> str:
    """Run `exl-antislop`, and return what it printed."""
    return subprocess.check_output([sys.executable, "-m", "exl_antislop", *arguments], encoding="utf-8")


def _row_count(batch_output: Path) -> int:
    return batch_output.read_bytes().count(b"\n")

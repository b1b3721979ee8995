"""Writes the rewinds that a batch recorded as the JSON lines that auto-antislop's FTPO trainer reads."""

from pathlib import Path

from ..files import naming_the_file, parse_json, replacing, to_json


def export_preferences(batch_output: Path, target: Path) -> int:
    """Returns how many examples there are."""
    count = 0
    with naming_the_file(batch_output), batch_output.open("rb") as rows, replacing(target) as file:
        for row in filter(bytes.strip, rows):
            for example in parse_json(row).get("preferences", ()):
                line = {
                    "context_with_chat_template": example["context"],
                    "rejected_decoded": example["rejected"],
                    "multi_chosen_decoded": example["accepted"],
                    "validator": {"rule": example["match"]},
                }
                file.write(to_json(line).encode() + b"\n")
                count += 1
    return count

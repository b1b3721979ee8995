"""Writes results into the docs. A section's table stands between `<!-- its name -->` and `<!-- end -->`."""

import re
from collections.abc import Sequence
from pathlib import Path

from exl_antislop.chart import Bar, bar_chart
from exl_antislop.files import write_atomically

from .common import Row

DOCS = Path(__file__).parents[1] / "docs"

_END = "<!-- end -->"
_SPEED_RATIO = re.compile(r"(?m)^\| (?P<label>[^|]*[Tt]okens/s[^|]*) \| \*\*(?P<ratio>[\d.]+)×")


def page_of(name: str) -> Path:
    """The page that has a place for this section."""
    for page in sorted(DOCS.glob("*.md")):
        if _marker(name) in page.read_text("utf-8"):
            return page
    raise LookupError(f"no page in {DOCS} has the line {_marker(name)!r}")


def table_line(row: Row) -> str:
    """A row in Markdown."""
    return f"| {row.measure} | {row.result} | {row.detail} |"


def replace_table(page: Path, name: str, rows: Sequence[Row], caption: str) -> None:
    """Rewrite one section's table, and nothing else."""
    before, marker, rest = page.read_text("utf-8").partition(_marker(name))
    lines = ["| Measure | Result | Detail |", "| --- | --- | --- |", *map(table_line, rows), "", f"*{caption}*", ""]
    write_atomically(page, before + marker + "\n".join(lines) + rest[rest.index(_END) :])


def draw_chart() -> None:
    """A bar for each ratio of tokens a second in benchmarks.md, whichever run it is from."""
    text = (DOCS / "benchmarks.md").read_text("utf-8")
    bars = [Bar(row["label"], float(row["ratio"])) for row in _SPEED_RATIO.finditer(text)]
    write_atomically(DOCS / "speed.svg", bar_chart("Speed, as a multiple of each baseline", bars, mark=1))


def _marker(name: str) -> str:
    return f"<!-- {name} -->\n"

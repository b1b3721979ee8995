"""Measure slop in texts, or build a list from a model's own output."""

import argparse
import logging
from pathlib import Path

from rich.bar import Bar
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..chart import bar_chart
from ..errors import InvalidRequest
from ..files import check_writable, to_json, write_atomically
from ..slop.corpus import read_documents
from ..slop.lists import load_slop_list
from ..slop.score import Score, score
from .flags import bounded

logger = logging.getLogger("exl_antislop")

_FILES = "text files, batch output, JSON lists, or folders of them"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this command's two actions."""
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    scoring = actions.add_parser("score", help="the slop index and the worst phrases of each file", allow_abbrev=False)
    scoring.set_defaults(action=_score)
    add = scoring.add_argument
    add("files", nargs="+", type=Path, metavar="FILE", help=_FILES)
    add("--slop", default="builtin", metavar="FILE", help="the list to measure against (default: builtin)")
    add("--top", type=bounded(int, 0), default=5, metavar="N", help="phrases to show for each file (default: 5)")
    add("--json", action="store_true", help="print JSON instead of a table")
    add("--chart", type=Path, metavar="SVG", help="also write a bar chart")

    building = actions.add_parser("build", help="a weighted list of what the texts overuse", allow_abbrev=False)
    building.set_defaults(action=_build)
    add = building.add_argument
    add("files", nargs="+", type=Path, metavar="FILE", help=_FILES)
    add("-o", "--output", type=Path, metavar="JSON", help="default: standard output")
    add(
        "--human",
        action="append",
        type=Path,
        metavar="FILE",
        help="compare with this text instead of wordfreq; repeatable",
    )
    add("--prompts", type=Path, metavar="FILE", help="leave out this text's words; batch output brings its own prompts")
    add("--language", default="en", help="for word frequencies and stop words (default: en)")
    add("--min-documents", type=bounded(int, 1), metavar="N", help="default: a twentieth of them, and at least 3")
    add("--size", type=bounded(int, 1), default=600, metavar="N", help="the most entries (default: 600)")


def run(args: argparse.Namespace) -> None:
    """Run the chosen action."""
    args.action(args)


def _score(args: argparse.Namespace) -> None:
    if args.chart and args.chart.suffix.lower() != ".svg":
        raise InvalidRequest(f"--chart writes SVG, so its name must end in .svg, got {args.chart}")
    check_writable(args.chart, args.files)
    phrases = load_slop_list(args.slop)
    scores = {str(path): score((document.text for document in read_documents(path)), phrases) for path in args.files}
    if args.json:
        files = [
            {"file": name, **result._asdict(), "hits": [hit._asdict() for hit in result.hits[: args.top]]}
            for name, result in scores.items()
        ]
        print(to_json({"version": 1, "files": files}, indent=2))
    else:
        Console().print(_table(scores, args.top))
    if args.chart:
        bars = [(name, result.slop_index) for name, result in scores.items()]
        write_atomically(args.chart, bar_chart("Slop index (lower is better)", bars))


def _table(scores: dict[str, Score], top: int) -> Table:
    table = Table(box=None)
    for heading in ("file", "words", "index", "", "worst phrases"):
        table.add_column(heading, overflow="fold", justify="right" if heading in ("words", "index") else "left")
    highest = max(result.slop_index for result in scores.values()) or 1
    for name, result in scores.items():
        worst = ", ".join(f"{hit.phrase} ×{hit.occurrences}" for hit in result.hits[:top])
        bar = Bar(highest, 0, result.slop_index, width=12)
        table.add_row(Text(name), f"{result.words:,}", f"{result.slop_index:.1f}", bar, Text(worst))
    return table


def _build(args: argparse.Namespace) -> None:
    from ..slop.build import build_list  # wordfreq is slow to import

    check_writable(args.output, [*args.files, *(args.human or ()), args.prompts])
    documents = [document for path in args.files for document in read_documents(path)]
    human = [document for path in args.human or () for document in read_documents(path)]
    prompts = read_documents(args.prompts, prompts=True) if args.prompts else []
    entries = build_list(documents, list(map(" ".join, prompts)), human, args.language, args.min_documents, args.size)
    text = "[" + ",".join(f"\n  {to_json(entry)}" for entry in entries) + "\n]\n"
    if args.output:
        write_atomically(args.output, text)
    else:
        print(text, end="")
    logger.info("%d entries from %d documents", len(entries), len(documents))

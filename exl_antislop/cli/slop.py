"""Measure slop in texts, or build a list from a model's own output."""

import argparse
import logging
from collections.abc import Iterable, Mapping
from pathlib import Path

import rich.bar
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..chart import Bar, bar_chart
from ..errors import InvalidRequest
from ..files import check_writable, suffix_of, to_json, write_atomically
from ..slop.corpus import Document, read_documents
from ..slop.lists import load_slop_list
from ..slop.score import Score, score
from . import flags

logger = logging.getLogger("exl_antislop")

_FILES = "text files, batch output, JSON lists, or folders of them"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this command's two actions."""
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    _add_score(actions.add_parser("score", help="the slop index and worst phrases of each file", allow_abbrev=False))
    _add_build(actions.add_parser("build", help="a weighted list of what the texts overuse", allow_abbrev=False))


def _add_score(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(action=_score)
    add = parser.add_argument
    add("files", nargs="+", type=Path, metavar="FILE", help=_FILES)
    add("--slop", default="builtin", metavar="FILE", help="the list to measure against (default: builtin)")
    add("--top", type=flags.bounded(int, 0), default=5, metavar="N", help="phrases to show for each file (default: 5)")
    add("--json", action="store_true", help="print JSON instead of a table")
    add("--chart", type=Path, metavar="SVG", help="also write a bar chart")
    flags.add_encoding_flag(parser)


def _add_build(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(action=_build)
    add = parser.add_argument
    positive = flags.bounded(int, 1)
    add("files", nargs="+", type=Path, metavar="FILE", help=_FILES)
    add("-o", "--output", type=Path, metavar="JSON", help="default: standard output")
    add("--human", action="append", type=Path, metavar="FILE", help="compare with this text, not wordfreq; repeatable")
    add("--prompts", type=Path, metavar="FILE", help="leave out this text's words; batch output brings its own prompts")
    add("--language", default="en", help="for word frequencies and stop words (default: en)")
    add("--min-documents", type=positive, metavar="N", help="default: a twentieth of them, and at least 3")
    add("--size", type=positive, default=600, metavar="N", help="the most entries (default: 600)")
    flags.add_encoding_flag(parser)


def run(args: argparse.Namespace) -> None:
    """Run the chosen action."""
    args.action(args)


def _score(args: argparse.Namespace) -> None:
    if args.chart and suffix_of(args.chart) != ".svg":
        raise InvalidRequest(f"--chart writes SVG, so its name must end in .svg, got {args.chart}")
    check_writable(args.chart, args.files)
    phrases = load_slop_list(args.slop, encoding=args.encoding)
    scores = {}
    for path in args.files:
        documents = read_documents(path, encoding=args.encoding)
        scores[str(path)] = score((document.text for document in documents), phrases)
    if args.json:
        print(_scores_as_json(scores, args.top))
    else:
        Console().print(_scores_as_table(scores, args.top))
    if args.chart:
        bars = [Bar(name, result.slop_index) for name, result in scores.items()]
        write_atomically(args.chart, bar_chart("Slop index (lower is better)", bars))


def _scores_as_json(scores: Mapping[str, Score], top: int) -> str:
    files = []
    for name, result in scores.items():
        hits = [hit._asdict() for hit in result.hits[:top]]
        files.append({"file": name, "slop_index": result.slop_index, "words": result.words, "hits": hits})
    return to_json({"version": 1, "files": files}, indent=2)


def _scores_as_table(scores: Mapping[str, Score], top: int) -> Table:
    table = Table(box=None)
    for heading in ("file", "words", "index", "", "worst phrases"):
        table.add_column(heading, overflow="fold", justify="right" if heading in ("words", "index") else "left")
    highest = max(result.slop_index for result in scores.values()) or 1
    for name, result in scores.items():
        worst = ", ".join(f"{hit.phrase} ×{hit.occurrences}" for hit in result.hits[:top])
        bar = rich.bar.Bar(highest, 0, result.slop_index, width=12)
        table.add_row(Text(name), f"{result.words:,}", f"{result.slop_index:.1f}", bar, Text(worst))
    return table


def _build(args: argparse.Namespace) -> None:
    from ..slop.build import build_list  # wordfreq is slow to import

    human_files = args.human or []
    check_writable(args.output, [*args.files, *human_files, args.prompts])
    documents = _read_all(args.files, args.encoding)
    prompts = read_documents(args.prompts, encoding=args.encoding, needs_text=False) if args.prompts else []
    entries = build_list(
        documents,
        prompts=[f"{document.text} {document.prompt}" for document in prompts],
        human=_read_all(human_files, args.encoding),
        language=args.language,
        min_documents=args.min_documents,
        size=args.size,
    )
    text = "[" + ",".join(f"\n  {to_json(entry)}" for entry in entries) + "\n]\n"
    if args.output:
        write_atomically(args.output, text)
    else:
        print(text, end="")
    logger.info("%d entries from %d documents", len(entries), len(documents))


def _read_all(paths: Iterable[Path], encoding: str | None) -> list[Document]:
    return [document for path in paths for document in read_documents(path, encoding=encoding)]

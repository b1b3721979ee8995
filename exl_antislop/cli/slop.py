"""Measure slop in texts, or build a list from a model's own output."""

import argparse
import logging
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import rich.bar
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..batch.run import run_settings
from ..chart import Bar, bar_chart
from ..errors import InvalidRequest
from ..files import check_writable, suffix_of, to_json, write_atomically
from ..slop.corpus import Document, read_documents
from ..slop.lists import list_as_json, load_slop_list
from ..slop.public_score import PublicScore, Rates
from ..slop.regex_lists import load_regex_list
from ..slop.score import Score, count_patterns, score
from ..slop.starter_patterns import STARTER_PATTERNS
from ..text.phrase_list import phrase_list
from . import flags, slop_learn

logger = logging.getLogger("exl_antislop")

_FILES = "text files, batch output, JSON lists, or folders of them"


class _Measured(NamedTuple):
    """One file's phrases, and how often it has each pattern."""

    phrases: Score
    patterns: Counter[str]
    was_banned: bool  # whether it was written under the very list that measures it
    public: Rates | None

    @property
    def pattern_rate(self) -> float:
        """For each 10,000 words."""
        return 10_000 * self.patterns.total() / max(self.phrases.words, 1)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this command's actions."""
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    _add_score(actions.add_parser("score", help="the slop index and worst phrases of each file", allow_abbrev=False))
    _add_build(actions.add_parser("build", help="a weighted list of what the texts overuse", allow_abbrev=False))
    learn = actions.add_parser("learn", help="a list for a model, from rounds of its own writing", allow_abbrev=False)
    learn.set_defaults(action=slop_learn.run)
    slop_learn.add_arguments(learn)


def _add_score(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(action=_score)
    add = parser.add_argument
    add("files", nargs="+", type=Path, metavar="FILE", help=_FILES)
    add("--slop", default="builtin", metavar="FILE", help="the list to measure against (default: builtin)")
    add("--regex-file", default="builtin", metavar="FILE", help="the patterns to count (default: builtin)")
    add("--regex-flags", default="", metavar="FLAGS", help="flags that those patterns assume, such as ims")
    add("--public", type=Path, metavar="FOLDER", help="also give the Slop Score, from a copy of sam-paech/slop-score")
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
    add("--match", choices=("word", "forms"), default="word", help="how the list will match (default: word)")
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
    names = {pattern: name for name, pattern in STARTER_PATTERNS.items()}
    sources = load_regex_list(args.regex_file, encoding=args.encoding, flags=args.regex_flags)
    patterns = {names.get(source, source): source for source in sources}
    public = PublicScore(args.public) if args.public else None
    scores = {}
    for path in args.files:
        documents = read_documents(path, encoding=args.encoding)
        texts = [document.text for document in documents]
        if was_banned := _were_written_under(documents, phrases):
            advice = "Measure it with another list, or with --public"
            logger.warning("%s was written with this list banned, so a low index proves little. %s", path, advice)
        rates = public.rates(texts) if public else None
        scores[str(path)] = _Measured(score(texts, phrases), count_patterns(texts, patterns), was_banned, rates)
    if args.json:
        print(_scores_as_json(scores, args.top, public))
    else:
        Console().print(_scores_as_table(scores, args.top), *(["", _public_table(scores, public)] if public else []))
    if args.chart:
        bars = [Bar(name, measured.phrases.slop_index) for name, measured in scores.items()]
        write_atomically(args.chart, bar_chart("Slop index (lower is better)", bars))


def _were_written_under(documents: Iterable[Document], phrases: Mapping[str, float]) -> bool:
    digest = run_settings({"slop_phrases": phrases}, {})["slop_phrases"]
    for document in documents:
        with suppress(InvalidRequest):  # a row may hold anything
            if document.banned and (document.banned == digest or phrase_list(document.banned).keys() >= phrases.keys()):
                return True
    return False


def _public_fields(public: PublicScore | None, rates: Rates | None) -> dict[str, object]:
    return {"public": {"score": public.score(rates), **rates._asdict()}} if public and rates else {}


def _scores_as_json(scores: Mapping[str, _Measured], top: int, public: PublicScore | None) -> str:
    files = []
    for name, measured in scores.items():
        commonest = measured.patterns.most_common(top)
        files.append(
            {
                "file": name,
                "slop_index": measured.phrases.slop_index,
                "words": measured.phrases.words,
                "hits": [hit._asdict() for hit in measured.phrases.hits[:top]],
                "pattern_rate": measured.pattern_rate,
                "patterns": [{"pattern": pattern, "occurrences": count} for pattern, count in commonest],
                "was_banned": measured.was_banned,
                **_public_fields(public, measured.public),
            }
        )
    human = {"human": _public_fields(public, public.human)} if public else {}
    return to_json({"version": 1, "files": files, **human}, indent=2)


def _public_table(scores: Mapping[str, _Measured], public: PublicScore) -> Table:
    table = Table(box=None)
    table.add_column("file", overflow="fold")
    for heading in ("Slop Score", "words", "trigrams", "not X, but Y"):
        table.add_column(heading, justify="right")
    rows = [*((name, measured.public) for name, measured in scores.items()), ("human writing", public.human)]
    for name, rates in rows:
        if rates:
            table.add_row(Text(name), f"{public.score(rates):.1f}", *(f"{rate:.2f}" for rate in rates))
    return table


def _scores_as_table(scores: Mapping[str, _Measured], top: int) -> Table:
    table = Table(box=None)
    for heading in ("file", "words", "index", "", "patterns", "worst phrases"):
        is_number = heading in ("words", "index", "patterns")
        table.add_column(heading, overflow="fold", justify="right" if is_number else "left")
    highest = max(measured.phrases.slop_index for measured in scores.values()) or 1
    for name, measured in scores.items():
        index, words, hits = measured.phrases
        worst = ", ".join(f"{hit.phrase} ×{hit.occurrences}" for hit in hits[:top])
        bar = rich.bar.Bar(highest, 0, index, width=12)
        table.add_row(Text(name), f"{words:,}", f"{index:.1f}", bar, f"{measured.pattern_rate:.1f}", Text(worst))
    return table


def _build(args: argparse.Namespace) -> None:
    from ..slop.build import HumanText, build_list  # wordfreq is slow to import

    human_files = args.human or []
    check_writable(args.output, [*args.files, *human_files, args.prompts])
    documents = _read_all(args.files, args.encoding)
    prompts = read_documents(args.prompts, encoding=args.encoding, needs_text=False) if args.prompts else []
    entries = build_list(
        documents,
        prompts=[f"{document.text} {document.prompt}" for document in prompts],
        human=HumanText(_read_all(human_files, args.encoding)) if human_files else None,
        language=args.language,
        min_documents=args.min_documents,
        size=args.size,
        in_forms=args.match == "forms",
    )
    text = list_as_json(entries)
    if args.output:
        write_atomically(args.output, text)
    else:
        print(text, end="")
    logger.info("%d entries from %d documents", len(entries), len(documents))


def _read_all(paths: Iterable[Path], encoding: str | None) -> list[Document]:
    return [document for path in paths for document in read_documents(path, encoding=encoding)]

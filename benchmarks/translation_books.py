"""chrF on the OpenMantra comics (Hinami et al., 2021), whose English is by professional translators.

    python -m benchmarks.translation_books DATA WORK --model MODEL [--pages N] [other flags of translate]

DATA is a clone of mantra-inc/open-mantra-dataset. Each book is translated into WORK by the command itself, so an
interrupted run goes on where it was. The bubbles are given in the dataset's order, with its transcriptions.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import sacrebleu

from exl_antislop.cli import main as command
from exl_antislop.files import to_json, write_atomically
from exl_antislop.ocr.pages import Translation, rectangle
from exl_antislop.translate.store.formats import from_json

BOOKS = ("balloon_dream", "boureisougi", "tojime_no_siora")  # the dataset's other two are held out


class Line(NamedTuple):
    """A bubble's result, and the dataset's English for it."""

    result: Translation
    reference: str


def write_source(data: Path, book: str, page_count: int | None, path: Path) -> list[list[str]]:
    """Write a book's first pages as an OCR file. The result is each page's references."""
    (annotation,) = (one for one in json.loads((data / "annotation.json").read_bytes()) if one["book_title"] == book)
    pages = [page["text"] for page in annotation["pages"] if page["text"]][:page_count]
    records = [
        [
            [rectangle(text["x"], text["y"], text["x"] + text["w"], text["y"] + text["h"]), text["text_ja"]]
            for text in page
        ]
        for page in pages
    ]
    write_atomically(path, to_json(records))
    return [[" ".join(text["text_en"].split()) for text in page] for page in pages]


def lines_in(output: Path, references: Sequence[Sequence[str]]) -> list[Line]:
    """Those of the pages that are finished."""
    pages = from_json(output.read_text("utf-8")).pages if output.exists() else []
    finished = ((page, texts) for page, texts in zip(pages, references, strict=False) if page.is_finished)
    return [Line(*pair) for page, texts in finished for pair in zip(page.regions, texts, strict=True)]


def chrf(lines: Sequence[Line]) -> float:
    """With sacreBLEU's defaults. A flagged line counts as it stands, so an untranslated one scores nothing."""
    translations, references = [line.result.translation for line in lines], [line.reference for line in lines]
    return float(sacrebleu.corpus_chrf(translations, [references]).score)


def main() -> None:
    """Translate what is not done yet, and print each book's figures."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path, help="a folder for the translations; use one for each model or option")
    parser.add_argument("--book", choices=BOOKS, action="append", help="only this one; repeatable")
    parser.add_argument("--pages", type=int, metavar="N", help="only the first N pages with text of each book")
    parser.add_argument("--score-only", action="store_true", help="score what is there, and load no model")
    args, flags = parser.parse_known_args()
    every_line = []
    for book in args.book or BOOKS:
        source, output = args.work / f"{book}.json", args.work / f"{book}.en.json"
        references = write_source(args.data, book, args.pages, source)
        if not args.score_only and command(
            ["translate", str(source), "--from", "ja", "--to", "en", "-o", str(output), *flags]
        ):
            raise SystemExit(1)
        if lines := lines_in(output, references):
            _print(book, lines)
            every_line += lines
    if every_line:
        _print("All", every_line)


def _print(name: str, lines: Sequence[Line]) -> None:
    print(f"{name}: chrF {chrf(lines):.1f} on {len(lines)} lines, {sum(line.result.flagged for line in lines)} flagged")


if __name__ == "__main__":
    main()

"""Scoring and list building on ten times the text."""

from collections.abc import Callable, Iterator
from functools import partial

from exl_antislop.slop.build import build_list
from exl_antislop.slop.corpus import Document
from exl_antislop.slop.score import score

from .common import Lists, Row, interleaved, ratio_row, timed
from .models import english_text


def run(lists: Lists) -> Iterator[Row]:
    """The larger corpus is ten times as much different text, not ten copies."""
    text = english_text()
    large = [Document(text[start : start + 1_000]) for start in range(0, 400_000, 1_000)]
    tasks: dict[str, Callable[[list[Document]], object]] = {
        "score": lambda documents: score((document.text for document in documents), lists.standard),
        "build": lambda documents: build_list(documents),
    }
    for name, task in tasks.items():
        task(large[::10])  # loads the word frequencies
        runs = interleaved({"small": partial(_seconds, task, large[::10]), "large": partial(_seconds, task, large)}, 7)
        yield ratio_row(
            f"`slop {name}` time, 400 kB ÷ 40 kB",
            runs["large"],
            runs["small"],
            f"{min(runs['large']):.2f} s for 400 kB",
        )


def _seconds(task: Callable[[list[Document]], object], documents: list[Document], _round: int) -> float:
    return timed(lambda: task(documents))[0]

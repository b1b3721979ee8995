"""One slot at a time, against the scripts' method of putting the coordinates in the prompt."""

import importlib.util
import itertools
import json
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import sacrebleu

from exl_antislop import Engine
from exl_antislop.models.resolve import PLAIN_DEFAULT_MODEL
from exl_antislop.ocr.formats.polygon_lines import polygon_on
from exl_antislop.ocr.pages import Polygon, rectangle
from exl_antislop.translate import Region, translate_page
from exl_antislop.translate.languages import language

from .common import Lists, Row, interleaved, ratio_row, timed
from .models import cached_gguf, fetch

_LARGE_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"


class _Page(NamedTuple):
    code: str
    sources: list[str]
    references: list[str]
    polygons: list[Polygon]


class _Outcome(NamedTuple):
    seconds: float
    passes: int
    evaluated: int
    texts: list[str]  # for each polygon, the text that came back with it
    in_place: int


def large(lists: Lists) -> Iterator[Row]:
    """On a model that can do the baseline's task, quantised so that a CPU gets through it."""
    if not importlib.util.find_spec("llama_cpp"):
        print("The 1.7B translation table is left as it was: it needs llama-cpp-python")
        return
    with Engine.load(cached_gguf(_LARGE_MODEL, "Q8_0"), gpu_layers=0, progress=False) as engine:
        yield from _compare(engine)


def small(lists: Lists) -> Iterator[Row]:
    """The 360M model cannot do the baseline's task, so this scores our translator alone."""
    pages = _pages()
    with Engine.load(fetch(PLAIN_DEFAULT_MODEL), device="cpu", progress=False) as engine:
        ours = [_measure(engine, pages, "slots", number) for number in range(len(pages))]
    yield from _chrf_rows(pages, ours)


def _compare(engine: Engine) -> Iterator[Row]:
    """Both sides are greedy, start cold, and see the same worked example."""
    pages = _pages()
    runs = interleaved({side: partial(_measure, engine, pages, side) for side in _SIDES}, len(pages))
    ours, theirs = runs["slots"], runs["coordinates"]
    yield ratio_row(
        "Time a page, coordinates in the prompt ÷ our translator",
        [run.seconds for run in theirs],
        [run.seconds for run in ours],
        f"{_work(ours)} against {_work(theirs)}",
    )
    yield from _chrf_rows(pages, ours, theirs)
    polygons = sum(len(page.polygons) for page in pages)
    lost = polygons - sum(run.in_place for run in theirs)
    yield Row("Polygons that the baseline lost or misplaced", f"{lost} of {polygons}", "a lost one scores nothing")


def _work(runs: list[_Outcome]) -> str:
    return f"{sum(run.passes for run in runs):,} passes over {sum(run.evaluated for run in runs):,} tokens"


def _chrf_rows(pages: list[_Page], ours: list[_Outcome], theirs: list[_Outcome] | None = None) -> Iterator[Row]:
    for code in ("ja", "fr"):
        result = f"**{_chrf(pages, ours, code):.1f}**"
        if theirs:
            result += f" against {_chrf(pages, theirs, code):.1f}"
        lines = sum(len(page.references) for page in pages if page.code == code)
        yield Row(f"chrF, {language(code).name} to English", result, f"{lines} lines")


def _chrf(pages: list[_Page], runs: list[_Outcome], code: str) -> float:
    texts, references = [], []
    for page, run in zip(pages, runs, strict=True):
        if page.code == code:
            texts += run.texts
            references += page.references
    return float(sacrebleu.corpus_chrf(texts, [references]).score)


def _measure(engine: Engine, pages: list[_Page], side: str, number: int) -> _Outcome:
    page = pages[number]
    engine.clear_prefix_cache()
    before = engine.status()
    seconds, pairs = timed(lambda: _SIDES[side](engine, page))
    texts = [next((text for text, found in pairs if found == polygon), "") for polygon in page.polygons]
    in_place = sum(found == polygon for (_, found), polygon in zip(pairs, page.polygons, strict=False))
    after = engine.status()
    return _Outcome(
        seconds, after.passes - before.passes, after.evaluated_tokens - before.evaluated_tokens, texts, in_place
    )


def _by_slots(engine: Engine, page: _Page) -> list[tuple[str, Polygon | None]]:
    results = translate_page(engine, list(map(Region, page.sources, page.polygons)), page.code, "en")
    return [(result.translation, result.polygon) for result in results]


def _coordinate_prompt(page: _Page) -> str:
    source = language(page.code)
    example = _polygons(len(source.sample), seed=0)
    sections = [
        (source.name, source.sample, example),
        ("English", language("en").sample[: len(example)], example),
        (source.name, page.sources, page.polygons),
    ]
    worked = "".join(
        f"::{name.upper()} TEXT::\n{_lines(texts, boxes)}::END TEXT::\n\n" for name, texts, boxes in sections
    )
    return worked + "::ENGLISH TEXT::\n"


def _pairs(answer: str) -> list[tuple[str, Polygon | None]]:
    return [(text, polygon_on(line)) for text, line in itertools.pairwise(answer.split("\n")) if polygon_on(line)]


def _by_coordinates(engine: Engine, page: _Page) -> list[tuple[str, Polygon | None]]:
    cap = round(1.5 * len(engine.tokenize(_lines(page.references, page.polygons))))
    return _pairs(engine.generate(_coordinate_prompt(page), stop="::END TEXT", temperature=0, max_tokens=cap).text)


_SIDES = {"slots": _by_slots, "coordinates": _by_coordinates}


def _lines(texts: Sequence[str], polygons: list[Polygon]) -> str:
    return "".join(f"{text}\n{json.dumps(polygon)}\n" for text, polygon in zip(texts, polygons, strict=True))


def _polygons(count: int, seed: int) -> list[Polygon]:
    rng = random.Random(seed)
    corners = [(float(rng.randint(0, 500)), float(80 * row + rng.randint(0, 40))) for row in range(count)]
    return [rectangle(x, y, x + rng.randint(120, 300), y + rng.randint(18, 30)) for x, y in corners]


def _pages() -> list[_Page]:
    rows = defaultdict(list)
    for line in Path(__file__).with_name("translation_pages.tsv").read_text("utf-8").splitlines()[1:]:
        code, page, source, reference = line.split("\t")
        rows[code, page].append((source, reference))
    return [
        _Page(code, [source for source, _ in pairs], [reference for _, reference in pairs], _polygons(len(pairs), seed))
        for seed, ((code, _), pairs) in enumerate(rows.items(), 1)
    ]

"""How many broken answers are fixed or flagged, and how many right ones are flagged. No model runs."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from exl_antislop.ocr.pages import Region, Translation, rectangle
from exl_antislop.text.stops import StopBuffer
from exl_antislop.translate.languages import language
from exl_antislop.translate.model_profile import ModelProfile
from exl_antislop.translate.task import parse_task
from exl_antislop.translate.translator import Attempt, Translator

from .common import Lists, Row

SETS = {"first set": "translation_checks_tuning.jsonl", "second set": "translation_checks_held_out.jsonl"}
_MODEL = ModelProfile(8192, len)


class Case(BaseModel):
    """An answer and its label. `cleaned` is the translation within a broken answer, if it holds one."""

    by: str
    label: Literal["right", "broken", "mistranslated"]
    kind: str
    pair: tuple[str, str]
    source: str
    answer: str
    cleaned: str | None = None
    cut: bool = False
    earlier: list[tuple[str, str]] = []
    glossary: list[tuple[str, str]] = []


def run(lists: Lists) -> Iterator[Row]:
    """Three rows for each set of answers."""
    for name, file in SETS.items():
        cases = load_cases(file)
        for label, measure in (
            ("broken", "Broken answers fixed or flagged"),
            ("right", "Right answers flagged or altered"),
            ("mistranslated", "Fluent mistranslations flagged"),
        ):
            yield _row(f"{measure}, {name}", [case for case in cases if case.label == label])


def load_cases(file: str) -> list[Case]:
    """The answers in one of `SETS`."""
    lines = Path(__file__).with_name(file).read_text("utf-8").splitlines()
    return [Case(**json.loads(line)) for line in lines]


def result_of(case: Case) -> Translation:
    """What the translator makes of a model that gives this answer, however often it is asked."""
    request = {
        "regions": [Region(case.source, rectangle(0, 0, 1, 1))],
        "source_language": case.pair[0],
        "target_language": case.pair[1],
        "glossary": case.glossary,
        "context": case.earlier,
    }
    for step in Translator(*parse_task(request), _MODEL).steps():
        if not isinstance(step, Attempt):
            return step
        if case.kind == "example" and language(case.pair[1]).sample[0] not in step.settings["prompt"]:
            continue  # a model cannot copy an example that it is not shown
        stops = StopBuffer(step.settings["stop"])
        step.answer = stops.feed(case.answer) + stops.flush()
        step.was_cut = case.cut and step.answer == case.answer
    raise AssertionError("the translator gave no result")


def is_caught(case: Case, result: Translation) -> bool:
    """Whether the translator stepped in. For a broken answer, a change counts only if it is the right one."""
    if result.flagged:
        return True
    if case.label == "right":
        return result.translation not in (case.answer.strip(), case.source)
    return result.translation == case.cleaned


def _row(measure: str, cases: Sequence[Case]) -> Row:
    caught = [case for case in cases if is_caught(case, result_of(case))]
    real, real_caught = (sum(case.by != "written" for case in group) for group in (cases, caught))
    share = f"**{len(caught) / len(cases):.1%}** ({len(caught)} of {len(cases)})"
    return Row(measure, share, f"{real_caught} of {real} from SmolLM2")

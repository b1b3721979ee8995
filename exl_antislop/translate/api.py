"""Runs the translator on a local engine."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..engine.engine import Engine
from ..errors import AntislopError
from ..ocr.pages import Region, Translation
from .model_profile import ModelProfile
from .task import parse_task
from .translator import Attempt, Translator


def translate_page(
    engine: Engine,
    regions: Sequence[Region | Mapping[str, Any]],
    source_language: str,
    target_language: str,
    **options: Any,
) -> Iterator[Translation]:
    """Yield one Translation for each region, in order. docs/translate.md lists the options."""
    languages = {"source_language": source_language, "target_language": target_language}
    task, settings = parse_task({"regions": regions, **languages, **options})
    return _run(engine, Translator(task, settings, ModelProfile.of(engine)))


def _run(engine: Engine, translator: Translator) -> Iterator[Translation]:
    for step in translator.steps():
        if not isinstance(step, Attempt):
            yield step
            continue
        try:
            done = engine.generate(**step.settings)
        except AntislopError as error:
            step.failed(error)
            continue
        if done.finish_reason == "cancelled":
            raise AntislopError("the engine is closed", "closed")
        step.answered(done)

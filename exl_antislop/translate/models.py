"""What a job needs of a model, and the engine as one. `Client` and `OpenAIClient` are such models as they are."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from typing import Any, Protocol

from ..engine.engine import Engine
from ..errors import AntislopError
from ..generation.events import Done, Event, Released
from ..ocr.pages import Region, Translation
from .model_profile import ModelProfile
from .task import MOST_CANDIDATES, parse_task
from .translator import Attempt, Translator

Regions = Sequence[Region | Mapping[str, Any]]


class Model(Protocol):
    """Anything that translates a page."""

    def translate(
        self, regions: Regions, source_language: str, target_language: str, **options: Any
    ) -> Iterable[Translation]:
        """One Translation for each region, in order."""


def translate_page(
    engine: Engine | Model, regions: Regions, source_language: str, target_language: str, **options: Any
) -> Iterator[Translation]:
    """Yield one Translation for each region, in order. docs/translation-quality.md lists the options."""
    if not isinstance(engine, Engine):
        return iter(engine.translate(regions, source_language, target_language, **options))

    languages = {"source_language": source_language, "target_language": target_language}
    task, settings = parse_task({"regions": regions, **languages, **options})
    return results_of(Translator(task, settings, ModelProfile.of(engine)), partial(_answer, engine))


def results_of(translator: Translator, answer: Callable[[Attempt], None]) -> Iterator[Translation]:
    """Run a translator, with a function that puts each attempt to a model."""
    for step in translator.steps():
        if not isinstance(step, Attempt):
            yield step
            continue
        try:
            answer(step)
        except AntislopError as error:
            step.failed(error)


def _answer(engine: Engine, attempt: Attempt) -> None:
    events = engine.stream(**attempt.settings)
    first = next(events)
    with ThreadPoolExecutor(MOST_CANDIDATES) as pool:
        sampling = [pool.submit(_take, sample, engine.stream(**sample.settings)) for sample in attempt.samples]
        _take(attempt, chain([first], events))
        for future in sampling:
            future.result()


def _take(attempt: Attempt, events: Iterable[Event]) -> None:
    try:
        for event in events:
            if isinstance(event, Released):
                attempt.released(event)
            elif isinstance(event, Done):
                if event.finish_reason == "cancelled":
                    raise AntislopError("the engine is closed", "closed")
                attempt.answered(event)
    except AntislopError as error:
        attempt.failed(error)

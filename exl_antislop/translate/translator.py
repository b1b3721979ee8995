"""Walks a page: writes the frame, asks for one slot at a time, and judges each answer. It does no I/O."""

import re
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import AntislopError, InvalidRequest
from ..generation.events import Done
from ..ocr.blocks import group_into_blocks, join_text
from ..ocr.pages import Translation, bounds, rectangle
from . import verdicts
from .frame import Model, fill
from .glossary import Glossary
from .languages import language
from .task import Task

CONTEXT_LINES = 6
# The first try is greedy. A retry must differ, so it samples, and leans against ending at once or looping.
_RETRIES = (
    {"temperature": 0.5, "min_p": 0.1, "min_tokens": 1, "frequency_penalty": 0.3},
    {"temperature": 0.9, "min_p": 0.1, "min_tokens": 1, "frequency_penalty": 0.6},
)
_BREAK = re.compile(r"[.!?。！？]\s*|[,;、，]\s*|\s+")


@dataclass
class Attempt:
    """A request for the region at `index`. Whoever runs it reports the outcome here, then goes on."""

    index: int
    settings: dict[str, Any]
    answer: str = ""
    was_cut: bool = False

    def answered(self, done: Done) -> None:
        """Take the model's answer."""
        self.answer, self.was_cut = done.text, done.finish_reason == "length"

    def failed(self, error: AntislopError) -> None:
        """Bans that leave no way through make an empty answer, for this region alone. Anything else ends the page."""
        if error.code != "ban_exhausted":
            raise error


class Translator:
    """Each prompt extends the last one, so the model's cache only ever grows within a window of the page."""

    def __init__(self, task: Task, settings: Mapping[str, Any], model: Model) -> None:
        self._task, self._settings, self._model = task, settings, model
        self._languages = source, target = language(task.source_language), language(task.target_language)
        self._names = {"source_language": source.name, "target_language": target.name}
        self._glossary = Glossary(task.glossary)
        built_in = tuple(zip(source.sample, target.sample, strict=False))
        self._examples = built_in if task.examples is None else task.examples
        sample = " ".join(target.sample)
        self._tokens_per_letter = model.count(sample) / verdicts.weight(sample) if sample else 1.5

        self._history = list(task.context[-CONTEXT_LINES:])
        self._parts: list[str] = []  # every source that needs the model, in order
        self._prompt, self._window_end = "", 0

    def steps(self) -> Iterator[Attempt | Translation]:
        """Yield attempts to run, and exactly one Translation for each region or block, in order."""
        by_block = self._task.unit == "block"
        units = group_into_blocks(self._task.regions) if by_block else [[region] for region in self._task.regions]
        sources = [join_text(region.text for region in unit) if by_block else unit[0].text for unit in units]
        spans = []
        for source in sources:
            parts = self._split(self._model.plain(source)) if verdicts.needs_translation(source) else []
            spans.append(range(len(self._parts), len(self._parts) + len(parts)))
            self._parts += parts
        for index, (unit, source, span) in enumerate(zip(units, sources, spans, strict=True)):
            texts, status = [], "ok" if span else "skipped"
            for part in span:
                text, problem = yield from self._translate(index, part)
                texts.append(text)
                status = problem or status
            translation = source if texts == self._parts[span.start : span.stop] else join_text(texts)
            if status == "ok" and not self._glossary.is_followed(source, translation):
                status = "glossary"
            polygons = [region.polygon for region in unit]
            outline = polygons[0] if len(unit) == 1 else rectangle(*bounds(*polygons))
            yield Translation(outline, source, translation, status, polygons if by_block else [])

    def _translate(self, index: int, part: int) -> Generator[Attempt, None, tuple[str, str | None]]:
        source = self._parts[part]
        if not verdicts.needs_translation(source):
            return source, None
        cap = self._cap(source)
        slot = self._slot(source).rstrip(" ")  # a model puts the space on its own first token
        if part >= self._window_end or not self._fits(self._prompt + slot, cap):
            self._open_window(part, slot, cap)
        answer, problem = yield from self._ask(index, source, self._prompt + slot, cap)
        if self._prompt and self._task.examples is None and verdicts.copies_example(source, answer, self._examples):
            # The answer may be right all the same, so the model is asked again where it has nothing to copy.
            answer, problem = yield from self._ask(index, source, self._head([source]) + slot, cap)
        if problem is None:  # only good answers join the frame, since the model imitates what it sees
            self._history.append((source, answer))
            self._prompt += self._entry(source, answer)
        return answer if problem in (None, "truncated") else source, problem

    def _ask(self, index: int, source: str, prompt: str, cap: int) -> Generator[Attempt, None, tuple[str, str | None]]:
        """The first answer that can stand, or else the last one and its fault."""
        closing = fill(self._task.template.after, self._names).strip().partition("\n")[0]
        stops = ["\n", closing] if closing else ["\n"]
        settings = {"temperature": 0, "seed": 0, **self._settings}
        for retry, changes in enumerate(({}, *_RETRIES)):
            request = {"prompt": prompt, "stop": stops, "max_tokens": cap, "seed": settings["seed"] ^ retry}
            attempt = Attempt(index, settings | changes | request)
            yield attempt
            answer = " ".join(attempt.answer.split())
            problem = verdicts.fault(source, answer, attempt.was_cut, self._languages)
            if problem is None:
                break
        return answer, problem

    def _cap(self, source: str) -> int:
        """Three times the expected length, so that a real repetition passes and an endless one is cut."""
        expected = verdicts.weight(source) * self._tokens_per_letter
        return max(12 + round(3 * expected), self._model.count(source) + 4)

    def _open_window(self, part: int, slot: str, cap: int) -> None:
        """Start a new prompt at `part`, with as much of the page and of the history as leaves room to work."""
        budget = self._model.max_seq_len // 5
        ahead = self._within(self._parts[part : part + 200], budget) or self._parts[part : part + 1]
        recent = [self._entry(*pair) for pair in reversed(self._history[-CONTEXT_LINES:])]
        examples = [self._entry(*pair) for pair in self._examples]
        entries = "".join((*examples, *reversed(self._within(recent, budget // 2))))
        self._window_end = part + len(ahead)
        for page, earlier in ((ahead, entries), (ahead[:1], "".join(examples)), (ahead[:1], "")):
            self._prompt = self._head(page) + earlier
            if self._fits(self._prompt + slot, cap):
                return
            self._window_end = part + 1
        self._prompt = ""
        if not self._fits(slot, cap):
            raise InvalidRequest(f"the template leaves no room in a context of {self._model.max_seq_len} tokens")

    def _head(self, page: Sequence[str]) -> str:
        text = "\n".join(page)
        terms = "".join(f"\n{source} = {target}" for source, target in self._glossary.terms_in(text))
        values = {"page": text, "glossary": f"\n\nUse these translations:{terms}" if terms else ""}
        return self._model.instruct(fill(self._task.template.head, self._names | values))

    def _slot(self, source: str) -> str:
        return fill(self._task.template.before, self._names | {"source": source})

    def _entry(self, source: str, translation: str) -> str:
        plain = self._model.plain
        return f"{self._slot(plain(source))}{plain(translation)}{fill(self._task.template.after, self._names)}\n"

    def _fits(self, prompt: str, cap: int) -> bool:
        return self._model.count(prompt) + cap < self._model.max_seq_len

    def _within(self, texts: Sequence[str], budget: int) -> list[str]:
        """The first texts, as many as fit in `budget` tokens."""
        for index, text in enumerate(texts):
            budget -= self._model.count(text) + 1
            if budget < 0:
                return list(texts[:index])
        return list(texts)

    def _split(self, source: str) -> list[str]:
        """A source too long for the context, cut near its middle at the strongest break, until the parts fit."""
        if len(source) < 2 or self._model.count(source) + self._cap(source) <= self._model.max_seq_len // 2:
            return [source]
        middle = len(source) // 2
        breaks = [found for found in _BREAK.finditer(source) if abs(found.end() - middle) < middle // 2]
        best = min(breaks, key=lambda found: (found[0][0] not in ".!?。！？", abs(found.end() - middle)), default=None)
        cut = best.end() if best else middle
        return self._split(source[:cut].strip()) + self._split(source[cut:].strip())

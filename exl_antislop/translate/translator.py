"""Walks a page: asks for one line at a time, judges each answer, and tries again. It does no I/O."""

import re
from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ..errors import AntislopError, InvalidRequest
from ..generation.events import Done
from ..ocr.blocks import group_into_blocks, join_text
from ..ocr.pages import Region, Translation, bounds, rectangle
from . import verdicts
from .glossary import Pair
from .languages import language
from .model_profile import ModelProfile
from .page_prompt import PagePrompt
from .task import Task

# The first try is greedy. A retry must differ, so it samples, and leans against ending at once or looping.
_TRIES: tuple[dict[str, float], ...] = (
    {},
    {"temperature": 0.5, "min_p": 0.1, "min_tokens": 1, "frequency_penalty": 0.3},
    {"temperature": 0.9, "min_p": 0.1, "min_tokens": 1, "frequency_penalty": 0.6},
)
_TOKENS_PER_LETTER = 1.5  # for a language with no sample to measure
_SENTENCE_ENDS = ".!?。！？"
_BREAK = re.compile(rf"[{_SENTENCE_ENDS}]\s*|[,;、，]\s*|\s+")


@dataclass
class Attempt:
    """A request for the region at `index`. Whoever runs it reports the outcome here, then goes on."""

    index: int
    settings: dict[str, Any]
    answer: str = ""
    was_cut: bool = False

    def answered(self, done: Done) -> None:
        """Take the model's answer."""
        self.answer = done.text
        self.was_cut = done.finish_reason == "length"

    def failed(self, error: AntislopError) -> None:
        """Bans that leave no way through make an empty answer, for this region alone. Anything else ends the page."""
        if error.code != "ban_exhausted":
            raise error


class _Unit(NamedTuple):
    """What gets one Translation: a region, or a block of them. `positions` are its lines', among the page's."""

    regions: list[Region]
    source: str
    positions: range


class _Answer(NamedTuple):
    text: str
    fault: verdicts.Fault | None


class Translator:
    """One page. It yields the requests that it needs, so that an engine, a server or a function can run them."""

    def __init__(self, task: Task, settings: Mapping[str, Any], model: ModelProfile) -> None:
        self._task = task
        self._settings = {"temperature": 0, "seed": 0, **settings}
        self._model = model
        self._source = language(task.source_language)
        self._target = language(task.target_language)
        self._prompt = PagePrompt(task, self._source, self._target, model)
        self._lines: list[str] = []  # the page as the model sees it, with long sources split
        sample = " ".join(self._target.sample)
        self._tokens_per_letter = (
            model.count_tokens(sample) / verdicts.letters(sample) if sample else _TOKENS_PER_LETTER
        )

    def steps(self) -> Iterator[Attempt | Translation]:
        """Yield attempts to run, and exactly one Translation for each region or block, in order."""
        units = self._lay_out()
        keep = self._task.keep if self._task.keep is not None else [None] * len(units)
        if len(keep) != len(units):
            raise InvalidRequest(f"keep must have an item for each of the {len(units)} results, and has {len(keep)}")
        for index, (unit, kept) in enumerate(zip(units, keep, strict=True)):
            if kept is not None:
                if unit.positions and kept.strip():
                    self._prompt.add(Pair(unit.source, kept))
                yield replace(self._translation(unit, []), translation=kept, status="ok")
                continue
            answers = []
            for position in unit.positions:
                answer = yield from self._translate_line(index, position)
                answers.append(answer)
            yield self._translation(unit, answers)

    def _lay_out(self) -> list[_Unit]:
        """Make the page's units, and its lines. A unit with nothing to translate has no lines."""
        by_block = self._task.unit == "block"
        groups = group_into_blocks(self._task.regions) if by_block else [[region] for region in self._task.regions]
        units = []
        for regions in groups:
            source = join_text(region.text for region in regions) if by_block else regions[0].text
            start = len(self._lines)
            if verdicts.needs_translation(source):
                self._lines += self._split(self._model.plain(source))
            units.append(_Unit(regions, source, range(start, len(self._lines))))
        return units

    def _translation(self, unit: _Unit, answers: list[_Answer]) -> Translation:
        texts = [answer.text for answer in answers]
        is_unchanged = texts == [self._lines[position] for position in unit.positions]
        text = unit.source if is_unchanged else join_text(texts)
        faults = [answer.fault for answer in answers if answer.fault]
        if not answers:
            status = "skipped"
        elif faults:
            status = faults[-1]
        elif not self._prompt.glossary.is_followed(unit.source, text):
            status = "glossary"
        else:
            status = "ok"
        polygons = [region.polygon for region in unit.regions]
        outline = polygons[0] if len(polygons) == 1 else rectangle(*bounds(*polygons))
        return Translation(outline, unit.source, text, status, polygons if self._task.unit == "block" else [])

    def _translate_line(self, index: int, position: int) -> Generator[Attempt, None, _Answer]:
        """The line's translation. If no answer can stand, it is the line itself, with the last answer's fault."""
        line = self._lines[position]
        if not verdicts.needs_translation(line):
            return _Answer(line, None)
        max_tokens = self._max_tokens(line)
        answer = yield from self._ask(
            index, line, self._prompt.asking_for(self._lines, position, max_tokens), max_tokens
        )
        may_copy = self._task.examples is None and not self._prompt.is_bare
        if may_copy and verdicts.copies_example(line, answer.text, self._prompt.examples):
            # The answer may be right all the same, so the model is asked again where it has nothing to copy.
            answer = yield from self._ask(index, line, self._prompt.asking_alone_for(line), max_tokens)
        if answer.fault is None:  # only good answers join the prompt, since the model imitates what it sees
            self._prompt.add(Pair(line, answer.text))
        elif answer.fault != "truncated":
            return _Answer(line, answer.fault)
        return answer

    def _ask(self, index: int, line: str, prompt: str, max_tokens: int) -> Generator[Attempt, None, _Answer]:
        """The first answer that can stand, or else the last one."""
        request = {"prompt": prompt, "stop": self._prompt.stops(), "max_tokens": max_tokens}
        for number, changes in enumerate(_TRIES):
            attempt = Attempt(index, {**self._settings, **changes, **request, "seed": self._settings["seed"] ^ number})
            yield attempt
            text = " ".join(attempt.answer.split())
            fault = verdicts.fault(line, text, attempt.was_cut, self._source, self._target)
            if fault is None:
                break
        return _Answer(text, fault)

    def _max_tokens(self, line: str) -> int:
        """Three times the expected length, so that a real repetition passes and an endless one is cut."""
        expected = verdicts.letters(line) * self._tokens_per_letter
        return max(12 + round(3 * expected), self._model.count_tokens(line) + 4)

    def _split(self, source: str) -> list[str]:
        """A source too long for the context, cut in two until the parts fit."""
        needed = self._model.count_tokens(source) + self._max_tokens(source)
        if len(source) < 2 or needed <= self._model.max_seq_len // 2:
            return [source]
        cut = _break_near_middle(source)
        return self._split(source[:cut].strip()) + self._split(source[cut:].strip())


def _break_near_middle(text: str) -> int:
    """The nearest end of a sentence within the middle half, or else a comma or a space, or else the middle itself."""
    middle = len(text) // 2
    breaks = [found for found in _BREAK.finditer(text) if abs(found.end() - middle) < middle // 2]
    sentence_ends = [found for found in breaks if found[0][0] in _SENTENCE_ENDS]
    places = [found.end() for found in sentence_ends or breaks]
    return min(places, key=lambda place: abs(place - middle), default=middle)

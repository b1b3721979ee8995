"""Walks a page: asks for one line at a time, checks each answer, and tries again. It does no I/O."""

import re
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

from ..errors import AntislopError, InvalidRequest
from ..fields import Keywords
from ..generation.events import Done, Released
from ..ocr.blocks import group_into_blocks, join_lines, join_text
from ..ocr.pages import Region, Translation, bounds, rectangle
from .glossary.terms import Glossary, Pair
from .model_profile import ModelProfile, Prompt
from .prompts.page_prompt import CONTEXT_LINES, PagePrompt
from .prompts.presets import layout_for
from .sentences import divide, sentence_length
from .status import KEEP_THE_ANSWER, Status
from .task import Task
from .validation.checks import Checker
from .validation.cleanup import opens_a_thought, translation_in
from .validation.meaning import Candidate, choose, is_doubtful
from .validation.measures import comparable, letters, needs_translation
from .validation.repeats import REMEMBERED_LINES, Repeats, copies_example

# The first try is greedy. A retry must differ, so it samples, and leans against ending at once or looping.
_TRIES: tuple[dict[str, float], ...] = (
    {},
    {"temperature": 0.5, "min_p": 0.1, "min_tokens": 1, "frequency_penalty": 0.3},
    {"temperature": 0.9, "min_p": 0.1, "min_tokens": 1, "frequency_penalty": 0.6},
)
_SAMPLING = {"temperature": 1.0, "min_p": 0.1}  # of the candidates beside the first try
_DEFAULT_CANDIDATES = 8
_LEAST_BATCH = 4  # with a smaller one, they cost too much to be the default
_MAY_STAND = (None, Status.DOUBTFUL)  # another try would be a guess as well
_AHEAD = 4  # units that are looked at for the end of a sentence
_TOKENS_PER_LETTER = 1.5  # for a language with no sample to measure
_TOKENS_FOR_A_PREFACE = 40
_TOKENS_FOR_A_THOUGHT = 2048  # or a third of the context
_TOKENS_TO_CLOSE_A_THOUGHT = 16
_SENTENCE_ENDS = ".!?。！？"
_BREAK = re.compile(rf"[{_SENTENCE_ENDS}]\s*|[,;、，]\s*|\s+")

_PromptWriter = Callable[[int], Prompt]  # takes the number of tokens to leave room for


@dataclass
class Attempt:
    """A request for the region at `index`. Whoever runs it reports the outcome here, then goes on.

    Its `samples` are to be run too. They have its prompt, so they find that cached if they start after its first event.
    """

    index: int
    settings: dict[str, Any]
    samples: list["Attempt"] = field(default_factory=list)
    answer: str = ""
    was_cut: bool = False
    reasoning: str = ""
    logprobs: list[float] = field(default_factory=list)

    def released(self, event: Released) -> None:
        """Take a piece of the answer as it comes."""
        self.logprobs += [token.logprob for token in event.logprobs]

    def answered(self, done: Done) -> None:
        """Take the model's answer."""
        self.answer = done.text
        self.reasoning = done.reasoning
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
    fault: Status | None


class Translator:
    """One page. It yields the requests that it needs, so that an engine, a server or a function can run them."""

    def __init__(self, task: Task, settings: Mapping[str, Any], model: ModelProfile) -> None:
        self._task = task
        self._model = model._replace(may_think=task.think)
        self._layout = layout_for(task, self._model)
        self._settings = {"temperature": 0, "seed": 0, **self._layout.sampling, **settings}
        self._checks_meaning = task.check_meaning and not task.template  # a template may ask for anything
        if self._checks_meaning:
            self._settings["logprobs"] = 0
        source, target = self._layout.source, self._layout.target
        glossary = Glossary(task.glossary)
        self._checker = Checker(source, target, glossary, any_length=task.template is not None)
        self._repeats = Repeats()
        self._built_in_examples: list[Pair] = []
        if task.examples is None and self._layout.sees_the_page:
            self._built_in_examples = list(map(Pair, source.sample, target.sample))
        offers_readings = self._layout.sees_the_page and not task.template
        self._prompt = PagePrompt(self._layout, glossary, task.examples or self._built_in_examples, offers_readings)
        self._lines: list[str] = []  # the page as the model sees it, with long sources split
        self._thinks = task.think  # or, later, it has been seen to think though it was told not to
        sample = " ".join(target.sample[:3])
        self._tokens_per_letter = model.count_tokens(sample) / letters(sample) if sample else _TOKENS_PER_LETTER

    def steps(self) -> Iterator[Attempt | Translation]:
        """Yield attempts to run, and exactly one Translation for each region or block, in order."""
        units = self._lay_out()
        keep = self._task.keep if self._task.keep is not None else [None] * len(units)
        if len(keep) != len(units):
            raise InvalidRequest(f"keep must have an item for each of the {len(units)} results, and has {len(keep)}")
        context = self._task.context[-REMEMBERED_LINES:]
        for pair in context[: -2 * CONTEXT_LINES]:  # too far back to be shown
            self._repeats.add(pair)
        for pair in context[-2 * CONTEXT_LINES :]:
            self._remember_given(pair)
        index = 0
        while index < len(units):
            unit, kept = units[index], keep[index]
            if kept is not None:
                if unit.positions and kept.strip():
                    self._remember_given(Pair(unit.source, kept))
                results = [replace(self._translation(unit, []), translation=kept, status=Status.OK.value)]
            else:
                waiting = list(
                    takewhile(lambda later: keep[later] is None, range(index, min(index + _AHEAD, len(units))))
                )
                results = yield from self._translate_units(index, [units[later] for later in waiting])
            yield from results
            index += len(results)

    def _translate_units(self, index: int, units: list[_Unit]) -> Generator[Attempt, None, list[Translation]]:
        """The first unit's result, and those of the ones that its sentence runs on into."""
        whole = list(takewhile(lambda unit: len(unit.positions) == 1, units))
        lines = [self._lines[unit.positions[0]] for unit in whole]
        # A user's template may ask for anything, and its answer cannot be divided.
        if self._task.join_sentences and not self._task.template and (count := sentence_length(lines)) > 1:
            sentence = join_text(lines[:count])
            if self._split(sentence) == [sentence]:
                answer = yield from self._translate_line(index, whole[0].positions[0], sentence)
                if answer.fault in _MAY_STAND and (pieces := divide(answer.text, lines[:count])):
                    return [
                        self._translation(unit, [answer._replace(text=piece)])
                        for unit, piece in zip(whole, pieces, strict=False)
                    ]
        answers = []
        for position in units[0].positions:
            answers.append((yield from self._translate_line(index, position, self._lines[position])))
        return [self._translation(units[0], answers)]

    def _lay_out(self) -> list[_Unit]:
        """Make the page's units, and its lines. A unit with nothing to translate has no lines."""
        by_block = self._task.unit == "block"
        groups = group_into_blocks(self._task.regions) if by_block else [[region] for region in self._task.regions]
        units = []
        for regions in groups:
            source = regions[0].text
            if by_block:
                source = join_lines((region.text for region in regions), self._layout.source.code)
            start = len(self._lines)
            if needs_translation(source):
                self._lines += self._split(self._model.plain(source))
            units.append(_Unit(regions, source, range(start, len(self._lines))))
        return units

    def _translation(self, unit: _Unit, answers: list[_Answer]) -> Translation:
        texts = [answer.text for answer in answers]
        is_unchanged = texts == [self._lines[position] for position in unit.positions]
        text = unit.source if is_unchanged else join_text(texts)
        faults = [answer.fault for answer in answers if answer.fault]
        status = (faults[-1] if faults else Status.OK if answers else Status.SKIPPED).value
        polygons = [region.polygon for region in unit.regions]
        outline = polygons[0] if len(polygons) == 1 else rectangle(*bounds(*polygons))
        return Translation(outline, unit.source, text, status, polygons if self._task.unit == "block" else [])

    def _remember_given(self, pair: Pair) -> None:
        """The caller's translations may be flagged ones too, and the model imitates what it sees."""
        self._repeats.add(pair)
        if self._checker.fault(pair.source, pair.target) is None:
            self._prompt.add(pair)

    def _translate_line(self, index: int, position: int, line: str) -> Generator[Attempt, None, _Answer]:
        """The line's translation. If no answer is of any use, it is the line itself, with the last answer's fault."""
        if not needs_translation(line):
            return _Answer(line, None)
        answer = yield from self._ask(index, line, partial(self._prompt.asking_for, line, self._lines, position))
        copied = self._repeats.of(line, answer.text)
        examples = [example for example in self._built_in_examples if example in self._prompt.shown]
        if copied or copies_example(line, answer.text, examples):
            # The answer may be right all the same, so the model is asked again where it has nothing to copy.
            self._prompt.forget(copied)
            answer = yield from self._ask(index, line, partial(self._prompt.asking_alone_for, line))
            if self._repeats.is_stuck(line, answer.text) and answer.fault in (None, *KEEP_THE_ANSWER):
                answer = _Answer(answer.text, Status.REPEATED)
        self._repeats.add(Pair(line, answer.text))
        if answer.fault in _MAY_STAND:  # only good answers join the prompt, since the model imitates what it sees
            self._prompt.add(Pair(line, answer.text))
        elif answer.fault not in KEEP_THE_ANSWER:
            return _Answer(line, answer.fault)
        return answer

    def _ask(self, index: int, line: str, write_prompt: _PromptWriter) -> Generator[Attempt, None, _Answer]:
        """The first answer that can stand, or else the first that is of some use, or else the last."""
        answers = []
        for number, changes in enumerate(_TRIES):
            settings = {**self._settings, **changes, "seed": self._settings["seed"] ^ number}
            answer = yield from self._try(index, line, write_prompt, settings, is_first=number == 0)
            if answer.fault in _MAY_STAND:
                return answer
            answers.append(answer)
        return next((answer for answer in answers if answer.fault in KEEP_THE_ANSWER), answers[-1])

    def _try(
        self, index: int, line: str, write_prompt: _PromptWriter, settings: Keywords, is_first: bool
    ) -> Generator[Attempt, None, _Answer]:
        """One try. A reply that ends before its translation begins is asked for again, with room to go on."""
        attempt = self._attempt(index, settings | self._request(line, write_prompt, self._layout.stops()), is_first)
        yield attempt
        text = translation_in(attempt.answer, line)
        starts_to_think = not self._thinks and (bool(attempt.reasoning) or opens_a_thought(attempt.answer))
        self._thinks |= starts_to_think
        later_stops = self._layout.stops_past_a_line_break()
        was_stopped_short = not text and later_stops not in (None, self._layout.stops())
        if starts_to_think or was_stopped_short:
            stops = self._layout.stops() if later_stops is None else later_stops
            spare = min(_TOKENS_FOR_A_PREFACE, self._model.max_seq_len // 16)
            attempt = self._attempt(index, settings | self._request(line, write_prompt, stops, spare), is_first)
            yield attempt
        return self._choose(line, attempt)

    def _attempt(self, index: int, settings: Keywords, is_first: bool) -> Attempt:
        count = self._task.candidates
        if count == "auto":
            is_cheap = self._model.batch_size >= _LEAST_BATCH and not self._thinks
            count = _DEFAULT_CANDIDATES if is_cheap and not self._task.template else 1
        seeds = [settings["seed"] ^ (number * len(_TRIES)) for number in range(1, count if is_first else 1)]
        if seeds:
            settings = settings | {"logprobs": 0}
        return Attempt(index, settings, [Attempt(index, settings | _SAMPLING | {"seed": seed}) for seed in seeds])

    def _choose(self, line: str, attempt: Attempt) -> _Answer:
        """Of the candidates that pass the checks, the one that is most like the rest. If none does, the first."""
        answers = [(self._checked(line, one), one.logprobs) for one in (attempt, *attempt.samples)]
        sound = [Candidate(answer.text, logprobs) for answer, logprobs in answers if answer.fault is None]
        if not sound:
            return answers[0][0]
        chosen = choose([one for one in sound if comparable(one.text)] or sound)  # "Huh?" says more than "?"
        was_a_guess = is_doubtful(attempt.logprobs, [sample.logprobs for sample in attempt.samples])
        return _Answer(chosen.text, Status.DOUBTFUL if self._checks_meaning and was_a_guess else None)

    def _checked(self, line: str, attempt: Attempt) -> _Answer:
        text = translation_in(attempt.answer, line)
        # A reply that ran on into a note was cut, but its translation was not.
        was_cut = attempt.was_cut and " ".join(attempt.answer.split()).endswith(text)
        return _Answer(text, self._checker.fault(line, text, was_cut))

    def _request(self, line: str, write_prompt: _PromptWriter, stops: list[str], spare_tokens: int = 0) -> Keywords:
        """The prompt and its limits. The engine keeps a thought from the stops, and closes one that runs too long."""
        request: Keywords = {"stop": stops, "max_tokens": self._max_tokens(line) + spare_tokens}
        if self._thinks:
            request["reasoning_budget"] = min(_TOKENS_FOR_A_THOUGHT, self._model.max_seq_len // 3)
            request["max_tokens"] += request["reasoning_budget"] + _TOKENS_TO_CLOSE_A_THOUGHT
        elif self._model.can_think:
            request["split_reasoning"] = True
        prompt = write_prompt(request["max_tokens"])
        return request | {"prompt" if isinstance(prompt, str) else "messages": prompt}

    def _max_tokens(self, line: str) -> int:
        """Three times the expected length, so that a real repetition passes and an endless one is cut."""
        expected = letters(line) * self._tokens_per_letter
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

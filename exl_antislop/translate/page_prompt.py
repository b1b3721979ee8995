"""The prompt for a page: instructions, worked examples, and the lines that are translated so far."""

from collections.abc import Sequence

from ..errors import InvalidRequest
from .glossary import Glossary, Pair
from .languages import Language
from .model_profile import ModelProfile
from .task import Task
from .templates import fill, glossary_paragraph

CONTEXT_LINES = 6
_MOST_LINES_AHEAD = 200


class PagePrompt:
    """Each prompt extends the last one, so that the KV cache only grows.

    A page that does not fit the context is shown a window of lines at a time, and each window starts a new prompt.
    """

    def __init__(self, task: Task, source: Language, target: Language, model: ModelProfile) -> None:
        self.glossary = Glossary(task.glossary)
        self.examples = task.examples if task.examples is not None else tuple(map(Pair, source.sample, target.sample))
        self._template = task.template
        self._model = model
        self._names = {"source_language": source.name, "target_language": target.name}
        self._history = list(task.context[-CONTEXT_LINES:])
        self._text = ""
        self._window_end = 0

    @property
    def is_bare(self) -> bool:
        """Whether the context left room for nothing but the line itself."""
        return not self._text

    def stops(self) -> list[str]:
        """An answer ends with its line, or at whatever the template writes after it."""
        closing = fill(self._template.after, self._names).strip().partition("\n")[0]
        return ["\n", closing] if closing else ["\n"]

    def asking_for(self, lines: Sequence[str], position: int, max_tokens: int) -> str:
        """The prompt for the line at `position` of the page's `lines`, with room for its answer."""
        question = self._question(lines[position])
        if position >= self._window_end or not self._fits(self._text + question, max_tokens):
            self._open_window(lines, position, question, max_tokens)
        return self._text + question

    def asking_alone_for(self, line: str) -> str:
        """A prompt with no examples and no other lines."""
        return self._instructions([line]) + self._question(line)

    def add(self, pair: Pair) -> None:
        """Let later lines see this translation."""
        self._history.append(pair)
        self._text += self._entry(pair)

    def _open_window(self, lines: Sequence[str], position: int, question: str, max_tokens: int) -> None:
        """Start anew at `position`, with as much of the page and of the history as leaves room to work."""
        budget = self._model.max_seq_len // 5
        this_line = lines[position : position + 1]
        ahead = self._within(lines[position : position + _MOST_LINES_AHEAD], budget) or this_line
        examples = "".join(map(self._entry, self.examples))
        newest_first = [self._entry(pair) for pair in reversed(self._history[-CONTEXT_LINES:])]
        recent = "".join(reversed(self._within(newest_first, budget // 2)))
        for shown_lines, entries in ((ahead, examples + recent), (this_line, examples), (this_line, "")):
            self._window_end = position + len(shown_lines)
            self._text = self._instructions(shown_lines) + entries
            if self._fits(self._text + question, max_tokens):
                return
        self._text = ""
        if not self._fits(question, max_tokens):
            raise InvalidRequest(f"the template leaves no room in a context of {self._model.max_seq_len} tokens")

    def _instructions(self, lines: Sequence[str]) -> str:
        page = "\n".join(lines)
        values = {"page": page, "glossary": glossary_paragraph(self.glossary.terms_in(page))}
        return self._model.instruct(fill(self._template.instructions, self._names | values))

    def _before_answer(self, line: str) -> str:
        return fill(self._template.before, self._names | {"source": line})

    def _question(self, line: str) -> str:
        return self._before_answer(line).rstrip(" ")  # a model puts the space on its own first token

    def _entry(self, pair: Pair) -> str:
        before = self._before_answer(self._model.plain(pair.source))
        return before + self._model.plain(pair.target) + fill(self._template.after, self._names) + "\n"

    def _fits(self, prompt: str, max_tokens: int) -> bool:
        return self._model.count_tokens(prompt) + max_tokens < self._model.max_seq_len

    def _within(self, texts: Sequence[str], budget: int) -> Sequence[str]:
        """The first texts, as many as fit in `budget` tokens."""
        for index, text in enumerate(texts):
            budget -= self._model.count_tokens(text) + 1
            if budget < 0:
                return texts[:index]
        return texts

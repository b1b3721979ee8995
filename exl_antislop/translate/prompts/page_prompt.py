"""Chooses what the model sees with each line: the page, worked examples, and the lines that are translated so far."""

from collections.abc import Sequence

from ...errors import InvalidRequest
from ..glossary.readings import names_in
from ..glossary.terms import Glossary, Pair, Term
from ..model_profile import Prompt
from .layouts import Layout, Question

CONTEXT_LINES = 6
_MOST_LINES_AHEAD = 200


class PagePrompt:
    """Each prompt extends the last one, so that the KV cache only grows.

    A page that does not fit the context is shown a window of lines at a time, and each window starts a new prompt.
    """

    def __init__(self, layout: Layout, glossary: Glossary, examples: Sequence[Pair], offers_readings: bool) -> None:
        self._layout = layout
        self._model = layout.model
        self._glossary = glossary
        self._offers_readings = offers_readings
        self._examples = [self._plain(pair) for pair in examples]
        self._history: list[Pair] = []
        self._window = Question("")  # all but the line itself
        self._window_end = 0

    @property
    def shown(self) -> Sequence[Pair]:
        """The translations in the latest prompt, which the model could copy."""
        return self._window.earlier

    def asking_for(self, line: str, lines: Sequence[str], position: int, max_tokens: int) -> Prompt:
        """The prompt for a line that starts at `position` of the page's `lines`, with room for its answer."""
        if position < self._window_end:
            prompt = self._layout.prompt(self._window._replace(line=line))
            if self._fits(prompt, max_tokens):
                return prompt
        return self._open_window(line, lines, position, max_tokens)

    def asking_alone_for(self, line: str, max_tokens: int) -> Prompt:
        """A prompt with no examples and no other lines."""
        prompt = self._layout.prompt(Question(line, [line], self._terms([line])))
        return prompt if self._fits(prompt, max_tokens) else self._layout.prompt(Question(line))

    def add(self, pair: Pair) -> None:
        """Let later lines see this translation."""
        self._history.append(self._plain(pair))
        self._window = self._window._replace(earlier=[*self._window.earlier, self._history[-1]])

    def forget(self, pairs: Sequence[Pair]) -> None:
        """Show these translations no more."""
        unwanted = set(map(self._plain, pairs))
        self._history = [pair for pair in self._history if pair not in unwanted]
        self._window = self._window._replace(earlier=[pair for pair in self._window.earlier if pair not in unwanted])

    def _open_window(self, line: str, lines: Sequence[str], position: int, max_tokens: int) -> Prompt:
        """Start anew at `position`, with as much of the page and of the history as leaves room to work."""
        budget = self._model.max_seq_len // 5
        ahead = lines[position : position + _MOST_LINES_AHEAD] if self._layout.sees_the_page else [line]
        ahead = ahead[: self._how_many_fit(ahead, budget)] or [line]
        newest_first = self._history[-CONTEXT_LINES:][::-1]
        count = self._how_many_fit(list(map(self._layout.entry, newest_first)), budget // 2)
        recent = newest_first[:count][::-1]
        for page, earlier in ((ahead, self._examples + recent), ([line], self._examples), ([line], []), ([], [])):
            # Some translation follows the page, to show that one line is wanted and not all.
            before_the_page = len(self._examples) if len(earlier) > len(self._examples) else 0
            self._window = Question(line, page, self._terms(page), earlier, before_the_page)
            self._window_end = position + len(page)
            prompt = self._layout.prompt(self._window)
            if self._fits(prompt, max_tokens):
                return prompt
        raise InvalidRequest(f"the template leaves no room in a context of {self._model.max_seq_len} tokens")

    def _terms(self, lines: Sequence[str]) -> list[Term]:
        """The glossary's, and the readings of the names that it lacks. Those are only offered, and never demanded."""
        text = "\n".join(lines)
        terms = self._glossary.terms_in(text)
        if self._offers_readings:
            # A name may be known as one only from an earlier line, where it had its honorific.
            earlier = "\n".join(pair.source for pair in self._history)
            known = names_in(f"{text}\n{earlier}", self._layout.source, self._layout.target)
            names = [name for name in known if name.source in text]
            terms += [
                name
                for name in names
                if not any(name.source in term.source or term.source in name.source for term in terms)
            ]
        return [Term(*map(self._model.plain, term)) for term in terms]

    def _plain(self, pair: Pair) -> Pair:
        return Pair(self._model.plain(pair.source), self._model.plain(pair.target))

    def _fits(self, prompt: Prompt, max_tokens: int) -> bool:
        return self._model.tokens_in(prompt) + max_tokens < self._model.max_seq_len

    def _how_many_fit(self, texts: Sequence[str], budget: int) -> int:
        """How many of the first texts fit in `budget` tokens."""
        for index, text in enumerate(texts):
            budget -= self._model.count_tokens(text) + 1
            if budget < 0:
                return index
        return len(texts)

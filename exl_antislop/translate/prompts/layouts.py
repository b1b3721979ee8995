"""How a question about one line is written as a prompt: in a template's frame, or as the turns of a chat."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..glossary.terms import Pair, Term
from ..languages import Language
from ..model_profile import Message, ModelProfile, Prompt
from .templates import CHAT_TEMPLATE, Template, fill, glossary_paragraph


class Question(NamedTuple):
    """A line, with the lines around it, the glossary's terms in those, and the translations to go on from."""

    line: str
    page: Sequence[str] = ()
    terms: Sequence[Term] = ()
    earlier: Sequence[Pair] = ()
    before_the_page: int = (
        0  # so many of those are the same for every page, and a chat shows them first, to stay cached
    )


class Layout:
    """A subclass writes the prompt, and says where the answer ends and how it is sampled."""

    sampling: Mapping[str, float] = {}  # for the first try, which is otherwise greedy
    sees_the_page = True  # and worked examples. If not, a question's terms are those of its own line.

    def __init__(self, source: Language, target: Language, model: ModelProfile) -> None:
        self.source = source
        self.target = target
        self.model = model
        self.names = {"source_language": source.name, "target_language": target.name}

    def prompt(self, question: Question) -> Prompt:
        """The text that the answer continues."""
        raise NotImplementedError

    def entry(self, pair: Pair) -> str:
        """What an earlier line adds to a prompt, or near enough to count its tokens."""
        return f"{self.source.name}: {pair.source}\n{self.target.name}: {pair.target}\n"

    def stops(self) -> list[str]:
        """The strings that end an answer, besides the end of the model's turn."""
        return []

    def stops_past_a_line_break(self) -> list[str] | None:
        """The stops for a model that starts with a preface or a thought. None if later lines cannot be trusted."""
        return self.stops()


class Frame(Layout):
    """The model fills in the last blank of a text that we write, so it has little room to chat. Base models can too."""

    def __init__(self, template: Template, source: Language, target: Language, model: ModelProfile) -> None:
        super().__init__(source, target, model)
        self._template = template
        self._after = fill(template.after, self.names)

    def prompt(self, question: Question) -> Prompt:
        """The instructions, an entry for each earlier line, and an unfinished entry for this one."""
        parts = []
        if question.page:
            values = {"page": "\n".join(question.page), "glossary": glossary_paragraph(question.terms)}
            parts.append(self.model.instruct(fill(self._template.instructions, self.names | values)))
        parts += map(self.entry, question.earlier)
        parts.append(self._before(question.line).rstrip(" "))  # a model puts the space on its own first token
        return "".join(parts)

    def entry(self, pair: Pair) -> str:
        """The template's last paragraph, filled in."""
        return f"{self._before(pair.source)}{pair.target}{self._after}\n"

    def stops(self) -> list[str]:
        """An answer ends with its line, or at whatever the template writes after it."""
        return ["\n", *self._closing()]

    def stops_past_a_line_break(self) -> list[str] | None:
        """Without fixed text to stop at, the next line may be an entry that the model made up."""
        opening = fill(self._template.before, self.names).partition("{source}")[0].strip()
        next_entry = [f"\n{opening}"] if opening else []
        return next_entry + self._closing() or None

    def _closing(self) -> list[str]:
        closing = self._after.strip().partition("\n")[0]
        return [closing] if closing else []

    def _before(self, line: str) -> str:
        return fill(self._template.before, self.names | {"source": line})


class Chat(Layout):
    """Each line is a user's turn, and its translation the assistant's."""

    def prompt(self, question: Question) -> Prompt:
        """The instructions lead the first turn, since some templates have no system role."""
        messages: list[dict[str, str]] = []
        for pair in question.earlier:
            messages += [self._request(pair.source), {"role": "assistant", "content": pair.target}]
        messages.append(self._request(question.line))
        if question.page:
            values = {"page": "\n".join(question.page), "glossary": glossary_paragraph(question.terms)}
            instructions, page = CHAT_TEMPLATE.instructions.split("\n\n")
            for turn, text in ((min(question.before_the_page, len(question.earlier)), page), (0, instructions)):
                messages[2 * turn]["content"] = f"{fill(text, self.names | values)}\n\n{messages[2 * turn]['content']}"
        return self.model.render_chat(messages)

    def _request(self, line: str) -> dict[str, str]:
        return {"role": "user", "content": fill(CHAT_TEMPLATE.before, self.names | {"source": line}).rstrip()}


def one_turn(request: str, system: str | None = None) -> list[Message]:
    """A conversation of one request."""
    messages: list[Message] = [{"role": "system", "content": system}] if system else []
    return [*messages, {"role": "user", "content": request}]

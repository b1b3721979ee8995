"""A generation on its way through the model: what to feed next, and what to do with the logits."""

from collections.abc import Callable, Hashable, Sequence

from ..backends.base import Backend, Feed, Slot
from ..backends.logits import Logits
from ..errors import AntislopError
from ..generation.events import Done, Event, Logprob
from ..generation.logprobs import logprob_of
from ..generation.loop import Generation
from .drafting import Drafter

Outcome = Event | AntislopError


class Job:
    """Once started, a job takes turns at `next_feed` and `absorb`, with a pass of the model between them.

    `deliver` is called on the model thread. Its last item is a Done or an error, exactly once.
    """

    slot: Slot

    def __init__(self, generation: Generation, deliver: Callable[[Sequence[Outcome]], None], client: Hashable) -> None:
        self.generation = generation
        self.deliver = deliver
        self.client = client
        self.cancelled = False
        self._cached_tokens = 0
        self._drafter: Drafter | None = None
        self._prompt_logprobs: list[Logprob] = []
        request = generation.request
        self._unscored = len(request.prompt) - 1 if request.settings.prompt_logprobs else 0

    def start(self, slot: Slot, drafter: Drafter | None) -> None:
        """Take over a slot that holds a prefix of the prompt."""
        self.slot = slot
        self._cached_tokens = len(slot.tokens)
        self._drafter = drafter

    @property
    def unread(self) -> int:
        """How many tokens the slot lacks: more than one during prefill, and after a rewind that went too far."""
        return len(self.generation.tokens) - len(self.slot.tokens)

    @property
    def finished(self) -> bool:
        """Whether nothing is left to compute."""
        return self.generation.finish_reason is not None and not self._unscored

    def next_feed(self, chunk_size: int, max_scored: int) -> Feed:
        """The next chunk of unread tokens or, if only the last one is unread, that token and a draft."""
        tokens = self.generation.tokens
        unread = self.unread
        if unread == 1:
            draft = self._drafter.propose(tokens, self.generation.remaining - 1) if self._drafter else []
            return Feed(self.slot, [tokens[-1], *draft], scored=1 + len(draft))
        start = len(self.slot.tokens)
        if self._unscored:
            count = min(chunk_size, max_scored, self._unscored)
            return Feed(self.slot, tokens[start : start + count], scored=count)
        is_last_chunk = unread <= chunk_size
        return Feed(self.slot, tokens[start : start + chunk_size], scored=1 if is_last_chunk else 0)

    def absorb(self, feed: Feed, rows: list[Logits], backend: Backend) -> None:
        """Use the logits that `feed` produced, and leave in the slot only tokens that the generation kept."""
        if self._unscored:
            self._score_prompt(rows)
        elif rows:
            draft = feed.tokens[len(feed.tokens) - len(rows) + 1 :]
            self._advance(rows, draft)
            # If the backend has to go back further than this, the gap is unread again, and the next feeds fill it.
            backend.rewind(self.slot, len(self.generation.tokens) - 1)
            backend.settle(self.slot, self.generation.settled)

    def done(self) -> Done:
        """The closing event."""
        return self.generation.done(self._cached_tokens, tuple(self._prompt_logprobs))

    def _score_prompt(self, rows: list[Logits]) -> None:
        request = self.generation.request
        for row in rows:
            token = request.prompt[len(self._prompt_logprobs) + 1]
            self._prompt_logprobs.append(logprob_of(row, token, request.settings.logprobs or 0))
        self._unscored -= len(rows)

    def _advance(self, rows: list[Logits], draft: list[int]) -> None:
        """Sample each row as if it came from a pass of its own. The next row is valid only while the draft holds."""
        generation = self.generation
        rewinds = generation.rewinds
        accepted = 0
        for row in rows:
            events = generation.advance(row)
            if events:
                self.deliver(events)
            if generation.failure:
                raise generation.failure
            if generation.finish_reason or generation.rewinds > rewinds:
                break
            if accepted == len(draft) or draft[accepted] != generation.tokens[-1]:
                break
            accepted += 1
        if self._drafter and draft:
            self._drafter.record(len(draft), accepted)

"""A generation on its way through the model: what to feed next, and what to do with the logits."""

from collections.abc import Callable, Hashable, Sequence

from ..backends.base import Backend, Feed, Lane
from ..backends.logits import Logits
from ..errors import AntislopError
from ..generation.events import Done, Event, Logprob
from ..generation.loop import Generation
from ..sampling.sampler import logprob_of
from .drafting import Drafter

Outcome = Event | AntislopError


class Job:
    """`deliver` is called on the model thread. Its last item is a Done or an error, exactly once."""

    lane: Lane

    def __init__(self, generation: Generation, deliver: Callable[[Sequence[Outcome]], None], client: Hashable) -> None:
        self.generation, self.deliver, self.client = generation, deliver, client
        self.cancelled = False
        self._cached = 0
        self._drafter: Drafter | None = None
        self._prompt_logprobs: list[Logprob] = []

    def start(self, backend: Backend, draft: int) -> None:
        """Take a lane of the cache."""
        generation = self.generation
        self.lane = backend.open(generation.tokens, reuse=not generation.request.settings.prompt_logprobs)
        self._cached = len(self.lane.tokens)
        self._drafter = Drafter(min(draft, backend.max_scored - 1)) if draft else None

    @property
    def unread(self) -> int:
        """How many tokens the model has yet to see. It is 1 once the prompt is in."""
        return len(self.generation.tokens) - len(self.lane.tokens)

    @property
    def finished(self) -> bool:
        """Whether nothing is left to compute."""
        request = self.generation.request
        scoring = request.settings.prompt_logprobs and len(self._prompt_logprobs) < len(request.prompt) - 1
        return self.generation.finish_reason is not None and not scoring

    def next_feed(self, share: int, max_scored: int) -> Feed:
        """The next piece of the prompt, of at most `share` tokens, or else the last token and a draft."""
        tokens, start = self.generation.tokens, len(self.lane.tokens)
        if self.unread == 1:
            draft = self._drafter.propose(tokens, self.generation.remaining - 1) if self._drafter else []
            return Feed(self.lane, [tokens[-1], *draft], 1 + len(draft))
        if self.generation.request.settings.prompt_logprobs:
            count = min(share, max_scored, self.unread - 1)
            return Feed(self.lane, tokens[start : start + count], count)
        return Feed(self.lane, tokens[start : start + share], int(self.unread <= share))

    def absorb(self, feed: Feed, rows: list[Logits], backend: Backend) -> None:
        """Use the logits that `feed` produced."""
        generation = self.generation
        if self.unread > 0:
            alternatives = generation.request.settings.logprobs or 0
            following = generation.tokens[len(self.lane.tokens) - len(rows) + 1 :] if rows else []
            self._prompt_logprobs += [logprob_of(*pair, alternatives) for pair in zip(rows, following, strict=False)]
            return
        draft = feed.tokens[len(feed.tokens) - len(rows) + 1 :]
        rewinds, accepted = generation.rewinds, 0
        for row in rows:
            # Each row is sampled as if it had come from a pass of its own. The next is valid only if the draft held.
            if events := generation.advance(row):
                self.deliver(events)
            if generation.finish_reason or generation.rewinds > rewinds:
                break
            if draft[accepted : accepted + 1] != generation.tokens[-1:]:
                break
            accepted += 1
        if self._drafter and draft:
            self._drafter.record(len(draft), accepted)
        backend.rewind(self.lane, len(generation.tokens) - 1)

    def done(self) -> Done:
        """The closing event."""
        return self.generation.done(self._cached, tuple(self._prompt_logprobs))

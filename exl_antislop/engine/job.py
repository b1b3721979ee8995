"""A generation on its way through the model: what to feed next, and what to do with the logits."""

from collections.abc import Callable, Hashable, Sequence

from ..backends.base import Backend, Feed, Slot
from ..errors import AntislopError
from ..generation.events import Event, Logprob
from ..generation.logprobs import logprob_of
from ..generation.loop import Generation
from ..logits import Logits
from .prefix_cache import PrefixCache
from .speculative.drafter import Drafter
from .speculative.verification import DraftVerifier

Outcome = Event | AntislopError


class Job:
    """Once started, a job goes round: `next_feeds`, a forward pass, `absorb`, and `trim_slot`.

    `deliver` is called on the model thread. Its last item is a Done or an error, exactly once.
    """

    slot: Slot
    _backend: Backend
    _slots: PrefixCache

    def __init__(
        self, generation: Generation, deliver: Callable[[Sequence[Outcome]], None], client: Hashable, owner: str = ""
    ) -> None:
        """Jobs of one `client` share a turn in the queue, and those of one `owner` share cached prefixes."""
        self.generation = generation
        self.deliver = deliver
        self.client = client
        self.owner = owner
        self.cancelled = False
        self._cached_tokens = 0
        self._passes = 0
        self._drafter: Drafter | None = None
        self._verifier: DraftVerifier | None = None  # from `next_feeds` to `trim_slot`
        self._prompt_logprobs: list[Logprob] = []
        request = generation.request
        self._unscored = len(request.prompt) - 1 if request.settings.prompt_logprobs else 0

    def start(self, backend: Backend, slots: PrefixCache, drafter: Drafter | None) -> None:
        """Take a slot, with as much of the prompt as is cached."""
        request = self.generation.request
        self._backend, self._slots, self._drafter = backend, slots, drafter
        self.slot = slots.acquire(request.prompt, reuse=not request.settings.prompt_logprobs, owner=self.owner)
        self._cached_tokens = len(self.slot.tokens)

    def stop(self) -> None:
        """Give back what `start` took."""
        self._slots.release(self.slot)
        if self._drafter:
            self._drafter.close()

    @property
    def unread(self) -> int:
        """How many tokens the slot lacks: more than one during prefill, and after a rewind that went too far."""
        return len(self.generation.tokens) - len(self.slot.tokens)

    @property
    def finished(self) -> bool:
        """Whether nothing is left to compute."""
        return self.generation.finish_reason is not None and not self._unscored

    def next_feeds(self, chunk_size: int) -> list[Feed]:
        """The next chunk of unread tokens or, if only the last one is unread, that token and any draft after it."""
        tokens = self.generation.tokens
        unread = self.unread
        if unread == 1 and self._drafter:
            self._verifier = self._speculate(self._drafter)
            return self._verifier.feeds
        start = len(self.slot.tokens)
        if self._unscored:
            count = min(chunk_size, self._backend.max_scored, self._unscored)
            return [Feed(self.slot, tokens[start : start + count], scored=count)]
        is_last_chunk = unread <= chunk_size
        return [Feed(self.slot, tokens[start : start + chunk_size], scored=1 if is_last_chunk else 0)]

    def absorb(self, rows_of_feeds: Sequence[list[Logits]]) -> None:
        """Use the logits that the feeds produced. It leaves the backend alone, so a fault here is this job's only."""
        self._passes += 1
        if self._verifier:
            self._verify_draft(self._verifier, rows_of_feeds)
        elif self._unscored:
            self._score_prompt(rows_of_feeds[0])
        elif rows_of_feeds[0]:
            self._advance(rows_of_feeds[0][0])

    def trim_slot(self) -> None:
        """Leave in the slot only tokens that the generation kept. Call it even if `absorb` has failed."""
        verifier, self._verifier = self._verifier, None
        if verifier and self._drafter:
            self.slot = verifier.settle(self.generation.tokens)
            self._slots.assign(self.slot, self.owner)
            self._drafter.record(verifier.proposed, verifier.accepted)
        else:
            # If the backend has to go back further than this, the gap is unread again, and the next feeds fill it.
            self._backend.rewind(self.slot, len(self.generation.tokens) - 1)
        self._backend.settle(self.slot, self.generation.settled)

    def report_end(self, error: AntislopError | None = None) -> None:
        """Deliver the error, or else Done."""
        self.deliver([error or self.generation.done(self._cached_tokens, self._passes, tuple(self._prompt_logprobs))])

    def _score_prompt(self, rows: list[Logits]) -> None:
        request = self.generation.request
        for row in rows:
            token = request.prompt[len(self._prompt_logprobs) + 1]
            self._prompt_logprobs.append(logprob_of(row, token, request.settings.logprobs or 0))
        self._unscored -= len(rows)

    def _advance(self, logits: Logits) -> None:
        events = self.generation.advance(logits)
        if events:
            self.deliver(events)
        if self.generation.failure:
            raise self.generation.failure

    def _speculate(self, drafter: Drafter) -> DraftVerifier:
        tokens = self.generation.tokens
        base = max(0, self.generation.settled - 1)  # so that no tail is empty
        verifier = DraftVerifier(self._backend, self._slots, self.slot, tokens, base)
        for candidate in drafter.propose(self.generation, base):
            if not verifier.add(candidate):
                break
        return verifier

    def _verify_draft(self, verifier: DraftVerifier, rows_of_feeds: Sequence[list[Logits]]) -> None:
        """Take steps for as long as the pass has the logits that the next one needs."""
        generation = self.generation
        known = verifier.logits_by_tail(rows_of_feeds)
        steps = 0
        while not generation.finish_reason and (tail := tuple(generation.tokens[verifier.base :])) in known:
            self._advance(known[tail])
            steps += 1
        verifier.accepted = min(steps - 1, verifier.proposed)

"""The one generation loop: logits in, events out. No I/O and no model."""

from collections import Counter, deque
from dataclasses import dataclass

from .. import limits
from ..backends.logits import Logits
from ..errors import AntislopError, shown
from ..sampling.sampler import Position
from ..text.matches import Match
from ..tokenizers.base import Tokenizer
from .assembly import grammar_for, sampler_for, transcript_for
from .events import Done, Event, FinishReason, Held, Logprob, Released, Rewound, Usage
from .logprobs import logprob_of
from .quotes import UNESCAPED_QUOTE, Quotes
from .request import Request


@dataclass(slots=True)
class _SettledToken:
    """A token that can no longer be rewound. It is reported once all of its text is released."""

    token: int
    text_end: int
    logprob: Logprob | None


class Generation:
    """One request. Call `advance` with the logits that follow `tokens` until it has a `finish_reason`."""

    def __init__(self, request: Request, tokenizer: Tokenizer) -> None:
        settings = request.settings
        self.request = request
        self.finish_reason: FinishReason | None = None if request.max_tokens else "length"
        self.rewinds = 0

        self._tokenizer = tokenizer
        self._grammar = grammar_for(settings, tokenizer)
        self._quotes = Quotes(tokenizer) if settings.json_schema is not None else None
        self._sampler = sampler_for(request, tokenizer, self._grammar)
        self._transcript = transcript_for(request, tokenizer)
        self._ending_tokens = tokenizer.eos_ids.union(settings.stop_tokens)

        self._positions: deque[Position] = deque()  # those that can still be rewound, with their logits
        self._unreported: deque[_SettledToken] = deque()
        self._forced_tokens: deque[int] = deque()  # the rest of an escaped quote
        self._allowed_matches: set[tuple[int, str]] = set()  # the start and the rule of each that survived its ban
        self._rewinds_at: Counter[int] = Counter()
        self._matches_judged = 0
        self._discarded_tokens = 0
        self._events: list[Event] = []
        self._reported_held = ""

    @property
    def tokens(self) -> list[int]:
        """The prompt and the output so far. After `advance`, only the last one is new to the model."""
        return self._sampler.tokens

    @property
    def settled(self) -> int:
        """How many of `tokens` no rewind can take back."""
        return len(self.request.prompt) + self._transcript.settled

    @property
    def remaining(self) -> int:
        """How many more tokens `max_tokens` allows."""
        return self.request.max_tokens - self._sampler.generated

    def advance(self, logits: Logits) -> list[Event]:
        """Add one token, which may replace several, and return what happened."""
        position, token = self._repair_quote(logits) or self._sample(logits)
        while True:
            matches = self._push(position, token)
            match = self._first_enforced(matches)
            if match is None:
                break
            position = self._position_at(match.start)
            self._rewind(position, match.rule)
            token = self._redraw(position, match.rule)
        self._release()
        events, self._events = self._events, []
        return events

    def done(self, cached_tokens: int, prompt_logprobs: tuple[Logprob, ...] = ()) -> Done:
        """The closing event. A generation that has not finished is cancelled, and drops what it holds."""
        generated = self._sampler.generated
        kept = generated if self.finish_reason else self._transcript.settled
        usage = Usage(
            prompt_tokens=len(self.request.prompt) + (1 if self.request.healed else 0),
            cached_tokens=cached_tokens,
            completion_tokens=kept,
            discarded_tokens=self._discarded_tokens + generated - kept,
            rewinds=self.rewinds,
        )
        return Done(self._transcript.text, self.finish_reason or "cancelled", usage, prompt_logprobs)

    def _sample(self, logits: Logits) -> tuple[Position, int]:
        position = self._sampler.open(logits)
        if self._forced_tokens:
            return position, self._forced_tokens.popleft()
        token = self._sampler.draw(position, attempt=self.rewinds)
        if token is None:
            raise AntislopError("no token is allowed here: banned_tokens leave no candidate", "ban_exhausted")
        return position, token

    def _push(self, position: Position, token: int) -> list[Match]:
        """Pass a token through decoding, stops and bans, and return the bans that it completes."""
        self._positions.append(position)
        self._sampler.push(position, token)
        piece = self._tokenizer.piece(token)
        control_text = ""
        ends_output = token in self._ending_tokens
        if ends_output or token in self._tokenizer.control_ids:
            control_text = piece.decode(errors="replace")
            piece = b""
        elif position.index == 0:
            piece = piece.removeprefix(self.request.healed)
        if self._quotes:
            self._quotes.push(piece)
        return self._transcript.push(piece, control_text, is_last=ends_output or not self.remaining)

    def _first_enforced(self, matches: list[Match]) -> Match | None:
        """The first match that does not survive its ban. One that did survive is not judged again."""
        for match in matches:
            is_soft = match.weight > 0
            if is_soft and (match.start, match.rule) in self._allowed_matches:
                continue
            self._matches_judged += 1
            if not self._sampler.survives(self._position_at(match.start), match.weight, attempt=self._matches_judged):
                return match
            self._allowed_matches.add((match.start, match.rule))
        return None

    def _position_at(self, offset: int) -> Position:
        return self._positions[self._transcript.token_at(offset) - self._transcript.settled]

    def _rewind(self, position: Position, rule: str) -> None:
        """Take back the token at `position`, and all that follow it."""
        self.rewinds += 1
        self._rewinds_at[position.index] += 1
        discarded = self._sampler.generated - position.index
        self._discarded_tokens += discarded
        for _ in range(discarded):
            self._positions.pop()
        self._sampler.truncate(position.index)
        if self._quotes:
            self._quotes.truncate(position.index)
        self._forced_tokens.clear()
        dropped_text = self._transcript.truncate(position.index)
        self._emit(Rewound(dropped_text, rule))
        self._forget_stale_matches()

    def _forget_stale_matches(self) -> None:
        """Drop the allowed matches whose text is gone, and those too old to be found again."""
        oldest = self._transcript.released - limits.PHRASE_LENGTH
        end = self._transcript.reach
        self._allowed_matches = {(start, rule) for start, rule in self._allowed_matches if oldest <= start < end}

    def _redraw(self, position: Position, rule: str) -> int:
        token = self._sampler.draw(position, attempt=self.rewinds, without=position.token)
        if token is None or self._rewinds_at[position.index] >= limits.REWINDS_AT_ONE_POSITION:
            raise AntislopError(f"the model finds no way around the ban {shown(rule)}", "ban_exhausted")
        return token

    def _repair_quote(self, logits: Logits) -> tuple[Position, int] | None:
        """Rewind and escape a closing quote if `logits` show that the model meant it as part of the string."""
        if not (self._grammar and self._quotes and self._quotes.meant_inside(logits)):
            return None
        position = self._positions[-1]
        escaped = self._quotes.escaped(position.token)
        is_banned = not set(escaped).isdisjoint(self.request.settings.banned_tokens)
        if position.quote_repaired or is_banned or not self._grammar.accepts_instead_of(position.token, escaped):
            return None
        position.quote_repaired = True
        self._rewind(position, UNESCAPED_QUOTE)
        self._forced_tokens.extend(escaped[1:])
        return position, escaped[0]

    def _release(self) -> None:
        """Report the text that has become final, and any change in what is held."""
        transcript = self._transcript
        ended = transcript.ended
        if ended:
            stopped = transcript.stopped or self.tokens[-1] in self._ending_tokens
            self.finish_reason = "stop" if stopped else "length"
        text, text_ends = transcript.release(hold_last=self._quotes is not None and self._quotes.undecided)
        for text_end in text_ends:
            self._settle(self._positions.popleft(), text_end)
        if text:
            self._emit(self._released_event(text))
        if transcript.held != self._reported_held and not ended:
            self._emit(Held(transcript.held))

    def _settle(self, position: Position, text_end: int) -> None:
        """Let go of a position's logits, and keep only what its event will need."""
        self._rewinds_at.pop(position.index, None)
        if position.token in self._ending_tokens:
            return
        logprob = None
        alternatives = self.request.settings.logprobs
        if alternatives is not None:
            logprob = logprob_of(position.raw_logits, position.token, alternatives)
        self._unreported.append(_SettledToken(position.token, text_end, logprob))

    def _released_event(self, text: str) -> Released:
        tokens = []
        logprobs = []
        while self._unreported and self._unreported[0].text_end <= self._transcript.released:
            settled = self._unreported.popleft()
            tokens.append(settled.token)
            if settled.logprob is not None:
                logprobs.append(settled.logprob)
        return Released(text, tuple(tokens), tuple(logprobs))

    def _emit(self, event: Event) -> None:
        self._events.append(event)
        self._reported_held = event.text if isinstance(event, Held) else ""

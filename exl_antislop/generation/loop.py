"""The one generation loop: logits in, events out. No I/O and no model."""

from collections import Counter, deque

from .. import limits
from ..backends.logits import Logits
from ..errors import AntislopError, shown
from ..sampling.grammar import grammar_for
from ..sampling.sampler import Position, Sampler, logprob_of
from ..text.matches import Match
from ..tokenizers.base import Tokenizer
from . import quotes
from .events import Done, Event, FinishReason, Held, Logprob, Released, Rewound, Usage
from .request import Request, transcript_for


class Generation:
    """One request. Call `advance` with the logits that follow `tokens` until it has a `finish_reason`."""

    def __init__(self, request: Request, tokenizer: Tokenizer) -> None:
        settings = request.settings
        self.request, self._tokenizer = request, tokenizer
        self._grammar = grammar_for(settings, tokenizer)
        self._quotes = quotes.Quotes(tokenizer) if settings.json_schema is not None else None
        self._sampler = Sampler(settings, tokenizer, request.prompt, self._grammar, request.healed)
        self._transcript = transcript_for(request, tokenizer)
        self._endings = tokenizer.eos_ids | {stop for stop in settings.stop if isinstance(stop, int)}

        self._positions: deque[Position] = deque()  # those that can still be rewound, with their logits
        self._unreported: deque[tuple[int, int, Logprob | None]] = deque()  # (text needed, token, logprob)
        self._forced: deque[int] = deque()
        self._allowed: set[tuple[int, str]] = set()
        self._rewinds_at: Counter[int] = Counter()
        self._checks = 0
        self._events: list[Event] = []
        self._shown_tail = ""

        self.rewinds = self.discarded = 0
        self.finish_reason: FinishReason | None = None if request.max_tokens else "length"

    @property
    def tokens(self) -> list[int]:
        """The prompt and the output so far. After `advance`, only the last one is new to the model."""
        return self._sampler.tokens

    @property
    def remaining(self) -> int:
        """How many more tokens `max_tokens` allows."""
        return self.request.max_tokens - self._sampler.generated

    def advance(self, logits: Logits) -> list[Event]:
        """Add one token, which may replace several, and return what happened."""
        position, token = self._repair_quote(logits) or self._sample(logits)
        while match := self._first_enforced(self._push(position, token)):
            position = self._position_at(match.start)
            self._rewind(position, match.rule)
            token = self._redraw(position, match.rule)
        self._release()
        events, self._events = self._events, []
        return events

    def done(self, cached_tokens: int, prompt_logprobs: tuple[Logprob, ...] = ()) -> Done:
        """The closing event. A generation that has not finished is cancelled, and drops what it holds."""
        kept = self._sampler.generated if self.finish_reason else self._transcript.settled
        discarded = self.discarded + self._sampler.generated - kept
        prompt = len(self.request.prompt) + bool(self.request.healed)
        usage = Usage(prompt, cached_tokens, kept, discarded, self.rewinds)
        return Done(self._transcript.text, self.finish_reason or "cancelled", usage, prompt_logprobs)

    def _sample(self, logits: Logits) -> tuple[Position, int]:
        position = self._sampler.open(logits)
        token = self._forced.popleft() if self._forced else self._sampler.draw(position, self.rewinds)
        if token is None:
            raise AntislopError("no token is allowed here: banned_tokens leave no candidate", "ban_exhausted")
        return position, token

    def _push(self, position: Position, token: int) -> list[Match]:
        """Pass a token through decoding, stops and bans."""
        self._positions.append(position)
        self._sampler.push(position, token)
        piece, control = self._tokenizer.piece(token), ""
        ends = token in self._endings
        if ends or token in self._tokenizer.control_ids:
            piece, control = b"", piece.decode(errors="replace")
        elif position.index == 0:
            piece = piece.removeprefix(self.request.healed)
        if self._quotes:
            self._quotes.push(piece)
        return self._transcript.push(piece, control, last=ends or not self.remaining)

    def _first_enforced(self, matches: list[Match]) -> Match | None:
        for match in matches:
            if match.weight and (match.start, match.rule) in self._allowed:
                continue
            self._checks += 1
            if not self._sampler.survives(self._position_at(match.start), match.weight, self._checks):
                return match
            self._allowed.add((match.start, match.rule))
        return None

    def _position_at(self, offset: int) -> Position:
        return self._positions[self._transcript.token_at(offset) - self._transcript.settled]

    def _rewind(self, position: Position, rule: str) -> None:
        """Take back the token at `position`, and all that follow it."""
        self.rewinds += 1
        self.discarded += self._sampler.generated - position.index
        self._rewinds_at[position.index] += 1
        while self._positions.pop() is not position:
            pass
        self._sampler.truncate(position.index)
        if self._quotes:
            self._quotes.truncate(position.index)
        self._forced.clear()
        self._emit(Rewound(self._transcript.truncate(position.index), rule))
        oldest, reach = self._transcript.released - limits.PHRASE_LENGTH, self._transcript.reach
        self._allowed = {entry for entry in self._allowed if oldest <= entry[0] < reach}

    def _redraw(self, position: Position, rule: str) -> int:
        token = self._sampler.draw(position, self.rewinds, without=position.token)
        if token is None or self._rewinds_at[position.index] >= limits.REWINDS_AT_ONE_POSITION:
            raise AntislopError(f"the model finds no way around the ban {shown(rule)}", "ban_exhausted")
        return token

    def _repair_quote(self, logits: Logits) -> tuple[Position, int] | None:
        """Rewind and escape a closing quote if `logits` show that the model meant it as part of the string."""
        if not (self._grammar and self._quotes and self._quotes.meant_inside(logits)):
            return None
        position = self._positions[-1]
        escaped = self._quotes.escaped(position.token)
        self._grammar.truncate(position.index)
        banned = not set(escaped).isdisjoint(self.request.settings.banned_tokens)
        if position.repaired or banned or not self._grammar.accepts(escaped):
            self._grammar.push(position.token)
            return None
        position.repaired = True
        self._rewind(position, quotes.RULE)
        self._forced.extend(escaped[1:])
        return position, escaped[0]

    def _release(self) -> None:
        transcript, alternatives = self._transcript, self.request.settings.logprobs
        if transcript.ended:
            stopped = transcript.stopped or self.tokens[-1] in self._endings
            self.finish_reason = "stop" if stopped else "length"
        text, reaches = transcript.release(hold_last=bool(self._quotes and self._quotes.undecided))
        for reach in reaches:
            position = self._positions.popleft()
            self._rewinds_at.pop(position.index, None)
            if position.token not in self._endings:
                logprob = None if alternatives is None else logprob_of(position.raw, position.token, alternatives)
                self._unreported.append((reach, position.token, logprob))
        if text:
            whole = []
            while self._unreported and self._unreported[0][0] <= transcript.released:
                whole.append(self._unreported.popleft())
            self._emit(Released(text, tuple([entry[1] for entry in whole]), tuple([e[2] for e in whole if e[2]])))
        if transcript.held != self._shown_tail and not transcript.ended:
            self._emit(Held(transcript.held))

    def _emit(self, event: Event) -> None:
        self._events.append(event)
        self._shown_tail = event.text if isinstance(event, Held) else ""

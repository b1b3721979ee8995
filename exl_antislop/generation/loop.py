"""The one generation loop: logits in, events out. No I/O and no model."""

from collections import Counter, deque

from .. import limits
from ..backends.logits import Logits
from ..errors import AntislopError, shown
from ..sampling.sampler import Position
from ..text.matches import Match
from ..text.parts import Place
from ..tokenizers.base import Tokenizer
from .assembly import grammar_for, sampler_for, tokens_that_end_any_part, transcript_for
from .events import Done, Event, FinishReason, Held, Logprob, Rewound, Usage
from .quotes import UNESCAPED_QUOTE, Quotes
from .report import Report
from .request import Request


class Generation:
    """One request. Call `advance` with the logits that follow `tokens` until it has a `finish_reason`."""

    def __init__(self, request: Request, tokenizer: Tokenizer) -> None:
        settings = request.settings
        self.request = request
        self.finish_reason: FinishReason | None = None if request.max_tokens else "length"
        self.rewinds = 0

        self._tokenizer = tokenizer
        self._grammar = grammar_for(request, tokenizer)
        self._quotes = Quotes(tokenizer) if settings.json_schema is not None else None
        self._sampler = sampler_for(request, tokenizer, self._grammar)
        self._transcript = transcript_for(request, tokenizer)
        self._report = Report(settings.logprobs)
        self._end_any_part = tokens_that_end_any_part(settings, tokenizer)
        self._end_the_answer = frozenset(settings.stop_tokens)
        self._ended_by_token = False

        self._positions: deque[Position] = deque()  # those that can still be rewound, with their logits
        self._forced_tokens: deque[int] = deque()  # the rest of an escaped quote, or of a thought's closing tag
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
        report = self._report
        reason = self.finish_reason or "cancelled"
        calls = tuple(report.calls)
        return Done(report.answer, reason, usage, prompt_logprobs, report.reasoning, calls, self.request.warnings)

    def _sample(self, logits: Logits) -> tuple[Position, int]:
        position = self._sampler.open(logits)
        if self._thought_must_end():
            self._forced_tokens.extend(self._closing_tokens())
        if self._forced_tokens:
            return position, self._forced_tokens.popleft()
        token = self._sampler.draw(position, attempt=self.rewinds)
        if token is None:
            raise AntislopError("no token is allowed here: banned_tokens leave no candidate", "ban_exhausted")
        return position, token

    def _thought_must_end(self) -> bool:
        budget = self.request.settings.reasoning_budget
        if budget is None or self._sampler.generated < budget or self._forced_tokens:
            return False
        return self._transcript.parts.place is Place.THOUGHT and not self._transcript.inside_character

    def _closing_tokens(self) -> list[int]:
        """The tag that closes the thought, less any start of it that the model has written."""
        assert self.request.reply.thoughts
        rest = self.request.reply.thoughts.closer.removeprefix(self._transcript.parts.pending)
        return self._tokenizer.spell_markup(rest.encode(), self._tokenizer.control_tokens.values())

    def _push(self, position: Position, token: int) -> list[Match]:
        """Pass a token through decoding, the parts of the reply, stops and bans. Returns the bans that it completes."""
        self._positions.append(position)
        self._sampler.push(position, token)
        self._ended_by_token = self._ends_output(token)
        piece = self._tokenizer.piece(token)
        control_text = ""
        if self._ended_by_token or self._gives_no_text(token):
            control_text = piece.decode(errors="replace")
            piece = b""
        elif position.index == 0:
            piece = piece.removeprefix(self.request.healed)
        matches = self._transcript.push(piece, control_text, is_last=self._ended_by_token or not self.remaining)
        if self._quotes:
            self._quotes.push(self._transcript.last_answer_text)
        return matches

    def _ends_output(self, token: int) -> bool:
        if token in self._end_the_answer and self._transcript.parts.place not in (Place.THOUGHT, Place.CALL):
            return True
        return token in self._end_any_part

    def _gives_no_text(self, token: int) -> bool:
        if token not in self._tokenizer.control_ids or not self.request.settings.skip_special_tokens:
            return False
        return not self._transcript.is_markup(self._tokenizer.decode([token]))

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
        pieces, text_ends = transcript.release(hold_last=self._quotes is not None and self._quotes.undecided)
        for text_end in text_ends:
            self._settle(self._positions.popleft(), text_end)
        for piece in pieces:
            for event in self._report.events_for(piece):
                self._emit(event)
        if transcript.ended:
            self.finish_reason = self._why_it_ended()
        elif transcript.held != self._reported_held:
            self._emit(Held(transcript.held))

    def _settle(self, position: Position, text_end: int) -> None:
        """Let go of a position's logits."""
        self._rewinds_at.pop(position.index, None)
        is_the_ending_token = self._ended_by_token and not self._positions
        if not is_the_ending_token:
            self._report.add_token(position.token, position.raw_logits, text_end)

    def _why_it_ended(self) -> FinishReason:
        if not (self._ended_by_token or self._transcript.stopped):
            return "length"
        return "tool_calls" if self._report.calls else "stop"

    def _emit(self, event: Event) -> None:
        self._events.append(event)
        self._reported_held = event.text if isinstance(event, Held) else ""

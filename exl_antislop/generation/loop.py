"""The one generation loop: logits in, events out. No I/O and no model."""

import copy
import dataclasses
from collections import deque
from typing import NamedTuple, NoReturn

from .. import limits
from ..errors import AntislopError
from ..logits import Logits, Mask
from ..sampling.position import Position
from ..text.matches import Match
from ..text.parts import Place
from ..tokenizers.base import Tokenizer
from .backtracking import BacktrackState, BanEnforcer, HeldPositions
from .builders import (
    character_mask_for,
    closing_tokens,
    grammar_for,
    inner_markup,
    sampler_for,
    tokens_that_end_any_part,
    tokens_that_start_a_turn,
    transcript_for,
)
from .events import Done, Event, FinishReason, Held, Logprob, Rewound, Usage
from .output import OutputCollector
from .preferences import Preferences
from .quote_repair import UNESCAPED_QUOTE, QuoteRepair
from .request.prepare import Request


class _Draw(NamedTuple):
    """A token that is about to be added."""

    position: Position
    token: int


class Generation:
    """One request. Call `advance` with the logits that follow `tokens`, until a `finish_reason` or a `failure`."""

    def __init__(self, request: Request, tokenizer: Tokenizer) -> None:
        settings = request.settings
        self.request = request
        self.finish_reason: FinishReason | None = None if request.max_tokens else "length"
        self.failure: AntislopError | None = None
        self.rewinds = 0

        self._tokenizer = tokenizer
        self._grammar = grammar_for(request, tokenizer)
        self._quotes = QuoteRepair(tokenizer) if settings.json_schema is not None else None
        self._sampler = sampler_for(request, tokenizer, self._grammar)
        self._transcript = transcript_for(request, tokenizer)
        self._output = OutputCollector(request.reply.calling)
        self._preferences = Preferences(tokenizer) if settings.record_rewinds else None
        self._end_any_part = tokens_that_end_any_part(request, tokenizer)
        self._end_the_answer = frozenset(settings.stop_tokens) - inner_markup(request, tokenizer)
        self._start_a_turn = tokens_that_start_a_turn(request, tokenizer)
        self._ended_by_token = False

        self._held = HeldPositions(tokenizer.size, settings.logprobs)
        self._enforcer = BanEnforcer(settings, self._sampler, self._transcript, self._held)
        self._character_mask = character_mask_for(request, tokenizer)
        self._backtracking = BacktrackState(self._character_mask.rule if self._character_mask else None)
        self._grammar_may_dead_end = bool(self._grammar and (self._transcript.has_bans or settings.banned_tokens))
        self._awaiting_logits: Position | None = None  # one that was rewound to after its scores had been dropped
        self._forced_tokens: deque[int] = deque()  # the rest of an escaped quote, or of a thought's closing
        self._thought_was_closed = False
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
        settled = len(self.request.prompt) + self._transcript.settled
        first_held = self._held[0] if self._held else self._awaiting_logits
        if first_held and first_held.scores is None:  # a redraw there has the token before it evaluated again
            return settled - 1
        return settled

    @property
    def remaining(self) -> int:
        """How many more tokens `max_tokens` allows."""
        return self.request.max_tokens - self._sampler.generated

    def advance(self, logits: Logits) -> list[Event]:
        """Add one token, which may replace several, and return what happened.

        After a rewind to a position whose logits were not kept, it adds none, and the next call brings those logits.
        """
        try:
            draw = self._first_draw(logits)
            while draw:
                matches = self._push(*draw)
                rejection = self._enforcer.first_rejection(matches)
                if rejection is None:
                    self._release()
                    break
                position, rule = rejection
                self._backtracking.matched_rule = rule
                self._rewind(position, rule)
                if self._preferences:
                    self._preferences.record(self.tokens, position, rule, self._transcript)
                draw = self._draw(position, without=position.token)
        except AntislopError as error:
            error.text = self._output.answer
            self.failure = error
        events, self._events = self._events, []
        return events

    def done(self, cached_tokens: int, model_passes: int = 0, prompt_logprobs: tuple[Logprob, ...] = ()) -> Done:
        """The closing event. A generation that has not finished is cancelled, and drops what it holds."""
        generated = self._sampler.generated
        kept = generated if self.finish_reason else self._transcript.settled
        usage = Usage(
            prompt_tokens=len(self.request.prompt) + (1 if self.request.healed else 0),
            cached_tokens=cached_tokens,
            completion_tokens=kept,
            discarded_tokens=self._discarded_tokens + generated - kept,
            rewinds=self.rewinds,
            model_passes=model_passes,
        )
        return Done(
            self._output.answer,
            self.finish_reason or "cancelled",
            usage,
            prompt_logprobs,
            self._output.reasoning,
            tuple(self._output.calls),
            self.request.warnings,
            self._stop(),
            self._preferences.all() if self._preferences else (),
        )

    def _stop(self) -> str | None:
        """The stop string that ended the reply, which may be a control token's text."""
        if self.finish_reason and self._ended_by_token and not self._transcript.stop:
            name = self._tokenizer.decode(self.tokens[-1:])
            return name if name in self.request.settings.stop_strings else None
        return self._transcript.stop if self.finish_reason else None

    def fork(self) -> "Generation":
        """A copy that can be advanced without changing this one, to see where other logits would lead."""
        other = copy.copy(self)
        other._grammar = self._grammar.copy() if self._grammar else None
        other._quotes = self._quotes.copy() if self._quotes else None
        other._sampler = self._sampler.copy(other._grammar)
        other._transcript = self._transcript.copy()
        other._output = OutputCollector()  # nobody reads it
        other._preferences = None
        other._held = self._held.copy()
        other._enforcer = self._enforcer.copy(other._sampler, other._transcript, other._held)
        other._backtracking = dataclasses.replace(self._backtracking, before_dead_end=None)
        other._awaiting_logits = copy.copy(self._awaiting_logits)
        other._forced_tokens = self._forced_tokens.copy()
        other._events = []
        return other

    def _first_draw(self, logits: Logits) -> _Draw | None:
        if position := self._awaiting_logits:
            self._awaiting_logits = None
            self._sampler.score(position, logits)
            return self._draw(position)
        if repair := self._repair_quote(logits):
            return repair
        position = self._sampler.open(logits, self._unbanned_tokens())
        if self._thought_must_end():
            self._close_thought()
        if self._forced_tokens:
            return _Draw(position, self._forced_tokens.popleft())
        return self._draw(position)

    def _draw(self, position: Position, without: int | None = None) -> _Draw | None:
        """Draw at the next position or, at a dead end, at an earlier one. None if that one's logits are needed."""
        while position.scores is not None:
            if self._backtracking.is_exhausted:
                self._give_up()
            token = self._sampler.draw(position, attempt=self.rewinds, without=without)
            if token is not None and token in self._start_a_turn:  # too rare to be worth a mask at every position
                position.token, without = token, None
                self._sampler.rule_out(position, is_sure=True)
                continue
            looks_hopeless = position.redraws >= limits.REDRAWS_AT_ONE_POSITION and len(self._held) > 0
            if token is not None and not looks_hopeless:
                return _Draw(position, token)
            without = None
            if not self._sampler.fall_back(position):
                position = self._back_up()
        self._awaiting_logits = position
        return None

    def _back_up(self) -> Position:
        """No token can follow the last one, so that one must go too. Returns its position."""
        self._backtracking.note_dead_end(self._transcript)
        if not self._held:
            self._give_up()
        position = self._held[-1]
        if self._grammar and not position.is_confined:
            self._backtracking.reopened |= {position.index}
        self._sampler.rule_out(position, is_sure=True)
        self._rewind(position, self._backtracking.rule)
        return position

    def _give_up(self) -> NoReturn:
        """Release what was held only in case of a dead end, and fail."""
        self._events = []
        if self._backtracking.before_dead_end:
            pieces, _ = self._backtracking.before_dead_end.release()
            for piece in pieces:
                self._events += self._output.events_for(piece)
        raise self._backtracking.error()

    def _unbanned_tokens(self) -> Mask | None:
        """The tokens that hold no banned character, where the next token's text is sure to meet the bans."""
        if self._character_mask is None or self._transcript.parts.place in (Place.THOUGHT, Place.CALL):
            return None
        if self.request.healed and not self._sampler.generated:
            return None
        return self._character_mask.allowed

    def _thought_must_end(self) -> bool:
        budget = self.request.settings.reasoning_budget
        if budget is None or self._sampler.generated < budget or self._forced_tokens:
            return False
        return self._transcript.parts.place is Place.THOUGHT and not self._transcript.inside_character

    def _close_thought(self) -> None:
        """The message is written once. If a ban takes it back, the thought ends without it."""
        message = "" if self._thought_was_closed else self.request.settings.reasoning_budget_message
        self._thought_was_closed = True
        self._transcript.note_forced_close()
        pending = self._transcript.parts.pending
        self._forced_tokens.extend(closing_tokens(self.request, self._tokenizer, self.tokens[-1], pending, message))

    def _push(self, position: Position, token: int) -> list[Match]:
        """Pass a token through decoding, the parts of the reply, stops and bans. Returns the bans that it completes."""
        self._held.append(position)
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

    def _rewind(self, position: Position, rule: str) -> None:
        """Take back the token at `position`, and all that follow it."""
        self.rewinds += 1
        self._backtracking.rewinds += 1
        position.redraws += 1
        self._discarded_tokens += self._sampler.generated - position.index
        self._held.truncate(position.index)
        self._sampler.truncate(position.index)
        if self._quotes:
            self._quotes.truncate(position.index)
        self._forced_tokens.clear()
        dropped_text = self._transcript.truncate(position.index)
        self._emit(Rewound(dropped_text, rule))
        self._enforcer.forget_stale_matches()

    def _repair_quote(self, logits: Logits) -> _Draw | None:
        """Rewind and escape a closing quote if `logits` show that the model meant it as part of the string."""
        if not (self._grammar and self._quotes and self._quotes.meant_inside(logits)):
            return None
        position = self._held[-1]
        escaped = self._quotes.escaped(position.token)
        is_banned = not set(escaped).isdisjoint(self.request.settings.banned_tokens)
        if position.quote_repaired or is_banned or not self._grammar.accepts_instead_of(position.token, escaped):
            return None
        position.quote_repaired = True
        self._rewind(position, UNESCAPED_QUOTE)
        self._forced_tokens.extend(escaped[1:])
        return _Draw(position, escaped[0])

    def _release(self) -> None:
        """Report the text that has become final, and any change in what is held."""
        transcript = self._transcript
        pieces, text_ends = transcript.release(hold=self._tokens_to_hold())
        for text_end in text_ends:
            self._settle_first(text_end)
        for piece in pieces:
            for event in self._output.events_for(piece):
                self._emit(event)
        if transcript.ended:
            self.finish_reason = self._why_it_ended()
        elif transcript.held != self._reported_held:
            self._emit(Held(transcript.held))

    def _tokens_to_hold(self) -> int:
        """How many of the last tokens stay rewindable whatever the matchers say."""
        if self._grammar_may_dead_end:
            return self._held.since_last_free_choice()
        return 1 if self._quotes and self._quotes.undecided else 0

    def _settle_first(self, text_end: int) -> None:
        """Let go of the oldest held position, and its logits."""
        position, logprob = self._held.settle_first()
        self._backtracking.note_progress(position)
        is_the_ending_token = self._ended_by_token and not self._held
        if not is_the_ending_token:
            self._output.add_token(position.token, logprob, text_end)

    def _why_it_ended(self) -> FinishReason:
        if not (self._ended_by_token or self._transcript.stopped):
            return "length"
        return "tool_calls" if self._output.calls else "stop"

    def _emit(self, event: Event) -> None:
        self._events.append(event)
        self._reported_held = event.text if isinstance(event, Held) else ""

"""Builds the parts of a generation from its request: the grammar, the sampler and the transcript."""

import re

from ..sampling.grammar import Grammar
from ..sampling.sampler import Sampler
from ..text.stops import StopMatcher
from ..text.transcript import Transcript
from ..tokenizers.base import Tokenizer
from .banning import bans_for
from .request import Request
from .settings import Settings

_LONGEST_CHARACTER = 4  # in bytes, and so in tokens


def grammar_for(settings: Settings, tokenizer: Tokenizer) -> Grammar | None:
    """The grammar that these settings ask for, if any."""
    if settings.grammar:
        return Grammar.from_gbnf(settings.grammar, tokenizer)
    if settings.json_schema is not None:
        return Grammar.from_json_schema(settings.json_schema, tokenizer)
    return None


def sampler_for(request: Request, tokenizer: Tokenizer, grammar: Grammar | None) -> Sampler:
    """A sampler that stands at the end of the prompt."""
    settings = request.settings
    first_tokens = tokenizer.starting_with(request.healed) if request.healed else None
    ending_tokens = _ending_tokens(settings, tokenizer) if settings.min_tokens else []
    return Sampler(settings, tokenizer, request.prompt, grammar, first_tokens, ending_tokens)


def transcript_for(request: Request, tokenizer: Tokenizer) -> Transcript:
    """An empty transcript under the request's stops and bans."""
    settings = request.settings
    stops = StopMatcher(settings.stop_strings, settings.stop_case_sensitive)
    return Transcript(stops, bans_for(request), before=_last_character(request, tokenizer))


def _ending_tokens(settings: Settings, tokenizer: Tokenizer) -> list[int]:
    """The tokens that end the output all by themselves."""
    tokens = [*tokenizer.eos_ids, *settings.stop_tokens]
    alternatives = [re.escape(stop.encode(errors="replace")) for stop in settings.stop_strings if stop]
    if alternatives:
        any_stop = re.compile(b"|".join(alternatives), re.NOFLAG if settings.stop_case_sensitive else re.IGNORECASE)
        tokens += [token for token, piece in enumerate(tokenizer.pieces) if any_stop.search(piece)]
    return tokens


def _last_character(request: Request, tokenizer: Tokenizer) -> str:
    """The end of the prompt, which decides whether the output starts a word. A control token counts as a line break."""
    ending = b""
    for token in request.prompt[-_LONGEST_CHARACTER:]:
        ending += b"\n" if token in tokenizer.control_ids else tokenizer.piece(token)
    return (ending + request.healed).decode(errors="replace")[-1:]

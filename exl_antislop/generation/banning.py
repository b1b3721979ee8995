"""Builds a request's bans, with what they spare."""

from itertools import takewhile

from ..text.bans import Bans
from ..text.code import code_cursor_after
from ..text.names import names_in
from ..text.phrase_list import Matchers
from ..text.regexes import RegexMatcher
from ..text.sparing import Sparing
from ..tokenizers import chat
from ..tokenizers.base import Tokenizer
from .request import Request


def bans_for(request: Request, tokenizer: Tokenizer) -> Bans:
    """The bans that this request asks for."""
    settings = request.settings
    strings = settings.banned_strings.matchers("literal")
    regexes = RegexMatcher(settings.regex_bans, settings.regex_window) if settings.regex_bans else None
    slop: Matchers = ()
    if settings.antislop_enabled:
        slop = settings.slop_phrases.matchers(settings.match, hard_only=settings.adjustment_strength == 0)
    return Bans(strings, regexes, slop, _sparing(request, tokenizer, slop) if slop else None)


def _sparing(request: Request, tokenizer: Tokenizer, slop: Matchers) -> Sparing | None:
    settings = request.settings
    allowed = list(settings.allowed_phrases.matchers(settings.match))
    if "names" in settings.exemptions:
        prompt = tokenizer.decode(request.prompt) + request.healed.decode(errors="replace")
        names = names_in(prompt, slop, settings.slop_phrases.has_names)
        if len(names):
            allowed.append(names)
    code = code_cursor_after(_continued_answer(request, tokenizer)) if "code" in settings.exemptions else None
    if not allowed and code is None:
        return None
    return Sparing(allowed, code)


def _continued_answer(request: Request, tokenizer: Tokenizer) -> str:
    """The start of the answer that the output goes on from. A fence in a thought does not reach into it."""
    thoughts, so_far = request.reply.thoughts, request.reply.so_far
    if thoughts and thoughts.opener in so_far and thoughts.closer not in so_far:
        return ""
    text = _continued_text(request, tokenizer)
    return text.rpartition(thoughts.closer)[2] if thoughts else text


def _continued_text(request: Request, tokenizer: Tokenizer) -> str:
    """The text that the output goes on from. A fence that an earlier message left open is not part of it."""
    if request.settings.messages is not None:
        return chat.reply_so_far(request.settings.messages) or ""
    last_turn = list(takewhile(lambda token: token not in tokenizer.control_ids, reversed(request.prompt)))
    return tokenizer.decode(last_turn[::-1]) + request.healed.decode(errors="replace")

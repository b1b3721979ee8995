"""Builds a request's bans, with what they spare and the text that they go on from."""

from itertools import takewhile

from .. import limits
from ..text.bans import Bans
from ..text.code import code_cursor_after
from ..text.names import names_in
from ..text.phrase_list import Matchers
from ..text.regexes import RegexMatcher
from ..text.sparing import Sparing
from ..tokenizers import chat
from ..tokenizers.base import Tokenizer
from .request.prepare import Request

_CONTEXT = limits.REGEX_WINDOW  # how many characters back a match may start in the prompt


def bans_for(request: Request, tokenizer: Tokenizer) -> tuple[Bans, str]:
    """The bans that this request asks for, and the end of the prompt as `Bans.begin` takes it."""
    settings = request.settings
    strings = settings.banned_strings.matchers("literal")
    slop: Matchers = ()
    if settings.antislop_enabled:
        slop = settings.slop_phrases.matchers(settings.match_mode, hard_only=settings.adjustment_strength == 0)
    if not (strings or settings.regex_bans or slop):
        return Bans(), ""
    continued = _continued_text(request, tokenizer)
    context = continued[-_CONTEXT - 1 :]
    regexes = None
    if settings.regex_bans:
        regexes = RegexMatcher(settings.regex_bans, settings.regex_window, continues=len(context) > 1)
    sparing = _sparing(request, tokenizer, slop, continued[1:], len(context) - 1) if slop else None
    return Bans(strings, regexes, slop, sparing), context


def _sparing(request: Request, tokenizer: Tokenizer, slop: Matchers, continued: str, context: int) -> Sparing | None:
    settings = request.settings
    allowed = list(settings.allowed_phrases.matchers(settings.match_mode))
    if "names" in settings.exemptions:
        prompt = tokenizer.decode(request.prompt) + request.healed.decode(errors="replace")
        names = names_in(prompt, slop, settings.slop_phrases.has_names)
        if len(names):
            allowed.append(names)
    code = None
    if "code" in settings.exemptions:
        code = code_cursor_after(continued[: len(continued) - context], end=-context)
    if not allowed and code is None:
        return None
    return Sparing(allowed, code)


def _continued_text(request: Request, tokenizer: Tokenizer) -> str:
    """The text that the output goes on from, after one character that is only a boundary.

    A control token, an earlier message and a thought's tag each end a text, as a line break ends a word.
    """
    last_turn = list(takewhile(lambda token: token not in tokenizer.control_ids, reversed(request.prompt)))
    text = "\n" + tokenizer.decode(last_turn[::-1]) + request.healed.decode(errors="replace")
    if request.settings.messages is not None:
        template = tokenizer.template_for(with_tools=request.reply.calling is not None)
        begun = (chat.reply_so_far(template, request.settings.messages) or "").strip()
        start = text.rfind(begun) if begun else len(text)
        text = text[max(0, start - 1) :]
    for tag in request.reply.thoughts.tags if request.reply.thoughts else ():
        if tag in text:
            text = "\n" + text.rpartition(tag)[2]
    return text

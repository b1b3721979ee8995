"""Builds a request's bans, with what they spare."""

from ..text.bans import Bans
from ..text.regexes import RegexMatcher
from ..text.sparing import Sparing
from .request import Request


def bans_for(request: Request) -> Bans:
    """The bans that this request asks for."""
    settings = request.settings
    strings = settings.banned_strings.matchers("literal")
    regexes = RegexMatcher(settings.regex_bans, settings.regex_window) if settings.regex_bans else None
    if not settings.antislop_enabled:
        return Bans(strings, regexes)
    slop = settings.slop_phrases.matchers(settings.match, hard_only=settings.adjustment_strength == 0)
    allowed = settings.allowed_phrases.matchers(settings.match)
    return Bans(strings, regexes, slop, Sparing(allowed, None) if allowed else None)

"""Builds what a generation needs from its request: the grammar, the sampler, the stops and bans, and forced tokens."""

import re
from itertools import takewhile

from .. import limits
from ..errors import InvalidRequest
from ..sampling.grammar import Grammar, Source, gbnf_source, json_source
from ..sampling.sampler import Sampler
from ..text.bans import Bans
from ..text.checks import Checks
from ..text.exemptions import Exemptions, code_cursor_after, names_in
from ..text.parts import Part, Place
from ..text.phrase_list import Matchers
from ..text.regexes import RegexMatcher
from ..text.schemas import enforceable
from ..text.stops import StopMatcher
from ..text.transcript import Transcript
from ..tokenizers import chat
from ..tokenizers.base import Tokenizer
from ..tokenizers.chat import thought_spacing
from .banned_characters import CharacterMask, character_mask
from .request.prepare import Request
from .request.reply_grammar import ReplyGrammar
from .request.settings import Settings

_NO_STOPS = StopMatcher((), case_sensitive=True)
_UNCHECKED = Checks(_NO_STOPS, Bans())

_CONTEXT = limits.REGEX_WINDOW  # how many characters back a match may start in the prompt


def grammar_for(request: Request, tokenizer: Tokenizer) -> Grammar | None:
    """The grammar that the request asks for, if any. It leaves a thought free."""
    settings, reply = request.settings, request.reply
    calling = reply.calling
    if not settings.is_structured and not (calling and any(tool.is_strict for tool in calling.tools.values())):
        return None
    splitter = reply.splitter(settings.is_structured)
    place = splitter.begin(reply.so_far).place if splitter else Place.ANSWER
    whole = ReplyGrammar()
    if calling and splitter and not settings.is_structured:
        sources = whole.free_with_strict_calls(place, reply.thoughts, calling)
        stops = [*settings.stop_strings, tokenizer.decode(settings.stop_tokens)]
        headers = reply.thoughts.tags if reply.thoughts else ()
        return Grammar(sources, tokenizer, "\n".join([whole.markup, *splitter.tags, *headers, *stops]))
    answer = None if settings.tool_choice.required else _answer_source(settings)
    thoughts = reply.thoughts
    if thoughts and place is not Place.THOUGHT and thoughts.sign not in (tokenizer.chat_template or ""):
        thoughts = None  # a model that does not think could use the opening to escape from the grammar
    if place is Place.ANSWER and calling:
        if answer is None:
            raise InvalidRequest("tool_choice cannot require a call in a message that is being continued")
        calling = None
    if answer and thoughts is None and calling is None:
        return Grammar([answer], tokenizer)
    sources = whole.structured(place, thoughts, answer, calling)
    return Grammar(sources, tokenizer, whole.markup)


def _answer_source(settings: Settings) -> Source:
    if settings.json_schema is None:
        return gbnf_source(settings.grammar)
    return json_source(enforceable(settings.json_schema), "response_format")


def sampler_for(request: Request, tokenizer: Tokenizer, grammar: Grammar | None) -> Sampler:
    """A sampler that stands at the end of the prompt."""
    settings = request.settings
    first_tokens = None
    if request.healed:
        first_tokens = tokenizer.starting_with(request.healed)
        if settings.min_tokens:
            first_tokens[_ending_tokens(settings, tokenizer, request.healed)] = False
    ending_tokens = _ending_tokens(settings, tokenizer) if settings.min_tokens else []
    return Sampler(settings, tokenizer, request.prompt, grammar, first_tokens, ending_tokens)


def transcript_for(request: Request, tokenizer: Tokenizer) -> Transcript:
    """An empty transcript under the request's stops and bans."""
    settings = request.settings
    stops = StopMatcher(settings.stop_strings, settings.stop_case_sensitive)
    bans, context = bans_for(request, tokenizer)
    schema = None if settings.tool_choice.required else settings.json_schema
    checks: dict[Part, Checks] = {
        "answer": Checks(stops, bans if schema is None else bans.for_json(schema)),
        "reasoning": _UNCHECKED if "reasoning" in settings.exemptions else Checks(_NO_STOPS, bans),
        "tool_calls": _UNCHECKED if "tool_calls" in settings.exemptions else Checks(_NO_STOPS, bans),
        "markup": _UNCHECKED,
    }
    splitter = request.reply.splitter(settings.is_structured)
    return Transcript(checks, context, splitter, request.reply.so_far)


def character_mask_for(request: Request, tokenizer: Tokenizer) -> CharacterMask | None:
    """What keeps the characters that the request bans from being drawn at all."""
    splitter = request.reply.splitter(request.settings.is_structured)
    return character_mask(request.settings, tokenizer, markup="".join(splitter.tags) if splitter else "")


def tokens_that_end_any_part(request: Request, tokenizer: Tokenizer) -> frozenset[int]:
    """EOS, and the stops that are control tokens. Other stops apply to the answer alone."""
    settings = request.settings
    stops = [*settings.stop_tokens, *(tokenizer.control_tokens.get(stop) for stop in settings.stop_strings)]
    return tokenizer.eos_ids | (tokenizer.control_ids.intersection(stops) - inner_markup(request, tokenizer))


def tokens_that_start_a_turn(request: Request, tokenizer: Tokenizer) -> frozenset[int]:
    """Those that a chat's reply must not draw. They give no text, so the next turn would pass for the answer."""
    settings = request.settings
    if settings.messages is None or not settings.skip_special_tokens:
        return frozenset()
    names = chat.turn_starts(tokenizer.template_for(with_tools=request.reply.calling is not None))
    starts = {tokenizer.control_tokens[name] for name in names if name in tokenizer.control_tokens}
    return frozenset(starts) - tokens_that_end_any_part(request, tokenizer)


def inner_markup(request: Request, tokenizer: Tokenizer) -> frozenset[int]:
    """The control tokens between the messages of one gpt-oss reply. A front end that stops at them means the turn."""
    thoughts = request.reply.thoughts
    markup = "".join(thoughts.tags) if thoughts and thoughts.turn_header else ""
    return frozenset(token for name, token in tokenizer.control_tokens.items() if name in markup)


def _ending_tokens(settings: Settings, tokenizer: Tokenizer, healed: bytes = b"") -> list[int]:
    """The tokens that end the output all by themselves. Their start is no output if it is what was `healed`."""
    tokens = [*tokenizer.eos_ids, *settings.stop_tokens]
    fold = str if settings.stop_case_sensitive else str.casefold
    alternatives = [re.escape(fold(stop)) for stop in settings.stop_strings if stop]
    if alternatives:
        any_stop = re.compile("|".join(alternatives))
        for token, piece in enumerate(tokenizer.pieces):
            if any_stop.search(fold(piece.removeprefix(healed).decode(errors="surrogateescape"))):
                tokens.append(token)
    return tokens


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
    exemptions = _exemptions(request, tokenizer, slop, continued[1:], len(context) - 1) if slop else None
    return Bans(strings, regexes, slop, exemptions), context


def _exemptions(
    request: Request, tokenizer: Tokenizer, slop: Matchers, continued: str, context: int
) -> Exemptions | None:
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
    return Exemptions(allowed, code)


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


def closing_tokens(request: Request, tokenizer: Tokenizer, last_token: int, pending: str, message: str) -> list[int]:
    """What ends reasoning that is over its budget: the `message`, then the closing tag as the template writes it.

    `pending` is what the model has written that may be the start of the tag.
    """
    thoughts, calling = request.reply.thoughts, request.reply.calling
    assert thoughts
    controls = tokenizer.control_tokens.values()
    spacing = thought_spacing(tokenizer.template_for(with_tools=calling is not None), thoughts)
    # gpt-oss names the next message's channel, which may be that of a call.
    after = spacing.after_closer + thoughts.turn_header + ("" if calling else thoughts.answer_header)
    closer = tokenizer.spell_markup(thoughts.closer.encode(), controls)
    if len(closer) > 1 and pending and thoughts.closer.startswith(pending):
        return tokenizer.spell_markup((thoughts.closer.removeprefix(pending) + after).encode(), controls)
    message = message.partition(thoughts.closer)[0]  # Qwen's own example has the tag in it
    ending = message.encode() or tokenizer.piece(last_token)
    before = "" if ending.endswith(spacing.before_closer.encode()) else spacing.before_closer
    lead = tokenizer.spell_markup((message + before).encode(), ())
    return [*lead, *closer, *tokenizer.spell_markup(after.encode(), controls)]

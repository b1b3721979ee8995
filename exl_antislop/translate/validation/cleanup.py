"""Finds the translation within a model's reply. Whatever the source itself has, such as quotes or brackets, stays."""

import unicodedata

import regex

from ...ocr.blocks import join_text
from .measures import comparable
from .refusals import introduces_a_translation

_THOUGHT_START = regex.compile(r"<(?:think|thinking|thought|reasoning)>|\[THINK\]|<\|channel\|?>(?:thought|analysis)")
_THOUGHT_END = regex.compile(r"</(?:think|thinking|thought|reasoning)>|\[/THINK\]|<channel\|>|final<\|message\|>")
_TURN_END = regex.compile(r"<\|\w+\|>|</s>|<end_of_turn>")
_PLEASANTRY = regex.compile(r"(?i)(?:sure|certainly|of course|okay|absolutely)\b[^:]{0,40}")
_FENCE = regex.compile(r"```\w*|-{3,}")
_COLON = regex.compile(r"[:：]")
_SENTENCE_END = regex.compile(r"[.!?。！？…]+")
_QUOTE = regex.compile(r"""["“”„«»「」『』‘]|(?<!\w)'""")
_BRACKET = regex.compile(r"[(\[（【]")
_EMPHASIS = regex.compile(r"[*_`]")

_NOTE = (
    r"(?i:(?:tl|t/?n|translator'?s?|translation)?\s*"
    r"(?:notes?|nota|n\.?b\.?|explanation|literally|lit\.|hinweis|anmerkung|примечание|[译譯訳]?[注註]))"
)
_NOTE_IN_BRACKETS = regex.compile(rf"\s*[*_]*[(\[（【]\s*(?:{_NOTE}|T/?[LN])(?:[:：,]|\s).*")
_BRACKETS_AFTER_THE_END = regex.compile(r"""(?<=[.!?。！？…]["”»」*]*)\s*[*_]*[(\[（【].*""")
_NOTE_AFTER_THE_END = regex.compile(rf"""(?<=^|[.!?。！？…]["”»」*]*)\s*[-–—*※]*\s*{_NOTE}\**\s*[:：].*""")
_QUOTED = r"""["“「](?P<words>[^"“”「」]+)["”」]"""
_EXPLAINED = regex.compile(rf".*?\b(?:translate[sd]? (?:to|as)|means|would be)\b[^\"“「]{{0,20}}{_QUOTED}.*")
_ALTERNATIVES = regex.compile(rf"""{_QUOTED},?\s*(?:or|/)\s*["“「].*""")
_BULLET = regex.compile(r"^(?:[-•>・●]|[1１][.)．])\s*(?=[^\d.>-])|^\* ")
_SIGN_OFF = regex.compile(
    r"""(?<=[.!?。！？…]["”」]?)\s*"""
    r"(?:(?:I )?[Hh]ope th(?:is|at) helps|(?:Please )?[Ll]et me know if you(?:'d)? (?:need|like|have))\b.*"
)
_ARROW = regex.compile(r"\s*(?:→|->|=>|=| - )\s*")
_IN_QUOTES = regex.compile(
    r"""(?|"([^"]+)"|[“„]([^“”„]+)[”“]|«([^«»]+)»|「([^「」]+)」|『([^『』]+)』|['‘](.+[.!?…])['’])(?P<stop>[.。]?)"""
)
_IN_EMPHASIS = regex.compile(r"(?|\*{1,3}([^*]+)\*{1,3}|_{1,2}([^_]+)_{1,2}|`+([^`]+)`+)(?P<stop>[.。]?)")


def translation_in(reply: str, source: str) -> str:
    """The translation on one line, or "" if the reply has only a thought or a preface."""
    lines = _lines_of_the_answer(reply, source)
    if not lines:
        return ""
    text = _bare(lines[0], source)
    for line in lines[1:]:  # a long source may come back a sentence a line
        if len(_SENTENCE_END.findall(text)) >= len(_SENTENCE_END.findall(source)) or _BRACKET.match(line):
            break
        text = join_text([text, _bare(line, source)])
    return text


def opens_a_thought(text: str) -> bool:
    """Whether a reply ends inside the model's reasoning."""
    return _THOUGHT_START.search(_THOUGHT_END.split(text)[-1]) is not None


def _lines_of_the_answer(reply: str, source: str) -> list[str]:
    *before, answer = _THOUGHT_END.split(reply)
    if before and not answer.strip():  # a stray closing tag
        answer = before[-1]
    answer = _TURN_END.split(_THOUGHT_START.split(answer)[0])[0]
    lines = [" ".join(line.split()) for line in answer.splitlines()]
    lines = [line for line in lines if line and not _FENCE.fullmatch(line)]
    for number, line in enumerate(lines[:3]):
        lead, *rest = _COLON.split(line, maxsplit=1)
        has_a_colon_more = len(_COLON.findall("".join(lines))) > len(_COLON.findall(source))
        is_a_note = _NOTE_AFTER_THE_END.search(line) or _NOTE_IN_BRACKETS.search(line)
        if rest and has_a_colon_more and not is_a_note and introduces_a_translation(source, lead):
            after = regex.sub(r"^\*\*(?=\s|$)", "", rest[0]).strip()
            return [line for line in (after, *lines[number + 1 :]) if line]
        if not _PLEASANTRY.fullmatch(line) and comparable(source) not in comparable(line):
            break  # this is the translation, and any label below it belongs to a remark
    return lines


def _bare(line: str, source: str) -> str:
    source = unicodedata.normalize("NFKC", source).replace("〝", '"')  # its marks may be full-width ones
    line = _without_explanation(line, source)
    if not _BULLET.match(source):
        line = _BULLET.sub("", line)
    if len(_SENTENCE_END.findall(line)) > len(_SENTENCE_END.findall(source)):
        line = _SIGN_OFF.sub("", line)
    if not _BRACKET.search(source):
        line = _BRACKETS_AFTER_THE_END.sub("", line)
    if not _COLON.search(source):
        line = _NOTE_AFTER_THE_END.sub("", _NOTE_IN_BRACKETS.sub("", line))
    wrappers = [wrapper for wrapper, own in ((_IN_EMPHASIS, _EMPHASIS), (_IN_QUOTES, _QUOTE)) if not own.search(source)]
    for wrapper in wrappers * 2:  # either may be the outer one
        if found := wrapper.fullmatch(line):
            line = found[1].strip()
            if line[-1:].isalnum():
                line += found["stop"]
    return line


def _without_explanation(line: str, source: str) -> str:
    """`X means "Y"`, `X → Y` and `"Y" or "Z"` all come to Y."""
    if not _QUOTE.search(source):
        explained = _EXPLAINED.fullmatch(line)
        if explained and (comparable(source) in comparable(line) or introduces_a_translation(source, line)):
            return str(explained["words"])
        if alternatives := _ALTERNATIVES.fullmatch(line):
            return str(alternatives["words"])
    head, *tail = _ARROW.split(line, maxsplit=1)
    return str(tail[0]) if tail and comparable(head) == comparable(source) else line

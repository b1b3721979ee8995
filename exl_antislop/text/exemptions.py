"""Exempts the slop phrases that lie inside an allowed phrase, a name from the prompt, code or a URL.

Code and URLs are each known from their start, so no text is held for them.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import regex

from .. import limits
from .folding import NAMES, WORD_CHARACTER, continues_words
from .matches import Match, Span
from .phrases import PhraseCursor, PhraseMatcher

_FENCE = 3  # this many backticks open a block, and fewer a piece of one line
_MAY_OPEN = re.compile(r"[`/]|[wW]\.")
_URL_START = re.compile(r"(\w://|\bwww\.)\Z", re.IGNORECASE)
_URL_ENDS = frozenset('"<>)`、。，」）')
_RECENT = len(" www.")

_CAPITALISED = rf"(?<!{WORD_CHARACTER})\p{{Lu}}(?:{WORD_CHARACTER}){{0,40}}"
# Capitalised words in a row, and what comes before them if they stand inside a sentence.
_RUN = regex.compile(
    rf"(?=\p{{Lu}})(?:(?<=(?P<inside>[\p{{L}}\p{{Nd}},])[ \t*_\"“'‘(]{{0,4}}))?"
    rf"(?P<words>{_CAPITALISED}(?:[ '’-]{_CAPITALISED}){{0,7}})"
)

# An instruction against some names, in English: what leads up to them, and then a list.
_NOT = r"(?:never|not|\w+n['’]t|stop|no longer|refrain from)(?: ever)?"
_SOME = r"(?:(?:the|any|of|these|following|such|common|generic|typical|stock|overused|clich\w+|AI|fantasy),? ){0,6}"
_NAMES = rf"{_SOME}(?:(?:character )?names?|words?|phrases?|terms?|clich[eé]s?)"
_LEADS = (
    rf"{_NOT} (?:use|using|say|saying|mention|include|pick|choose|give(?: \w+){{1,2}}?) {_NAMES}",
    rf"(?:avoid|avoiding|ban|without)(?: using)? {_NAMES}",
    rf"(?:banned|forbidden|prohibited|blacklisted|overused) {_NAMES}",
    rf"no {_NAMES}(?= like| such)",
    rf"names? (?:to avoid|{_NOT} (?:to )?use|other than|except|but not)",
    rf"any name but|{_NOT} (?:use|using|say|saying)|{_NOT} (?:be )?(?:named|called)",
    rf"{_NOT} (?:name|call) (?:her|him|them|anyone|(?:an?|any|the) \w+)",
    r"(?<=(?:^|[\n.!:*-]) ?)avoid",
)
_NAME = rf"(?>{_CAPITALISED}(?:[ -]{_CAPITALISED}){{0,3}})(?!['’]s\b)"
_ITEM = rf"(?:[\"“'‘*`]{{1,2}}[^\n\"”'’*`]{{1,60}}[\"”'’*`]{{1,2}}|{_NAME}|\p{{Ll}}+(?=,))"
_BULLET = r"\s?\n\s{0,4}(?:[-*•]|\d+\.) "
_FORBIDDING = regex.compile(
    rf"\b(?i:(?:{'|'.join(_LEADS)})(?:,? \(?(?:like|such as|including|e\.g\.,?))?):?(?:{_BULLET}|\s\(?)"
    rf"(?P<names>{_ITEM}(?:(?:,? (?:or|and|nor) |[,;] ?| ?/ ?|{_BULLET}){_ITEM}){{0,200}})"
)

_READ_AT_ONCE = 256  # characters


class CodeCursor(NamedTuple):
    """A position in the text."""

    start: int | None = None  # of the code or the URL that is open
    opened_by: int = 0  # how many backticks; none for a URL
    backticks: int = 0  # how many the text ends with
    recent: str = ""  # the last few characters


def advance_code(cursor: CodeCursor, text: str, offset: int) -> tuple[CodeCursor, list[Span]]:
    """Read `text`, which starts at `offset`, and return the code and URLs that end in it."""
    start, opened_by, backticks, recent = cursor
    joined = recent + text
    if start is None and not _MAY_OPEN.search(joined):
        return CodeCursor(None, 0, 0, joined[-_RECENT:]), []
    spans = []
    for position, character in enumerate(text, offset):
        if backticks and character != "`":
            if start is None:
                is_apostrophe = backticks == 1 and recent[-2:-1].isascii() and recent[-2:-1].isalpha()
                if not is_apostrophe:
                    start, opened_by = position, backticks
            elif backticks == opened_by or backticks > opened_by >= _FENCE:
                spans.append(Span(start, position))
                start = None
        backticks = backticks + 1 if character == "`" else 0
        recent = (recent + character)[-_RECENT:]
        if start is None:
            if character in "/." and _URL_START.search(recent):
                start, opened_by = position + 1, 0
        elif _ends_before(character, opened_by):
            spans.append(Span(start, position))
            start = None
    return CodeCursor(start, opened_by, backticks, recent), spans


def code_cursor_after(text: str, end: int) -> CodeCursor:
    """The cursor after `text`, which ends at the offset `end`."""
    cursor, _ = advance_code(CodeCursor(), text, end - len(text))
    return cursor


def _ends_before(character: str, opened_by: int) -> bool:
    if opened_by:
        return opened_by < _FENCE and character == "\n"
    return character.isspace() or character in _URL_ENDS


def names_in(prompt: str, bans: Sequence[PhraseMatcher], list_has_names: bool) -> PhraseMatcher:
    """A matcher for each banned phrase that `prompt` writes as a name: in whole words that start with capitals.

    A sentence starts with a capital anyway. So if the list capitalises its own names, only those count there.
    A name that the prompt forbids, as in "Never use the name Elara", is not among them.
    """
    forbidding = "\n".join(found["names"] for found in _FORBIDDING.finditer(prompt))
    forbidden = _banned_names(forbidding, bans, list_has_names=False)
    names = _banned_names(prompt, bans, list_has_names) - forbidden
    return PhraseMatcher(((name, 0.0) for name in names), "word", NAMES)


def _banned_names(text: str, bans: Sequence[PhraseMatcher], list_has_names: bool) -> set[str]:
    runs = {(run["words"], run["inside"] is not None) for run in _RUN.finditer(text)}
    names: set[str] = set()
    for words, is_inside_sentence in runs:
        for matcher in bans:
            for match in {*matcher.find_all(words), *matcher.find_eagerly(words)}:
                name = _whole_words(words, match)
                starts_sentence = not is_inside_sentence and words.startswith(name) and " " not in name
                if not (starts_sentence and list_has_names and match.rule.islower()):
                    names.update((name, name.upper(), name.title()))
    return names


def _whole_words(text: str, match: Match) -> str:
    """`Maria`, for the substring `aria`."""
    start, end = match.start, match.end
    while start and continues_words(text[start - 1]) and continues_words(text[start]):
        start -= 1
    while end < len(text) and continues_words(text[end]) and continues_words(text[end - 1]):
        end += 1
    return text[start:end].strip()


class ExemptionCursor(NamedTuple):
    """A position in the text."""

    allowed: tuple[PhraseCursor, ...]
    code: CodeCursor | None  # None if code is not exempt
    spans: tuple[Span, ...]  # exempt text in which a match may yet be reported
    pending: tuple[Match, ...]  # matches inside what may yet become an allowed phrase
    unread: str = ""  # most tokens bring no match, so text is read in batches


class Exemptions:
    """`allowed` finds the allowed phrases and the names. If code is exempt, `code` is its first cursor."""

    def __init__(self, allowed: Sequence[PhraseMatcher], code: CodeCursor | None) -> None:
        self._allowed = allowed
        self._code = code

    def begin(self, before: str, continues: bool = False) -> ExemptionCursor:
        """The cursor after the character `before`. Code is open there only if the text `continues` the prompt's."""
        code = self._code if continues or self._code is None else CodeCursor()
        return ExemptionCursor(tuple(matcher.begin(before) for matcher in self._allowed), code, (), ())

    def advance(
        self, cursor: ExemptionCursor, text: str, offset: int, matches: list[Match], open_from: int, final: bool
    ) -> tuple[ExemptionCursor, list[Match]]:
        """Read `text` at `offset`, in which `matches` were found. Returns those that are now sure not to be exempt.

        No later match starts before `open_from`.
        """
        end = offset + len(text)
        text = cursor.unread + text
        if not matches and not cursor.pending and len(text) < _READ_AT_ONCE:
            return ExemptionCursor(cursor.allowed, cursor.code, cursor.spans, (), text), matches
        offset = end - len(text)

        spans = list(cursor.spans)
        code = cursor.code
        if code is not None:
            code, closed = advance_code(code, text, offset)
            spans += closed

        allowed = []
        may_be_allowed_from = end
        for matcher, before in zip(self._allowed, cursor.allowed, strict=True):
            after, found = matcher.advance(before, text, offset)
            if final:
                found += matcher.awaiting_boundary(after, end)
            elif after.partials and after.skipped <= limits.HELD_BLANKS:
                earliest_start, _ = after.partials[0]
                may_be_allowed_from = min(may_be_allowed_from, earliest_start)
            allowed.append(after)
            spans += [Span(match.start, match.end) for match in found]

        certain = []
        pending = []
        for match in (*cursor.pending, *matches):
            in_open_code = code is not None and code.start is not None and code.start <= match.start
            if in_open_code or any(span.covers(match) for span in spans):
                continue
            if match.start >= may_be_allowed_from:
                pending.append(match)
            else:
                certain.append(match)
        kept = tuple([span for span in spans if span.end > open_from]) if spans else ()
        return ExemptionCursor(tuple(allowed), code, kept, tuple(pending)), certain

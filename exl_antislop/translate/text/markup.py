"""Takes tags, placeholders and line breaks out of a text before the model sees it, and puts them back after.

What stands at either end never passes through the model. What stands among the words becomes a marker, such as {1}.
"""

import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import regex

from ... import limits
from ...errors import InvalidRequest, shown
from ...ocr.blocks import join_text
from ...text.folding import UNSPACED_CHARACTER

MARKER = regex.compile(r"\{\d+\}")
_MOST_TAGS_SHOWN = 4  # karaoke has a tag for each syllable, which no translation has a place for
_PLACEHOLDER_WIDTH = 6  # a guess at a name or a number, in half-width characters

_NEVER = r"(?!)"
_HTML_TAG = r"</?[A-Za-z][^<>]{0,500}>|<#\w+>|<!--.{0,500}?-->"
_PRINTF = r"%(?:\d+\$|\(\w+\))?[-+0#]?\d*(?:\.\d+)?l{0,2}[sdifux](?![a-z])"
_STRICT_PRINTF = r"%(?:\d+\$|\(\w+\))?[-+0#']*(?:\d+|\*)?(?:\.(?:\d+|\*))?(?:hh?|ll?|[Lzjt])?[a-zA-Z@]|%<\w+>"
_BRACKETS = r"\[(?:[^\[\]]|\[(?:[^\[\]]|\[[^\[\]]*\])*\])*\]"  # three deep, as in \N[\V[\V[1]]]
_BRACES = r"\{\{[^{}]*\}\}|[$%]?\{(?!(?:[biuswp]|nw|fast|plain)\})[\w.,\[\]]*(?:![rsa])?(?::[^{}\s]*)?\}"
_ENTITY = r"&(?:[a-z]+|#\w+);"
_IN_ORDER = regex.compile(r"%(?!\d+$)[^$({<%]*|\{\}")  # placeholders that the game fills from left to right
_SENTENCE_END = regex.compile(r"""(?:[.!?。！？…♪]["'”’»)）]*|[」』】：])\s*$""")
_DASH = r"[-–—](?![-–—\d])"
BETWEEN_WORDS = regex.compile(rf" +|(?<={UNSPACED_CHARACTER}|[、。，！？])(?=\w)(?![\p{{M}}ーっゃゅょッャュョ])")


@dataclass(frozen=True, eq=False)
class Syntax:
    """A format's codes, as patterns. A tag takes no room, while a placeholder stands for words, and may move.

    `escapes` says how the format writes a character that would otherwise start a code.
    """

    line_break: str = _NEVER
    tag: str = _NEVER
    placeholder: str = _NEVER
    escapes: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def code(self) -> regex.Pattern[str]:
        """Any one code. The group that matches names its kind."""
        escape = "|".join(map(regex.escape, self.escapes.values())) or _NEVER
        others = f"{escape}|{self.line_break}|{self.placeholder}"
        return regex.compile(
            f"(?P<escape>{escape})|(?P<line_break>{self.line_break})|(?P<placeholder>{self.placeholder})"
            f"|(?P<tag>(?:(?!{others})(?:{self.tag}))+)"
        )

    @cached_property
    def gap(self) -> regex.Pattern[str]:
        """A run of line breaks."""
        return regex.compile(rf"(?:{self.line_break})(?:[^\S\n]*(?:{self.line_break}))*")

    def escaped(self, words: str) -> str:
        """Words as the format must hold them."""
        return words.translate(str.maketrans(dict(self.escapes))) if self.escapes else words

    def with_placeholders(self, patterns: Sequence[str]) -> "Syntax":
        """This syntax, with a user's own regexes for placeholders, which are tried first."""
        if not patterns:
            return self
        return replace(self, placeholder="|".join([*map(_checked_pattern, patterns), self.placeholder]))


def _checked_pattern(pattern: str) -> str:
    limits.check("characters in a placeholder's pattern", len(pattern), limits.REGEX_LENGTH)
    try:
        matches_nothing = regex.compile(pattern).match("")
    except regex.error as error:
        raise InvalidRequest(f"the placeholder {shown(pattern)} is not a valid regex: {error}") from None
    if matches_nothing:
        raise InvalidRequest(f"the placeholder {shown(pattern)} matches an empty text")
    if regex.search(r"(?<!\\)(?:\\\\)*\\[1-9]", pattern):
        raise InvalidRequest(f"the placeholder {shown(pattern)} refers to a group by its number; give the group a name")
    return f"(?:{pattern})"


SUBTITLES = Syntax(line_break=r"\\[Nn]|\n", tag=rf"\{{[^{{}}]*\}}|{_HTML_TAG}|\\h")
WEBVTT = Syntax(
    line_break=r"\n",
    tag=r"<rt>[^<>]*</rt>|<[^<>]*>|&(?:nbsp|lrm|rlm);",
    escapes={"&": "&amp;", "<": "&lt;", ">": "&gt;"},
)
GAMES = Syntax(
    line_break=r"\r?\n|\r|\\n(?![\[<])|(?i:<br\s*/?>)|\[r\]",
    tag="|".join(
        [
            _HTML_TAG,
            rf"\\[A-Za-z]{{1,30}}(?:{_BRACKETS}|<[^<>]*>)|\\[A-Z]+(?![a-z])|\\[.|!><^${{}}\\A-Za-z]",  # RPG Maker
            r"\{/\w+\}|\{(?:[biuswp]|nw|fast|plain|\w+=[^{}]*|#[^{}]*)\}",  # Ren'Py
            r"\[(?:[lp]|[a-z]+ [a-z]+=[^\[\]]*)\]",  # KiriKiri
        ]
    ),
    placeholder="|".join(
        [
            rf"\\[NVPnvp]{_BRACKETS}|\\[Gg](?![A-Za-z]*[\[<])",
            rf"{_BRACES}|\$[A-Za-z_][A-Za-z0-9_]*\$?",
            rf"\[(?![lpr]\])[\p{{Latin}}_](?:[\p{{Latin}}0-9_.]|{_BRACKETS})*(?:[!:][^\[\]\s]*)?\]",
            rf"%[A-Za-z_]{{2,}}%|{_PRINTF}|%\d+",
            r"ZM[A-Z]{1,2}Z",  # XUnity
            _ENTITY,
        ]
    ),
)
# In Ren'Py every bracket and brace is code, and one that is left open ends the game with an error.
RENPY_STRINGS = Syntax(
    line_break=r"\n",
    tag=r"\{[^{}]*\}",
    placeholder=rf"{_BRACKETS}|{_STRICT_PRINTF}|\{{\d*\}}",
    escapes={"[": "[[", "{": "{{"},
)
RENPY_DIALOGUE = replace(RENPY_STRINGS, escapes={**RENPY_STRINGS.escapes, "%": "%%"})
GETTEXT = Syntax(
    line_break=r"\n",
    tag=rf"{_HTML_TAG}|\t",
    placeholder=rf"{_BRACES}|{_STRICT_PRINTF}|%\d+|\$[A-Za-z_]\w*|{_ENTITY}",
)
GETTEXT_PRINTF = replace(GETTEXT, escapes={"%": "%%"})


class _Code(NamedTuple):
    text: str
    kind: str  # a group of Syntax.code
    place: float  # from 0 at the start of the words to 1 at their end


_Piece = str | _Code  # words, or a code between them


class Restored(NamedTuple):
    """A translation with its codes, and whether the model's answer had to be repaired."""

    text: str
    was_repaired: bool


class Passage:
    """A part of a text that is translated in one go. `words` is what the model sees of it: with no syntax, all."""

    def __init__(self, text: str, syntax: Syntax | None) -> None:
        self.text = self.words = text
        self._syntax = syntax
        if syntax is None:
            return
        start, end = _span_of_words(text, syntax)
        self._before, body, self._after = text[:start], text[start:end], text[end:]
        codes = list(syntax.code.finditer(body))
        shows_tags = sum(code.lastgroup == "tag" for code in codes) <= _MOST_TAGS_SHOWN
        length = len(syntax.code.sub("", body)) or 1
        self._marked: list[_Code] = []
        self._hidden: list[_Code] = []
        lines = [""]
        passed = position = 0
        for found in codes:
            lines[-1] += body[position : found.start()]
            passed += found.start() - position
            position = found.end()
            code = _Code(found[0], found.lastgroup or "", passed / length)
            if code.kind == "escape":
                lines[-1] += next(plain for plain, escape in syntax.escapes.items() if escape == code.text)
            elif code.kind == "placeholder" or (code.kind == "tag" and shows_tags):
                self._marked.append(code)
                lines[-1] += f"{{{len(self._marked)}}}"
            else:
                self._hidden.append(code)
                if code.kind == "line_break":
                    lines.append("")
        lines[-1] += body[position:]
        self.words = join_text(lines)

    def restore(self, translation: str, width: int | None = None) -> Restored:
        """The passage around a translation of its `words`. It has each of its codes once, whatever the model wrote.

        If a line would be wider than `width`, in half-width characters, the passage is wrapped anew.
        """
        if self._syntax is None:
            return Restored(translation, False)
        if translation == self.words:
            return Restored(self.text, False)
        missing = {f"{{{number}}}": code for number, code in enumerate(self._marked, 1)}
        pieces: list[_Piece] = []
        was_repaired = False
        for piece in regex.split(f"({MARKER.pattern})", translation):
            if piece in missing:
                pieces.append(missing.pop(piece))
            else:
                words = _without_codes(piece, self._syntax)
                was_repaired |= words != self._syntax.escaped(piece)
                pieces.append(words)
        placed = _with_codes_placed(pieces, [*self._hidden, *missing.values()])
        was_repaired |= bool(missing) or _filled_in_order(placed) != _filled_in_order(self._marked)
        body = self._joined(placed)
        if width and max(display_width(line, self._syntax) for line in self._syntax.gap.split(body)) > width:
            tags = [code for code in self._hidden if code.kind == "tag"]
            body = _wrapped(self._joined(_with_codes_placed(pieces, [*tags, *missing.values()])), self._syntax, width)
        return Restored(self._before + body + self._after, was_repaired)

    def _joined(self, pieces: list[_Piece]) -> str:
        """Tags must still open before they close, so the codes that have an order keep it, wherever the model went."""
        ordered = iter(sorted(filter(_has_order, [*self._marked, *self._hidden]), key=lambda code: code.place))
        texts = []
        for piece in pieces:
            if isinstance(piece, str):
                texts.append(piece)
            else:
                texts.append(next(ordered).text if _has_order(piece) else piece.text)
        return "".join(texts)


def passages(text: str, syntax: Syntax | None, stays: Callable[[str], bool] = lambda words: False) -> list[Passage]:
    """Cut a text at the line breaks that end a sentence, a paragraph or a speaker's turn. Others only wrap a line.

    A line that `stays` as it is, as in bilingual subtitles, is also cut from one that does not.
    """
    if syntax is None:
        return [Passage(text, None)]
    found = []
    start = 0
    gaps = list(syntax.gap.finditer(text))
    for gap, following in zip(gaps, [*(gap.start() for gap in gaps[1:]), len(text)], strict=False):
        above = _without_tags(text[max(start, gap.start() - 200) : gap.start()], syntax)
        below = _without_tags(text[gap.end() : min(following, gap.end() + 200)], syntax)
        is_paragraph = len(syntax.code.findall(gap[0])) > 1
        is_new_turn = regex.match(rf"\s*(?:{_DASH}|[「『•*・])", below)
        is_bilingual = stays(syntax.code.sub("", above)) != stays(syntax.code.sub("", below))
        if is_paragraph or is_new_turn or is_bilingual or _SENTENCE_END.search(above):
            found.append(Passage(text[start : gap.end()], syntax))
            start = gap.end()
    return [*found, Passage(text[start:], syntax)]


def display_width(line: str, syntax: Syntax) -> int:
    """How many half-width characters a line takes up in a game's window."""
    shown_text = syntax.code.sub(lambda code: "x" * _PLACEHOLDER_WIDTH * (code.lastgroup == "placeholder"), line)
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in shown_text)


def _wrapped(text: str, syntax: Syntax, width: int) -> str:
    """Fill each line in turn. A code is never broken."""
    blanked = syntax.code.sub(lambda code: "-" * len(code[0]), text)
    lines, start, last = [], 0, None
    for gap in [*(found.span() for found in BETWEEN_WORDS.finditer(blanked)), (len(text), len(text))]:
        if last and display_width(text[start : gap[0]], syntax) > width:
            lines.append(text[start : last[0]])
            start = last[1]
        last = gap
    return "\n".join([*lines, text[start:]])


def _without_codes(words: str, syntax: Syntax) -> str:
    """A code that the model made up would be run by the game, or hide the words."""
    escaped = syntax.escaped(MARKER.sub("", words))
    return syntax.code.sub(lambda code: code[0] if code.lastgroup == "escape" else "", escaped)


def _without_tags(text: str, syntax: Syntax) -> str:
    return syntax.code.sub(lambda code: "" if code.lastgroup == "tag" else code[0], text)


def _span_of_words(text: str, syntax: Syntax) -> tuple[int, int]:
    """From the first word or placeholder to the last. A dash that opens a speaker's turn stays outside."""
    blanked = syntax.code.sub(
        lambda code: (" " if code.lastgroup in ("tag", "line_break") else "x") * len(code[0]), text
    )
    end = len(blanked.rstrip())
    opening = regex.match(rf"\s*(?:{_DASH}\s*)?", blanked)
    return min(opening.end() if opening else 0, end), end


def _has_order(code: _Code) -> bool:
    return code.kind == "tag" or (code.kind == "placeholder" and _IN_ORDER.fullmatch(code.text) is not None)


def _filled_in_order(pieces: Sequence[_Piece]) -> list[_Code]:
    return [code for code in pieces if isinstance(code, _Code) and code.kind == "placeholder" and _has_order(code)]


def _with_codes_placed(pieces: list[_Piece], codes: list[_Code]) -> list[_Piece]:
    """Put each code between the words that are about as far along as it was. A break with no such place is left out."""
    words = "".join(piece for piece in pieces if isinstance(piece, str))
    gaps = {gap.start(): gap.end() for gap in BETWEEN_WORDS.finditer(words)}
    at: dict[int, list[_Code]] = {}
    position = 0
    for piece in pieces:
        if isinstance(piece, str):
            position += len(piece)
        else:
            at.setdefault(position, []).append(piece)
    broken: dict[int, int] = {}  # the gaps that a line break takes
    for code in sorted(codes, key=lambda code: code.place):
        if code.kind == "line_break":
            places = [start for start in gaps if start not in broken]
        else:
            places = [0, *gaps.values(), len(words)]
        if places:
            place = min(places, key=lambda place: abs(place - code.place * len(words)))
            at.setdefault(place, []).append(code)
            if code.kind == "line_break":
                broken[place] = gaps[place]
    return list(_interleaved(words, at, broken))


def _interleaved(words: str, at: dict[int, list[_Code]], broken: dict[int, int]) -> Iterator[_Piece]:
    position = 0
    for place in sorted(at):
        yield words[position:place]
        yield from at[place]
        position = max(position, broken.get(place, place))
    yield words[position:]

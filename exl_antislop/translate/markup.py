"""Takes tags, placeholders and line breaks out of a text before the model sees it, and puts them back after.

What stands at either end never passes through the model. What stands among the words becomes a marker, such as {1}.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import regex

from ..ocr.blocks import join_text
from ..text.characters import UNSPACED_CHARACTER

MARKER = regex.compile(r"\{\d+\}")
_MOST_TAGS_SHOWN = 4  # karaoke has a tag for each syllable, which no translation has a place for

_HTML_TAG = r"</?[A-Za-z][^<>]{0,500}>|<#\w+>|<!--.{0,500}?-->"
_PRINTF = r"%(?:\d+\$|\(\w+\))?[-+0#]?\d*(?:\.\d+)?l{0,2}[sdifux](?![a-z])"
_IN_ORDER = regex.compile(r"%[^$(]*|\{\}")  # placeholders that the game fills from left to right
_SENTENCE_END = regex.compile(r"""(?:[.!?。！？…♪]["'”’»)）]*|[」』])\s*$""")
_DASH = r"[-–—](?![-–—\d])"
_BETWEEN_WORDS = regex.compile(rf" +|(?<={UNSPACED_CHARACTER}|[、。，！？])(?=\w)(?![\p{{M}}ーっゃゅょッャュョ])")


class Syntax:
    """A format's codes. A tag takes no room, while a placeholder stands for words, so a translation may move it."""

    def __init__(self, *, line_break: str, tag: str, placeholder: str) -> None:
        self.line_break = regex.compile(rf"(?:{line_break})(?:[^\S\n]*(?:{line_break}))*")
        self.code = regex.compile(
            rf"(?P<line_break>{line_break})|(?P<placeholder>{placeholder})|(?P<tag>(?:(?!{line_break}|{placeholder})(?:{tag}))+)"
        )


SUBTITLES = Syntax(line_break=r"\\[Nn]|\n", tag=rf"\{{[^{{}}]*\}}|{_HTML_TAG}|\\h", placeholder=r"(?!)")
GAMES = Syntax(
    line_break=r"\r?\n|\r|\\n(?![\[<])|(?i:<br\s*/?>)|\[r\]",
    tag="|".join(
        [
            _HTML_TAG,
            r"\\[A-Za-z]{1,4}(?:\[[^\[\]]*\]|<[^<>]*>)|\\[.|!><^${}a-z]",  # RPG Maker
            r"\{/\w+\}|\{(?:[biuswp]|nw|fast|plain|\w+=[^{}]*)\}",  # Ren'Py
            r"\[(?:[lp]|[a-z]+ [a-z]+=[^\[\]]*)\]",  # KiriKiri
        ]
    ),
    placeholder="|".join(
        [
            r"\\[NVPnvp]\[\d+\]",
            r"\{\{[^{}]*\}\}|\$?\{(?!(?:[biuswp]|nw|fast|plain)\})[\w.:,]*\}|\$[A-Za-z_][A-Za-z0-9_]*\$?",
            r"\[(?![lpr]\])[a-z_][a-z0-9_.!]*\]",
            rf"%[A-Za-z_]{{2,}}%|{_PRINTF}",
            r"ZM[A-Z]{1,2}Z",  # XUnity
            r"&(?:[a-z]+|#\w+);",
        ]
    ),
)


class _Code(NamedTuple):
    text: str
    kind: str  # a group of Syntax.code
    place: float  # from 0 at the start of the words to 1 at their end


_Piece = str | _Code  # words, or a code between them


class Restored(NamedTuple):
    """A translation with its codes. `is_doubtful` if the model's answer had to be repaired."""

    text: str
    is_doubtful: bool


class Passage:
    """A part of a text that is translated in one go. `words` is what the model sees of it."""

    def __init__(self, text: str, syntax: Syntax) -> None:
        self.text = text
        self._syntax = syntax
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
            if code.kind == "placeholder" or (code.kind == "tag" and shows_tags):
                self._marked.append(code)
                lines[-1] += f"{{{len(self._marked)}}}"
            else:
                self._hidden.append(code)
                if code.kind == "line_break":
                    lines.append("")
        lines[-1] += body[position:]
        self.words = join_text(lines)

    def restore(self, translation: str) -> Restored:
        """The passage around a translation of its `words`. It has each of its codes once, whatever the model wrote."""
        if translation == self.words:
            return Restored(self.text, False)
        missing = {f"{{{number}}}": code for number, code in enumerate(self._marked, 1)}
        pieces: list[_Piece] = []
        is_doubtful = False
        for piece in regex.split(f"({MARKER.pattern})", translation):
            if piece in missing:
                pieces.append(missing.pop(piece))
            else:
                words = self._without_codes(piece)
                is_doubtful |= words != piece
                pieces.append(words)
        pieces = _with_codes_placed(pieces, [*self._hidden, *missing.values()])
        is_doubtful |= bool(missing) or _filled_in_order(pieces) != _filled_in_order(self._marked)
        return Restored(self._before + self._joined(pieces) + self._after, is_doubtful)

    def _without_codes(self, words: str) -> str:
        """A code that the model made up would be run by the game, or hide the words."""
        return self._syntax.code.sub("", MARKER.sub("", words))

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


def passages(text: str, syntax: Syntax) -> list[Passage]:
    """Cut a text at the line breaks that end a sentence, a paragraph or a speaker's turn. Others only wrap a line."""
    found = []
    start = 0
    for gap in syntax.line_break.finditer(text):
        above = _without_tags(text[max(start, gap.start() - 200) : gap.start()], syntax)
        below = _without_tags(text[gap.end() : gap.end() + 200], syntax)
        is_paragraph = len(syntax.code.findall(gap[0])) > 1
        if is_paragraph or _SENTENCE_END.search(above) or regex.match(rf"\s*(?:{_DASH}|[「『•*・])", below):
            found.append(Passage(text[start : gap.end()], syntax))
            start = gap.end()
    return [*found, Passage(text[start:], syntax)]


def _without_tags(text: str, syntax: Syntax) -> str:
    return syntax.code.sub(lambda code: "" if code.lastgroup == "tag" else code[0], text)


def _span_of_words(text: str, syntax: Syntax) -> tuple[int, int]:
    """From the first word or placeholder to the last. A dash that opens a speaker's turn stays outside."""
    blanked = syntax.code.sub(lambda code: ("x" if code.lastgroup == "placeholder" else " ") * len(code[0]), text)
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
    gaps = {gap.start(): gap.end() for gap in _BETWEEN_WORDS.finditer(words)}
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

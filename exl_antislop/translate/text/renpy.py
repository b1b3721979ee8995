"""Ren'Py's translation files, as its launcher's Generate Translations writes them into game/tl."""

import re
from collections.abc import Iterator

from ...errors import InvalidFile
from ..segments import NAMES, Origin
from .markup import RENPY_DIALOGUE, RENPY_STRINGS
from .texts import Contents, ReadOptions, Text, line_numbers

_STRING = r"""(?:"(?:[^"\\]|\\[\s\S])*+"|'(?:[^'\\\n]|\\.)*+')"""
_BLOCK = re.compile(r"(?m)^translate[ \t]+\w+[ \t]+(?P<id>[^\s:]+)(?P<more>[^:\n]*):.*(?P<body>(?:\n(?![^\s#]).*)*+)")
_OTHER_STATEMENTS = r"(?:voice|play|queue|stop|show|scene|hide|call|jump|with|window|if|elif|while|old|new)\b"
_SAY = rf"(?:(?P<who>{_STRING})[ \t]*(?=[\"'])|(?!{_OTHER_STATEMENTS})(?:[\w.@-]++[ \t]*)*+)(?P<what>{_STRING})"
_SOURCE_SAY = re.compile(rf"(?m)^[ \t]+# ?(?=.*[\"'].*[\"']){_SAY}")
_TRANSLATED_SAY = re.compile(rf"(?m)^[ \t]+{_SAY}")
_OLD_AND_NEW = re.compile(rf"(?m)^[ \t]+old[ \t]+(?P<old>{_STRING})(?:\s|#.*)*+new[ \t]+(?P<new>{_STRING})")
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|[\s\S])|[ ]*\n\s*")
_ESCAPED = {"n": "\n", "t": "\t", "{": "{{", "[": "[[", "%": "%%"}


def read_renpy(content: str, options: ReadOptions) -> Contents:
    """A line that differs from its source, and is not empty, is somebody's translation already."""
    blocks = list(_BLOCK.finditer(content))
    if not blocks and re.search(r"(?m)^[^\s#]", content):
        raise InvalidFile(
            "it has no translate blocks. Run Generate Translations in Ren'Py's launcher, and give game/tl"
        )
    line_at = line_numbers(content)
    texts: list[Text] = []
    warnings = []
    label = ""
    for block in blocks:
        if block["id"] == "python" or block["more"].strip():  # or a style
            continue
        found = list(_strings(block) if block["id"] == "strings" else _dialogue(block))
        if not found and (say := _TRANSLATED_SAY.search(content, *block.span("body"))):
            warnings.append(f"line {line_at(say.end())} stays, since no comment above it gives its source")
        last_label, label = label, re.sub(r"_[0-9a-f]{8}(_\d+)?$", "", block["id"])
        for number, (source, place, part) in enumerate(found):
            syntax = RENPY_STRINGS if part == "new" else RENPY_DIALOGUE
            texts.append(
                Text(
                    _unquoted(source),
                    Origin(f"line {line_at(place.start(part))}", syntax, NAMES if part == "who" else ""),
                    [place.span(part)],
                    _quoted,
                    translation=_unquoted(place[part]),
                    key=block["id"],
                    starts_scene=number == 0 and label != last_label,
                )
            )
    return Contents(texts, warnings=warnings)


def _strings(block: re.Match[str]) -> Iterator[tuple[str, re.Match[str], str]]:
    for pair in _OLD_AND_NEW.finditer(block.string, *block.span("body")):
        yield pair["old"], pair, "new"


def _dialogue(block: re.Match[str]) -> Iterator[tuple[str, re.Match[str], str]]:
    """Each source, and the match and the group that hold its translation."""
    sources, says = (list(say.finditer(block.string, *block.span("body"))) for say in (_SOURCE_SAY, _TRANSLATED_SAY))
    # A translator may have cut a line in two, or added a remark of their own below the source.
    for source, say in zip(sources, says, strict=False):
        if source["who"] and say["who"]:
            yield source["who"], say, "who"
        yield source["what"], say, "what"


def _unquoted(literal: str) -> str:
    def plain(found: re.Match[str]) -> str:
        if found[1] is None:  # a string that goes on in the next line
            return " "
        return chr(int(found[1][1:], 16)) if len(found[1]) > 1 else _ESCAPED.get(found[1], found[1])

    return _ESCAPE.sub(plain, literal[1:-1])


def _quoted(text: str) -> list[str]:
    """Ren'Py takes a run of spaces for one, unless they are escaped."""
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n").replace("\t", "\\t")
    return ['"' + re.sub("(?<= ) ", r"\\ ", escaped) + '"']

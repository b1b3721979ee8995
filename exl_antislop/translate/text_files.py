"""Subtitles, visual-novel scripts and plain lines: the texts in a file, and the file again with other texts.

Subtitles are edited in place, so that every text reads back as it was written and a rerun can tell an edit. pysubs2's
readers and writers would lose hard spaces, positions and unknown sections, and disregard an ASS file's `Format:` lines.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pysubs2

from ..errors import AntislopError, InvalidFile, shown
from ..files import naming_the_file, parse_edited_json, read_text, suffix_of, to_json
from ..ocr.readers import parse_ocr
from .markup import GAMES, SUBTITLES, Syntax

SUBTITLE_SUFFIXES = (".srt", ".ass", ".ssa")
TEXT_SUFFIXES = (*SUBTITLE_SUFFIXES, ".json", ".txt")

_SRT_TIME = r"\d{1,3}:\d{1,2}:\d{1,2}(?:[,.:]\d{1,3})?"
_SRT_HEAD = re.compile(rf"(?m)^((?:[ \t]*\d+[ \t]*\n)?[ \t]*-?{_SRT_TIME}[ \t]*-+ ?>[ \t]*-?{_SRT_TIME}.*)")
_DAMAGED_TIMES = re.compile(r"\d[ \t]*-->|-->[ \t]*\d")
_USUAL_FIELD_COUNT = 10
_EVENTS_SECTION = re.compile(r"(?im)^[ \t]*\[events\]")
_SCRIPT_START = re.compile(r"""[^"'\[{]*\[[^"'\[{]*\{[^{}]*?["']?\bmessage["']?\s*:""")


class Text(NamedTuple):
    """A text, and where a person finds it in the file. A speaker's name is translated once for the whole file."""

    text: str
    place: str
    is_name: bool = False


class TextFile(ABC):
    """A file's `entries`, in order."""

    syntax: Syntax = GAMES
    entries: list[Text]

    @abstractmethod
    def with_texts(self, texts: Sequence[str]) -> str:
        """The file's content, with these in place of its entries' texts."""


class _Lines(TextFile):
    def __init__(self, content: str) -> None:
        self._ending = "\n" if content.endswith("\n") else ""
        lines = content.removesuffix("\n").split("\n")
        self.entries = [Text(line, f"line {number}") for number, line in enumerate(lines, 1)]

    def with_texts(self, texts: Sequence[str]) -> str:
        return "\n".join(texts) + self._ending


class _SubRip(TextFile):
    syntax = SUBTITLES

    def __init__(self, content: str) -> None:
        self._above, *parts = _SRT_HEAD.split(content)
        self._heads, self._bodies = parts[::2], parts[1::2]
        if not self._heads:
            raise InvalidFile("it holds no SRT or ASS subtitles")
        if _DAMAGED_TIMES.search(self._above):
            raise InvalidFile("the times of the first subtitle cannot be read")
        self.entries = []
        for head, body in zip(self._heads, self._bodies, strict=True):
            start = re.findall(_SRT_TIME, head)[0]
            if _DAMAGED_TIMES.search(body):
                raise InvalidFile(f"the times of the subtitle after {start} cannot be read")
            self.entries.append(Text(body.strip(), start))

    def with_texts(self, texts: Sequence[str]) -> str:
        parts = [self._above]
        for head, body, entry, text in zip(self._heads, self._bodies, self.entries, texts, strict=True):
            if entry.text:
                parts += [head, body.replace(entry.text, text, 1)]
            else:
                parts += [head, f"\n{text}{body}" if text else body]
        return "".join(parts)


class _SubStation(TextFile):
    """ASS and SSA. A Dialogue's text is the last of as many fields as the `Format:` line names."""

    syntax = SUBTITLES

    def __init__(self, content: str) -> None:
        self._lines = content.split("\n")
        self._heads: dict[int, str] = {}  # what stands before each entry's text, by its line's index
        self.entries = []
        field_count = _USUAL_FIELD_COUNT
        for index, line in enumerate(self._lines):
            kind = line.partition(":")[0].strip().lower()
            if kind == "format" and line.rpartition(",")[2].strip().lower() == "text":
                field_count = line.count(",") + 1
            elif kind == "dialogue":
                *fields, text = line.split(",", field_count - 1)
                if len(fields) < field_count - 1:
                    raise InvalidFile(f"line {index + 1} is damaged: a Dialogue has {field_count} fields in this file")
                if not pysubs2.SSAEvent(text=text).is_drawing:
                    self._heads[index] = line.removesuffix(text)
                    self.entries.append(Text(text, f"line {index + 1}"))

    def with_texts(self, texts: Sequence[str]) -> str:
        for (index, head), text in zip(self._heads.items(), texts, strict=True):
            self._lines[index] = head + text
        return "\n".join(self._lines)


class _Script(TextFile):
    """A list of objects with a `message`, and a `name` or `names`, as VNTextPatch and GalTransl write it."""

    def __init__(self, content: str) -> None:
        self._items = parse_edited_json(content)
        if not isinstance(self._items, list):
            raise InvalidFile('a script must be a list of objects with a "message"')
        self.entries = []
        for number, item in enumerate(self._items, 1):
            if not isinstance(item, dict) or not isinstance(item.get("message"), str):
                raise InvalidFile(f'item {number} must be an object with a string "message", got {shown(item)}')
            names = item.get("names") or []
            if not isinstance(names, list) or not all(
                isinstance(name, str) for name in [item.get("name") or "", *names]
            ):
                raise InvalidFile(f"the names of item {number} must be strings, got {shown(item)}")
            if item.get("name"):
                names = [item["name"], *names]
            self.entries += [Text(name, f"the name of item {number}", is_name=True) for name in names]
            self.entries.append(Text(item["message"], f"item {number}"))

    def with_texts(self, texts: Sequence[str]) -> str:
        remaining = iter(texts)
        for item in self._items:
            if item.get("name"):
                item["name"] = next(remaining)
            if item.get("names"):
                item["names"] = [next(remaining) for _ in item["names"]]
            item["message"] = next(remaining)
        return to_json(self._items, indent=2) + "\n"


def read_text_file(path: Path, encoding: str | None = None, suffix: str | None = None) -> TextFile:
    """The suffix decides how it is read: the file's own, unless one is given."""
    suffix = suffix or suffix_of(path)
    with naming_the_file(path):
        content = read_text(path, encoding)
        if suffix not in SUBTITLE_SUFFIXES:
            return _Script(content) if suffix == ".json" else _Lines(content)
        if content.lstrip().startswith("WEBVTT"):
            raise InvalidFile("these are WebVTT subtitles; convert them to SRT or ASS")
        return _SubStation(content) if _EVENTS_SECTION.search(content) else _SubRip(content)


def is_text_file(path: Path, encoding: str | None = None) -> bool:
    """Whether it is subtitles or a script. Plain lines cannot be told from a damaged OCR file."""
    if suffix_of(path) != ".json":
        return suffix_of(path) in SUBTITLE_SUFFIXES
    with naming_the_file(path):
        content = read_text(path, encoding)
    if not _SCRIPT_START.match(content[:10_000]):
        return False
    try:
        parse_ocr(content)  # an OCR service's reply may have a "message" too
    except AntislopError:
        return True
    return False

"""Subtitles, visual-novel scripts and plain lines: the texts in a file, and the file again with other texts."""

import re
import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pysubs2

from ..errors import InvalidFile, first_line, shown
from ..files import naming_the_file, parse_edited_json, read_text, suffix_of, to_json
from .markup import GAMES, SUBTITLES, Syntax

SUBTITLE_SUFFIXES = (".srt", ".ass", ".ssa")
TEXT_SUFFIXES = (*SUBTITLE_SUFFIXES, ".json", ".txt")

_SCRIPT_START = re.compile(r"""[^"'\[{]*\[[^"'\[{]*\{[^{}]*?["']?\bmessage["']?\s*:""")


class Entry(NamedTuple):
    """A text, and where a person finds it in the file. A speaker's name is translated once for the whole file."""

    text: str
    place: str
    is_name: bool = False


class TextFile(ABC):
    """A file's `entries`, in order."""

    syntax: Syntax = GAMES
    entries: list[Entry]

    @abstractmethod
    def with_texts(self, texts: Sequence[str]) -> str:
        """The file's content, with these in place of its entries' texts."""


class _Lines(TextFile):
    def __init__(self, content: str) -> None:
        self._ending = "\n" if content.endswith("\n") else ""
        lines = content.removesuffix("\n").split("\n")
        self.entries = [Entry(line, f"line {number}") for number, line in enumerate(lines, 1)]

    def with_texts(self, texts: Sequence[str]) -> str:
        return "\n".join(texts) + self._ending


class _Subtitles(TextFile):
    syntax = SUBTITLES

    def __init__(self, content: str) -> None:
        try:
            with warnings.catch_warnings(action="error", category=RuntimeWarning):  # it would go on with a default
                self._file = pysubs2.SSAFile.from_string(content, keep_html_tags=True)
        except pysubs2.FormatAutodetectionError:
            raise InvalidFile("it holds no SRT or ASS subtitles") from None
        except (pysubs2.Pysubs2Error, RuntimeWarning, ValueError) as error:
            raise InvalidFile(
                f"these subtitles are damaged: {first_line(error).removesuffix(', using default')}"
            ) from None
        self._format = self._file.format or ""
        if f".{self._format}" not in SUBTITLE_SUFFIXES:
            raise InvalidFile(f"these are {self._format} subtitles; convert them to SRT or ASS")
        self._events = self._file.get_text_events()  # without comments and drawings
        self.entries = [
            Entry(event.text, pysubs2.time.ms_to_str(event.start, fractions=True)) for event in self._events
        ]
        for entry in self.entries:
            if self._format == "srt" and re.search(r"\d\s*-->|-->\s*\d", entry.text):
                raise InvalidFile(f"the times of the subtitle after {entry.place} cannot be read")

    def with_texts(self, texts: Sequence[str]) -> str:
        for event, text in zip(self._events, texts, strict=True):
            event.text = text
        return self._file.to_string(self._format, keep_ssa_tags=True)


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
            self.entries += [Entry(name, f"the name of item {number}", is_name=True) for name in names]
            self.entries.append(Entry(item["message"], f"item {number}"))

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
        if suffix in SUBTITLE_SUFFIXES:
            return _Subtitles(content)
        return _Script(content) if suffix == ".json" else _Lines(content)


def is_text_file(path: Path, encoding: str | None = None) -> bool:
    """Whether it is subtitles or a script. Plain lines cannot be told from a damaged OCR file."""
    if suffix_of(path) != ".json":
        return suffix_of(path) in SUBTITLE_SUFFIXES
    with naming_the_file(path):
        return _SCRIPT_START.match(read_text(path, encoding)[:10_000]) is not None

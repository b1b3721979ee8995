"""Turns a file's bytes into text."""

import codecs
import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import filetype

from .. import limits
from ..errors import InvalidFile, InvalidRequest, shown
from .paths import NamedBytes, Readable

_FENCED = re.compile(r"(?s)(?P<above>\s*+)```\w*[ \t]*(?P<body>\n.*\n)```\s*")
_ADVICE = "save it as UTF-8, or name its encoding with --encoding, such as cp932, gbk, cp1252 or cp1250"


class Line(NamedTuple):
    """A line of a file. Numbers count from 1."""

    number: int
    text: str


def numbered_lines(text: str) -> list[Line]:
    """The lines that are not blank."""
    return [Line(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]


def without_code_fence(text: str) -> str:
    """A list that was copied from a chat may still stand between Markdown's ``` lines. Its lines keep their numbers."""
    fenced = _FENCED.fullmatch(text)
    return fenced["above"] + fenced["body"] if fenced else text


def read_bytes(path: Readable) -> bytes:
    """A file's content, if it is within the limit. Call it inside `naming_the_file`."""
    if isinstance(path, NamedBytes):
        return path.data
    limits.check("bytes", os.stat(path).st_size, limits.FILE_BYTES)
    return Path(path).read_bytes()


def read_text(path: Readable, encoding: str | None = None) -> str:
    """A file's text, as `decode` gives it. Call it inside `naming_the_file`."""
    return decode(read_bytes(path), encoding)


def decode(data: bytes, encoding: str | None = None) -> str:
    """Text with \\n line ends. `encoding` is for data that is not UTF-8, UTF-16 or UTF-32."""
    text = decode_verbatim(data, encoding).lstrip("\ufeff").removesuffix("\x1a")  # DOS ends a file with Ctrl-Z
    # Files that were joined end to end keep their BOMs.
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n")


def decode_verbatim(data: bytes, encoding: str | None = None) -> str:
    """Text with its own line ends, and with a UTF-8 BOM if it has one, for a file that is to be written back."""
    if b"\0" in data and (kind := filetype.guess(data)):
        raise InvalidFile(f"this is not text, but a file of the type {kind.extension.upper()} ({kind.mime})")
    # The named encoding comes second, since one flag covers all of a command's files.
    for codec in (json.detect_encoding(data).removesuffix("-sig"), *([codec_name(encoding)] if encoding else [])):
        with suppress(UnicodeError):
            if "\0" not in (text := data.decode(codec)):
                return text
    raise InvalidFile(f"this is not {encoding or 'UTF-8'} text. If it is text at all, {_ADVICE}")


def codec_name(encoding: str) -> str:
    """An encoding's name as Python spells it."""
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        raise InvalidRequest(f"there is no encoding {shown(encoding)}; try cp932, gbk or cp1250") from None
    name = codecs.lookup(encoding).name
    if name.startswith(("iso2022", "utf-7", "hz")):
        raise InvalidRequest(f"text in {encoding} cannot be told from UTF-8; convert the file to UTF-8")
    return name

"""Turns a file's bytes into text."""

import codecs
import logging
import math
import os
import re
from pathlib import Path
from typing import NamedTuple

import charset_normalizer
import filetype

from .. import limits
from ..errors import InvalidFile, InvalidRequest, shown
from .paths import PathLike

logger = logging.getLogger("exl_antislop")

_SELF_EVIDENT = ["utf_8", "utf_16", "utf_32"]  # the last two need a BOM
_WIDE_WITHOUT_BOM = ["utf_16_le", "utf_16_be", "utf_32_le", "utf_32_be"]
_FENCED = re.compile(r"(?s)(?P<above>\s*+)```\w*[ \t]*(?P<body>\n.*\n)```\s*")
_ADVICE = "save it as UTF-8, or name its encoding with --encoding, such as cp932, gbk or cp1250"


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


def read_text(path: PathLike, encoding: str | None = None) -> str:
    """A file's text, as `decode` gives it. Call it inside `naming_the_file`."""
    limits.check("bytes", os.stat(path).st_size, limits.FILE_BYTES)
    return decode(Path(path).read_bytes(), encoding, name=str(path))


def decode(data: bytes, encoding: str | None = None, name: str = "The text") -> str:
    """Text with \\n line ends. `encoding` is for data that is neither marked with a BOM nor valid UTF-8.

    Without it, such data is guessed to be Windows-1252, UTF-16 or UTF-32, with a warning about `name`.
    """
    if b"\0" in data and (kind := filetype.guess(data)):
        raise InvalidFile(f"this is not text, but a file of the type {kind.extension.upper()} ({kind.mime})")
    candidates = _SELF_EVIDENT + _other_encodings(data, encoding)
    readings = charset_normalizer.from_bytes(
        data, cp_isolation=candidates, threshold=math.inf, preemptive_behaviour=False
    )
    reading = max((reading for reading in readings if "\0" not in str(reading)), key=_rank, default=None)
    if reading is None:
        raise InvalidFile(f"this is not {encoding or 'UTF-8'} text. If it is text at all, {_ADVICE}")
    if encoding is None and not _is_self_evident(reading):
        logger.warning("%s is not UTF-8, and is read as %s. If that is wrong, %s", name, reading.encoding, _ADVICE)
    text = str(reading).lstrip("\ufeff").removesuffix("\x1a")  # DOS ends a file with Ctrl-Z
    # Files that were joined end to end keep their BOMs.
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n")


def codec_name(encoding: str) -> str:
    """An encoding's name as charset_normalizer spells it."""
    try:
        name = charset_normalizer.utils.iana_name(codecs.lookup(encoding).name.removesuffix("-sig"))
    except (LookupError, ValueError):
        raise InvalidRequest(f"there is no encoding {shown(encoding)}; try cp932, gbk or cp1250") from None
    if name.startswith(("iso2022", "utf_7", "hz")):
        raise InvalidRequest(f"text in {encoding} cannot be told from UTF-8; convert the file to UTF-8")
    return name


def _other_encodings(data: bytes, encoding: str | None) -> list[str]:
    if encoding is not None:
        return [codec_name(encoding)]
    # Offered UTF-16 for data with no NUL in it, the library takes "déjà vu" for Chinese.
    return _WIDE_WITHOUT_BOM if b"\0" in data else ["cp1252"]


def _is_self_evident(reading: charset_normalizer.CharsetMatch) -> bool:
    return reading.bom or not reading.raw or "utf_8" in reading.could_be_from_charset


def _rank(reading: charset_normalizer.CharsetMatch) -> tuple[bool, int]:
    """The library's own order favours prose, which a short list is not. ASCII separators tell a byte order better."""
    return _is_self_evident(reading), len(str(reading).encode("ascii", "ignore"))

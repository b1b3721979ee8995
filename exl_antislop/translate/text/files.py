"""Tells which files are text without polygons, and reads each with its format's reader."""

import re
from collections.abc import Callable
from pathlib import Path

from ...errors import AntislopError
from ...files import decode_verbatim, files_under, naming_the_file, parse_edited_json, read_text, suffix_of
from ...ocr.pictures import IMAGE_SUFFIXES
from ...ocr.readers import parse_ocr
from ..segments import Origin
from .gettext import read_gettext
from .json_scripts import is_rpg_maker_data, read_json_script
from .markup import GAMES
from .renpy import read_renpy
from .subtitles import read_subtitles
from .texts import Contents, ReadOptions, Text, TextFile

_SCRIPT_START = re.compile(r"""[^"'\[{]*\[[^"'\[{]*\{[^{}]*?["']?\bmessage["']?\s*:""")
_RPG_MAKER_NAME = re.compile(r"(?:System|Map\d+|CommonEvents|Actors|Items|Troops)\.json")
_RPG_MAKER_SIGN = re.compile(r"""\A\s*\[\s*null|["'](?:tilesetId|gameTitle)["']""")


def _read_lines(content: str, options: ReadOptions) -> Contents:
    lines = re.finditer(r"(?m)^.*", content.removesuffix("\n"))
    return Contents(
        [Text(line[0], Origin(f"line {number}", GAMES), [line.span()]) for number, line in enumerate(lines, 1)]
    )


# A file with any other suffix is read as plain lines.
READERS: dict[str, Callable[[str, ReadOptions], Contents]] = {
    **dict.fromkeys((".srt", ".ass", ".ssa", ".vtt"), read_subtitles),
    **dict.fromkeys((".po", ".pot"), read_gettext),
    ".rpy": read_renpy,
    ".json": read_json_script,
}


def parse_text_file(data: bytes, suffix: str, options: ReadOptions, encoding: str | None = None) -> TextFile:
    """The texts in a file's content."""
    read = READERS.get(suffix, _read_lines)
    return TextFile(decode_verbatim(data, encoding), lambda content: read(content, options))


def is_text_file(path: Path, encoding: str | None = None) -> bool:
    """Whether it is subtitles or a script. Plain lines cannot be told from a damaged OCR file."""
    if suffix_of(path) != ".json":
        return suffix_of(path) in READERS
    with naming_the_file(path):
        content = read_text(path, encoding)
    if _RPG_MAKER_SIGN.search(content):
        with naming_the_file(path):
            if is_rpg_maker_data(parse_edited_json(content)) and content.split() != ["[null]"]:
                return True
    if not _SCRIPT_START.match(content[:10_000]):
        return False
    try:
        parse_ocr(content)  # an OCR service's reply may have a "message" too
    except AntislopError:
        return True
    return False


def has_rpg_makers_name(path: Path) -> bool:
    """Whether it is named like the files that mark a game's data folder, or a part of one."""
    return bool(_RPG_MAKER_NAME.fullmatch(path.name))


def is_text_folder(folder: Path, encoding: str | None = None) -> bool:
    """Whether it is a game's data or translation folder, or holds subtitles and nothing that could be a page."""
    suffixes = set(map(suffix_of, files_under(folder)))
    if any(
        is_text_file(path, encoding) for path in sorted(folder.iterdir(), reverse=True) if has_rpg_makers_name(path)
    ):
        return True
    return not suffixes.isdisjoint((".rpy", ".po", ".pot")) or (
        not suffixes.isdisjoint(READERS) and suffixes.isdisjoint((".json", ".txt", *IMAGE_SUFFIXES))
    )

"""Comic book archives (CBZ). Nothing is unpacked to disk, and a page only when it is read."""

import io
import zipfile
import zlib
from collections.abc import Iterable
from functools import partial
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import BinaryIO, NamedTuple

from .. import limits
from ..errors import InvalidFile, first_line, shown
from ..files import natural_order, suffix_of
from .pictures import IMAGE_SUFFIXES, Picture

ARCHIVE_SUFFIXES = (".cbz", ".zip")

# Only these are unpacked in bounded steps. bzip2 and LZMA could yield gigabytes before their size is checked.
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


class Archive(NamedTuple):
    """A chapter's pages in natural order, and its ComicInfo.xml if it has one."""

    pictures: list[Picture]
    comic_info: Picture | None


def read_archive(source: Path | bytes) -> Archive:
    """List a CBZ. One that is past a limit, or has a path that leaves its folder, is refused whole."""
    with _opened(source) as archive:
        entries = [entry for entry in archive.infolist() if not entry.is_dir()]
    limits.check("files in the archive", len(entries), limits.ARCHIVE_FILES)
    limits.check("bytes when unpacked", sum(entry.file_size for entry in entries), limits.ARCHIVE_BYTES)
    pictures: dict[str, Picture] = {}
    comic_info = None
    for entry in entries:
        path = _path_inside(entry.filename)
        member = Picture(str(path), partial(_read_entry, source, entry))
        is_hidden = any(part.startswith(".") or part == "__MACOSX" for part in path.parts)
        if member.name.lower() == "comicinfo.xml":
            comic_info = member
        elif suffix_of(path) in IMAGE_SUFFIXES and not is_hidden:
            if member.name in pictures:
                raise InvalidFile(f"it holds two pages named {shown(member.name)}")
            pictures[member.name] = member
    if not pictures:
        raise InvalidFile("this archive holds no images")
    return Archive(sorted(pictures.values(), key=lambda picture: natural_order(Path(picture.name))), comic_info)


def write_archive(file: BinaryIO, members: Iterable[tuple[str, bytes]]) -> None:
    """Write names and contents as a CBZ. Images are compressed already, and the same pages give the same bytes."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in members:
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, data)


def _opened(source: Path | bytes) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(io.BytesIO(source) if isinstance(source, bytes) else source)
    except (zipfile.BadZipFile, NotImplementedError, UnicodeError) as error:
        advice = "if it is a RAR or 7z archive, unpack it and give the folder"
        raise InvalidFile(f"this is not a whole ZIP archive ({first_line(error)}); {advice}") from None


def _path_inside(name: str) -> PurePosixPath:
    path = PureWindowsPath(name)  # this takes both kinds of slash, and knows drives
    if path.anchor or ".." in path.parts:
        raise InvalidFile(f"the path {shown(name)} leaves the archive's folder, so the archive is refused")
    return PurePosixPath(*path.parts)


def _read_entry(source: Path | bytes, entry: zipfile.ZipInfo) -> bytes:
    limits.check("bytes when unpacked", entry.file_size, limits.FILE_BYTES)
    if entry.flag_bits & 1 or entry.compress_type not in _METHODS:
        raise InvalidFile("it has a password, or is not packed with Deflate; unpack the archive and give the folder")
    try:
        with _opened(source) as archive, archive.open(entry) as file:
            return file.read(entry.file_size)  # a header that understates the size fails the checksum
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InvalidFile(f"it is damaged in the archive ({first_line(error)})") from None

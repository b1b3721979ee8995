"""The files that chapters come in: CBZ, CBR, CB7, EPUB and PDF. The format is told from the content."""

import contextlib
import io
import logging
import posixpath
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import BinaryIO, NamedTuple
from urllib.parse import unquote
from xml.etree import ElementTree

from .. import limits
from ..errors import AntislopError, InvalidFile, LoadError, first_line, import_extra, shown
from ..files import files_under, naming_the_file, natural_order, suffix_of
from .pdf import pages_of_pdf
from .pictures import IMAGE_SUFFIXES, Picture, Spool
from .readers import read_ocr

logger = logging.getLogger("exl_antislop")

ARCHIVE_SUFFIXES = (".cbz", ".zip")  # those that are written too
CHAPTER_SUFFIXES = (*ARCHIVE_SUFFIXES, ".cbr", ".rar", ".cb7", ".7z", ".epub", ".pdf")

# Only these are unpacked in bounded steps. bzip2 and LZMA could yield gigabytes before their size is checked.
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_RAR_AND_7Z = (b"Rar!\x1a\x07", b"7z\xbc\xaf\x27\x1c")
_EPUB_CONTAINER = "META-INF/container.xml"
_XLINK = "{http://www.w3.org/1999/xlink}href"


class Archive(NamedTuple):
    """A chapter's pages in order, and its other files, such as ComicInfo.xml."""

    pictures: list[Picture]
    others: Sequence[Picture] = ()


def read_archive(source: Path | bytes) -> Archive:
    """List a chapter. One that is past a limit, or has a path that leaves its folder, is refused whole.

    The pages of an archive within it are listed as if it were a folder.
    """
    files: dict[str, Picture] = {}
    for file in _Unpacker().files(source, with_inner=True):
        if file.name in files:
            raise InvalidFile(f"it holds two files named {shown(file.name)}")
        files[file.name] = file
    ordered = sorted(files.values(), key=lambda file: natural_order(Path(file.name)))
    pictures = [file for file in ordered if suffix_of(file.name) in IMAGE_SUFFIXES]
    if not pictures:
        raise InvalidFile("it holds no images")
    return Archive(pictures, [file for file in ordered if suffix_of(file.name) not in IMAGE_SUFFIXES])


def write_archive(file: BinaryIO, members: Iterable[tuple[str, bytes]]) -> None:
    """Write names and contents as a CBZ. Images are compressed already, and the same pages give the same bytes."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in members:
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, data)


def ledger_of(output: Path) -> Path:
    """The hidden file that records what was written to an output file."""
    return output.with_name(f".{output.name}.written")


def chapters_in(folder: Path) -> list[Path]:
    """The chapter files under a folder, and its folders of images. Nothing, if the folder is itself one chapter."""
    files = [path for path in files_under(folder) if not ledger_of(path).exists()]
    chapters = [path for path in files if suffix_of(path) in CHAPTER_SUFFIXES]
    images = [path for path in files if suffix_of(path) in IMAGE_SUFFIXES]
    loose = [path for path in images if path.parent == folder]
    if not chapters or len(loose) > len(chapters) or any(map(_is_ocr_result, set(files) - {*chapters, *images})):
        return []
    for path in loose:
        logger.warning("%s is in no chapter, so it is passed over", path)
    folders = {path.parent for path in images if path.parent != folder and not (path.parent / ".written").exists()}
    outermost = [path for path in folders if folders.isdisjoint(path.parents)]
    return sorted(chapters + outermost, key=natural_order)


def _is_ocr_result(path: Path) -> bool:
    try:
        return any(page.regions for page in read_ocr(path))
    except InvalidFile:
        return False


class _Unpacker:
    """Counts what an archive and those within it hold, against one set of limits."""

    def __init__(self) -> None:
        self._count = 0
        self._bytes = 0

    def files(self, source: Path | bytes, with_inner: bool) -> Iterator[Picture]:
        """Every file but hidden ones. An inner archive that cannot be read stays one file."""
        for file in self._listed(source):
            if any(part.startswith(".") or part == "__MACOSX" for part in file.name.split("/")):
                continue
            inner: list[Picture] = []
            if with_inner and suffix_of(file.name) in CHAPTER_SUFFIXES:
                spool, folder = Spool(), PurePosixPath(file.name).with_suffix("")
                with contextlib.suppress(InvalidFile):
                    members = self.files(file.read(), with_inner=False)
                    inner = [self._kept(spool, f"{folder}/{member.name}", member.read()) for member in members]
            yield from inner or [file]

    def _listed(self, source: Path | bytes) -> list[Picture]:
        with _opened(source) as file:
            head = file.read(1024)
        if head.startswith(_RAR_AND_7Z):
            return list(self._unpacked(source))
        if b"%PDF-" in head and not head.startswith(b"PK"):
            pages = pages_of_pdf(source)
            self._add(len(pages), 0)
            return pages
        with _opened_zip(source) as archive:
            entries = [entry for entry in archive.infolist() if not entry.is_dir()]
        self._add(len(entries), sum(entry.file_size for entry in entries))
        files = [Picture(_path_inside(entry.filename), partial(_read_entry, source, entry)) for entry in entries]
        return _pages_of_epub(files) if any(file.name == _EPUB_CONTAINER for file in files) else files

    def _unpacked(self, source: Path | bytes) -> Iterator[Picture]:
        """A solid archive can only be read from its start, so all of it is unpacked at once."""
        try:
            libarchive = import_extra("libarchive", "ocr")
        except (OSError, AttributeError, TypeError):  # each system has its own way to miss a library
            raise LoadError("RAR and 7z files need libarchive; install it, as libarchive13 on Debian") from None
        spool = Spool()
        reader = libarchive.memory_reader(source) if isinstance(source, bytes) else libarchive.file_reader(str(source))
        try:
            with reader as archive:
                for entry in archive:
                    self._add(1, 0)
                    data = bytearray()
                    for block in entry.get_blocks():
                        data += block
                        limits.check("bytes when unpacked", len(data), limits.FILE_BYTES)
                    if entry.isfile:
                        name = entry.pathname
                        name = name.decode("utf-8", "replace") if isinstance(name, bytes) else name or ""
                        yield self._kept(spool, _path_inside(name), bytes(data))
        except libarchive.ArchiveError as error:
            reason = error.msg or "it is cut short"
            raise InvalidFile(f"this RAR or 7z file cannot be read ({reason}); unpack it and give the folder") from None

    def _kept(self, spool: Spool, name: str, data: bytes) -> Picture:
        self._add(0, len(data))
        return spool.keep(name, data)

    def _add(self, count: int, size: int) -> None:
        self._count += count
        self._bytes += size
        limits.check("files in the archive", self._count, limits.ARCHIVE_FILES)
        limits.check("bytes when unpacked", self._bytes, limits.ARCHIVE_BYTES)


def _opened(source: Path | bytes) -> BinaryIO:
    return io.BytesIO(source) if isinstance(source, bytes) else source.open("rb")


def _opened_zip(source: Path | bytes) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(io.BytesIO(source) if isinstance(source, bytes) else source)
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise InvalidFile(f"this is not a whole ZIP, RAR, 7z, EPUB or PDF file ({first_line(error)})") from None


def _path_inside(name: str) -> str:
    path = PureWindowsPath(name)  # this takes both kinds of slash, and knows drives
    if path.anchor or ".." in path.parts:
        raise InvalidFile(f"the path {shown(name)} leaves the archive's folder, so the archive is refused")
    return str(PurePosixPath(*path.parts))


def _read_entry(source: Path | bytes, entry: zipfile.ZipInfo) -> bytes:
    limits.check("bytes when unpacked", entry.file_size, limits.FILE_BYTES)
    if entry.flag_bits & 1 or entry.compress_type not in _ZIP_METHODS:
        raise InvalidFile("it has a password, or is not packed with Deflate; unpack the archive and give the folder")
    try:
        with _opened_zip(source) as archive, archive.open(entry) as file:
            return file.read(entry.file_size)  # a header that understates the size fails the checksum
    except AntislopError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError) as error:
        raise InvalidFile(f"it is damaged in the archive ({first_line(error)})") from None


def _pages_of_epub(files: Sequence[Picture]) -> list[Picture]:
    """The images in the order of the book's spine. They are numbered, since comic readers sort by name."""
    by_name = {file.name: file for file in files}

    def linked(base: Picture, href: str | None) -> Picture:
        name = posixpath.normpath(posixpath.join(posixpath.dirname(base.name), unquote(href or "")))
        if name.lstrip("/") not in by_name:
            raise InvalidFile(f"{base.name} names {shown(href)}, which is not in the book")
        return by_name[name.lstrip("/")]

    root_file = _xml(by_name[_EPUB_CONTAINER]).find(".//{*}rootfile")
    package_file = linked(Picture("container.xml", bytes), None if root_file is None else root_file.get("full-path"))
    package = _xml(package_file)
    hrefs = {item.get("id"): item.get("href") for item in package.iterfind(".//{*}item")}
    spine = [linked(package_file, hrefs.get(item.get("idref"))) for item in package.iterfind(".//{*}itemref")]
    pages: list[Picture] = []
    for document in dict.fromkeys(spine):
        if suffix_of(document.name) in IMAGE_SUFFIXES:
            pages.append(document)
            continue
        images = [element for element in _xml(document).iter() if element.tag.rpartition("}")[2] in ("img", "image")]
        if not images:
            logger.warning("%s in the EPUB has no image, so it is left out", document.name)
        pages += [linked(document, image.get("src") or image.get(_XLINK) or image.get("href")) for image in images]
    limits.check("files in the archive", len(pages), limits.ARCHIVE_FILES)
    return [Picture(f"{number:04}{suffix_of(page.name)}", page.read) for number, page in enumerate(pages, 1)]


def _xml(file: Picture) -> ElementTree.Element:
    with naming_the_file(file.name):
        try:  # XHTML's other named characters do not occur on a page that is one image
            return ElementTree.fromstring(file.read().replace(b"&nbsp;", b" "))
        except (ElementTree.ParseError, LookupError, ValueError) as error:
            raise InvalidFile(f"it is not well-formed XML, or the book has DRM ({first_line(error)})") from None

"""A lettered chapter in the forms that readers open: a CBZ, a folder of images, one image, or a .mokuro volume."""

import hashlib
import itertools
import logging
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, NamedTuple

from .. import __version__
from ..errors import AntislopError, InvalidFile
from ..files import naming_the_file, replacing, suffix_of, to_json
from ..ocr.archives import ARCHIVE_SUFFIXES, write_archive
from ..ocr.pictures import IMAGE_SUFFIXES, Picture, encode_png

if TYPE_CHECKING:
    from .lettering import Lettered

logger = logging.getLogger("exl_antislop")

EDITION_SUFFIXES = (*ARCHIVE_SUFFIXES, ".mokuro", *IMAGE_SUFFIXES)


class FinishedPage(NamedTuple):
    """A page's own file, and its lettering unless that failed."""

    name: str
    original: bytes
    lettered: "Lettered | None"

    def as_png(self) -> bytes:
        """The lettered page."""
        assert self.lettered
        return encode_png(self.lettered.image)


def image_files(pages: Iterable[FinishedPage], all_names: Iterable[str]) -> Iterator[tuple[str, bytes]]:
    """Each page's name and content. A page that could be read is a PNG, so that its name is the same in every run."""
    stems = [str(PurePosixPath(name).with_suffix("")).casefold() for name in all_names]
    stems_differ = len(set(stems)) == len(stems)
    for page in pages:
        if page.lettered is None:
            yield page.name, page.original
        elif stems_differ:
            yield str(PurePosixPath(page.name).with_suffix(".png")), page.as_png()
        else:
            yield f"{page.name}.png", page.as_png()


def as_mokuro(pages: Iterable[FinishedPage], title: str, volume: str) -> str:
    """A volume for mokuro's readers, which show each translation over the original image."""
    written = []
    for page in pages:
        if page.lettered is None:
            continue
        blocks = []
        for layout in page.lettered.layouts.values():
            if layout.lines:
                box = [round(side) for side in layout.box]
                block = {"box": box, "vertical": False, "font_size": layout.size, "lines": layout.lines}
                blocks.append({**block, "lines_coords": layout.line_outlines()})
        width, height = page.lettered.image.size
        size = {"img_width": width, "img_height": height}
        written.append({"version": __version__, **size, "img_path": page.name, "blocks": blocks})
    # Readers keep their bookmarks by these, so they are the same in every run.
    title_uuid = uuid.uuid5(uuid.NAMESPACE_URL, ascii(title))
    names = {"title": title, "title_uuid": str(title_uuid), "volume": volume}
    volume_uuid = str(uuid.uuid5(title_uuid, ascii(volume)))
    return to_json({"version": __version__, **names, "volume_uuid": volume_uuid, "pages": written}) + "\n"


class Edition:
    """Where lettered pages go. A hidden list of what was written tells a retouched file, which is never replaced."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_folder = suffix_of(path) not in EDITION_SUFFIXES
        if self.is_folder:
            self.translation = path / "translation.json"
            self._ledger = path / ".written"
        else:
            self.translation = path.with_name(f"{path.name}.json")
            self._ledger = path.with_name(f".{path.name}.written")

    def check(self, page_count: int) -> None:
        """Refuse, before the work is done, what could not be written after it."""
        if suffix_of(self.path) in IMAGE_SUFFIXES and (page_count != 1 or suffix_of(self.path) != ".png"):
            raise InvalidFile(f"{self.path}: one page can be written as a .png; for more, name a .cbz or a folder")
        self._check_untouched()

    def _check_untouched(self) -> None:
        if not self.is_folder and not self._may_replace(self.path):
            raise InvalidFile(f"{self.path} was changed or made by another program. Move it away, or name another")

    def write(self, pages: Iterable[FinishedPage], names: list[str], comic_info: Picture | None) -> None:
        """`names` are those of all pages, which are made one at a time."""
        self._check_untouched()  # translating may have taken hours
        files = image_files(pages, names)
        if self.is_folder:
            for name, data in files:
                if self._may_replace(self.path / name):
                    self._write(self.path / name, data)
                else:
                    logger.warning("%s was retouched, so it is kept. Delete it to letter it again", self.path / name)
            return
        if suffix_of(self.path) in ARCHIVE_SUFFIXES:
            with replacing(self.path) as file:
                write_archive(file, itertools.chain(files, _readable(comic_info)))
            with naming_the_file(self.path):
                self._record(_digest_of(self.path))
        elif suffix_of(self.path) == ".mokuro":
            title = self.path.resolve().parent.name
            self._write(self.path, as_mokuro(pages, title, self.path.stem).encode())
        else:
            for page in pages:
                if page.lettered:
                    self._write(self.path, page.as_png())

    def _write(self, path: Path, data: bytes) -> None:
        with replacing(path) as file:
            file.write(data)
            self._record(hashlib.sha256(data).hexdigest())

    def _record(self, digest: str) -> None:
        if digest not in self._written():
            with self._ledger.open("a", encoding="ascii") as ledger:
                ledger.write(f"{digest}\n")

    def _may_replace(self, path: Path) -> bool:
        with naming_the_file(path):
            return not path.is_file() or path.stat().st_size == 0 or _digest_of(path) in self._written()

    def _written(self) -> list[str]:
        return self._ledger.read_text("ascii", "replace").split() if self._ledger.exists() else []


def _digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _readable(member: Picture | None) -> Iterator[tuple[str, bytes]]:
    if member:
        try:
            yield member.name, member.read()
        except AntislopError as error:
            logger.warning("%s is left out: %s", member.name, error)

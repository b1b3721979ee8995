"""Writes a translated chapter: as a CBZ, a folder, one image, layered PSD files or a .mokuro volume."""

import hashlib
import io
import itertools
import logging
import shutil
import tempfile
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, BinaryIO, Literal, NamedTuple, cast

from ... import __version__
from ...errors import AntislopError, InvalidFile, InvalidRequest
from ...files import naming_the_file, replacing, suffix_of, to_json
from ...ocr.archives import ARCHIVE_SUFFIXES, CHAPTER_SUFFIXES, ledger_of, write_archive
from ...ocr.pages import Style, Translation
from ...ocr.pictures import IMAGE_SUFFIXES, SUFFIXES_OF_FORMAT, Picture, Spool, encode_like
from ...ocr.recognising import Direction
from ...progress import progress_bar

if TYPE_CHECKING:
    from .lettering import Lettered, Problem

logger = logging.getLogger("exl_antislop")

ImageFormat = Literal["png", "jpeg", "webp", "psd"]
Pages = Sequence[Sequence[Translation]]

_SUFFIXES = SUFFIXES_OF_FORMAT | {"psd": (".psd",)}
_FORMAT_OF_SUFFIX = {suffix: name for name, suffixes in _SUFFIXES.items() for suffix in suffixes}
_FILE_SUFFIXES = (*ARCHIVE_SUFFIXES, ".mokuro", ".psd", *IMAGE_SUFFIXES)
_UNREAD_PAGES = (".jxl", ".heic", ".heif", ".jp2", ".psd", ".svg", *CHAPTER_SUFFIXES)


@dataclass(frozen=True)
class ComicOptions:
    """How pages are read, lettered and written. docs/comics.md describes each."""

    direction: Direction | None = None
    ocr_model: Path | None = None
    fonts: Sequence[Path] = ()
    capitals: bool = False
    vertical: bool | None = None
    image_format: ImageFormat | None = None
    clean: bool = False


def is_export(path: Path, from_images: bool) -> bool:
    """Whether an output's name asks for lettered pages. Images are also lettered into a folder."""
    if suffix_of(path) in _FILE_SUFFIXES:
        return True
    if from_images and suffix_of(path) in CHAPTER_SUFFIXES:
        raise InvalidRequest(f"{path}: pages are written as .cbz, .png, .jpg, .webp, .psd, .mokuro, or into a folder")
    is_pipe = path.exists() and not path.is_file() and not path.is_dir()
    return from_images and suffix_of(path) not in (".json", ".txt", ".html") and not is_pipe


class _Finished(NamedTuple):
    """A page's file, unless its image could not be had. For a .mokuro volume, its entry there."""

    file: Picture | None
    problems: Sequence["Problem"] = ()
    error: str | None = None
    entry: dict[str, object] | None = None


class ChapterExport(ExitStack):
    """Where lettered pages go. Making one writes nothing. Use it in a `with` statement, which ends its thread.

    A hidden list of what was written tells a retouched file, which is never replaced.
    """

    def __init__(
        self,
        path: Path,
        pictures: Sequence[Picture | None],
        language_code: str | None,
        options: ComicOptions,
        others: Sequence[Picture] = (),
    ) -> None:
        """There is a picture for each page, or None if it has none. `others` are the files to keep beside them."""
        from .lettering import ChapterLetterer, Letterer  # this raises an error that names the extra

        super().__init__()
        self.path = path
        self.is_folder = suffix_of(path) not in _FILE_SUFFIXES
        self.translation = path / "translation.json" if self.is_folder else path.with_name(f"{path.name}.json")
        self._ledger = _Ledger(path / ".written" if self.is_folder else ledger_of(path))
        self._pictures = pictures
        self._others = others
        self._format = self._checked_format(options)
        self._check_untouched()
        style = Style(capitals=options.capitals, vertical=options.vertical)
        self._letterer = ChapterLetterer(Letterer(language_code, options.fonts, style, options.clean), pictures)
        self._stems = Counter(_stem(file.name) for file in (*pictures, *others) if file)
        self._known: list[Sequence[Translation]] = [()] * len(pictures)
        self._started: dict[int, tuple[Pages, Future[_Finished]]] = {}
        self._spool = Spool()
        self._thread = ThreadPoolExecutor(1, "lettering")
        self.callback(self._thread.shutdown, cancel_futures=True)

    def _checked_format(self, options: ComicOptions) -> str | None:
        suffix = suffix_of(self.path)
        if suffix == ".mokuro" and (options.image_format or options.clean):
            raise InvalidRequest("--image-format and --clean do not apply to a .mokuro file, which holds no images")
        if options.clean and (options.fonts or options.capitals or options.vertical is not None):
            raise InvalidRequest("--clean letters nothing, so it takes no --font, --capitals or --vertical")
        if self.is_folder or suffix in (*ARCHIVE_SUFFIXES, ".mokuro"):
            return options.image_format
        if len(self._pictures) != 1 or suffix not in _FORMAT_OF_SUFFIX:
            raise InvalidFile(
                f"{self.path}: one page can be written as .png, .jpg, .webp or .psd; for more, name a .cbz or a folder"
            )
        if options.image_format not in (None, _FORMAT_OF_SUFFIX[suffix]):
            raise InvalidRequest(f"--image-format {options.image_format} does not fit the name {self.path}")
        return _FORMAT_OF_SUFFIX[suffix]

    def _check_untouched(self) -> None:
        if not self.is_folder and not self._ledger.may_replace(self.path):
            raise InvalidFile(f"{self.path} was changed or made by another program. Move it away, or name another")

    def prepare(self, index: int, regions: Sequence[Translation]) -> None:
        """Note that a page is translated. The one before it is then lettered while the caller goes on."""
        self._known[index] = list(regions)
        if index:
            self._start(index - 1, self._known)

    def write(self, pages: Pages) -> int:
        """Write all pages, and report what to check. The result counts the faults of images and fonts."""
        self._check_untouched()  # translating may have taken hours
        started = [self._start(index, pages) for index in range(len(pages))]
        finished = []
        with progress_bar("Lettering") as report:
            for done, future in enumerate(started):
                report(done, len(started))
                finished.append(future.result())
        errors = sum(map(self._report, itertools.count(), finished, pages))
        files = [page.file for page in finished if page.file]
        if suffix_of(self.path) == ".mokuro":
            self._ledger.write(self.path, io.BytesIO(_mokuro_volume(self.path, finished).encode()))
        elif self.is_folder or suffix_of(self.path) in ARCHIVE_SUFFIXES:
            others, unread = self._readable_others()
            errors += unread
            (self._write_folder if self.is_folder else self._write_archive)(files + others)
        elif files and not finished[0].error:
            self._ledger.write(self.path, io.BytesIO(files[0].read()))
        return errors

    def _start(self, index: int, pages: Pages) -> Future[_Finished]:
        """A page is lettered again only if its regions, or those of a neighbour, have changed since."""
        needed = _with_neighbours(pages, index)
        if index not in self._started or self._started[index][0] != needed:
            self._started[index] = needed, self._thread.submit(self._finish, index, needed)
        return self._started[index][1]

    def _finish(self, index: int, needed: Pages) -> _Finished:
        """A damaged image is passed on as it is, since a viewer may still show some of it."""
        picture = self._pictures[index]
        if picture is None:
            return _Finished(None, error=f"No image lies beside page {index + 1}, so it is left out")
        original = None
        try:
            with naming_the_file(picture.name):
                original = picture.read()
                lettered = self._letterer.letter(index, *needed)
                if suffix_of(self.path) == ".mokuro":
                    return _Finished(None, lettered.problems, entry=_mokuro_page(picture.name, lettered))
                file = self._encoded(index, picture.name, original, lettered, needed[1])
                return _Finished(file, lettered.problems)
        except InvalidFile as error:
            return _Finished(None if original is None else picture, error=str(error))

    def _encoded(
        self, index: int, name: str, original: bytes, lettered: "Lettered", regions: Sequence[Translation]
    ) -> Picture:
        image = self._letterer.image(index)
        if self._format == "psd":
            from .lettering.psd import encode_psd

            written, data = "psd", encode_psd(image, lettered, regions)
        elif lettered.image == image and self._format in (None, _FORMAT_OF_SUFFIX.get(suffix_of(name))):
            return self._spool.keep(name, original)
        else:
            written, data = encode_like(lettered.image, original, self._format)
        if suffix_of(name) not in _SUFFIXES[written]:
            base = name if self._stems[_stem(name)] > 1 else str(PurePosixPath(name).with_suffix(""))
            name = base + _SUFFIXES[written][0]
        return self._spool.keep(name, data)

    def _report(self, index: int, page: _Finished, regions: Sequence[Translation]) -> int:
        if page.error and (regions or page.file is None):  # else it was reported when it was read
            logger.error("%s", page.error)
        picture = self._pictures[index]
        for problem in page.problems:
            text = regions[problem.region].translation[:60]
            logger.warning("%s: check %r (%s)", picture and picture.name, text, problem.message)
        return bool(page.error) + sum(problem.is_error for problem in page.problems)

    def _readable_others(self) -> tuple[list[Picture], int]:
        """The files to keep, and a count of those that are lost or are pages in a format that is not read."""
        kept, faults = [], 0
        for file in self._others:
            try:
                if self.is_folder and file.name.casefold() == self.translation.name:
                    raise InvalidFile("the translation is saved under this name")
                kept.append(self._spool.keep(file.name, file.read()))
            except AntislopError as error:
                logger.error("%s is left out: %s", file.name, error)
                faults += 1
                continue
            if suffix_of(file.name) in _UNREAD_PAGES:
                logger.error("%s cannot be read, so it is kept as it is, and not translated", file.name)
                faults += 1
        return kept, faults

    def _write_archive(self, files: Iterable[Picture]) -> None:
        with naming_the_file(self.path), tempfile.TemporaryFile() as archive:
            write_archive(archive, ((file.name, file.read()) for file in files))
            self._ledger.write(self.path, archive)

    def _write_folder(self, files: Iterable[Picture]) -> None:
        for file in files:
            path = self.path / file.name
            earlier = list(self._in_other_formats(file.name))
            if retouched := [other for other in (path, *earlier) if not self._ledger.may_replace(other)]:
                logger.warning("%s was retouched, so it is kept. Delete it to letter it again", retouched[0])
                continue
            self._ledger.write(path, io.BytesIO(file.read()))
            for other in earlier:  # a reader would show the page twice
                other.unlink()

    def _in_other_formats(self, name: str) -> Iterator[Path]:
        """This page as earlier runs wrote it."""
        if self._stems[_stem(name)] == 1 and suffix_of(name) in IMAGE_SUFFIXES:
            paths = ((self.path / name).with_suffix(suffix) for suffix in IMAGE_SUFFIXES if suffix != suffix_of(name))
            yield from filter(Path.is_file, paths)


class _Ledger:
    """The digests of what was written. Each is recorded before its file takes its place, so a rerun knows both."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def may_replace(self, path: Path) -> bool:
        with naming_the_file(path):
            if not path.is_file() or path.stat().st_size == 0:
                return True
            with path.open("rb") as file:
                return _digest(file) in self._digests()

    def write(self, path: Path, content: BinaryIO) -> None:
        digest = _digest(content)
        content.seek(0)
        with replacing(path) as file:
            shutil.copyfileobj(content, file)
            if digest not in self._digests():
                with self._path.open("a", encoding="ascii") as ledger:
                    ledger.write(f"\n{digest}")  # after whatever a full disk cut short

    def _digests(self) -> list[str]:
        return self._path.read_text("ascii", "replace").split() if self._path.exists() else []


def _digest(file: BinaryIO) -> str:
    file.seek(0)
    return hashlib.file_digest(cast(io.BufferedReader, file), "sha256").hexdigest()


def _stem(name: str) -> str:
    return str(PurePosixPath(name).with_suffix("")).casefold()


def _with_neighbours(pages: Pages, index: int) -> Pages:
    return [list(pages[at]) if 0 <= at < len(pages) else [] for at in (index - 1, index, index + 1)]


def _mokuro_page(name: str, lettered: "Lettered") -> dict[str, object]:
    blocks = []
    for layout in lettered.layouts.values():
        if layout.lines:
            block = {"box": list(map(round, layout.box)), "vertical": layout.is_vertical, "font_size": layout.size}
            blocks.append({**block, "lines": layout.lines, "lines_coords": layout.line_outlines()})
    width, height = lettered.cleaned.size
    return {"version": __version__, "img_width": width, "img_height": height, "img_path": name, "blocks": blocks}


def _mokuro_volume(path: Path, pages: Iterable[_Finished]) -> str:
    """For mokuro's readers, which show each translation over the original image."""
    title = path.resolve().parent.name
    # Readers keep their bookmarks by these, so they are the same in every run.
    title_uuid = uuid.uuid5(uuid.NAMESPACE_URL, ascii(title))
    names = {"title": title, "title_uuid": str(title_uuid), "volume": path.stem}
    names["volume_uuid"] = str(uuid.uuid5(title_uuid, ascii(path.stem)))
    return to_json({"version": __version__, **names, "pages": [page.entry for page in pages if page.entry]}) + "\n"

"""Decides from the options which pages are read, and where their results go."""

from pathlib import Path

from ...errors import InvalidFile, InvalidRequest
from ...files import check_writable, naming_the_file, suffix_of
from ...ocr.archives import CHAPTER_SUFFIXES
from ...ocr.pictures import Picture, for_a_browser, picture_at
from ..languages import language
from ..options import FileOptions, is_a_pipe
from ..store.formats import OUTPUT_FORMATS
from .export import ChapterExport, ComicOptions, is_export
from .images import ImageFinder
from .source_pages import SourcePage, pages_of_file, pages_of_folder, pictures_of

_READING_FLAGS = ("direction", "ocr-model")


class Plan:
    """The pages, and each path that will be written. Making one checks them all, and writes nothing."""

    def __init__(self, options: FileOptions) -> None:
        self._options = options
        self.comics = options.comics or ComicOptions()
        self.form = OUTPUT_FORMATS[options.format or "json"]
        self._label = options.label
        self._suffix = f".{self._label}{self.form.suffix}"
        self.output: Path | None
        inputs = [options.input, *options.other_inputs, *self.comics.fonts]
        if options.input.is_dir():
            self.output = options.output_folder
            ours = [self.output, Path(f"{self.output}.json"), *filter(None, [options.translation])]
            self.found = pages_of_folder(options.input, self._suffix, inputs + ours, options.encoding)
        else:
            self.output = options.output
            if options.output is None and options.format is None and suffix_of(options.input) in CHAPTER_SUFFIXES:
                self.output = options.input.with_suffix(f".{self._label}.cbz")
            self.found = pages_of_file(options.input, options.encoding)
        self.sources = self.found.sources
        self._is_only_an_overlay = self.output is not None and suffix_of(self.output) in (".html", ".htm")
        self._letters = bool(
            self.output and not self._is_only_an_overlay and is_export(self.output, self.found.are_images)
        )
        self.unit = options.unit or ("block" if self.found.are_images or self._letters else "line")
        self.has_a_file_a_page = options.input.is_dir() and not (
            self.found.are_images or self._letters or self._is_only_an_overlay
        )
        self.pictures = self._pictures()
        self._check_flags()
        self.export = self._export(self.output) if self.output and self._letters else None
        self.saved_in = self._saved_in()
        self.overlay = self._overlay()
        if not (self.saved_in and self.form.keeps_sources):
            options.refuse("needs a translation that was saved as JSON; name it with -o", redo=options.redo)
        self._check_paths(inputs)

    def _export(self, path: Path) -> ChapterExport:
        if not any(self.pictures):
            raise InvalidFile(f"{self._options.input}: no image lies beside it, so there is nothing to letter")
        if not path.is_dir():
            check_writable(path, [self._options.input, self._options.image, *(source.path for source in self.sources)])
        code = language(self._options.task["target_language"]).code
        return ChapterExport(path, self.pictures, code, self.comics, self.found.others)

    def _saved_in(self) -> Path | None:
        """The file or folder in which a rerun finds its pages."""
        if self.export:
            return Path(self._options.translation or self.export.translation)
        if self.output and self._is_only_an_overlay:
            return self.output.with_name(f"{self.output.name}.json")
        return None if self.output is None or is_a_pipe(self.output) else Path(self.output)

    def _overlay(self) -> Path | None:
        """`--overlay` with no name after it is True."""
        if self._is_only_an_overlay:
            if isinstance(self._options.overlay, Path):
                raise InvalidRequest(f"{self.output} is the overlay already; leave out --overlay")
            return self.output
        if self._options.overlay is not True:
            return self._options.overlay or None
        if self.output is None:
            return Path(self._options.input).with_suffix(f".{self._label}.html")
        if self.has_a_file_a_page or (self.export and self.export.is_folder):
            return Path(self.output, "overlay.html")
        return Path(self.output).with_suffix(".html")

    def _pictures(self) -> list[Picture | None]:
        image = self._options.image
        are_shown = self._options.overlay or self._is_only_an_overlay or self._letters
        if image is None:
            return pictures_of(self.sources) if are_shown else []
        if len(self.sources) != 1 or self.found.are_images or not are_shown:
            raise InvalidRequest("--image is for the --overlay or the lettering of a single page of OCR results")
        picture = picture_at(image, image.name)
        with naming_the_file(image):
            for_a_browser(picture.read())
        return [picture]

    def _check_flags(self) -> None:
        options, given = self._options, self._options.comic_flags
        if self._letters and not self.form.keeps_sources:
            raise InvalidRequest("--format text does not apply to lettered pages, whose translation is saved as JSON")
        if not self.found.are_images:
            reading = {name: given.get(name) for name in _READING_FLAGS}
            options.refuse(f"is for reading images, and {options.input} holds OCR results", **reading)
        if not self._letters:
            if not (options.overlay or self._is_only_an_overlay):
                options.refuse("is for lettered pages and for the --overlay", font=given.get("font"))
            lettering = {name: True for name in given if name not in (*_READING_FLAGS, "font")}
            reason = "is for lettered pages; name a .cbz, an image or a folder with -o"
            options.refuse(reason, translation=options.translation, **lettering)
        if self.comics.clean:
            options.refuse("has no effect with --clean, which translates nothing", redo=options.redo)

    def _check_paths(self, inputs: list[Path]) -> None:
        written = [self.overlay, self.saved_in or self.output]
        if self.export:
            written.append(self.export.path)
        places = [path.resolve() for path in written if path]
        if len(set(places)) < len(places):
            raise InvalidRequest(f"two results would both be written to {max(places, key=places.count)}")
        if self.has_a_file_a_page:
            written[1] = self.path_of(self.sources[0]) if self.sources else None
        if self.export and self.export.is_folder:
            if self.export.path.resolve() in {source.path.resolve().parent for source in self.sources}:
                raise InvalidFile(f"{self.export.path}: the original pages are in this folder; name another")
            written[2] = self.export.translation
        inputs += {source.path for source in self.sources}
        if self.pictures and not self.found.are_images:
            beside = (ImageFinder(source.path).path_of(source.page.image) for source in self.sources)
            inputs += filter(None, (self._options.image, *beside))
        for path in written:
            check_writable(path, inputs)

    def path_of(self, source: SourcePage) -> Path:
        """The source's own file, where each page has one."""
        return self._options.output_folder / (source.label + self._suffix)

    def places_to_lock(self) -> list[tuple[Path, bool]]:
        """What another run must not write meanwhile, and whether that is a folder."""
        places = [(self.saved_in, self.has_a_file_a_page)] if self.saved_in else []
        return [(self.export.path, self.export.is_folder), *places] if self.export else places

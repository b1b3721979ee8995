"""Decides from the flags of `translate` which pages are read, and where their results go."""

import argparse
import json
from pathlib import Path

from ..errors import InvalidFile, InvalidRequest, LoadError
from ..fields import Keywords
from ..files import check_writable, naming_the_file, suffix_of
from ..ocr.archives import ARCHIVE_SUFFIXES
from ..ocr.pictures import Picture, for_a_browser, picture_at
from ..translate.editions import EDITION_SUFFIXES, Edition
from ..translate.finishing import Finisher, pictures_of
from ..translate.images import ImageFinder
from ..translate.languages import language
from ..translate.output import OUTPUT_FORMATS, checksum
from ..translate.sheets import sheets_of_file, sheets_of_folder
from ..translate.store import FileStore, FolderStore, NoStore, Store
from .translate_options import is_a_pipe, languages_of, option_files, target_label

_NOT_WRITTEN = (".pdf", ".epub", ".cbr", ".rar", ".cb7", ".7z", ".html")  # these are not meant as folders


class Plan:
    """The pages, and each path that will be written. Making one checks them all, and writes nothing."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._args = args
        self.form = OUTPUT_FORMATS[args.format or "json"]
        self._label = target_label(args)
        self._suffix = f".{self._label}{self.form.suffix}"
        inputs = [args.input, *option_files(args), *(args.font or ())]
        if args.input.is_dir():
            self._output = args.output or Path(f"{args.input.resolve()}-{self._label}")
            ours = [self._output, Edition(self._output).translation, *filter(None, [args.translation])]
            self.found = sheets_of_folder(args.input, self._suffix, inputs + ours, args.encoding)
        else:
            self._output = args.output
            if args.output is None and args.format is None and suffix_of(args.input) in ARCHIVE_SUFFIXES:
                self._output = args.input.with_suffix(f".{self._label}.cbz")
            self.found = sheets_of_file(args.input, args.encoding)
        self.sheets = self.found.sheets
        self.edition = self._edition()
        self.unit = args.unit or ("block" if self.found.are_images or self.edition else "line")
        self._has_a_file_a_page = args.input.is_dir() and not self.found.are_images and not self.edition
        self.saved_in = self._saved_in()
        self.overlay = self._overlay()
        self.pictures = self._pictures()
        self._check_flags()
        self._check_paths(inputs)

    def _edition(self) -> Edition | None:
        """The output's name decides. Images are also lettered into a folder, which has no suffix of a text file."""
        output = self._output
        if output is None:
            return None
        if suffix_of(output) in EDITION_SUFFIXES:
            return Edition(output)
        if self.found.are_images and suffix_of(output) in _NOT_WRITTEN:
            raise InvalidRequest(f"{output}: pages are written as .cbz, .png, .mokuro or .json, or into a folder")
        is_text = suffix_of(output) in (".json", ".txt") or is_a_pipe(output)
        return Edition(output) if self.found.are_images and not is_text else None

    def _saved_in(self) -> Path | None:
        """The file or folder in which a rerun finds its pages."""
        if self.edition:
            return Path(self._args.translation or self.edition.translation)
        return None if self._output is None or is_a_pipe(self._output) else Path(self._output)

    def _overlay(self) -> Path | None:
        """`--overlay` with no name after it is True."""
        if self._args.overlay is not True:
            return self._args.overlay and Path(self._args.overlay)
        if self._output is None:
            return Path(self._args.input).with_suffix(f".{self._label}.html")
        if self._has_a_file_a_page or (self.edition and self.edition.is_folder):
            return Path(self._output, "overlay.html")
        return Path(self._output).with_suffix(".html")

    def _pictures(self) -> list[Picture | None]:
        image = self._args.image
        if image is None:
            return pictures_of(self.sheets) if self.overlay or self.edition else []
        if len(self.sheets) != 1 or self.found.are_images or not (self.overlay or self.edition):
            raise InvalidRequest("--image is for the --overlay or the lettering of a single page of OCR results")
        picture = picture_at(image, image.name)
        with naming_the_file(image):
            for_a_browser(picture.read())
        return [picture]

    def _check_flags(self) -> None:
        args = self._args
        if self.edition and not self.form.keeps_sources:
            raise InvalidRequest("--format text does not apply to lettered pages, whose translation is saved as JSON")
        if args.translation and not self.edition:
            raise InvalidRequest("--translation is for lettered pages; name a .cbz, .png or .mokuro file with -o")
        if args.font and not (self.edition or self.overlay):
            raise InvalidRequest("--font is for lettered pages and for the --overlay")
        if args.redo and not (self.saved_in and self.form.keeps_sources):
            raise InvalidRequest("--redo needs a translation that was saved as JSON; name it with -o")
        if self.edition and not any(self.pictures):
            raise InvalidFile(f"{args.input}: no image lies beside it, so there is nothing to letter")

    def _check_paths(self, inputs: list[Path]) -> None:
        written = [self.overlay, self.saved_in or self._output]
        if self.edition:
            written.append(self.edition.path)
        places = [path.resolve() for path in written if path]
        if len(set(places)) < len(places):
            raise InvalidRequest(f"two results would both be written to {max(places, key=places.count)}")
        if self._has_a_file_a_page:
            written[1] = self._folder_store().path_of(self.sheets[0]) if self.sheets else None
        if self.edition and self.edition.is_folder:
            if self.edition.path.resolve() in {sheet.source.resolve().parent for sheet in self.sheets}:
                raise InvalidFile(f"{self.edition.path}: the original pages are in this folder; name another")
            written[2] = self.edition.translation
        inputs += {sheet.source for sheet in self.sheets}
        if self.pictures and not self.found.are_images:
            beside = (ImageFinder(sheet.source).path_of(sheet.page.image) for sheet in self.sheets)
            inputs += filter(None, (self._args.image, *beside))
        for path in written:
            check_writable(path, inputs)
        if self.edition:
            self.edition.check(len(self.sheets))

    def finisher(self) -> Finisher | None:
        """The overlay of bubbles is lettered too. Without the extra it is left to the browser, as that of lines is."""
        is_required = bool(self.edition or self._args.font)
        if not is_required and not (self.overlay and self.unit == "block" and any(self.pictures)):
            return None
        try:
            from ..translate.lettering import Letterer
        except LoadError:
            if is_required:
                raise
            return None
        return Finisher(Letterer(language(self._args.target_language).code, self._args.font or ()))

    def store(self, options: Keywords) -> Store:
        """The saved pages. A file that holds other work is moved aside."""
        args = self._args
        if self.saved_in is None:
            return NoStore()
        if self._has_a_file_a_page:
            return self._folder_store()
        settings = json.dumps([options, args.model, args.server], default=str)
        notes = {"made_for": {**languages_of(args), "unit": self.unit}, "settings": checksum(settings)}
        store = FileStore(self.saved_in, self.sheets, self.form, notes, args.encoding)
        if args.translation:  # it is trusted to be of these pages, whose images may have been cleaned since
            store.check_languages()
        else:
            store.make_way(if_outdated=not (args.redo or self.found.are_images or self.edition))
        store.refresh()
        return store

    def _folder_store(self) -> FolderStore:
        return FolderStore(self._output, self._suffix, self.form, self._args.encoding)

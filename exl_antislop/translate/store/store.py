"""Keeps a job's pages in their files, which a person may edit while it runs."""

import itertools
import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from ...files import naming_the_file, read_bytes, write_atomically
from ..job import TranslationJob
from ..segments import Segment, TranslatedPage

logger = logging.getLogger("exl_antislop")

# A file is written whole, so a long one is not written after every page, but when this much of it is new, or this late.
_UNSAVED_SHARE = 1 / 40
_UNSAVED_SECONDS = 10


class SavedFile(Protocol):
    """A file that holds some of a job's `pages`."""

    path: Path
    pages: list[TranslatedPage]
    data: bytes  # what it held when it was last read or written

    def reread(self, data: bytes) -> list[list[Segment]]:
        """Each page's segments, as the file now has them."""

    def render(self) -> tuple[str, str | None] | None:
        """The file's content, and its record's if it needs one. None if it cannot hold its pages as they are."""


class _State:
    """A file's segments when it was last read or written, and how many have changed since."""

    def __init__(self, file: SavedFile) -> None:
        self.segments = [list(page.segments) for page in file.pages]
        self.size = sum(map(len, self.segments))
        self.time = time.monotonic()
        self.unsaved = 0


class Store:
    """Saves a job's work as it goes. What a person has changed in a file meanwhile wins over the model's work."""

    def __init__(self, job: TranslationJob, files: Sequence[SavedFile]) -> None:
        self._job = job
        self._states = {file: _State(file) for file in files}
        self._files = {page: file for file in files for page in file.pages}

    def changed(self, page: TranslatedPage, count: int = 1) -> None:
        """Note that so many of the page's segments are new."""
        if page in self._files:
            self._states[self._files[page]].unsaved += count

    def save_if_due(self, page: TranslatedPage) -> None:
        """Save the page's file, if enough has gathered."""
        if file := self._files.get(page):
            state = self._states[file]
            is_late = time.monotonic() - state.time > _UNSAVED_SECONDS
            if state.unsaved and (is_late or state.unsaved >= _UNSAVED_SHARE * state.size):
                self._save(file)

    def save_all(self) -> None:
        """Save each file that has anything new."""
        for file, state in self._states.items():
            if state.unsaved:
                self._save(file)

    def create_missing(self) -> None:
        """Write the files that do not exist yet, though nothing in them needed translating."""
        for file in self._states:
            if not file.data:
                self._save(file)

    def _save(self, file: SavedFile) -> None:
        state = self._states[file]
        state.unsaved = 0  # a file that cannot be saved is not tried again on the way out
        data = content_of(file.path)
        if data != file.data and data.strip():
            with naming_the_file(file.path):
                edited = file.reread(data)
            for page, saved, theirs in zip(file.pages, state.segments, edited, strict=True):
                self._job.merge(page, saved, theirs)
        try:
            write_file(file)
        except KeyboardInterrupt:
            finish_interrupted_write(file.path)
            raise
        self._states[file] = _State(file)


def content_of(path: Path) -> bytes:
    """A file's bytes, or none if it is not there."""
    with naming_the_file(path):
        return read_bytes(path) if path.exists() else b""


def record_of(path: Path) -> Path:
    """The hidden file beside an output that holds what its format has no place for, such as statuses."""
    return path.with_name(f".{path.name}.record")


def back_up(path: Path, reason: str) -> None:
    """Copy a file to NAME.1.bak, or the next number that is free, before it is replaced."""
    backups = (path.with_name(f"{path.name}.{number}.bak") for number in itertools.count(1))
    backup = next(other for other in backups if not other.exists())
    with naming_the_file(backup):
        backup.write_bytes(content_of(path))
    logger.warning("%s %s is now in %s", path, reason, backup.name)


def _next_of(path: Path) -> Path:
    return path.with_name(f".{path.name.removeprefix('.')}.next")


def write_file(file: SavedFile) -> None:
    """A file and its record change together: both are written aside first, and the file's move decides."""
    rendered = file.render()
    if rendered is None:
        return
    content, record = rendered
    path, data = file.path, content.encode("utf-8", "backslashreplace")
    if record is None:
        write_atomically(path, content)
    elif data == content_of(path) and path.exists():
        if record.encode() != content_of(record_of(path)):
            write_atomically(record_of(path), record)
    else:
        write_atomically(_next_of(path.resolve()), content)
        write_atomically(_next_of(record_of(path)), record)
        with naming_the_file(path):
            _next_of(path.resolve()).replace(path.resolve())
            _next_of(record_of(path)).replace(record_of(path))
    file.data = data


def finish_interrupted_write(path: Path) -> None:
    """Bring a file's record in step with it, after a run that was killed between the two."""
    content, record = _next_of(path.resolve()), _next_of(record_of(path))
    with naming_the_file(path):
        if content.exists():
            record.unlink(missing_ok=True)
            content.unlink()
        elif record.exists():
            record.replace(record_of(path))

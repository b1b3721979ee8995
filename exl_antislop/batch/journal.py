"""The output file of a batch. It is also the record of what is done, so there is no second file to disagree."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

from ..errors import AntislopError, InvalidFile, InvalidRequest, shown
from ..files import locked, naming_the_file, parse_json, to_json
from .inputs import InputRow

VERSION = 1
_ROW_START = b'{"version": 1, "row": '


class Journal:
    """Appends one whole line for each finished row. `done` has those rows' numbers, and `failed` counts the errors.

    `earlier_settings` are those that the file's last row records. Older files record none.
    """

    def __init__(self, path: Path, inputs: Mapping[int, InputRow], settings: Mapping[str, object]) -> None:
        self._path = path
        self._inputs = inputs
        self._settings = settings
        self.earlier_settings: Mapping[str, object] | None = None
        self.done: set[int] = set()
        self.failed = 0
        with path.open("a+b") as file:
            self._resume(file)

    def _resume(self, file: BinaryIO) -> None:
        """Take note of the finished rows, and leave the file ending in a whole line."""
        file.seek(0)
        for number, line in enumerate(file, 1):
            try:
                if line.strip():
                    self._recall(parse_json(line))
            except AntislopError as error:
                if isinstance(error, InvalidRequest) and _is_torn(line):
                    file.truncate(file.tell() - len(line))  # the row is done again
                    return
                raise InvalidFile(f"line {number}: {error}; name another output file") from None
            if not line.endswith(b"\n"):
                file.write(b"\n")

    def _recall(self, row: object) -> None:
        match row:
            case {"version": 1, "row": int(number), "input": recorded, **others}:
                given = self._inputs.get(number)
                # A line that could not be read then was recorded as it stood.
                if given is None or (to_json(given.value) != to_json(recorded) and given.line != recorded):
                    raise InvalidFile(f"row {number} was made from another input")
                self._count(number, has_failed="error" in others)
                if isinstance(settings := others.get("settings"), dict):
                    self.earlier_settings = settings
            case {"version": version} if version != VERSION:
                raise InvalidFile(f"it has format version {shown(version)}, and this release writes version {VERSION}")
            case _:
                raise InvalidFile("this is not batch output")

    def append(self, number: int, result: Mapping[str, object]) -> None:
        """Record a row, on the disk, before returning."""
        row = {
            "version": VERSION,
            "row": number,
            "input": self._inputs[number].value,
            **result,
            "settings": self._settings,
        }
        with naming_the_file(self._path), self._path.open("ab") as file:
            file.write(to_json(row).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())
        self._count(number, has_failed="error" in result)

    def _count(self, number: int, has_failed: bool) -> None:
        self.done.add(number)
        if has_failed:
            self.failed += 1


def _is_torn(line: bytes) -> bool:
    """Whether this is the start of one of our rows, which a kill or a full disk cut short."""
    return not line.endswith(b"\n") and _ROW_START.startswith(line[: len(_ROW_START)])


@contextlib.contextmanager
def open_journal(path: Path, inputs: Mapping[int, InputRow], settings: Mapping[str, object]) -> Iterator[Journal]:
    """Open or resume an output file, and keep other runs out of it."""
    with naming_the_file(path):
        if path.exists() and not path.is_file():
            raise InvalidFile("the output must be a regular file, since a rerun reads it")
    with locked(path):
        with naming_the_file(path):
            journal = Journal(path, inputs, settings)
        yield journal

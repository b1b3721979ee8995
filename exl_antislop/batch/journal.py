"""The output file of a batch. It is also the record of what is done, so there is no second file to disagree."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from ..errors import AntislopError, InvalidFile, shown
from ..files import naming_the_file, parse_json, to_json

VERSION = 1
_ROW_START = b'{"version": 1, "row": '


class Journal:
    """Appends one whole line for each finished row."""

    def __init__(self, path: Path, file: IO[bytes], inputs: Mapping[int, Any]) -> None:
        self._path, self._file = path, file
        self.done: set[int] = set()
        self.failed = 0
        file.seek(0)
        for number, line in enumerate(file, 1):
            try:
                if line.strip():
                    self._recall(parse_json(line), inputs)
            except AntislopError as error:
                torn = not line.endswith(b"\n") and _ROW_START.startswith(line[: len(_ROW_START)])
                if isinstance(error, InvalidFile) or not torn:
                    raise InvalidFile(f"line {number}: {error}; name another output file") from None
                file.truncate(file.tell() - len(line))  # a kill cut this row short, so it is done again
                break
            if not line.endswith(b"\n"):
                file.write(b"\n")

    def _recall(self, row: Any, inputs: Mapping[int, Any]) -> None:
        match row:
            case {"version": 1, "row": int(number), "input": given}:
                if number not in inputs or to_json(inputs[number]) != to_json(given):
                    raise InvalidFile(f"row {number} was made from another input")
                self.done.add(number)
                self.failed += "error" in row
            case {"version": version} if version != VERSION:
                raise InvalidFile(f"it has format version {shown(version)}, and this release writes version {VERSION}")
            case _:
                raise InvalidFile("this is not batch output")

    def append(self, number: int, given: Any, result: Mapping[str, Any]) -> None:
        """Record a row, on the disk, before returning."""
        with naming_the_file(self._path):
            self._file.write(to_json({"version": VERSION, "row": number, "input": given, **result}).encode() + b"\n")
            self._file.flush()
            os.fsync(self._file.fileno())
        self.done.add(number)
        self.failed += "error" in result


@contextlib.contextmanager
def open_journal(path: Path, inputs: Mapping[int, Any]) -> Iterator[Journal]:
    """Open or resume an output file, and keep other runs out of it."""
    with contextlib.ExitStack() as stack:
        with naming_the_file(path):
            if path.exists() and not path.is_file():
                raise InvalidFile("the output must be a regular file, since a rerun reads it")
            path.parent.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(path.open("a+b"))
            _lock(file)
            journal = Journal(path, file, inputs)
        yield journal


def _lock(file: IO[bytes]) -> None:
    if os.name == "posix":
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InvalidFile("another run is writing it") from None

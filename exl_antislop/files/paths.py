"""Finding files, naming them in errors, and writing them whole or not at all."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import filelock

from ..errors import AntislopError, InvalidFile

PathLike = str | os.PathLike[str]

_TEMPORARY = re.compile(r"\.+(?P<name>.+?)(\.record)?(\.next)?\.\d+\.tmp")  # as `replacing` names one


@dataclass(frozen=True)
class NamedBytes:
    """A file in memory, such as an upload. Its name is for its suffix and for messages, and is never opened."""

    name: str
    data: bytes

    def __str__(self) -> str:
        return self.name


Readable = PathLike | NamedBytes


@contextmanager
def naming_the_file(path: Readable) -> Iterator[None]:
    """Put the file's name in front of whatever goes wrong with it."""
    try:
        yield
    except OSError as error:
        raise InvalidFile(f"{path}: {error.strerror or error}") from error
    except AntislopError as error:
        raise InvalidFile(f"{path}: {error}") from error


def suffix_of(path: Readable) -> str:
    """A file's suffix in lower case, such as `.csv`."""
    return Path(path.name if isinstance(path, NamedBytes) else path).suffix.lower()


def files_under(folder: Path) -> list[Path]:
    """The files in a folder and below it, without hidden ones, in natural order: page2 before page10."""
    files = []
    for path in folder.rglob("*"):
        is_hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        if path.is_file() and not is_hidden:
            files.append(path)
    return sorted(files, key=natural_order)


def natural_order(path: Path) -> list[str]:
    """A key that sorts page2 before page10."""
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(12), part.lower()) for part in path.parts]


def check_writable(path: Path | None, inputs: Iterable[Path | None]) -> None:
    """Refuse an output path before the work is done, and not after."""
    if path is None:
        return
    with naming_the_file(path):
        if path.is_dir():
            raise InvalidFile("this is a folder; name a file")
        if path.exists() and any(other and other.exists() and path.samefile(other) for other in inputs):
            raise InvalidFile("this is also an input, and would be overwritten")
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        if not folder.is_dir() or not os.access(path if path.exists() else folder, os.W_OK):
            raise InvalidFile(f"cannot write in {folder}")


@contextmanager
def locked(path: Path, is_folder: bool = False) -> Iterator[None]:
    """Be the only run that writes this file or folder. The drafts that a killed run left for it are removed."""
    target = path.resolve()
    lock = filelock.FileLock(target / ".lock" if is_folder else target.with_name(f".{target.name}.lock"), timeout=0)
    with naming_the_file(path):
        Path(lock.lock_file).parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise InvalidFile("another run is writing it") from None
    try:
        for temporary in target.rglob(".*.tmp") if is_folder else target.parent.glob(".*.tmp"):
            found = _TEMPORARY.fullmatch(temporary.name)
            if found and (is_folder or found["name"] == target.name):
                temporary.unlink(missing_ok=True)
        yield
    finally:
        with suppress(OSError):
            os.unlink(lock.lock_file)
        lock.release()


def write_atomically(path: PathLike, text: str) -> None:
    """Write UTF-8 text so that a reader, or a rerun after a crash, sees all of it or none."""
    with replacing(path) as file:
        file.write(text.encode("utf-8", "backslashreplace"))


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A file to write, which takes the place of `path` only when the block ends without an error."""
    target = Path(path).resolve()
    with naming_the_file(path):
        if target.exists() and not target.is_file():  # a pipe or a device cannot be replaced
            with target.open("wb") as file:
                yield file
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary = target.with_name(f".{target.name}.{os.getpid()}.tmp")
        try:
            with temporary.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)

"""Hands a file that was sent to the readers that the command line uses, which take paths and log their warnings."""

import logging
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO, NamedTuple

from exl_antislop import AntislopError

_SUFFIX = re.compile(r"(\.[A-Za-z0-9]{1,10})?\Z")
_collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)


class SentFile(NamedTuple):
    """`name` is the client's, and only its suffix ever becomes part of a path."""

    name: str
    content: BinaryIO


@contextmanager
def on_disk(file: SentFile) -> Iterator[Path]:
    """A temporary copy. An error about it gives the client's name for it."""
    suffix = next(_SUFFIX.finditer(file.name))[0]
    with TemporaryDirectory() as folder:
        path = Path(folder, f"sent{suffix}")
        with path.open("wb") as copy:
            shutil.copyfileobj(file.content, copy)
        try:
            yield path
        except AntislopError as error:
            raise AntislopError(_for_the_page(str(error), path, file), error.code) from None


@contextmanager
def reading(file: SentFile, warnings: list[str]) -> Iterator[Path]:
    """`on_disk`, and what this thread logs meanwhile is added to `warnings`, since it is for the client."""
    logged: list[str] = []
    token = _collected.set(logged)
    try:
        with on_disk(file) as path:
            yield path
    finally:
        _collected.reset(token)
    warnings += [_for_the_page(message, path, file) for message in logged]


def _for_the_page(message: str, path: Path, file: SentFile) -> str:
    """With the client's name for the file, and without advice about a flag that the page lacks."""
    return re.sub(r", or name its encoding with --encoding.*", "", message).replace(str(path), file.name)


def _is_for_the_log(record: logging.LogRecord) -> bool:
    logged = _collected.get()
    if logged is None or record.levelno < logging.WARNING:
        return True
    logged.append(record.getMessage())
    return False


logging.getLogger("exl_antislop").addFilter(_is_for_the_log)

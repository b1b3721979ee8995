"""Keeps evaluated prefixes on disk, so that a chat resumes at once after a restart or a switch of model.

A prefix is one safetensors file, FOLDER/SCOPE/NAME.safetensors, with its tokens and the backend's arrays. SCOPE is a
digest of the backend's fingerprint and the prefix's owner, and NAME one of its tokens. Several processes may share
a folder: a file appears whole or not at all, never changes, and may vanish at any moment.
"""

import hashlib
import json
import logging
import os
import zlib
from collections.abc import Hashable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from ..backends.base import Backend, Slot
from ..errors import LoadError, first_line

logger = logging.getLogger("exl_antislop")

Arrays = dict[str, NDArray[Any]]

FEWEST_TOKENS = 64  # fewer are as quickly evaluated again as written and read
_READ_FOR_ONE_EVALUATED = 32  # a file is read whole, which pays unless it has this many tokens for each that it saves
_FORMAT = 1
_TOKENS = "prefix.tokens"
_OUR_FILES = f"{'[0-9a-f]' * 32}/{'[0-9a-f]' * 16}.*"  # nothing else in the folder is counted or deleted
_UNREADABLE = (OSError, SafetensorError, ValueError, TypeError)


class CacheFolder(NamedTuple):
    """Where prefixes are saved, and how much room they may take."""

    path: Path
    max_bytes: int


class SavedPrefix(NamedTuple):
    """A file's contents, which have been checked."""

    tokens: list[int]
    arrays: Arrays
    shared: int  # how many of its tokens the prompt starts with


class SavedCache:
    """Use it on the model thread. Files are written on another, one at a time."""

    def __init__(self, folder: CacheFolder, backend: Backend) -> None:
        try:
            folder.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise LoadError(f"--cache-dir {folder.path} cannot be made: {error.strerror}") from None
        self._folder = folder
        self._backend = backend
        self._tokens_of: LRUCache[Path, NDArray[np.int32]] = LRUCache(2**23, getsizeof=len)
        self._writer = ThreadPoolExecutor(1, "cache")
        self._writing: list[Future[None]] = []

    def find(self, owner: Hashable, wanted: Sequence[int], cached: int) -> SavedPrefix | None:
        """The owner's file that starts most like `wanted`, if it is enough of a gain over `cached` tokens."""
        if len(wanted) - cached < FEWEST_TOKENS:
            return None
        for path, shared, length in self._matches(owner, wanted):
            is_gain = shared - cached >= max(FEWEST_TOKENS, length // _READ_FOR_ONE_EVALUATED)
            if is_gain and length <= self._backend.shape.max_seq_len and (arrays := self._read(path)):
                return SavedPrefix(arrays.pop(_TOKENS).tolist(), arrays, shared)
        return None

    def save(self, owner: Hashable, slot: Slot, fewest_new: int = FEWEST_TOKENS) -> None:
        """Save what a slot holds, if that many of its tokens are in no file yet."""
        if len(slot.tokens) < fewest_new:
            return
        matches = self._matches(owner, slot.tokens)
        if matches and len(slot.tokens) - matches[0][1] < fewest_new:
            return
        tokens = np.array(slot.tokens, np.int32)
        arrays = self._backend.save_prefix(slot, len(tokens)) | {_TOKENS: tokens}
        path = self._scope(owner) / f"{hashlib.sha256(tokens.tobytes()).hexdigest()[:16]}.safetensors"
        outgrown = [other for other, shared, length in matches if length - shared < FEWEST_TOKENS]
        try:
            self._writing = [self._writer.submit(self._write, path, arrays, outgrown)]
        except RuntimeError:  # Python is exiting, and starts no more work in threads
            self._write(path, arrays, outgrown)

    def close(self) -> None:
        """Wait for the last file."""
        self._writer.shutdown()

    def _scope(self, owner: Hashable) -> Path:
        description = json.dumps([_FORMAT, self._backend.fingerprint, owner or ""])
        return self._folder.path / hashlib.sha256(description.encode()).hexdigest()[:32]

    def _matches(self, owner: Hashable, tokens: Sequence[int]) -> list[tuple[Path, int, int]]:
        """Each of the owner's files, the tokens that it shares with these, and its length. The best comes first."""
        wait(self._writing)
        wanted = np.array(tokens, np.int32)
        matches = []
        for path in self._scope(owner).glob("*.safetensors"):
            try:
                saved = self._tokens_in(path)
            except _UNREADABLE as error:
                self._discard(path, error)
                continue
            length = min(len(saved), len(wanted))
            differing = np.flatnonzero(saved[:length] != wanted[:length])
            matches.append((path, int(differing[0]) if len(differing) else length, len(saved)))
        return sorted(matches, key=lambda match: (-match[1], match[2]))

    def _tokens_in(self, path: Path) -> NDArray[np.int32]:
        if path not in self._tokens_of:
            with safe_open(path, "numpy") as file:
                self._tokens_of[path] = file.get_tensor(_TOKENS).reshape(-1)
        return self._tokens_of[path]

    def _read(self, path: Path) -> Arrays | None:
        try:
            with safe_open(path, "numpy") as file:
                arrays = {name: file.get_tensor(name) for name in list(file.keys())}
                if file.metadata() != _checksum(path, arrays):
                    raise ValueError("its checksum is wrong")
        except _UNREADABLE as error:
            self._discard(path, error)
            return None
        with suppress(OSError):
            path.touch()  # the files that were used longest ago are the first to go
        return arrays

    def _discard(self, path: Path, error: Exception) -> None:
        self._tokens_of.pop(path, None)
        with suppress(OSError):  # as when another process has just removed it
            path.unlink()
            logger.warning("Removed the damaged cache file %s: %s", path, first_line(error))

    def _write(self, path: Path, arrays: Arrays, outgrown: list[Path]) -> None:
        """A failure costs only time, later on, so the request that led to it never hears of it."""
        size = sum(array.nbytes for array in arrays.values())
        if size > self._folder.max_bytes:
            logger.warning("A prefix of %d MiB is not saved, since --cache-dir-size is less", size // 2**20)
            return
        arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
        partial = path.with_suffix(f".{os.getpid()}.tmp")
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            save_file(arrays, partial, _checksum(path, arrays))
            partial.chmod(0o600)
            partial.replace(path)
            for other in set(outgrown) - {path}:
                other.unlink(missing_ok=True)
            self._trim()
        except (OSError, SafetensorError) as error:
            logger.warning("A prefix is not saved in %s: %s", self._folder.path, first_line(error))
            with suppress(OSError):
                partial.unlink()

    def _trim(self) -> None:
        """Delete the files that were used longest ago, until the rest fit."""
        files = []
        for path in self._folder.path.glob(_OUR_FILES):
            with suppress(FileNotFoundError):
                files.append((path, path.stat()))
        total = 0
        for path, status in sorted(files, key=lambda file: -file[1].st_mtime_ns):
            total += status.st_size
            if total > self._folder.max_bytes:
                path.unlink(missing_ok=True)
                with suppress(OSError):  # it holds other files
                    path.parent.rmdir()


def _checksum(path: Path, arrays: Mapping[str, NDArray[Any]]) -> dict[str, str]:
    """It covers the file's place too, so a file that was moved to another scope counts as damaged."""
    checksum = zlib.crc32(f"{path.parent.name}/{path.name}".encode())
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(f"{name} {array.dtype} {array.shape}".encode(), checksum)
        checksum = zlib.crc32(array.data, checksum)
    return {"crc32": str(checksum)}

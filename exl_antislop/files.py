"""Text and JSON as people really save them, and writes that cannot be left half done."""

import codecs
import csv
import io
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from . import limits
from .errors import AntislopError, InvalidFile, InvalidRequest

PathLike = str | os.PathLike[str]

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_STRING_OR_TRAILING_COMMA = re.compile(r'("(?:[^"\\]|\\.)*+"?)|,(?=\s*+[\]}])', re.DOTALL)


@contextmanager
def naming_the_file(path: PathLike) -> Iterator[None]:
    """Put the file's name in front of whatever goes wrong with it."""
    try:
        yield
    except OSError as error:
        raise InvalidFile(f"{path}: {error.strerror or error}") from error
    except AntislopError as error:
        raise InvalidFile(f"{path}: {error}") from error


def read_text(path: PathLike) -> str:
    """A file's text with \\n line ends. Call it inside `naming_the_file`."""
    limits.check("bytes", os.stat(path).st_size, limits.FILE_BYTES)
    return decode(Path(path).read_bytes())


def decode(data: bytes) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, with or without a BOM, or Western text in Windows-1252."""
    encoding = _encoding_of(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        western = _as_western(data) if encoding == "utf-8" else None
        if western is None:
            raise InvalidFile(f"byte {error.start} is not {encoding.upper()} text; save the file as UTF-8") from None
        text = western
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InvalidFile(f"line {line} holds a NUL character, so this is binary data or damaged text")
    text = text.lstrip("\ufeff").removesuffix("\x1a")
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n")


def _encoding_of(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    start = data[:4096]
    even, odd = start[::2].count(0), start[1::2].count(0)
    # A stray NUL does not make UTF-8 into UTF-16, which would read as nonsense without complaint.
    is_stray = 10 * (even + odd) < len(start) and "\ufffd" not in start.decode(errors="replace")[:-1]
    if even == odd or is_stray:
        return "utf-8"
    return "utf-16-le" if odd > even else "utf-16-be"


def _as_western(data: bytes) -> str | None:
    # Accents stand alone among ASCII letters. Runs of high bytes mean Shift JIS, GBK, Cyrillic or
    # damaged UTF-8, which Windows-1252 would turn into nonsense without complaint.
    high = len(re.findall(rb"[\x80-\xff]", data))
    if re.search(rb"[\x80-\xff]{3}|[\xc2\xc3][\x80-\xbf]", data) or high * 3 > len(data):
        return None
    try:
        return data.decode("cp1252")
    except UnicodeDecodeError:
        return None


def parse_json(text: str | bytes, *, trailing_commas: bool = False) -> Any:
    """Parse JSON of bounded depth. Files edited by hand may have `trailing_commas`."""
    too_deep = InvalidRequest(f"JSON is nested too deeply: the limit is {limits.JSON_DEPTH} levels")
    try:
        try:
            value = json.loads(text)
        except json.JSONDecodeError:
            if not trailing_commas or isinstance(text, bytes):
                raise
            value = json.loads(_STRING_OR_TRAILING_COMMA.sub(lambda found: found[1] or " ", text))
    except RecursionError:
        raise too_deep from None
    except json.JSONDecodeError as error:
        raise InvalidRequest(f"not valid JSON: {error.msg} (line {error.lineno}, column {error.colno})") from None
    except ValueError as error:
        raise InvalidRequest(f"not valid JSON: {error}") from None
    level = [value] if isinstance(value, (dict, list)) else []
    for _ in range(limits.JSON_DEPTH):
        inside = (item for box in level for item in (box.values() if isinstance(box, dict) else box))
        level = [item for item in inside if isinstance(item, (dict, list))]
    if level:
        raise too_deep
    return value


def parse_table(text: str, fits: Callable[[list[list[str]]], bool]) -> list[tuple[int, list[str]]] | None:
    """A spreadsheet's rows with their line numbers, split by the first separator whose rows `fits` accepts.

    Empty rows and columns are dropped, and so are empty cells at the end of a row.
    """
    hint = re.match(r"sep=(.)\n", text)
    body = "\n" + text[hint.end() :] if hint else text
    for separator in hint[1] if hint else "\t;,|":
        try:
            reader = csv.reader(io.StringIO(body), delimiter=separator)
            rows = [(reader.line_num, row) for row in reader if "".join(row).strip()]
        except (csv.Error, ValueError, TypeError):
            continue
        used = {column for _, row in rows for column, cell in enumerate(row) if cell.strip()}
        for _, row in rows:
            row[:] = [cell for column, cell in enumerate(row) if column in used]
            while not row[-1].strip():
                row.pop()
        if rows and fits([row for _, row in rows]):
            return rows
    return None


def to_json(value: object, indent: int | None = None) -> str:
    """JSON that keeps every script readable, and that UTF-8 can always encode."""
    return json.dumps(value, ensure_ascii=False, indent=indent).encode("utf-8", "backslashreplace").decode()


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


def write_atomically(path: PathLike, text: str) -> None:
    """Write UTF-8 text so that a reader, or a rerun after a crash, sees all of it or none."""
    target = Path(path).resolve()
    with naming_the_file(path):
        if target.exists() and not target.is_file():  # a pipe or a device cannot be replaced
            target.write_text(text, encoding="utf-8")
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{target.name}.{os.getpid()}.tmp")
        try:
            with draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def numbered_lines(text: str) -> list[tuple[int, str]]:
    """The lines that are not blank, with their numbers."""
    return [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]


def files_under(folder: Path) -> list[Path]:
    """The files in a folder and below it, without hidden ones, in natural order: page2 before page10."""

    def natural(path: Path) -> list[str]:
        return [re.sub(r"\d+", lambda digits: digits[0].zfill(12), part.lower()) for part in path.parts]

    visible = (path for path in folder.rglob("*") if not any(p.startswith(".") for p in path.relative_to(folder).parts))
    return sorted(filter(Path.is_file, visible), key=natural)

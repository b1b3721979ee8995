"""The rows of a batch's input file."""

from pathlib import Path
from typing import NamedTuple

from .. import limits
from ..errors import AntislopError, InvalidFile, InvalidRequest, shown
from ..files import naming_the_file, numbered_lines, parse_edited_json, read_text


class InputRow(NamedTuple):
    """A line, and the request on it. If it holds none, `value` is the line again, and `problem` says why."""

    line: str
    value: dict[str, object] | str
    problem: AntislopError | None = None


def read_rows(path: Path, encoding: str | None) -> dict[int, InputRow]:
    """Rows by their number from 1, not counting blank lines."""
    with naming_the_file(path):
        lines = [line.text.strip() for line in numbered_lines(read_text(path, encoding))]
        if lines and lines[0] in ("[", "{"):
            raise InvalidFile("this is indented JSON; a batch needs JSON lines, with one object on each line")
    return {number: _row(line) for number, line in enumerate(lines, 1)}


def _row(line: str) -> InputRow:
    try:
        # The output holds the row one level deeper, and must open again.
        value = parse_edited_json(line.removesuffix(","), max_depth=limits.JSON_DEPTH - 1)
    except AntislopError as error:
        return InputRow(line, line, error)
    if not isinstance(value, (dict, str)):
        return InputRow(line, line, InvalidRequest(f"a row must be an object or a string, got {shown(value)}"))
    return InputRow(line, value)

"""Reads the texts that are to be measured."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import AntislopError, InvalidFile, shown
from ..files import files_under, naming_the_file, numbered_lines, parse_json, read_text

_TEXT_FIELDS = ("text", "output", "response", "completion", "content")
_SUFFIXES = (".txt", ".md", ".json", ".jsonl", ".ndjson")


class Document(NamedTuple):
    """A text, and the prompt that it answers if that is known."""

    text: str
    prompt: str = ""


def read_documents(path: Path, prompts: bool = False) -> list[Document]:
    """A text file is one document. JSON lines, such as batch output, and JSON lists hold many. A folder is searched.

    In a file of `prompts`, such as a batch's input, rows need no text.
    """
    if path.is_dir():
        files = [file for file in files_under(path) if file.suffix.lower() in _SUFFIXES]
        if not files:
            raise InvalidFile(f"{path}: it holds no {', '.join(_SUFFIXES)} files")
        return [document for file in files for document in read_documents(file, prompts)]
    with naming_the_file(path):
        text = read_text(path)
        if path.suffix.lower() not in (".json", ".jsonl", ".ndjson") and not text.lstrip().startswith('{"'):
            return [Document(text)]
        return [document for place, row in _rows(text) if (document := _document(place, row, prompts))]


def _rows(text: str) -> Iterator[tuple[str, Any]]:
    try:
        whole = parse_json(text, trailing_commas=True)
    except AntislopError:
        if text.lstrip().startswith("["):
            raise
    else:
        items = whole if isinstance(whole, list) else [whole]
        yield from ((f"item {number}", item) for number, item in enumerate(items, 1))
        return
    for number, line in numbered_lines(text):
        try:
            yield f"line {number}", parse_json(line, trailing_commas=True)
        except AntislopError as error:
            raise InvalidFile(f"line {number}: {error}") from None


def _document(place: str, row: Any, prompts: bool) -> Document | None:
    if isinstance(row, str):
        return Document(row)
    fields = row if isinstance(row, dict) else {}
    text = next((fields[name] for name in _TEXT_FIELDS if isinstance(fields.get(name), str)), None)
    if text is None and "error" in fields:  # a batch row that failed has nothing to measure
        return None
    if text is None and not prompts:
        raise InvalidFile(f'{place}: expected a string or an object with "text", got {shown(row)}')
    request = fields["input"] if isinstance(fields.get("input"), dict) else fields
    messages = request["messages"] if isinstance(request.get("messages"), list) else []
    said = [request.get("prompt"), *(message.get("content") for message in messages if isinstance(message, dict))]
    return Document(text or "", "\n".join(part for part in said if isinstance(part, str)))

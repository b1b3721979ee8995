"""Reads the texts that are to be measured."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ..errors import AntislopError, InvalidFile, shown
from ..files import files_under, naming_the_file, numbered_lines, parse_edited_json, read_text, suffix_of

_TEXT_FIELDS = ("text", "output", "response", "completion", "content")
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_SUFFIXES = (".txt", ".md", *_JSON_SUFFIXES)


class Document(NamedTuple):
    """A text, and the prompt that it answers if that is known."""

    text: str
    prompt: str = ""
    banned: object = None  # the slop list that it was written under, as its batch row has or records that


def read_documents(path: Path, *, encoding: str | None = None, needs_text: bool = True) -> list[Document]:
    """A text file is one document. JSON lines, such as batch output, and JSON lists hold many. A folder is searched.

    Without `needs_text`, a row may hold a prompt alone, as a batch's input does.
    """
    files = [path]
    if path.is_dir():
        files = [file for file in files_under(path) if suffix_of(file) in _SUFFIXES]
        if not files:
            raise InvalidFile(f"{path}: it holds no {', '.join(_SUFFIXES)} files")
    documents = []
    for file in files:
        with naming_the_file(file):
            text = read_text(file, encoding)
            if suffix_of(file) in _JSON_SUFFIXES or text.lstrip().startswith('{"'):
                documents += _documents_in_json(text, needs_text)
            else:
                documents.append(Document(text))
    return documents


def _documents_in_json(text: str, needs_text: bool) -> list[Document]:
    documents = []
    for place, row in _rows_by_place(text).items():
        if isinstance(row, str):
            documents.append(Document(row))
            continue
        fields = row if isinstance(row, dict) else {}
        texts = [fields[name] for name in _TEXT_FIELDS if isinstance(fields.get(name), str)]
        if texts:
            documents.append(Document(texts[0], _prompt_of(fields), _list_of(fields)))
        elif "error" in fields:  # a batch row that failed has nothing to measure
            continue
        elif needs_text:
            raise InvalidFile(f'{place}: expected a string or an object with "text", got {shown(row)}')
        else:
            documents.append(Document("", _prompt_of(fields)))
    return documents


def _rows_by_place(text: str) -> dict[str, object]:
    """The items of one JSON value, or else a value on each line. Data sets name both kinds .json."""
    try:
        whole = parse_edited_json(text)
    except AntislopError:
        if text.lstrip().startswith("["):
            raise
        return _json_lines(text)
    items = whole if isinstance(whole, list) else [whole]
    return {f"item {number}": item for number, item in enumerate(items, 1)}


def _json_lines(text: str) -> dict[str, object]:
    rows = {}
    for number, line in numbered_lines(text):
        try:
            rows[f"line {number}"] = parse_edited_json(line.rstrip().removesuffix(","))
        except AntislopError as error:
            raise InvalidFile(f"line {number}: {error}") from None
    return rows


def _list_of(row: Mapping[str, object]) -> object:
    match row:
        case {"input": {"slop_phrases": phrases}} | {"settings": {"slop_phrases": phrases}}:
            return phrases
    return None


def _prompt_of(row: Mapping[str, object]) -> str:
    """All that the row's request said. Batch output keeps its request under `input`."""
    given = row.get("input")
    request = given if isinstance(given, dict) else row
    said = [request.get("prompt")]
    messages = request.get("messages")
    if isinstance(messages, list):
        said += [message.get("content") for message in messages if isinstance(message, dict)]
    return "\n".join(part for part in said if isinstance(part, str))

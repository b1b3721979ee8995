"""JSON of bounded depth: strict from programs, and JSON5 in files that people edit."""

import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple, cast

import pyjson5

from .. import limits
from ..errors import InvalidRequest

_TOO_DEEP = f"JSON is nested too deeply: the limit is {limits.JSON_DEPTH} levels"
_JSON_START = re.compile(r"""\s*(//.*\n\s*)*+(\{|\[\s*(["'\[\]{/]|$))""")
_ESCAPE = re.compile(r"""(?P<surrogates>(\\u[dD][89a-fA-F][0-9a-fA-F]{2})+)|\\["'\\/bfnrtu\n]|(?P<stray>\\.)""")
_TOKEN = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|//[^\n]*|/\*.*?\*/|[][{},]|[^][{},:\s"'/]+""", re.DOTALL)

JsonPath = tuple[str | int, ...]


class JsonToken(NamedTuple):
    """A value, an opening bracket or a comment, and where it stands. A comment's path is its container's."""

    path: JsonPath
    start: int
    text: str


def parse_json(text: str | bytes) -> Any:
    """Parse strict JSON."""
    try:
        value = json.loads(text)
    except RecursionError:
        raise InvalidRequest(_TOO_DEEP) from None
    except json.JSONDecodeError as error:
        raise InvalidRequest(f"not valid JSON: {error.msg} (line {error.lineno}, column {error.colno})") from None
    except ValueError as error:
        raise InvalidRequest(f"not valid JSON: {error}") from None
    _check_depth(value)
    return value


def _check_depth(value: object) -> None:
    containers = [value] if isinstance(value, (dict, list)) else []
    for _ in range(limits.JSON_DEPTH):
        inner = []
        for container in containers:
            items = container.values() if isinstance(container, dict) else container
            inner += [item for item in items if isinstance(item, (dict, list))]
        containers = inner
    if containers:
        raise InvalidRequest(_TOO_DEEP)


def parse_edited_json(text: str, max_depth: int = limits.JSON_DEPTH) -> Any:
    """Parse JSON5, which allows trailing commas, comments and single quotes."""
    text = _ESCAPE.sub(_checked_escape, text)
    try:
        return pyjson5.decode(text, maxdepth=max_depth)
    except pyjson5.Json5NestingTooDeep:
        raise InvalidRequest(_TOO_DEEP) from None
    except pyjson5.Json5Exception:
        raise InvalidRequest(f"not valid JSON: {_explained(text, max_depth)}") from None


def _checked_escape(found: re.Match[str]) -> str:
    r"""Keep JSON's meaning where the parser differs: it reads `\d` as `d`, and refuses half of a surrogate pair."""
    if found["stray"]:
        place = _place(found.string, found.start())
        raise InvalidRequest(f"not valid JSON: the backslash in {found['stray']} must be doubled ({place})")
    if found["surrogates"]:
        return str(json.loads(f'"{found[0]}"'))
    return found[0]


def _explained(text: str, max_depth: int) -> str:
    """Read from a stream, the parser stops at the character that it cannot take."""
    stream = io.StringIO(text)
    with suppress(pyjson5.Json5Exception):
        pyjson5.decode_io(stream, maxdepth=max_depth, some=False)
    offset = max(stream.tell() - 1, 0)
    if not text[offset + 1 :].strip():
        return f"it is cut short, or misspelt at its end ({_place(text, offset)})"
    return f"did not expect {text[offset : offset + 20]!r} ({_place(text, offset)})"


def _place(text: str, offset: int) -> str:
    line = text.count("\n", 0, offset) + 1
    column = offset - text.rfind("\n", 0, offset)
    return f"line {line}, column {column}"


def json_tokens(text: str) -> Iterator[JsonToken]:
    """The parts of a text that `parse_edited_json` accepts, so that they can be replaced where they stand."""
    path: list[str | int | None] = []  # None while an object's next key is awaited
    for found in _TOKEN.finditer(text):
        token = found[0]
        if token in ("]", "}"):
            path.pop()
        elif token == ",":
            path[-1] = path[-1] + 1 if isinstance(path[-1], int) else None
        elif token[0] == "/":
            yield JsonToken(cast(JsonPath, tuple(path[:-1])), found.start(), token)
        elif path and path[-1] is None:
            path[-1] = parse_edited_json(token) if "\\" in token and token[0] in "\"'" else token.strip("\"'")
        else:
            yield JsonToken(cast(JsonPath, tuple(path)), found.start(), token)
            if token in ("[", "{"):
                path.append(0 if token == "[" else None)


def starts_like_json(text: str) -> bool:
    """Whether text opens an object, or a list of strings, lists or objects. `[sighs]` does not."""
    return _JSON_START.match(text) is not None


def to_json(value: object, indent: int | None = None) -> str:
    """JSON that keeps every script readable, and that UTF-8 can always encode."""
    return json.dumps(value, ensure_ascii=False, indent=indent).encode("utf-8", "backslashreplace").decode()

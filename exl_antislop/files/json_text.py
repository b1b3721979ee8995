"""JSON of bounded depth: strict from programs, and JSON5 in files that people edit."""

import json
import re
from typing import Any

import pyjson5

from .. import limits
from ..errors import InvalidRequest

_TOO_DEEP = f"JSON is nested too deeply: the limit is {limits.JSON_DEPTH} levels"
_JSON_START = re.compile(r"""\s*(//.*\n\s*)*+(\{|\[\s*(["'\[\]{/]|$))""")
_ESCAPE = re.compile(r"""(?P<surrogates>(\\u[dD][89a-fA-F][0-9a-fA-F]{2})+)|\\["'\\/bfnrtu\n]|(?P<stray>\\.)""")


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
    except pyjson5.Json5Exception as error:
        raise InvalidRequest(f"not valid JSON: {_explained(error, text)}") from None


def _checked_escape(found: re.Match[str]) -> str:
    r"""Keep JSON's meaning where the parser differs: it reads `\d` as `d`, and refuses half of a surrogate pair."""
    if found["stray"]:
        place = _place(found.string, found.start())
        raise InvalidRequest(f"not valid JSON: the backslash in {found['stray']} must be doubled ({place})")
    if found["surrogates"]:
        return str(json.loads(f'"{found[0]}"'))
    return found[0]


def _explained(error: pyjson5.Json5Exception, text: str) -> str:
    """The parser gives an offset and code points, where a person needs a line and characters."""
    near = re.search(r"near (\d+)", error.message or "")
    offset = max(int(near[1]) - 1, 0) if near else len(text)
    if isinstance(error, pyjson5.Json5EOF):
        return f"what starts here is cut short or misspelt ({_place(text, offset)})"
    return f"did not expect {text[offset : offset + 20]!r} ({_place(text, offset)})"


def _place(text: str, offset: int) -> str:
    line = text.count("\n", 0, offset) + 1
    column = offset - text.rfind("\n", 0, offset)
    return f"line {line}, column {column}"


def starts_like_json(text: str) -> bool:
    """Whether text opens an object, or a list of strings, lists or objects. `[sighs]` does not."""
    return _JSON_START.match(text) is not None


def to_json(value: object, indent: int | None = None) -> str:
    """JSON that keeps every script readable, and that UTF-8 can always encode."""
    return json.dumps(value, ensure_ascii=False, indent=indent).encode("utf-8", "backslashreplace").decode()

"""JSON that is still being written: reading what there is of it, and writing what more text cannot change."""

import json
import re

JSON_MARK = re.compile(r'"(?:[^"\\]++|\\u[0-9a-fA-F]{4}|\\[^u])*+(?P<closed>")?|[{}\[\],:]')
_CLOSERS = {"{": "}", "[": "]"}
_HALF_A_CHARACTER = re.compile(r"[\ud800-\udbff]\Z")


def completed(text: str) -> str:
    """The start of an object or an array, made whole. A last key or number, which may be cut short, is dropped."""
    closers = previous = ending = ""
    end = 0
    for token in JSON_MARK.finditer(text):
        mark = token[0][0]
        if mark in "{[]}":
            closers = _CLOSERS[mark] + closers if mark in _CLOSERS else closers[1:]
            end, ending = token.end(), closers
        elif mark == ",":
            end, ending = token.start(), closers
        elif mark == '"' and (previous == ":" or closers.startswith("]")):
            end, ending = token.end(), closers if token["closed"] else '"' + closers
        if not closers or (mark == '"' and not token["closed"]):
            break
        previous = mark
    return text[:end] + ending


def as_json(value: object) -> str:
    """The one way in which arguments are written for a client."""
    return json.dumps(value, ensure_ascii=False, allow_nan=False)


def json_so_far(value: object) -> str:
    """The start of `as_json(value)` that stays as it is while the last item of `value` grows, or others follow."""
    match value:
        case str():
            return as_json(_HALF_A_CHARACTER.sub("", value))[:-1]
        case [*earlier, last] if start := json_so_far(last):
            return as_json([*earlier, 0]).removesuffix("0]") + start
        case [*earlier, _] | [*earlier]:
            return as_json(earlier)[:-1]
        case dict() if value:
            *pairs, (key, last) = value.items()
            start = json_so_far(last)
            return as_json({**dict(pairs), key: 0}).removesuffix("0}") + start if start else as_json(dict(pairs))[:-1]
    return "{" if value == {} else ""

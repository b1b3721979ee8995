"""Reads the text of a call. Each reader raises ValueError for a malformed one."""

import ast
import json
import re
from collections.abc import Iterator, Mapping

from ...files import parse_json
from .calls import Tool, ToolCall

Tools = Mapping[str, Tool]

GEMMA_QUOTE = '<|"|>'
_JSON = json.JSONDecoder(strict=False)  # models put real line breaks in strings
_STRING_OR_BARE_KEY = re.compile(r'"(?:[^"\\]|\\.)*+"?|(?<=[{,])\s*(?P<key>[^\s"{}\[\],:][^"{}\[\],:]*):')
_PYTHON_NAMES = {"True": True, "False": False, "None": None}
_JSON_NAMES = {"true": True, "false": False, "null": None}


class UnfinishedString(ValueError):
    """The text ends inside a string, so what looked like the closing tag is part of an argument."""


def json_objects(text: str, tools: Tools) -> Iterator[ToolCall]:
    """`{"name": N, "arguments": A}`: one, several in a row, or a list of them."""
    while text := text.lstrip("; \n\t\r"):
        value, text = _json_at_start(text)
        for entry in value if isinstance(value, list) else [value]:
            if not isinstance(entry, dict):
                raise ValueError("a call must be an object")
            yield _call(entry.get("name"), entry.get("arguments", entry.get("parameters", {})))


def headed_json(header: str, footer: str, text: str, tools: Tools) -> Iterator[ToolCall]:
    """JSON arguments between two patterns, of which `header` captures the name. There may be several in a row."""
    while text := text.lstrip():
        head = _expect(header, text)
        arguments, text = _json_at_start(text[head.end() :].lstrip())
        text = text[_expect(footer, text).end() :]
        yield _call(head[1], arguments)


def tagged_pairs(call: str, pair: str, text: str, tools: Tools) -> Iterator[ToolCall]:
    """Arguments as tagged keys and bare values. `call` captures the name and the pairs; `pair` a key and its value."""
    whole = _expect(rf"\s*{call}\s*\Z", text)
    name, rest = whole[1], whole[2]
    arguments = {}
    while rest := rest.lstrip():
        found = _expect(pair, rest)
        key, value = found[1], found[2]
        arguments[key] = _typed(value, tools[name].types_of(key) if name in tools else set())
        rest = rest[found.end() :]
    yield _call(name, arguments)


def gemma(text: str, tools: Tools) -> Iterator[ToolCall]:
    """`call:N{K:V}`, which is JSON with bare keys and a token of its own for a quote."""
    head = _expect(r"\s*call:([^\s{]+)", text)
    pieces = text[head.end() :].split(GEMMA_QUOTE)
    if len(pieces) % 2 == 0:
        raise UnfinishedString
    pieces[0::2] = [_STRING_OR_BARE_KEY.sub(_with_key_quoted, piece) for piece in pieces[0::2]]
    pieces[1::2] = [json.dumps(piece) for piece in pieces[1::2]]
    yield _call(head[1], _JSON.decode("".join(pieces)))


def _with_key_quoted(found: re.Match[str]) -> str:
    return f'"{found["key"]}":' if found["key"] else found[0]


def pythonic(text: str, tools: Tools) -> Iterator[ToolCall]:
    """`[N(K='V'), …]`. A name need not be one of Python's, so only the values go through its parser."""
    if re.match(r"\s*\[?\s*\{", text):
        yield from json_objects(text, tools)
        return
    rest = _expect(r"\s*\[(.*)\]\s*\Z", text)[1]
    while rest := rest.lstrip(", \n"):
        head = _expect(r"([^\s(]+)\(\s*", rest)
        rest = rest[head.end() :]
        arguments = {}
        while not rest.startswith(")"):
            key = _expect(r"([^\s=]+)\s*=\s*", rest)
            arguments[key[1]], rest = _python_at_start(rest[key.end() :])
            rest = rest.lstrip(", \n")
        rest = rest[1:]
        yield _call(head[1], arguments)


def _python_at_start(text: str) -> tuple[object, str]:
    """The literal before the first comma or closing bracket that lies outside it, and the rest."""
    depth = 0
    for mark in re.finditer(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|[\[\](){},]""", text, re.DOTALL):
        if depth == 0 and mark[0] in ",)":
            return _python_literal(text[: mark.start()]), text[mark.start() :]
        if mark[0] in "[({":
            depth += 1
        elif mark[0] in "])}":
            depth -= 1
    raise ValueError("the value does not end")


class _JsonNames(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(_JSON_NAMES[node.id]) if node.id in _JSON_NAMES else node


def _python_literal(text: str) -> object:
    """Templates write strings in Python's way and other values in JSON's, and models mix the two."""
    try:
        return _JSON.decode(text)
    except ValueError:
        source = text.strip()
    if source.startswith(("'", '"')):
        source = source.replace("\n", "\\n")
    try:
        return ast.literal_eval(_JsonNames().visit(ast.parse(source, mode="eval")))
    except (SyntaxError, TypeError, MemoryError) as error:  # the last is the parser's word for deep nesting
        raise ValueError("the value is no literal") from error


def _typed(value: str, types: set[str]) -> object:
    """A bare value is a string if the schema wants one, and otherwise JSON if it can be."""
    if "string" in types and not ("null" in types and value in ("null", "None")):
        return value
    if value.strip() in _PYTHON_NAMES:
        return _PYTHON_NAMES[value.strip()]
    try:
        return _JSON.decode(value)
    except ValueError:
        return value


def _json_at_start(text: str) -> tuple[object, str]:
    try:
        value, end = _JSON.raw_decode(text)
    except json.JSONDecodeError as error:
        if error.msg.startswith("Unterminated string"):
            raise UnfinishedString from error
        raise
    return value, text[end:]


def _expect(pattern: str, text: str) -> re.Match[str]:
    found = re.match(pattern, text, re.DOTALL)
    if found is None:
        raise ValueError(f"expected {pattern}")
    return found


def _call(name: object, arguments: object) -> ToolCall:
    """A call whose arguments are sure to survive being sent as JSON, and to be accepted when they come back."""
    if isinstance(arguments, str):  # some models copy OpenAI's form, in which they are JSON text
        arguments = _JSON.decode(arguments)
    if not isinstance(name, str) or not isinstance(arguments, dict):
        raise ValueError("a call needs a name, and an object of arguments")
    try:
        encoded = json.dumps(arguments, ensure_ascii=False, allow_nan=False).encode()
    except TypeError as error:
        raise ValueError("an argument has no form in JSON") from error
    return ToolCall(name, parse_json(encoded))

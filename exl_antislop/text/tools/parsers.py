"""Reads the text of a call, whole or as far as it has been written."""

import ast
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import regex

from ...files import parse_json
from ..unique_items import has_sets, without_repeats
from .calls import Tool, ToolCall
from .partial_json import as_json, completed

Tools = Mapping[str, Tool]

GEMMA_QUOTE = '<|"|>'
_JSON = json.JSONDecoder(strict=False)  # models put real line breaks in strings
_STRING_OR_BARE_KEY = re.compile(r'"(?:[^"\\]|\\.)*+"?|(?<=[{,])\s*(?P<key>[^\s"{}\[\],:][^"{}\[\],:]*):')
_PYTHON_MARK = re.compile(r"""(["'])(?:(?!\1)[^\\]|\\.)*+(?P<closed>\1)?|[\[\](){},]""", re.DOTALL)
_PYTHON_NAMES = {"True": True, "False": False, "None": None}
_JSON_NAMES = {"true": True, "false": False, "null": None}


class UnfinishedString(ValueError):
    """The text ends inside a string, so what looked like the closing tag is part of an argument."""


@dataclass
class PartialCall:
    """A call whose name has been read. Once it is whole and well-formed, it has `call`."""

    name: str
    arguments: dict[str, object] = field(default_factory=dict)
    call: ToolCall | None = None


class CallParser:
    """Each public method reads one syntax into `drafts`, and raises ValueError where it cannot go on."""

    def __init__(self, text: str, tools: Tools, final: bool) -> None:
        """Unless the text is `final`, a name that touches its end may yet grow."""
        self.drafts: list[PartialCall] = []
        self._rest = text
        self._tools = tools
        self._final = final

    def json_objects(self, lead: str = "") -> None:
        """`{"name": N, "arguments": A}` after the pattern `lead`: one, several in a row, or a list of them."""
        self._take(lead)
        in_list = self._take(r"\s*\[")
        while self._take(r"[;,\s]*(?=\{)"):
            entry, error = self._json_value()
            name, arguments = entry.get("name"), entry.get("arguments", entry.get("parameters", {}))
            if not isinstance(name, str) or (error and list(entry)[-1] == "name"):
                raise error or ValueError("a call needs a name")
            self._add(name, arguments, error)
        self._expect(r"\s*\]\s*\Z" if in_list else r"[;\s]*\Z")

    def headed_json(self, header: str, footer: str = "") -> None:
        """JSON arguments between two patterns, of which `header` captures the name. There may be several in a row."""
        while not self._take(r"\s*\Z"):
            name = self._expect(rf"\s*{header}\s*")[1]
            self._add(name, *self._json_value())
            self._expect(rf"\s*{footer}")

    def tagged_pairs(self, header: str, key: str, after_value: str, footer: str) -> None:
        """Arguments as tagged keys and bare values. `header` captures the name, and `key` a parameter's.

        Nothing is escaped, so a value ends only at an `after_value` that another key or the `footer` follows.
        """
        value_end = regex.compile(rf"(?P<tag>{after_value})\s*(?:{key}|{footer}|\Z)")
        while not self._take(r"\s*\Z"):
            draft = self._begin(self._expect(rf"\s*{header}")[1])
            while found := self._take(rf"\s*{key}"):
                types = self._types_of(draft.name, found)
                end = value_end.search(self._rest, partial=True)
                value = self._rest[: end.start()] if end else self._rest
                if end is None or end.partial:
                    if "string" in types and len(value) > len("null"):
                        draft.arguments[found[1]] = value
                    raise UnfinishedString
                self._rest = self._rest[end.end("tag") :]
                if value.strip() or "string" in types or not types:  # an empty tag is no number, but no argument
                    draft.arguments[found[1]] = _typed(value, types)
            self._expect(rf"\s*{footer}")
            self._finish(draft, draft.arguments)

    def gemma(self) -> None:
        """`call:N{K:V}`, which is JSON with bare keys and a token of its own for a quote."""
        name = self._expect(r"\s*call:([^\s{]+)\s*(?=\{)")[1]
        pieces = (self._rest if self._final else without_start_of(GEMMA_QUOTE, self._rest)).split(GEMMA_QUOTE)
        pieces[0::2] = [_STRING_OR_BARE_KEY.sub(_with_key_quoted, piece) for piece in pieces[0::2]]
        pieces[1::2] = [json.dumps(piece) for piece in pieces[1::2]]
        self._rest = "".join(pieces) if len(pieces) % 2 else "".join(pieces)[:-1]
        self._add(name, *self._json_value())
        self._expect(r"\s*\Z")

    def pythonic(self) -> None:
        """`[N(K='V'), …]`. A name need not be one of Python's, so only the values go through its parser."""
        if re.match(r"\s*\[?\s*\{", self._rest):
            return self.json_objects()
        self._expect(r"\s*\[")
        while not self._take(r"[,\s]*\]\s*\Z"):
            draft = self._begin(self._expect(r"[,\s]*([^\s(]+)\(")[1])
            while not self._take(r"[,\s]*\)"):
                self._python_argument(draft, self._expect(r"[,\s]*([^\s=]+)\s*=\s*")[1])
            self._finish(draft, draft.arguments)

    def _python_argument(self, draft: PartialCall, key: str) -> None:
        """Read the literal before the first comma or closing bracket that lies outside it."""
        depth = 0
        for mark in _PYTHON_MARK.finditer(self._rest):
            if depth == 0 and mark[0] in ",)":
                draft.arguments[key] = _python_literal(self._rest[: mark.start()])
                self._rest = self._rest[mark.start() :]
                return
            if mark[1] and not mark["closed"]:
                if depth == 0:
                    with suppress(ValueError):  # it may end inside an escape
                        draft.arguments[key] = _python_literal(mark[0] + mark[1])
                raise UnfinishedString
            depth += (mark[0] in "[({") - (mark[0] in "])}")
        raise ValueError("the value does not end")

    def _json_value(self) -> tuple[dict[str, object], ValueError | None]:
        """The object that comes next or, with the error in it, what can be read of its start."""
        try:
            value, end = _JSON.raw_decode(self._rest)
        except json.JSONDecodeError as error:
            in_string = error.msg.startswith("Unterminated string")
            return start_of_object(self._rest), UnfinishedString() if in_string else error
        self._rest = self._rest[end:]
        if isinstance(value, str):
            value = _JSON.decode(value)
        return (value, None) if isinstance(value, dict) else ({}, ValueError("expected an object"))

    def _add(self, name: str, arguments: object, error: ValueError | None) -> None:
        self.drafts.append(draft := PartialCall(name))
        if error is None:
            return self._finish(draft, arguments)
        if isinstance(arguments, dict):
            draft.arguments = arguments
        raise error

    def _finish(self, draft: PartialCall, arguments: object) -> None:
        """The arguments must survive being sent as JSON, and be accepted when they come back."""
        if isinstance(arguments, str):  # some models copy OpenAI's form, in which they are JSON text
            arguments = _JSON.decode(arguments)
        if not isinstance(arguments, dict):
            raise ValueError("a call needs an object of arguments")
        if draft.name in self._tools and has_sets(schema := self._tools[draft.name].parameters):
            arguments = without_repeats(arguments, [schema], schema)
        draft.arguments = parse_json(as_json(arguments).encode())
        draft.call = ToolCall(draft.name, draft.arguments)

    def _begin(self, name: str) -> PartialCall:
        if not self._final and not self._rest:
            raise ValueError("the name may not be whole")
        self.drafts.append(PartialCall(name))
        return self.drafts[-1]

    def _types_of(self, name: str, key: re.Match[str]) -> set[str]:
        if key.groupdict().get("is_string"):
            return {"string"}
        return self._tools[name].types_of(key[1]) if name in self._tools else set()

    def _take(self, pattern: str) -> re.Match[str] | None:
        if found := re.match(pattern, self._rest, re.DOTALL):
            self._rest = self._rest[found.end() :]
        return found

    def _expect(self, pattern: str) -> re.Match[str]:
        if found := self._take(pattern):
            return found
        raise ValueError(f"expected {pattern}")


def start_of_object(text: str) -> dict[str, object]:
    """What can be read of a JSON object that is cut short."""
    with suppress(ValueError, RecursionError):
        if isinstance(value := _JSON.decode(completed(text)), dict):
            return value
    return {}


def without_start_of(tag: str, text: str) -> str:
    """`text`, less an ending that could still become `tag`."""
    return next((text[:-length] for length in range(len(tag) - 1, 0, -1) if text.endswith(tag[:length])), text)


def _with_key_quoted(found: re.Match[str]) -> str:
    return f'"{found["key"]}":' if found["key"] else found[0]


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

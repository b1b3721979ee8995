"""Reads Python values as `print` wrote them. The text is parsed, and never run."""

import ast
import re
import warnings
from typing import TypeGuard

from .. import limits
from ..errors import InvalidFile

_NUMPY = re.compile(r"(np\.|numpy\.)?(array|u?int\d+|float\d+|str_)")
_LOG_PREFIX = re.compile(r"\[[\d/:\-., ]+\] ppocr (?P<level>\w+): ?")
_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*m")
_MOST_CHARACTERS = 20_000_000


def starts_like_printed(text: str) -> bool:
    """Whether text opens with a bracket, None, or a log's colour code."""
    return text.lstrip().startswith(("[", "(", "{", "None", "\x1b"))


def parse_printed(text: str) -> list[object]:
    """Every value in a program's printed output, which may be wrapped over lines or mixed with PaddleOCR's log."""
    limits.check("characters of printed output", len(text), _MOST_CHARACTERS)
    lines = [_without_log(line).strip().replace("\u00a0", " ") for line in _COLOUR_CODE.sub("", text).split("\n")]
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse("\n".join(lines)).body
        values = []
        for statement in statements:
            node = statement.value if isinstance(statement, ast.Expr) else statement
            if _is_item_before_comma(node, lines):
                node = node.elts[0]
            values.append(_value(node))
        return values
    except InvalidFile:
        raise
    except SyntaxError as error:
        raise InvalidFile(f"line {error.lineno}: {error.msg}") from None
    except (ValueError, RecursionError, MemoryError):
        raise InvalidFile("it is nested too deeply, or is not text") from None


def _without_log(line: str) -> str:
    """PaddleOCR logs each record at the level INFO. Its other messages are dropped."""
    prefix = _LOG_PREFIX.match(line)
    if prefix is None:
        return line
    message = line[prefix.end() :]
    return message if prefix["level"] == "INFO" and message.startswith("[") else ""


def _is_item_before_comma(node: ast.AST, lines: list[str]) -> TypeGuard[ast.Tuple]:
    """A line that was copied out of a list ends in a comma, which makes it a tuple of one to Python."""
    return isinstance(node, ast.Tuple) and len(node.elts) == 1 and lines[(node.end_lineno or 1) - 1].endswith(",")


def _value(node: ast.AST | None) -> object:
    match node:
        case ast.Constant(value=str() | int() | float() | None as value):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return -number
        case ast.Name(id="null" | "true" | "false" | "nan" as name):
            return {"true": True, "false": False}.get(name)
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_value(item) for item in items]
        case ast.Dict(keys=keys, values=values):
            return {str(_value(key)): _value(value) for key, value in zip(keys, values, strict=True)}
        case ast.Call(func=function, args=[argument]) if _NUMPY.fullmatch(ast.unparse(function)):
            return _value(argument)
        case ast.Constant(value=value) if value is Ellipsis:
            raise InvalidFile(f"line {node.lineno}: numpy left out part of an array (...); save the result as JSON")
    raise InvalidFile(f"line {getattr(node, 'lineno', '?')}: this is not a plain value")

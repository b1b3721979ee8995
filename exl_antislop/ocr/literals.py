"""Reads Python values as `print` wrote them. The text is parsed, and never run."""

import ast
import re
import warnings
from typing import Any

from .. import limits
from ..errors import InvalidFile

_NUMPY = re.compile(r"(np\.|numpy\.)?(array|u?int\d+|float\d+|str_)")
_LOG_PREFIX = re.compile(r"\[[\d/:\-., ]+\] ppocr (\w+): ?")
_MOST_CHARACTERS = 20_000_000


def parse_printed(text: str) -> list[Any]:
    """Every value in a program's printed output, which may be wrapped over lines or mixed with PaddleOCR's log."""
    limits.check("characters of printed output", len(text), _MOST_CHARACTERS)
    lines = []
    for line in re.sub(r"\x1b\[[\d;]*m", "", text).split("\n"):
        if log := _LOG_PREFIX.match(line):
            line = line[log.end() :] if log[1] == "INFO" and line[log.end() :].startswith("[") else ""
        lines.append(line.strip().replace("\u00a0", " "))
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse("\n".join(lines)).body
        values: list[Any] = []
        for statement in statements:
            node = statement.value if isinstance(statement, ast.Expr) else statement
            ends_in_comma = isinstance(node, ast.Tuple) and lines[(node.end_lineno or 1) - 1].endswith(",")
            value = _value(node)
            values += value if ends_in_comma and len(value) == 1 else [value]
        return values
    except InvalidFile:
        raise
    except SyntaxError as error:
        raise InvalidFile(f"line {error.lineno}: {error.msg}") from None
    except (ValueError, RecursionError, MemoryError):
        raise InvalidFile("it is nested too deeply, or is not text") from None


def _value(node: ast.AST | None) -> Any:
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

"""The one exception family. The edges turn it into an exit code, a frame or an HTTP status."""

import importlib
import reprlib
from types import ModuleType
from typing import Literal

# Programs compare these as plain strings. As a type, they make mypy refuse a code that nothing raises.
ErrorCode = Literal[
    "error",
    # What was asked
    "invalid_request",
    "invalid_file",
    "context_length_exceeded",
    "regex_timeout",
    "ban_exhausted",
    "grammar_failed",
    "cancelled",
    # The model
    "load_failed",
    "no_model",
    "model_not_found",
    "out_of_memory",
    "backend_error",
    "internal_error",
    "closed",
    # A server, and the way to it
    "unauthorized",
    "forbidden",
    "not_found",
    "method_not_allowed",
    "timeout",
    "too_large",
    "overloaded",
    "too_many_choices",
    "shutting_down",
    "connection_failed",
]


class AntislopError(Exception):
    """A failure with a message fit to show to a user, and a stable `code` for programs."""

    code: ErrorCode = "error"
    text: str | None = None  # what a generation had released before it failed

    def __init__(self, message: str, code: ErrorCode | None = None) -> None:
        super().__init__(message)
        if code is not None:
            self.code = code

    def details(self) -> dict[str, str]:
        """The error as the fields of a JSON object."""
        details: dict[str, str] = {"code": self.code, "message": str(self)}
        if self.text is not None:
            details["text"] = self.text
        return details


class InvalidRequest(AntislopError, ValueError):
    """A setting, a prompt or a frame that cannot be served as it is."""

    code = "invalid_request"


class InvalidFile(AntislopError, ValueError):
    """A file that cannot be read or written."""

    code = "invalid_file"


class LoadError(AntislopError):
    """A model, or a package that it needs, cannot be loaded."""

    code = "load_failed"


_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 60
_SHORT.maxlevel = 2


def shown(value: object) -> str:
    """A value as an error message quotes it: on one line, and short whatever its size."""
    return _SHORT.repr(value)


def first_line(error: BaseException) -> str:
    """The gist of another library's exception."""
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise LoadError(
            f"{module} cannot be imported ({first_line(error)}). "
            f'In the exl-antislop folder, run: pip install ".[{extra}]"'
        ) from error

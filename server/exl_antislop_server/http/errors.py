"""Errors as HTTP statuses, with bodies in OpenAI's shape."""

from fastapi import Request
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from exl_antislop.errors import AntislopError, shown

from ..json_messages import JsonObject

_STATUSES = {
    "invalid_request": 400,
    "invalid_file": 400,
    "context_length_exceeded": 400,
    "regex_timeout": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "not_found": 404,
    "method_not_allowed": 405,
    "timeout": 408,
    "too_large": 413,
    "ban_exhausted": 422,
    "grammar_failed": 422,
    "overloaded": 429,
    "too_many_choices": 429,  # as OpenAI answers a request that is too large for an account
    "no_model": 503,
    "load_failed": 503,
    "shutting_down": 503,
    "closed": 503,
}
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_HEADERS = {
    "unauthorized": {"www-authenticate": "Bearer"},
    "overloaded": {"retry-after": "1"},
    # OpenAI's packages heed this. Without it they would try twice more.
    "too_many_choices": {"x-should-retry": "false"},
    "load_failed": {"x-should-retry": "false"},
}


def error_body(error: AntislopError) -> JsonObject:
    """The body of an error response, or the last event of a stream that failed."""
    status = _status(error)
    kind = "server_error" if status >= 500 else _TYPES.get(status, "invalid_request_error")
    message = str(error).encode(errors="backslashreplace").decode()  # it may quote half of a surrogate pair
    return {"error": {**error.details(), "message": message, "type": kind, "param": None}}


def error_response(error: AntislopError) -> JSONResponse:
    """An error as OpenAI's clients expect it."""
    return JSONResponse(error_body(error), _status(error), _HEADERS.get(error.code))


async def handle_exception(request: Request, error: Exception) -> JSONResponse:
    """The response to whatever a route or the router raised."""
    if isinstance(error, HTTPException):
        code = "method_not_allowed" if error.status_code == 405 else "not_found"
        error = AntislopError(f"there is no {request.method} {shown(request.url.path)}", code)
    if not isinstance(error, AntislopError):
        error = AntislopError("the server failed on this request; its log has the details", "internal_error")
    return error_response(error)


def _status(error: AntislopError) -> int:
    return _STATUSES.get(error.code, 500)

"""Errors as HTTP statuses, with bodies in the shape of the API that was called."""

from fastapi import Request
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from exl_antislop.errors import AntislopError, ErrorCode, shown

from ..json_messages import JsonObject

_STATUSES: dict[ErrorCode, int] = {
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
_ANTHROPIC_TYPES = _TYPES | {404: "not_found_error", 413: "request_too_large"}
_HEADERS: dict[ErrorCode, dict[str, str]] = {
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
    return {"error": {**_details(error), "type": kind, "param": None}}


def anthropic_error_body(error: AntislopError) -> JsonObject:
    """The same for the Messages API."""
    status = _status(error)
    kind = "api_error" if status >= 500 else _ANTHROPIC_TYPES.get(status, "invalid_request_error")
    return {"type": "error", "error": {**_details(error), "type": kind}}


def kobold_error_body(error: AntislopError) -> JsonObject:
    """KoboldAI has `detail`, but in a stream SillyTavern looks for `error`."""
    return {"detail": {"msg": _details(error)["message"], "type": error.code}} | error_body(error)


def error_response(error: AntislopError, path: str = "") -> JSONResponse:
    """An error as the clients of the route at `path` expect it."""
    if path.startswith("/v1/messages"):
        body = anthropic_error_body(error)
    elif path.startswith("/api/"):
        body = kobold_error_body(error)
    else:
        body = error_body(error)
    return JSONResponse(body, _status(error), _HEADERS.get(error.code))


async def handle_exception(request: Request, error: Exception) -> JSONResponse:
    """The response to whatever a route or the router raised."""
    if isinstance(error, HTTPException):
        code: ErrorCode = "method_not_allowed" if error.status_code == 405 else "not_found"
        error = AntislopError(f"there is no {request.method} {shown(request.url.path)}", code)
    if not isinstance(error, AntislopError):
        error = AntislopError("the server failed on this request; its log has the details", "internal_error")
    return error_response(error, request.url.path)


def _details(error: AntislopError) -> dict[str, str]:
    message = str(error).encode(errors="backslashreplace").decode()  # it may quote half of a surrogate pair
    return error.details() | {"message": message}


def _status(error: AntislopError) -> int:
    return _STATUSES.get(error.code, 500)

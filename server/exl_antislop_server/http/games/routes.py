"""The game routes. They check the key themselves, since their clients put it in the body or the query."""

from functools import partial
from urllib.parse import urlencode

from fastapi import APIRouter, Request
from fastapi.responses import Response
from starlette.exceptions import HTTPException
from starlette.types import Message

from exl_antislop.errors import AntislopError, InvalidRequest
from exl_antislop.translate.languages import common_languages
from exl_antislop.translate.validation.wrong_language import identify

from ... import access
from ...json_messages import parse_message
from ..dependencies import client_of, read_bytes, service_of
from ..errors import error_response
from ..reply import DeferredResponse, Reply
from . import protocols
from .protocols import DEEPLX, LIBRETRANSLATE, SUGOI, XUNITY, Body, Fields, Protocol
from .translating import translate_order

router = APIRouter()

GAME_PATHS = ("/", "/translate", "/languages", "/detect")


@router.post("/")
async def sugoi(request: Request) -> Response:
    """Sugoi's one route."""
    return await _serve(request, SUGOI)


@router.get("/translate")
async def xunity(request: Request) -> Response:
    """XUnity.AutoTranslator's custom endpoint."""
    return await _serve(request, XUNITY)


@router.post("/translate")
async def libretranslate_or_deeplx(request: Request) -> Response:
    """The two share a path, and name their text differently."""
    return await _serve(request, LIBRETRANSLATE, with_text_field=DEEPLX)


@router.get("/languages")
async def languages(request: Request) -> Response:
    """A list for LibreTranslate's clients to choose from. Other codes are accepted too."""
    names = {protocols.libretranslate_code(code): known.name for code, known in common_languages().items()}
    body = protocols.as_json([{"code": code, "name": name, "targets": list(names)} for code, name in names.items()])
    return await _serve(request, LIBRETRANSLATE._replace(read=lambda fields: body))


@router.post("/detect")
async def detect(request: Request) -> Response:
    """LibreTranslate's language detection."""

    def read(fields: Fields) -> Body:
        found = identify("\n".join(protocols.texts_in(fields, "q")))
        return protocols.as_json([protocols.detected(*found)] if found else [])

    return await _serve(request, LIBRETRANSLATE._replace(read=read))


async def _serve(request: Request, protocol: Protocol, with_text_field: Protocol | None = None) -> Response:
    service, client = service_of(request), client_of(request)
    try:
        fields = await _fields_of(request)
        if with_text_field and "text" in fields and "q" not in fields:
            protocol = with_text_field
        _check_access(request, fields)
        order = await service.threads.run(client, partial(protocol.read, fields))
    except AntislopError as error:
        return _error_response(protocol, error)
    if isinstance(order, Body):
        return _response(order)

    async def respond(reply: Reply) -> None:
        try:
            async with service.admit(protocol.name, client, reply.cancelled) as ticket:
                answer = await translate_order(service, ticket, order)
                await reply.send(_response(order.write(answer)), ticket.warnings)
        except AntislopError as error:
            await reply.send(_error_response(protocol, error))

    return DeferredResponse(service, respond)


async def _fields_of(request: Request) -> Fields:
    """The query's fields, and those of a JSON or form body. Clients do not all label JSON as such."""
    data = await read_bytes(request)
    is_labelled_json = "json" in request.headers.get("content-type", "")
    if data and (is_labelled_json or data.lstrip().startswith(b"{")):
        return {**request.query_params, **await parse_message(data)}

    async def receive_again() -> Message:
        return {"type": "http.request", "body": data}

    try:
        form = await Request(request.scope, receive_again).form(max_files=0)
    except (HTTPException, ValueError):
        raise InvalidRequest("the body must be a JSON object, or a form without files") from None
    return {**request.query_params, **form}


def _check_access(request: Request, fields: Fields) -> None:
    if request.headers.get("sec-fetch-site") == "cross-site" and "origin" not in request.headers:
        raise AntislopError("other sites' pages are not allowed", "forbidden")  # an <img> sends a GET with no Origin
    keys = [("api_key", key) for name in ("api_key", "token") if isinstance(key := fields.get(name), str)]
    access.check_key(service_of(request).config, request.headers, urlencode(keys, errors="replace"))


def _response(body: Body, status: int = 200) -> Response:
    headers = {"content-type": body.content_type, "x-content-type-options": "nosniff"}
    return Response(body.content.encode(errors="replace"), status, headers)


def _error_response(protocol: Protocol, error: AntislopError) -> Response:
    status = error_response(error).status_code
    if protocol.name == LIBRETRANSLATE.name and status == 401:
        status = 403
    return _response(protocol.write_error(status, str(error)), status)

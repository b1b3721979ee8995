"""The routes on which the page has files read and lettered. docs/page.md lists them."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack
from dataclasses import asdict
from functools import partial
from tempfile import TemporaryFile
from typing import BinaryIO

from fastapi import APIRouter, Request
from fastapi.responses import Response, StreamingResponse
from pydantic import BaseModel, NonNegativeInt, StrictBool, StrictStr

from exl_antislop import AntislopError
from exl_antislop.fields import build
from exl_antislop.files import NamedBytes, to_json
from exl_antislop.limits import FILE_BYTES, MESSAGE_BYTES
from exl_antislop.ocr.recognising import Direction
from exl_antislop.translate.languages import language

from ..admission import Result
from ..json_messages import JsonObject
from ..limits import UPLOAD_BYTES, UPLOAD_FILES
from ..workbench import images
from ..workbench.ban_box import read_box
from ..workbench.messages import for_the_page
from ..workbench.opening import PICTURE_SUFFIXES, contents_of, terms_in
from ..workbench.revising import Languages, ReviewFields, review
from .dependencies import client_of, service_of
from .errors import error_body
from .reply import DeferredResponse, Reply
from .uploads import uploaded

router = APIRouter(prefix="/workbench")

_CHUNK_BYTES = 2**20


class _BanFields(BaseModel):
    text: StrictStr
    add: StrictStr | None = None
    of_regexes: StrictBool = False


class _LetterFields(Languages):
    above: list[JsonObject] | None = None
    lines: list[JsonObject]
    below: list[JsonObject] | None = None


class _RecogniseFields(Languages):
    has_above: StrictBool = False
    direction: Direction | None = None


class _PackFields(BaseModel):
    pages: NonNegativeInt


@router.get("/about")
async def about(request: Request) -> JsonObject:
    """What the page must know before it sends anything."""
    limits = {"text": MESSAGE_BYTES, "picture": FILE_BYTES, "upload": UPLOAD_BYTES, "files": UPLOAD_FILES}
    has_choice = service_of(request).catalog.has_choice
    return {"limits": limits, "picture_suffixes": PICTURE_SUFFIXES, "has_choice_of_models": has_choice}


@router.post("/bans")
async def bans(request: Request) -> Response:
    """What the box of bans holds, after adding a phrase or a file's bans to it."""
    async with uploaded(request) as upload:
        fields = build(_BanFields, upload.fields)

        def read() -> JsonObject:
            box = read_box(fields.text)
            if fields.add:
                box = box.with_more({fields.add: 0})
            for file in upload.files:
                box = box.with_file(NamedBytes(file.name, file.read()), fields.of_regexes)
            return asdict(box)

        return _json(await service_of(request).threads.run(client_of(request), read))


@router.post("/glossary")
async def glossary(request: Request) -> Response:
    """The terms in a glossary file."""
    async with uploaded(request) as upload:
        languages = build(Languages, upload.fields)

        def read() -> JsonObject:
            file = upload.only_file()
            with for_the_page() as warnings:
                terms = terms_in(NamedBytes(file.name, file.read()), languages)
            return {"terms": terms, "warnings": warnings}

        return _json(await service_of(request).threads.run(client_of(request), read))


@router.post("/review")
async def review_lines(request: Request) -> Response:
    """What a run would make of some lines as they now stand."""
    async with uploaded(request) as upload:
        fields = build(ReviewFields, upload.fields)
        return _json(await service_of(request).threads.run(client_of(request), partial(review, fields)))


@router.post("/open")
async def open_file(request: Request) -> Response:
    """Stream the pages of one file, so that an archive is never unpacked whole."""
    async with AsyncExitStack() as stack:
        upload = await stack.enter_async_context(uploaded(request))
        languages = build(Languages, upload.fields)
        items = contents_of(upload.only_file(), languages)
        stack.callback(items.close)
        return DeferredResponse(service_of(request), partial(_stream, request, items, stack.pop_all()))


async def _stream(request: Request, items: Iterator[JsonObject], stack: AsyncExitStack, reply: Reply) -> None:
    async with stack, reply.event_stream([]) as send:
        try:
            while not reply.cancelled.done() and (item := await _in_turn(request, lambda: next(items, None))):
                await send(item)
        except AntislopError as error:
            await send(error_body(error))


@router.post("/recognise")
async def recognise(request: Request) -> Response:
    """The text on one image."""
    async with uploaded(request) as upload:
        fields = build(_RecogniseFields, upload.fields)
        code = language(fields.source_language).code
        return _json(
            await _in_turn(request, partial(images.recognise, upload.files, fields.has_above, code, fields.direction))
        )


@router.post("/letter")
async def letter(request: Request) -> Response:
    """One image with its translations lettered."""
    async with uploaded(request) as upload:
        fields = build(_LetterFields, upload.fields)
        code = language(fields.target_language).code
        return _json(
            await _in_turn(
                request, partial(images.letter, upload.files, (fields.above, fields.lines, fields.below), code)
            )
        )


@router.post("/pack")
async def pack(request: Request) -> Response:
    """Lettered pages as a CBZ."""
    async with uploaded(request) as upload:
        fields = build(_PackFields, upload.fields)
        archive = await asyncio.to_thread(TemporaryFile)
        await _in_turn(request, partial(images.pack, upload.files, fields.pages, archive))
    return StreamingResponse(_chunks(archive), media_type="application/vnd.comicbook+zip")


def _chunks(file: BinaryIO) -> Iterator[bytes]:
    with file:
        file.seek(0)
        yield from iter(partial(file.read, _CHUNK_BYTES), b"")


async def _in_turn(request: Request, work: Callable[[], Result]) -> Result:
    """All clients' pages share one thread, which bounds the memory and the cores that images take from the model."""
    return await service_of(request).threads.run(router.prefix, work)


def _json(body: JsonObject) -> Response:
    """Users' text may hold half of a surrogate pair, which the framework's own encoder refuses."""
    return Response(to_json(body), media_type="application/json")

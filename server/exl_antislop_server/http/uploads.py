"""Reads a multipart form: a part `fields` that holds JSON, and a part `file` for each of its `names`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import NamedTuple

from fastapi import Request
from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from exl_antislop.errors import AntislopError, InvalidRequest
from exl_antislop.files import suffix_of
from exl_antislop.limits import FILE_BYTES, MESSAGE_BYTES
from exl_antislop.ocr.pictures import Picture

from ..json_messages import JsonObject, parse_message
from ..limits import UPLOAD_BYTES, UPLOAD_BYTES_A_SECOND, UPLOAD_FILES
from ..workbench.opening import PICTURE_SUFFIXES
from .dependencies import service_of


class Upload(NamedTuple):
    """A request's fields and its files, whose names are the client's and never become paths."""

    fields: JsonObject
    files: list[Picture]

    def only_file(self) -> Picture:
        """The file, for a route that takes exactly one."""
        if len(self.files) != 1:
            raise InvalidRequest(f"expected one file, got {len(self.files)}")
        return self.files[0]


@asynccontextmanager
async def uploaded(request: Request) -> AsyncIterator[Upload]:
    """The request's form. Its files can be read until the block ends."""
    form = await _read_form(request)
    try:
        head = form.get("fields")
        parts = [part for part in form.getlist("file") if isinstance(part, UploadFile)]
        if not isinstance(head, UploadFile):
            raise InvalidRequest("expected a multipart form with a JSON file in the part `fields`")
        _check_size("fields", head.size or 0, MESSAGE_BYTES)
        fields = await parse_message(await head.read())
        names = fields.pop("names", [])
        if not isinstance(names, list) or len(names) != len(parts):
            raise InvalidRequest(f"names must be a list with a name for each of the {len(parts)} files")
        files = [Picture(str(name), partial(_content, part)) for name, part in zip(names, parts, strict=True)]
        for file, part in zip(files, parts, strict=True):
            limit = FILE_BYTES if suffix_of(file.name) in PICTURE_SUFFIXES else MESSAGE_BYTES
            _check_size(file.name, part.size or 0, limit)
        yield Upload(fields, files)
    finally:
        await form.close()


def _content(part: UploadFile) -> bytes:
    part.file.seek(0)
    return part.file.read()


async def _read_form(request: Request) -> FormData:
    if "content-length" not in request.headers or "transfer-encoding" in request.headers:
        raise InvalidRequest("an upload must state its Content-Length")
    size = int(request.headers["content-length"])
    _check_size("the upload", size, UPLOAD_BYTES)
    try:
        async with asyncio.timeout(service_of(request).config.stall_seconds + size / UPLOAD_BYTES_A_SECOND):
            if request.headers.get("content-type", "").startswith("multipart/form-data"):
                return await request.form(max_files=UPLOAD_FILES + 1, max_fields=0)
    except (TimeoutError, ClientDisconnect):
        raise AntislopError("the upload did not arrive in time", "timeout") from None
    except HTTPException as error:
        raise InvalidRequest(f"the form cannot be read: {error.detail}") from None
    return FormData()


def _check_size(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise AntislopError(f"{what} is too large: the limit is {limit:,} bytes", "too_large")

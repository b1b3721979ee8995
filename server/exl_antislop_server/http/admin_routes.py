"""TabbyAPI's routes for loading and unloading models."""

import asyncio
import logging
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from fastapi import APIRouter, Request
from fastapi.responses import Response
from pydantic import BaseModel, Field, StrictBool, StrictStr

from exl_antislop import AntislopError
from exl_antislop.errors import InvalidRequest, shown
from exl_antislop.fields import MAX_WHOLE, Keywords, Number, Whole, build
from exl_antislop.progress import progress_listener

from .. import access
from ..json_messages import JsonObject
from ..limits import IGNORED_FIELDS
from ..models.catalog import Catalog, ModelSpec
from ..service import Service
from .dependencies import read_body, service_of
from .errors import error_body
from .reply import DeferredResponse, Reply

logger = logging.getLogger("exl_antislop")
router = APIRouter()

_SECONDS_BETWEEN_REPORTS = 0.25


class _Body(BaseModel):
    """Only these options may come from a client. None of them is a path."""

    model_name: StrictStr
    draft_model_name: StrictStr | None = None
    max_seq_len: Whole | None = Field(default=None, ge=-1, le=MAX_WHOLE)  # -1 is the model's own
    rope_scale: Number | None = Field(default=None, ge=1, le=1024)
    rope_alpha: Number | None = Field(default=None, ge=1, le=1024)
    max_batch_size: Whole | None = Field(default=None, ge=1, le=MAX_WHOLE)
    chunk_size: Whole | None = Field(default=None, ge=1, le=MAX_WHOLE)
    cache_mode: Literal["FP16", "Q8", "Q6", "Q4"] | None = None
    gpu_split: list[Number] | None = None
    gpu_split_auto: StrictBool = False


@dataclass(frozen=True)
class LoadRequest:
    """`options` replace those that the operator gave the model."""

    name: str
    draft_name: str | None
    options: Keywords
    warnings: list[str]


def parse_load_request(body: JsonObject) -> LoadRequest:
    """Loaders send every field that they have, with null, 0 or false for those that are not set."""
    fields = {name: value for name, value in body.items() if value}
    if fields.get("rope_alpha") == "auto":
        del fields["rope_alpha"]
    if "name" in fields:  # its older spelling
        fields.setdefault("model_name", fields.pop("name"))
    for section in (fields.pop("draft", None), fields.pop("draft_model", None)):
        if isinstance(section, dict):
            fields |= {name: value for name, value in section.items() if value}
        elif section:
            raise InvalidRequest(f'draft_model must be {{"draft_model_name": ...}}, got {shown(section)}')
    given = build(_Body, {name: fields.pop(name, None) for name in _Body.model_fields})
    options: Keywords = {
        "max_seq_len": given.max_seq_len,
        "rope_scale": given.rope_scale,
        "rope_alpha": given.rope_alpha,
        "slots": given.max_batch_size,
        "chunk_size": given.chunk_size,
        "gpu_split": None if given.gpu_split_auto else given.gpu_split,
    }
    options = {name: value for name, value in options.items() if value is not None}
    if given.cache_mode:
        # FP16 is what an unset option means, and unset it also suits the backends that have no other mode.
        options["cache_mode"] = None if given.cache_mode == "FP16" else given.cache_mode.lower()
    warnings = [f"{shown(name)} is not a load option here, and is ignored" for name in list(fields)[:IGNORED_FIELDS]]
    return LoadRequest(given.model_name, given.draft_model_name, options, warnings)


@router.get("/v1/auth/permission")
async def permission(request: Request) -> JsonObject:
    """What the request's key may do."""
    return {"permission": "admin" if access.is_admin(service_of(request).config, request.headers) else "api"}


@router.post("/v1/model/load")
async def load(request: Request) -> Response:
    """Change the model, and stream the progress. The load goes on if the client leaves."""
    service = service_of(request)
    access.check_admin(service.config, request.headers)
    service.refuse_if_draining()
    asked = parse_load_request(await read_body(request))
    spec = await asyncio.to_thread(_spec_for, asked, service.catalog)
    if asked.warnings:
        logger.warning("%s", "; ".join(asked.warnings))
    return DeferredResponse(service, partial(_load, service, spec, asked))


def _spec_for(asked: LoadRequest, catalog: Catalog) -> ModelSpec:
    spec = catalog.find(asked.name)
    options = spec.load_options | asked.options
    if asked.draft_name:
        draft = catalog.find(asked.draft_name).load_options
        options["draft_model"] = draft.get("model", asked.draft_name)
        options["draft_revision"] = draft.get("revision")
    return replace(spec, load_options={name: value for name, value in options.items() if value is not None})


async def _load(service: Service, spec: ModelSpec, asked: LoadRequest, reply: Reply) -> None:
    percent = 0

    def on_progress(done: float, total: float) -> None:  # on the model thread
        nonlocal percent
        percent = min(99, int(100 * done / total)) if total else 0

    progress_listener.set(on_progress)
    loading = asyncio.create_task(service.models.load(spec))
    async with reply.event_stream(asked.warnings) as send:
        while not loading.done():
            await send(_progress_event(percent, "processing"))
            await asyncio.wait([loading], timeout=_SECONDS_BETWEEN_REPORTS)
        try:
            loading.result()
        except AntislopError as error:
            await send(error_body(error))
        else:
            if asked.draft_name:  # loaders count one ending for each model that they named
                await send(_progress_event(100, "finished") | {"model_type": "draft"})
            await send(_progress_event(100, "finished"))


def _progress_event(percent: int, status: str) -> JsonObject:
    return {"model_type": "model", "module": percent, "modules": 100, "status": status}


@router.post("/v1/model/unload")
async def unload(request: Request) -> None:
    """Free the model, once the requests that are running have finished."""
    service = service_of(request)
    access.check_admin(service.config, request.headers)
    await service.models.unload()

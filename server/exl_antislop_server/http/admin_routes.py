"""TabbyAPI's routes for loading and unloading models."""

import asyncio
import logging
from dataclasses import replace
from functools import partial

from fastapi import APIRouter, Request
from fastapi.responses import Response

from exl_antislop import AntislopError
from exl_antislop.progress import progress_listener

from .. import access
from ..catalog import Catalog, ModelSpec
from ..json_messages import JsonObject
from ..service import Service
from .errors import error_body
from .incoming import read_body, service_of
from .load_request import LoadRequest, parse_load_request
from .reply import DeferredResponse, Reply

logger = logging.getLogger("exl_antislop")
router = APIRouter()

_SECONDS_BETWEEN_REPORTS = 0.25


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

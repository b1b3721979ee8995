"""OpenAI's and TabbyAPI's routes that tell what the server has."""

import asyncio

from fastapi import APIRouter, Request

from exl_antislop.errors import AntislopError, shown

from .. import access
from ..json_messages import JsonObject
from ..service import Service
from .completions.request import plain_messages
from .dependencies import client_of, read_body, service_of

router = APIRouter()


@router.get("/v1/models")
@router.get("/v1/model/list")
@router.get("/v1/model/draft/list")
async def list_models(request: Request) -> JsonObject:
    """The models that the asker can use. Any of them can also be another's draft model."""
    service = service_of(request)
    return {"object": "list", "data": [_model_body(service, name) for name in await _usable_names(request)]}


@router.get("/v1/model")
async def current_model(request: Request) -> JsonObject:
    """The model that answers requests."""
    service = service_of(request)
    return _model_body(service, service.models.current_card().name)


@router.get("/v1/models/{name:path}")
async def named_model(request: Request, name: str) -> JsonObject:
    """One entry of the list."""
    if name not in await _usable_names(request):
        raise AntislopError(f"the model {shown(name)} is not in /v1/models", "not_found")
    return _model_body(service_of(request), name)


@router.get("/v1/slop/lists")
async def list_slop_lists(request: Request) -> JsonObject:
    """The names that a request's `slop_list` may give."""
    return {"object": "list", "data": [{"id": name} for name in service_of(request).lists.names]}


@router.post("/v1/token/encode")
async def encode(request: Request) -> JsonObject:
    """TabbyAPI's token count, of a text or a chat. A text gets no BOS unless `add_bos_token` asks for it."""
    service, body = service_of(request), await read_body(request)
    if isinstance(body.get("text"), list):
        variables = body.get("template_vars") or body.get("chat_template_kwargs")
        chat = {"messages": plain_messages(body["text"]), "chat_template_kwargs": variables}
        tokens = await service.prompt_tokens(client_of(request), chat)
    else:
        tokens = await service.tokenize(client_of(request), body.get("text"), body.get("add_bos_token") is True)
    return {"tokens": tokens, "length": len(tokens)}


@router.post("/v1/token/decode")
async def decode(request: Request) -> JsonObject:
    """TabbyAPI's way back from tokens to text."""
    body = await read_body(request)
    with_controls = body.get("decode_special_tokens") is not False
    return {"text": await service_of(request).detokenize(client_of(request), body.get("tokens"), with_controls)}


@router.get("/props")
async def properties(request: Request) -> JsonObject:
    """llama.cpp's route, which TabbyAPI and KoboldCpp also have. SillyTavern picks its templates by it."""
    card = service_of(request).models.current_card()
    settings = {"n_ctx": card.max_seq_len}
    return {"total_slots": card.slots, "chat_template": card.chat_template, "default_generation_settings": settings}


async def _usable_names(request: Request) -> list[str]:
    """The current model comes first, since many clients take the first."""
    service = service_of(request)
    names = [service.models.card.name] if service.models.card else []
    if service.config.switch_by_request or access.is_admin(service.config, request.headers):
        names += await asyncio.to_thread(service.catalog.specs)
    return list(dict.fromkeys(names))


def _model_body(service: Service, name: str) -> JsonObject:
    body: JsonObject = {"id": name, "object": "model", "created": service.started, "owned_by": "exl-antislop"}
    card = service.models.card
    if card and card.name == name:
        body["parameters"] = {"max_seq_len": card.max_seq_len}  # where TabbyAPI's clients look for it
    return body

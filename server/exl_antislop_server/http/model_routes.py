"""OpenAI's and TabbyAPI's routes about models."""

from fastapi import APIRouter, Request

from exl_antislop.errors import AntislopError, shown

from ..json_messages import JsonObject
from .incoming import client_of, read_body, service_of

router = APIRouter()


@router.get("/v1/models")
@router.get("/v1/model/list")
async def list_models(request: Request) -> JsonObject:
    """The one model, as a list."""
    return {"object": "list", "data": [await loaded_model(request)]}


@router.get("/v1/model")
async def loaded_model(request: Request) -> JsonObject:
    """The one model, with its context length where TabbyAPI's clients look for it."""
    service = service_of(request)
    return {
        "id": service.engine.model,
        "object": "model",
        "created": service.started,
        "owned_by": "exl-antislop",
        "parameters": {"max_seq_len": service.engine.max_seq_len},
    }


@router.get("/v1/models/{name:path}")
async def named_model(request: Request, name: str) -> JsonObject:
    """The one model, by name."""
    card = await loaded_model(request)
    if name != card["id"]:
        raise AntislopError(f"the model {shown(name)} is not loaded; {card['id']} is", "not_found")
    return card


@router.post("/v1/token/encode")
async def encode(request: Request) -> JsonObject:
    """TabbyAPI's token count. No BOS is added unless `add_bos_token` asks for it."""
    body = await read_body(request)
    add_bos = body.get("add_bos_token") is True
    tokens = await service_of(request).tokenize(client_of(request), body.get("text"), add_bos)
    return {"tokens": tokens, "length": len(tokens)}

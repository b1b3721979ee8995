"""OpenAI's embeddings route."""

import asyncio
import base64
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np
from fastapi import APIRouter, Request
from fastapi.responses import Response
from numpy.typing import NDArray
from pydantic import BaseModel, Field, StrictBool

from exl_antislop import EmbeddingModel
from exl_antislop.errors import InvalidRequest
from exl_antislop.fields import MAX_WHOLE, Whole, build
from exl_antislop.files import to_json

from ..json_messages import JsonObject
from ..service import Service
from ..ticket import Ticket, without_server_details
from .dependencies import client_of, read_body, service_of
from .reply import DeferredResponse, Reply

router = APIRouter()

Vector = NDArray[np.float32]

# Each thread that runs torch gets a pool of its own, so one runs every pass. Clients take turns by the pass.
_EMBEDDING_THREAD = ThreadPoolExecutor(1, "embedding")


class _Body(BaseModel):
    input: object
    model: object = None
    user: object = None
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: Whole | None = Field(default=None, ge=1, le=MAX_WHOLE)
    truncate: StrictBool | None = None


@router.post("/v1/embeddings")
async def embeddings(request: Request) -> Response:
    """From `--embedding-model` or, without one, pooled from the loaded model."""
    service, client = service_of(request), client_of(request)
    body = build(_Body, await read_body(request))
    match body.input:
        case [int() | list(), *_]:
            raise InvalidRequest(
                "input must be text, since a client's token ids are another model's. "
                "In LangChain, pass check_embedding_ctx_length=False"
            )
    truncate = service.config.embedding_truncate if body.truncate is None else body.truncate

    async def respond(reply: Reply) -> None:
        if model := service.embedding_model:
            with service.admit_without_model("embeddings", client, reply.cancelled) as ticket:
                tokens = await service.threads.run(client, partial(model.tokens_to_embed, body.input, truncate))
                async with service.unless_withdrawn(reply.cancelled):
                    vectors = await _from_embedding_model(model, tokens)
                await _send(service, ticket, reply, body, model.model, tokens, vectors)
            return
        async with service.admit("embeddings", client, reply.cancelled, model=body.model) as ticket:
            tokens = await service.threads.run(client, partial(ticket.engine.tokens_to_embed, body.input, truncate))
            with without_server_details(), ticket.engine.embedding(tokens, client) as futures:
                async with service.unless_withdrawn(reply.cancelled):
                    vectors = [await asyncio.wrap_future(future) for future in futures]
            await _send(service, ticket, reply, body, ticket.model.card.name, tokens, vectors)

    return DeferredResponse(service, respond)


async def _from_embedding_model(model: EmbeddingModel, tokens: list[list[int]]) -> list[Vector]:
    vectors: dict[int, Vector] = {}
    for indices in model.passes(tokens):
        vectors |= await asyncio.wrap_future(_EMBEDDING_THREAD.submit(model.run, tokens, indices))
    return [vectors[index] for index in range(len(tokens))]


async def _send(
    service: Service,
    ticket: Ticket,
    reply: Reply,
    body: _Body,
    model: str,
    tokens: list[list[int]],
    vectors: Sequence[Vector],
) -> None:
    count = sum(map(len, tokens))
    ticket.usage = replace(ticket.usage, prompt_tokens=count)

    def written() -> str:
        data = [{"object": "embedding", "index": n, "embedding": _encoded(one, body)} for n, one in enumerate(vectors)]
        usage: JsonObject = {"prompt_tokens": count, "total_tokens": count}
        return to_json({"object": "list", "data": data, "model": model, "usage": usage})

    text = await service.threads.run(ticket.client, written)
    await reply.send(Response(text, media_type="application/json"), ticket.warnings)


def _encoded(vector: Vector, body: _Body) -> object:
    if body.dimensions:
        if body.dimensions > len(vector):
            raise InvalidRequest(f"dimensions must be at most {len(vector)} for this model, got {body.dimensions}")
        vector = vector[: body.dimensions] / np.linalg.norm(vector[: body.dimensions])
    if body.encoding_format == "base64":
        return base64.b64encode(vector.astype("<f4").tobytes()).decode()
    return vector.tolist()

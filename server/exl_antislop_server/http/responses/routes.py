"""The routes of the Responses API."""

from functools import partial

from fastapi import APIRouter, Request
from fastapi.responses import Response

from exl_antislop.files import to_json

from ...json_messages import JsonObject
from ..completions.request import end_user
from ..dependencies import client_of, read_body, service_of
from ..formatter import send_generation
from ..reply import DeferredResponse, Reply
from .output import ResponseFormatter
from .request import ResponsesRequest, messages_of, parse_request
from .store import ResponseStore

router = APIRouter(prefix="/v1/responses")


@router.post("")
async def create_response(request: Request) -> Response:
    """Closing the connection cancels the request, streamed or not."""
    service, client = service_of(request), client_of(request)
    asked, history, settings = await _read(request)

    def keep(response: JsonObject) -> None:
        if asked.fields.store:
            _store_of(request).keep(client, history, response)

    async def respond(reply: Reply) -> None:
        model, user = asked.body.get("model"), end_user(asked.body)
        async with service.admit("responses", client, reply.cancelled, 1, model, user) as ticket:
            ticket.warn(asked.warnings)
            generation = await ticket.prepare(ticket.with_defaults(settings))
            formatter = ResponseFormatter(asked, ticket.model.card.name, ticket.engine.tokenizer, keep)
            await send_generation(service, ticket, generation, formatter, reply, asked.fields.stream)

    return DeferredResponse(service, respond)


@router.post("/input_tokens")
async def count_tokens(request: Request) -> JsonObject:
    """The length of the prompt, even if the context cannot hold it."""
    _, _, settings = await _read(request)
    tokens = await service_of(request).prompt_tokens(client_of(request), settings)
    return {"object": "response.input_tokens", "input_tokens": len(tokens)}


@router.get("/{response_id}")
async def stored_response(request: Request, response_id: str) -> Response:
    """A response that was stored."""
    stored = _store_of(request).find(client_of(request), response_id)
    return Response(to_json(stored.response), media_type="application/json")


@router.delete("/{response_id}")
async def delete_response(request: Request, response_id: str) -> JsonObject:
    """Forget a stored response."""
    _store_of(request).forget(client_of(request), response_id)
    return {"id": response_id, "object": "response", "deleted": True}


async def _read(request: Request) -> tuple[ResponsesRequest, list[object], JsonObject]:
    """The request, the whole conversation's items, and the settings with those as `messages`."""
    threads, client = service_of(request).threads, client_of(request)
    asked = await threads.run(client, partial(parse_request, await read_body(request)))
    history = _store_of(request).history(client, asked.fields.previous_response_id, asked.items)
    messages = await threads.run(client, partial(messages_of, asked.fields.instructions, history))
    return asked, history, asked.settings | {"messages": messages}


def _store_of(request: Request) -> ResponseStore:
    store: ResponseStore = request.app.state.responses
    return store

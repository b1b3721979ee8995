"""KoboldAI's API with KoboldCpp's additions, as far as KoboldAI Lite and SillyTavern use them."""

import asyncio
from collections.abc import Iterator
from functools import partial

from fastapi import APIRouter, Request
from fastapi.responses import Response
from pydantic import BaseModel, Field, StrictBool, StrictStr

from exl_antislop import AntislopError, Done, Engine, Released
from exl_antislop.errors import InvalidRequest
from exl_antislop.fields import MAX_WHOLE, Whole, build, listed
from exl_antislop.generation.events import Event
from exl_antislop.generation.request.settings import parse_settings

from ..aliases import ResolvedFields, resolve_aliases, without_reply_parts
from ..json_messages import JsonObject
from ..ticket import NEVER_STARTED, Withdrawn, cancel
from .dependencies import client_of, read_body, service_of
from .errors import kobold_error_body
from .formatter import Formatter, send_generation
from .reply import DeferredResponse, Reply

router = APIRouter(prefix="/api")

# Clients pick features by these. A later KoboldCpp would be sent templates with placeholders for the server to fill.
_UNITED_VERSION = "1.2.5"
_KOBOLDCPP_VERSION = "1.74"
_LABELS = ("quiet", "model", "user")


class _Fields(BaseModel):
    """The fields that are KoboldAI's alone."""

    prompt: StrictStr
    memory: StrictStr = ""
    genkey: StrictStr = ""
    n: Whole = Field(default=1, ge=1, le=1)
    max_context_length: Whole = Field(default=MAX_WHOLE, ge=2, le=MAX_WHOLE)
    singleline: StrictBool = False


class _KoboldFormatter(Formatter):
    """It also stands for its request while that runs, since other routes ask after it by `key`."""

    def __init__(self, key: tuple[str, str], cancelled: asyncio.Future[None]) -> None:
        self.key = key  # the caller, and the genkey
        self.cancelled = cancelled
        self.pieces: list[str] = []

    def format(self, event: Event) -> Iterator[JsonObject]:
        if isinstance(event, Released):
            self.pieces.append(event.text)
            yield {"token": event.text, "finish_reason": None}
        elif isinstance(event, Done):
            self.body = _results(event)
            yield {"token": "", "finish_reason": _finish_reason(event)}

    def failure(self, error: AntislopError) -> JsonObject:
        return {"token": "", "finish_reason": "error"} | kobold_error_body(error)


class RunningRequests(set[_KoboldFormatter]):
    """One application's requests to this API."""


def _finish_reason(done: Done) -> str:
    return "stop" if done.finish_reason == "stop" else "length"


def _results(done: Done) -> JsonObject:
    counts = {"prompt_tokens": done.usage.prompt_tokens, "completion_tokens": done.usage.completion_tokens}
    return {"results": [{"text": done.text, "finish_reason": _finish_reason(done), **counts}]}


@router.post("/v1/generate")
@router.post("/latest/generate")
@router.post("/extra/generate/stream")
async def generate(request: Request) -> Response:
    """Continue a story. Its start is cut off to fit the context, but `memory` always stays in front."""
    service, client, body = service_of(request), client_of(request), await read_body(request)
    own, resolved = parse_request(body)
    running: RunningRequests = request.app.state.kobold_requests
    stream = request.url.path.endswith("/stream")

    async def respond(reply: Reply) -> None:
        formatter = _KoboldFormatter((client.identity, own.genkey), reply.cancelled)
        running.add(formatter)
        try:
            admission = service.admit("kobold", client, reply.cancelled, 1, body.get("model"), body.get("user"))
            async with admission as ticket:
                ticket.warn(resolved.warnings)
                settings = ticket.with_defaults(resolved.settings)
                settings |= await service.threads.run(client, partial(_fitted, own, settings, ticket.engine))
                if not isinstance(settings["prompt"], str):
                    ticket.warn(["the story does not fit beside memory, so its start is cut off"])
                await send_generation(service, ticket, await ticket.prepare(settings), formatter, reply, stream)
        except Withdrawn:  # aborted, so its client may still be listening
            await reply.send_json(_results(NEVER_STARTED), [])
        finally:
            running.remove(formatter)

    return DeferredResponse(service, respond)


def parse_request(body: JsonObject) -> tuple[_Fields, ResolvedFields]:
    """Sort a body into KoboldAI's own fields and the engine's settings."""
    fields = {name: value for name, value in body.items() if name not in _LABELS}
    own = build(_Fields, {name: fields.pop(name, None) for name in _Fields.model_fields})
    for name in ("images", "audio"):
        if fields.pop(name, None):
            raise InvalidRequest(f"{name} is not supported, only text")
    wants_logprobs = fields.pop("logprobs", None)
    resolved = without_reply_parts(resolve_aliases(fields))
    if wants_logprobs:
        resolved.warnings.append("logprobs is ignored, since these replies have no place for it")
    if own.singleline:
        resolved.settings["stop"] = [*listed(resolved.settings.get("stop", [])), "\n"]
    return own, resolved


def _fitted(own: _Fields, settings: JsonObject, engine: Engine) -> JsonObject:
    """The prompt, within a context that here counts the reply too. A reply of no stated length gets half of it."""
    checked = parse_settings(settings | {"prompt": ""})
    context = min(own.max_context_length, engine.max_seq_len)
    reply = checked.max_tokens if checked.max_tokens is not None and checked.max_tokens < context - 1 else context // 2
    room = min(context - reply, checked.truncation_length or context)
    fitted: JsonObject = {"max_tokens": reply, "truncation_length": room}
    if not own.memory:
        return fitted | {"prompt": own.prompt}
    whole = engine.tokenizer.encode(own.memory + own.prompt, checked.add_bos_token)
    if len(whole) <= room:
        return fitted | {"prompt": own.memory + own.prompt}
    memory = engine.tokenizer.encode(own.memory, checked.add_bos_token)
    if len(memory) >= room:
        raise InvalidRequest(
            f"memory has {len(memory)} tokens, and the context has room for {room} beside the reply; "
            "shorten it, or raise max_context_length and --max-seq-len",
            "context_length_exceeded",
        )
    story = engine.prompt_tokens({"prompt": whole[len(memory) :], "truncation_length": room - len(memory)})
    return fitted | {"prompt": memory + story}


async def _asked_after(request: Request) -> list[_KoboldFormatter]:
    """The caller's own running requests with the body's `genkey`. SillyTavern gives none, and sends no body."""
    body = await read_body(request, may_be_empty=True)
    key = (client_of(request).identity, body.get("genkey") or "")
    return [formatter for formatter in request.app.state.kobold_requests if formatter.key == key]


@router.post("/extra/abort")
async def abort(request: Request) -> JsonObject:
    """End a request, which then answers with the text so far."""
    found = await _asked_after(request)
    for formatter in found:
        cancel(formatter.cancelled)
    return {"success": bool(found)}


@router.api_route("/extra/generate/check", methods=["GET", "POST"])
async def check(request: Request) -> JsonObject:
    """The text so far, for clients that poll."""
    found = await _asked_after(request)
    return {"results": [{"text": "".join(found[0].pieces) if found else ""}]}


@router.post("/extra/tokencount")
@router.post("/extra/tokenize")
async def count_tokens(request: Request) -> JsonObject:
    """`special` stands for BOS, and is on unless it is turned off."""
    body = await read_body(request)
    add_bos = body.get("special") is not False
    tokens = await service_of(request).tokenize(client_of(request), body.get("prompt"), add_bos)
    return {"value": len(tokens), "ids": tokens}


@router.post("/extra/detokenize")
async def detokenize(request: Request) -> JsonObject:
    """The text of token ids."""
    body = await read_body(request)
    return {"result": await service_of(request).detokenize(client_of(request), body.get("ids")), "success": True}


@router.get("/v1/model")
@router.get("/latest/model")
async def model(request: Request) -> JsonObject:
    """The model's name, or KoboldAI's word for having none."""
    card = service_of(request).models.card
    return {"result": card.name if card else "ReadOnly"}


@router.get("/v1/config/max_length")
@router.get("/v1/config/max_context_length")
@router.get("/extra/true_max_context_length")
async def context_length(request: Request) -> JsonObject:
    """What front ends set their sliders by."""
    return {"value": service_of(request).models.current_card().max_seq_len}


@router.get("/v1/info/version")
@router.get("/latest/info/version")
async def united_version() -> JsonObject:
    """The version of KoboldAI whose API this is."""
    return {"result": _UNITED_VERSION}


@router.get("/extra/version")
async def koboldcpp_version() -> JsonObject:
    """The version of KoboldCpp whose additions these are."""
    return {"result": "KoboldCpp", "version": _KOBOLDCPP_VERSION}

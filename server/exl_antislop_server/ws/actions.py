"""The actions of our own protocol."""

import asyncio
import base64
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import asdict
from functools import partial

from exl_antislop import AntislopError, Done, Held, Released
from exl_antislop.errors import InvalidRequest, shown
from exl_antislop.files import decode
from exl_antislop.ocr.pages import translation_fields
from exl_antislop.ocr.readers import parse_ocr
from exl_antislop.translate.model_profile import ModelProfile
from exl_antislop.translate.task import parse_task
from exl_antislop.translate.translator import Attempt, Translator

from ..json_messages import JsonObject
from ..ticket import NEVER_STARTED, Ticket, Withdrawn
from .entries import as_entries
from .exchange import Exchange, Handler
from .frames import event_frame, warnings_field


async def generate(exchange: Exchange) -> JsonObject:
    """Stream released, held and rewound text."""
    with suppress(Withdrawn):
        async with exchange.admit("generate", exchange.request.pop("model", None)) as ticket:
            generation = await ticket.prepare(ticket.with_defaults(exchange.request))
            async with aclosing(ticket.stream(generation)) as events:
                while not isinstance(event := await anext(events), Done):
                    await exchange.reply(event_frame(event))
            return event_frame(event) | warnings_field(ticket.warnings)
    return event_frame(NEVER_STARTED)


async def translate(exchange: Exchange) -> JsonObject:
    """Translate a page. An answer is held until it has been checked, since a retry must not unsay released text."""
    with suppress(Withdrawn):
        return await _translate(exchange)
    return {"event": "done", "regions": [], "finish_reason": "cancelled", "usage": asdict(NEVER_STARTED.usage)}


async def _translate(exchange: Exchange) -> JsonObject:
    request = exchange.request
    async with exchange.admit("translate", request.pop("model", None)) as ticket:
        if request.get("antislop_enabled") is True or "slop_list" in request:  # the server's bans must be asked for
            request = ticket.with_bans(request)
        model = ModelProfile.of(ticket.engine)
        steps = await exchange.off_loop(lambda: Translator(*parse_task(request), model).steps())
        regions: list[JsonObject] = []
        while not exchange.cancelled.done():
            step = await exchange.off_loop(lambda: next(steps, None))
            if step is None:
                break
            if isinstance(step, Attempt):
                await _attempt(exchange, ticket, step)
                continue
            place = {"index": len(regions)}
            regions.append(translation_fields(step))
            await exchange.reply({"event": "released", **place, "text": step.translation})
            await exchange.reply({"event": "region", **place, **regions[-1]})
        ticket.outcome = "cancelled" if exchange.cancelled.done() else "stop"
        ending = {"event": "done", "regions": regions, "finish_reason": ticket.outcome, "usage": asdict(ticket.usage)}
        return ending | warnings_field(ticket.warnings)


async def _attempt(exchange: Exchange, ticket: Ticket, attempt: Attempt) -> None:
    """The first candidate is streamed, as held text, since another may be chosen."""
    sampling: list[asyncio.Task[None]] = []

    def start_sampling() -> None:
        if not sampling:
            sampling.extend(asyncio.create_task(_run(ticket, sample)) for sample in attempt.samples)

    async def show(text: str) -> None:
        start_sampling()
        await exchange.reply({"event": "held", "index": attempt.index, "text": text.lstrip()})

    try:
        await _run(ticket, attempt, show)
        start_sampling()  # an empty answer has shown nothing
        await asyncio.gather(*sampling)
    finally:
        for task in sampling:
            task.cancel()
        await asyncio.gather(*sampling, return_exceptions=True)


async def _run(ticket: Ticket, attempt: Attempt, show: Callable[[str], Awaitable[None]] | None = None) -> None:
    text = ""
    try:
        async with aclosing(ticket.stream(await ticket.prepare(attempt.settings))) as events:
            async for event in events:
                if isinstance(event, Done):
                    attempt.answered(event)
                    continue
                if isinstance(event, Released):
                    text += event.text
                    attempt.released(event)
                if show:
                    await show(text + event.text if isinstance(event, Held) else text)
    except AntislopError as error:
        attempt.failed(error)


async def read_ocr(exchange: Exchange) -> JsonObject:
    """Parse the bytes of an OCR file, for clients that cannot. No file on the server is touched."""
    exchange.expect_only("data")
    data = _from_base64(exchange.request.get("data"))
    pages = await exchange.off_loop(lambda: list(map(asdict, parse_ocr(decode(data)))))
    return {"event": "done", "pages": pages}


def _from_base64(data: object) -> bytes:
    if isinstance(data, str):
        with suppress(ValueError):
            return base64.b64decode(data, validate=True)
    raise InvalidRequest("data must be the file's bytes in base64")


async def tokenize(exchange: Exchange) -> JsonObject:
    """The token ids of a text."""
    exchange.expect_only("text")
    return {"event": "done", "tokens": await exchange.tokenize(exchange.request.get("text"))}


async def info(exchange: Exchange) -> JsonObject:
    """What is loaded."""
    exchange.expect_only()
    card = exchange.service.models.current_card()
    return {"event": "done", "model": card.name, "backend": card.backend, "max_seq_len": card.max_seq_len}


ACTIONS = {handler.__name__: handler for handler in (generate, translate, read_ocr, tokenize, info)}
ACTIONS["translate_entries"] = partial(as_entries, translate)


def handler_for(action: object) -> Handler:
    """The handler of an action, or an error that lists them."""
    if not isinstance(action, str) or action not in ACTIONS:
        raise InvalidRequest(f"action must be one of {', '.join(ACTIONS)} or cancel, got {shown(action)}")
    return ACTIONS[action]

"""The actions of our own protocol."""

import base64
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import asdict

from exl_antislop import AntislopError, Done, Held, Released, Rewound
from exl_antislop.errors import InvalidRequest, shown
from exl_antislop.files import decode
from exl_antislop.generation.events import Event, Logprob
from exl_antislop.ocr.pages import translation_fields
from exl_antislop.ocr.readers import parse_ocr
from exl_antislop.translate.model_profile import ModelProfile
from exl_antislop.translate.task import parse_task
from exl_antislop.translate.translator import Attempt, Translator

from ..service import Ticket
from .exchange import Exchange, Frame


async def generate(exchange: Exchange) -> Frame:
    """Stream released, held and rewound text."""
    with exchange.admit("generate") as ticket:
        generation = await ticket.prepare(exchange.request)
        async with aclosing(ticket.stream(generation)) as events:
            while not isinstance(event := await anext(events), Done):
                await exchange.reply(_frame(event))
        return _frame(event)


async def translate(exchange: Exchange) -> Frame:
    """Translate a page. An answer is held until it has been judged, since a retry must not unsay released text."""
    service, request = exchange.service, exchange.request
    with exchange.admit("translate") as ticket:
        if request.get("antislop_enabled") is True:  # the server's list applies only when asked for
            request = service.with_defaults(request)
        model = ModelProfile.of(service.engine)
        steps = await service.off_loop(exchange.client, lambda: Translator(*parse_task(request), model).steps())
        regions: list[Frame] = []
        while not exchange.cancelled.done():
            step = await service.off_loop(exchange.client, lambda: next(steps, None))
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
        return {"event": "done", "regions": regions, "finish_reason": ticket.outcome, "usage": asdict(ticket.usage)}


async def _attempt(exchange: Exchange, ticket: Ticket, attempt: Attempt) -> None:
    text = ""
    try:
        async with aclosing(ticket.stream(await ticket.prepare(attempt.settings, with_defaults=False))) as events:
            async for event in events:
                if isinstance(event, Done):
                    attempt.answered(event)
                    continue
                text += event.text if isinstance(event, Released) else ""
                tail = text + event.text if isinstance(event, Held) else text
                await exchange.reply({"event": "held", "index": attempt.index, "text": tail.lstrip()})
    except AntislopError as error:
        attempt.failed(error)


async def read_ocr(exchange: Exchange) -> Frame:
    """Parse the bytes of an OCR file, for clients that cannot. No file on the server is touched."""
    exchange.expect_only("data")
    try:
        data = base64.b64decode(exchange.request.get("data"), validate=True)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        raise InvalidRequest("data must be the file's bytes in base64") from None
    pages = await exchange.service.off_loop(exchange.client, lambda: list(map(asdict, parse_ocr(decode(data)))))
    return {"event": "done", "pages": pages}


async def tokenize(exchange: Exchange) -> Frame:
    """The token ids of a text."""
    exchange.expect_only("text")
    return {"event": "done", "tokens": await exchange.tokenize(exchange.request.get("text"))}


async def info(exchange: Exchange) -> Frame:
    """What is loaded."""
    exchange.expect_only()
    engine = exchange.service.engine
    return {"event": "done", "model": engine.model, "backend": engine.backend, "max_seq_len": engine.max_seq_len}


ACTIONS = {handler.__name__: handler for handler in (generate, translate, read_ocr, tokenize, info)}


def handler_for(action: object) -> Callable[[Exchange], Awaitable[Frame]]:
    """The handler of an action, or an error that lists them."""
    if not isinstance(action, str) or action not in ACTIONS:
        raise InvalidRequest(f"action must be one of {', '.join(ACTIONS)} or cancel, got {shown(action)}")
    return ACTIONS[action]


def _frame(event: Event) -> Frame:
    match event:
        case Released():
            return {"event": "released", "text": event.text, **_optional("logprobs", event.logprobs)}
        case Held():
            return {"event": "held", "text": event.text}
        case Rewound():
            return {"event": "rewound", "text": event.text, "match": event.match}
    ending = {"event": "done", "text": event.text, "finish_reason": event.finish_reason, "usage": asdict(event.usage)}
    return ending | _optional("prompt_logprobs", event.prompt_logprobs)


def _optional(name: str, logprobs: Sequence[Logprob]) -> Frame:
    return {name: list(map(asdict, logprobs))} if logprobs else {}

"""Translates a game protocol's texts, as one admitted request."""

from contextlib import aclosing

from exl_antislop import AntislopError, Done
from exl_antislop.ocr.pages import Translation
from exl_antislop.translate.languages import language
from exl_antislop.translate.markup import GAMES
from exl_antislop.translate.model_profile import ModelProfile
from exl_antislop.translate.task import parse_task
from exl_antislop.translate.texts import TextPage
from exl_antislop.translate.translator import Attempt, Translator
from exl_antislop.translate.wrong_language import identify

from ...game_options import known_language
from ...service import Service
from ...ticket import Ticket
from .protocols import Answer, Order

_MOST_WARNINGS = 10  # they go into a header


async def translate_order(service: Service, ticket: Ticket, order: Order) -> Answer:
    """These protocols have no statuses, so a flagged text is named in the ticket's warnings."""
    request = dict(service.game_options)
    if order.target:
        request["target_language"] = known_language(order.target)
    if language(request["target_language"]).code != language(service.config.game_to).code:
        request.pop("glossary", None)  # its terms are in another language
    confidence = None
    if order.source and order.source.lower() == "auto":
        found = await service.threads.run(ticket.client, lambda: identify("\n".join(order.texts)))
        request["source_language"], confidence = found or (request["source_language"], 0.0)
    elif order.source:
        request["source_language"] = known_language(order.source)
    page = await service.threads.run(ticket.client, lambda: TextPage(order.texts, GAMES))
    request["regions"] = page.regions
    model = ModelProfile.of(ticket.engine)
    steps = await service.threads.run(ticket.client, lambda: Translator(*parse_task(request), model).steps())
    results: list[Translation] = []
    while step := await service.threads.run(ticket.client, lambda: next(steps, None)):
        if isinstance(step, Attempt):
            await _run(ticket, step)
        else:
            results.append(step)
    texts = await service.threads.run(ticket.client, lambda: list(page.texts(results)))
    flagged = [f"text {number} is flagged: {text.fault}" for number, text in enumerate(texts, 1) if text.fault]
    ticket.warn(flagged[:_MOST_WARNINGS])
    ticket.outcome = "stop"
    return Answer([text.text for text in texts], language(request["source_language"]).code or "", confidence)


async def _run(ticket: Ticket, attempt: Attempt) -> None:
    async with aclosing(ticket.stream(await ticket.prepare(attempt.settings))) as events:
        async for event in events:
            if isinstance(event, Done):
                attempt.answered(event)
    if ticket.cancelled.done():
        raise AntislopError("the request was cancelled before its text was translated", "shutting_down")

"""Translates a game protocol's texts, as one admitted request."""

from collections.abc import Iterator
from contextlib import aclosing

from exl_antislop import AntislopError, Done
from exl_antislop.fields import Keywords
from exl_antislop.translate.job import TranslationJob
from exl_antislop.translate.languages import language
from exl_antislop.translate.model_profile import ModelProfile
from exl_antislop.translate.segments import Origin, TranslatedPage, waiting_text
from exl_antislop.translate.task import parse_task
from exl_antislop.translate.translator import Attempt, Translator
from exl_antislop.translate.validation.wrong_language import identify

from ...config.games import known_language
from ...service import Service
from ...ticket import Ticket
from .protocols import Answer, Order

_MAX_WARNINGS = 10  # they go into a header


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
    origin = Origin(syntax=request.pop("syntax"))
    page = await service.threads.run(
        ticket.client, lambda: TranslatedPage([waiting_text(text, origin) for text in order.texts])
    )
    await _run_job(service, ticket, page, request)
    flagged = [
        f"text {number} is flagged: {text.status}" for number, text in enumerate(page.regions, 1) if text.flagged
    ]
    ticket.warn(flagged[:_MAX_WARNINGS])
    ticket.outcome = "stop"
    return Answer(
        [text.translation for text in page.regions], language(request["source_language"]).code or "", confidence
    )


async def _run_job(service: Service, ticket: Ticket, page: TranslatedPage, request: Keywords) -> None:
    model = ModelProfile.of(ticket.engine)

    def attempts() -> Iterator[Attempt]:
        job = TranslationJob(
            [page],
            request["source_language"],
            request["target_language"],
            glossary=request.get("glossary"),
            check_meaning=False,
            candidates=1,  # a player is waiting
        )
        while batch := job.next_batch(page):
            job.take(batch)
            for step in Translator(*parse_task({**request, "regions": batch.regions, **batch.options}), model).steps():
                if isinstance(step, Attempt):
                    yield step
                else:
                    job.take(batch, step)

    steps = attempts()
    while attempt := await service.threads.run(ticket.client, lambda: next(steps, None)):
        await _run(ticket, attempt)


async def _run(ticket: Ticket, attempt: Attempt) -> None:
    async with aclosing(ticket.stream(await ticket.prepare(attempt.settings))) as events:
        async for event in events:
            if isinstance(event, Done):
                attempt.answered(event)
    if ticket.cancelled.done():
        raise AntislopError("the request was cancelled before its text was translated", "shutting_down")

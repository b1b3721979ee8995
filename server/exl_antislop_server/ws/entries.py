"""The page's own action: it runs one page of a `TranslationJob`, whose segments the browser keeps."""

from dataclasses import replace

from exl_antislop.fields import build
from exl_antislop.ocr.pages import translation_from
from exl_antislop.translate.job import Batch, TranslationJob
from exl_antislop.translate.options import made_for

from ..json_messages import JsonObject
from ..workbench.revising import RunFields
from .exchange import Exchange, Handler


async def as_entries(translate: Handler, exchange: Exchange) -> JsonObject:
    """Each line that was translated comes in an `entry` frame, as the command line would save it.

    `entry` is null if the line keeps its translation, since the new answer had this `status`.
    """

    def prepare() -> tuple[RunFields, TranslationJob, Batch | None]:
        fields = build(RunFields, exchange.request)
        job = fields.job()
        return fields, job, job.next_batch(job.pages[-1])

    fields, job, batch = await exchange.off_loop(prepare)
    if batch is None:
        return {"event": "done"}
    languages = made_for(fields.source_language, fields.target_language)

    async def send(frame: JsonObject) -> None:
        if frame["event"] == "held":
            await exchange.send(frame)
        elif frame["event"] == "region":
            for update in await exchange.off_loop(lambda: job.take(batch, translation_from(frame))):
                entry = update.new and update.new.fields
                details = {"index": update.index, "entry": entry, "status": update.status, "languages": languages}
                await exchange.reply({"event": "entry", **details})

    request = {"regions": batch.regions, **fields.task(), **batch.options}
    return await translate(replace(exchange, request=request, send=send))
